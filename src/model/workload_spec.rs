//! What each kind of workload asks for, as sets of pods.

use std::{ops::Range, sync::Arc};

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use smol_str::{ToSmolStr, format_smolstr};

use super::{
    Exclusive, JOB_GLOBAL_INDEX_LABEL, JOB_INDEX_LABEL, JOB_KEY_LABEL, JOB_SET_LABEL,
    LEADER_WORKER_SET_LABEL, Maker, Name, Numbering, POD_INDEX_LABEL, POD_NAME_LABEL, PodSet, PodTemplate,
    REPLICA_INDEX_LABEL, REPLICA_KEY_LABEL, REPLICATED_JOB_LABEL, WorkloadKind,
};

/// What a workload asks for, by its kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WorkloadSpec {
    CronJob(JobSpec),
    DaemonSet(Arc<PodTemplate>),
    Deployment(Replicas),
    Job(JobSpec),
    JobSet(JobSetSpec),
    LeaderWorkerSet(LeaderWorkerSetSpec),
    ReplicaSet(Replicas),
    StatefulSet(StatefulSetSpec),
    /// Kubeflow's and Ray's kinds.
    Roles(Vec<Role>),
}

/// So many pods of one template.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replicas {
    pub count: u64,
    pub template: Arc<PodTemplate>,
}

/// What a StatefulSet asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StatefulSetSpec {
    pub replicas: Replicas,
    pub first_ordinal: u64,
    /// It makes each pod only once those before it are ready.
    pub is_ordered: bool,
}

/// What a Job, or a template for one, asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobSpec {
    pub parallelism: u64,
    pub completions: Option<u64>,
    pub is_indexed: bool,
    /// A pod that is being deleted is replaced only once it has ended.
    pub awaits_termination: bool,
    pub template: Arc<PodTemplate>,
}

/// What a JobSet asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobSetSpec {
    pub name: Name,
    pub entries: Vec<ReplicatedJob>,
}

/// One entry of a JobSet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReplicatedJob {
    pub name: Name,
    pub replicas: u64,
    /// How many Jobs the entries before it have.
    pub earlier_jobs: u64,
    pub job: JobSpec,
    /// The positions of the replicated jobs that must run before this one is created.
    pub after: Vec<usize>,
    /// A JobSet runs in stages: an entry that waits for another to complete begins a stage later than that one.
    pub first_stage: usize,
    /// It has completed before any later stage begins.
    pub last_stage: usize,
    /// Each Job has a domain of this label to itself, and its other pods are made only once its first is bound.
    pub exclusive_topology: Option<Name>,
}

/// What a LeaderWorkerSet asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaderWorkerSetSpec {
    pub name: Name,
    pub replicas: u64,
    /// The pods of one replica, with its leader.
    pub size: u64,
    pub leader: Arc<PodTemplate>,
    pub worker: Arc<PodTemplate>,
    /// A replica's workers are made only once their leader is ready.
    pub awaits_leader: bool,
    /// Each replica has a domain of this label to itself, and its workers are made only once their leader is bound.
    pub exclusive_topology: Option<Name>,
}

/// One part of a workload of Kubeflow or Ray, such as its launcher or a group of workers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Role {
    /// What stands between the workload's name and the number in the names of its pods.
    pub name: Name,
    pub set: PodSet,
    pub indexes: Range<u64>,
    /// The label that tells its pods from the others of their controller.
    pub told_by: &'static str,
    /// Its pods are made only once those of the other roles are ready.
    pub comes_last: bool,
}

impl StatefulSetSpec {
    /// The ordinals of all its pods.
    pub fn ordinals(&self) -> Range<u64> {
        self.first_ordinal..self.first_ordinal + self.replicas.count
    }

    /// The pods of the StatefulSet of this name.
    pub fn pods(&self, name: &str) -> PodSet {
        PodSet::new(
            &self.replicas.template,
            Maker::named(WorkloadKind::StatefulSet, name),
            Numbering::Ordinal,
        )
    }
}

impl JobSpec {
    /// A Job that runs one pod.
    pub fn single(template: Arc<PodTemplate>) -> Self {
        Self { parallelism: 1, completions: Some(1), is_indexed: false, awaits_termination: false, template }
    }

    /// How many pods it starts with.
    pub fn at_once(&self) -> u64 {
        self.completions.map_or(self.parallelism, |completions| completions.min(self.parallelism))
    }

    /// The pods of the Job of this name.
    pub fn pods(&self, name: &str) -> PodSet {
        let numbering = if self.is_indexed { Numbering::Completion } else { Numbering::None };
        // Only a server gives a Job its UID, and it writes that into the template.
        let uid = unique_key(&self.template, name);
        PodSet::new(&self.template, Maker::named(WorkloadKind::Job, name), numbering).labelled([
            (super::JOB_NAME_LABEL, name.into()),
            ("batch.kubernetes.io/controller-uid", uid.clone()),
            ("job-name", name.into()),
            ("controller-uid", uid),
        ])
    }
}

impl ReplicatedJob {
    /// How many pods its Jobs start with.
    pub fn at_once(&self) -> u64 {
        self.replicas * self.job.at_once()
    }
}

impl JobSetSpec {
    /// The entry that the Job of this name belongs to, and its index there.
    pub fn job_named(&self, job: &str) -> Option<(&ReplicatedJob, u64)> {
        let (name, index) = job.strip_prefix(self.name.as_str())?.strip_prefix('-')?.rsplit_once('-')?;
        let entry = self.entries.iter().find(|entry| entry.name == name)?;
        Some((entry, index.parse().ok().filter(|index| *index < entry.replicas)?))
    }

    /// The entries that run at the same time as the latest of these, and name the same group.
    pub fn running_with(&self, entries: &[&ReplicatedJob]) -> Vec<&ReplicatedJob> {
        let Some(latest) = entries.iter().max_by_key(|entry| entry.first_stage) else { return Vec::new() };
        let runs =
            |entry: &&ReplicatedJob| (entry.first_stage..=entry.last_stage).contains(&latest.first_stage);
        self.entries
            .iter()
            .filter(runs)
            .filter(|it| it.job.template.shares_group_with(&latest.job.template))
            .collect()
    }

    /// The pods of one Job of an entry.
    pub fn pods(&self, entry: &ReplicatedJob, index: u64) -> PodSet {
        let job = format!("{}-{}-{index}", self.name, entry.name);
        let all_jobs = self.entries.last().map_or(0, |last| last.earlier_jobs + last.replicas);
        let exclusive = entry.exclusive_topology.clone().map(Exclusive::ToJob);
        PodSet { exclusive, ..entry.job.pods(&job) }.labelled([
            (JOB_SET_LABEL, self.name.clone()),
            (REPLICATED_JOB_LABEL, entry.name.clone()),
            ("jobset.sigs.k8s.io/replicatedjob-replicas", entry.replicas.to_smolstr()),
            ("jobset.sigs.k8s.io/global-replicas", all_jobs.to_smolstr()),
            ("jobset.sigs.k8s.io/restart-attempt", "0".into()),
            (JOB_INDEX_LABEL, index.to_smolstr()),
            (JOB_GLOBAL_INDEX_LABEL, (entry.earlier_jobs + index).to_smolstr()),
            (JOB_KEY_LABEL, unique_key(&entry.job.template, &job)),
        ])
    }
}

impl LeaderWorkerSetSpec {
    /// The leader of one replica, which has the index 0. All leaders belong to one StatefulSet.
    pub fn leader_of(&self, replica: u64) -> PodSet {
        self.pods(&self.leader, &self.name, replica)
            .labelled([(POD_INDEX_LABEL, replica.to_smolstr()), (POD_NAME_LABEL, self.leader_name(replica))])
    }

    /// The workers of one replica, from index 1. They belong to a StatefulSet that is named after their leader.
    pub fn workers_of(&self, replica: u64) -> PodSet {
        self.pods(&self.worker, &self.leader_name(replica), replica)
    }

    fn leader_name(&self, replica: u64) -> Name {
        format_smolstr!("{}-{replica}", self.name)
    }

    fn pods(&self, template: &Arc<PodTemplate>, stateful_set: &str, replica: u64) -> PodSet {
        let set =
            PodSet::new(template, Maker::named(WorkloadKind::StatefulSet, stateful_set), Numbering::Worker);
        let exclusive = self.exclusive_topology.clone().map(Exclusive::ToReplica);
        PodSet { exclusive, replica_size: Some(self.size).filter(|size| *size > 1), ..set }.labelled([
            (LEADER_WORKER_SET_LABEL, self.name.clone()),
            (REPLICA_INDEX_LABEL, replica.to_smolstr()),
            (REPLICA_KEY_LABEL, unique_key(template, &self.leader_name(replica))),
        ])
    }
}

/// The label value by which JobSets and LeaderWorkerSets tell a Job or replica in the template's namespace from all others.
fn unique_key(template: &PodTemplate, name: &str) -> Name {
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, format!("{}/{name}", template.pod.key.namespace).as_bytes());
    hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<String>().into()
}
