//! The workloads that users submit, with the pods and the objects that claimant sees of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use claimant::model::{
    self, Entry, GroupName, Health, JOB_SET_LABEL, JobTracking, LEADER_WORKER_SET_LABEL, LeaderWorkerSetSpec,
    Maker, Membership, Moment, NodeRequirements, Operator, Pod, PodKey, PodTemplate, REPLICA_INDEX_LABEL,
    Requirement, Scheduling, Source, SpreadConstraint, Timestamp, Uid, WORKER_INDEX_LABEL, WorkloadKey,
    WorkloadKind, WorkloadShape, WorkloadSpec,
};

use super::cpus;
use crate::{
    hardware::{HOST_LABEL, RACK_LABEL},
    server::{PROTECTED, Server},
};

/// What one pod asks for.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub gpus: usize,
    pub cpus: u64,
}

const LAUNCHER: Demand = Demand { gpus: 0, cpus: 3 };
pub const SMALL: Demand = Demand { gpus: 1, cpus: 2 };
/// No two fit on one node.
pub const LARGE: Demand = Demand { gpus: 2, cpus: 4 };

impl Demand {
    /// The name of its claim template.
    pub fn template(self) -> Option<&'static str> {
        [None, Some("gpu"), Some("two-gpus")][self.gpus]
    }

    pub fn pod(self, name: &str) -> Pod {
        let entry = |template: &str| Entry { name: "a".into(), source: Source::Template(template.into()) };
        let requirements = NodeRequirements { requests: cpus(self.cpus), ..NodeRequirements::default() };
        Pod {
            key: PodKey::new("ns", name),
            entries: self.template().map(entry).into_iter().collect(),
            health: Health::Pending,
            scheduling: Some(Arc::new(Scheduling {
                requirements: requirements.into(),
                ..Scheduling::default()
            })),
            ..Pod::default()
        }
    }
}

/// One group in one rack. It has a pod for each of its slots.
#[derive(Clone, Debug, Default)]
pub struct Spec {
    pub name: &'static str,
    /// None for bare pods.
    pub kind: Option<WorkloadKind>,
    pub slots: &'static [Demand],
    /// `claimant/group`.
    pub label: Option<&'static str>,
    pub on_member_loss: Option<&'static str>,
    /// Its pods are spread over the nodes, and so no two share one.
    pub has_spread: bool,
    /// The PodDisruptionBudget covers its pods.
    pub is_protected: bool,
    /// Its pods are no group.
    pub is_loose: bool,
    pub is_movable: bool,
    pub priority: i32,
    pub grace_seconds: u32,
}

/// A workload of each kind.
pub fn specs() -> [Spec; 8] {
    use WorkloadKind::*;
    let spec = |name, kind, slots| Spec { name, kind, slots, priority: 1, ..Spec::default() };
    [
        spec("train", Some(Job), &[SMALL; 4]),
        spec("tune", Some(Job), &[LARGE; 2]),
        Spec { label: Some("mpi"), ..spec("mpi", Some(JobSet), &[LAUNCHER, SMALL, SMALL]) },
        Spec { has_spread: true, ..spec("serve", Some(Deployment), &[SMALL; 2]) },
        Spec { has_spread: true, ..spec("spread", Some(Job), &[SMALL; 2]) },
        spec("shards", Some(StatefulSet), &[SMALL; 3]),
        spec("llm", Some(LeaderWorkerSet), &[SMALL; 3]),
        spec("bare", None, &[SMALL; 2]),
    ]
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Active,
    /// Or scaled to zero.
    Suspended,
    Ended,
    Deleted,
}

/// A workload, with all that its controller knows.
#[derive(Debug, Default)]
pub struct Workload {
    pub spec: Spec,
    pub uid: Uid,
    pub stage: Stage,
    pub started: Timestamp,
    /// Each pod that it has made, with its slot.
    pub slots_by_pod: BTreeMap<Uid, usize>,
    /// The pods of the newest template, or of the latest restart.
    pub current: BTreeSet<Uid>,
    pub succeeded: BTreeSet<usize>,
    pub failures: usize,
    /// A Job's backoff.
    pub retry_at: Moment,
    /// All its pods must be gone before it makes new ones.
    pub is_restarting: bool,
    /// When a LeaderWorkerSet's leader got its StatefulSet of workers.
    pub workers_since: Option<Timestamp>,
    pub published: Vec<model::Workload>,
}

pub fn is_live(pod: &Pod) -> bool {
    !pod.deleting && !pod.is_done()
}

impl Workload {
    pub fn is(&self, kind: WorkloadKind) -> bool {
        self.spec.kind == Some(kind)
    }

    pub fn has_jobs(&self) -> bool {
        self.is(WorkloadKind::Job) || self.is(WorkloadKind::JobSet)
    }

    pub fn size(&self) -> usize {
        self.spec.slots.len()
    }

    pub fn pods<'a>(&'a self, server: &'a Server) -> impl Iterator<Item = &'a Pod> {
        server.pods.values().filter(|pod| self.slots_by_pod.contains_key(&pod.uid))
    }

    pub fn live<'a>(&'a self, server: &'a Server) -> impl Iterator<Item = &'a Pod> {
        self.pods(server).filter(|pod| is_live(pod))
    }

    pub fn running<'a>(&'a self, server: &'a Server) -> impl Iterator<Item = &'a Pod> {
        self.live(server).filter(|pod| pod.node.is_some())
    }

    /// How many more pods must be bound for it to be whole.
    pub fn lacking(&self, server: &Server) -> usize {
        self.size().saturating_sub(self.running(server).count() + self.succeeded.len())
    }

    pub fn demand_of(&self, pod: &Pod) -> Demand {
        self.spec.slots[self.slots_by_pod[&pod.uid]]
    }

    /// A JobSet has one Job for its first slot, and one for the others.
    fn maker(&self, slot: usize) -> Option<Maker> {
        let name = self.spec.name;
        let (kind, name) = match self.spec.kind? {
            WorkloadKind::JobSet => (WorkloadKind::Job, format!("{name}-{}", slot.min(1))),
            kind => (kind, name.into()),
        };
        let uid = if self.has_jobs() { self.uid.clone() } else { Uid::default() };
        Some(Maker { kind: kind.name().into(), name: name.into(), uid })
    }

    pub fn group(&self) -> GroupName {
        match (self.spec.label, self.maker(0)) {
            (Some(label), _) => GroupName::Label(label.into()),
            (None, None) => GroupName::Label(self.spec.name.into()),
            (None, Some(set)) if set.is(WorkloadKind::LeaderWorkerSet) => {
                GroupName::Replica { set: set.name, index: "0".into() }
            }
            (None, Some(Maker { kind, name, .. })) => GroupName::Controller { kind, name },
        }
    }

    /// The pod for a slot. `serial` sets it apart, where its controller does not reuse names.
    pub fn pod(&self, slot: usize, serial: usize) -> Pod {
        let Spec { name, priority, grace_seconds, .. } = self.spec;
        let mut pod = self.spec.slots[slot].pod(&match self.spec.kind {
            Some(WorkloadKind::LeaderWorkerSet) if slot > 0 => format!("{name}-0-{slot}"),
            Some(WorkloadKind::LeaderWorkerSet | WorkloadKind::StatefulSet) => format!("{name}-{slot}"),
            _ => format!("{name}-{slot}-{serial}"),
        });
        let scheduling = Arc::make_mut(pod.scheduling.get_or_insert_default());
        let labels = [
            (name, true),
            (PROTECTED, self.spec.is_protected),
            (JOB_SET_LABEL, self.is(WorkloadKind::JobSet)),
        ];
        scheduling.labels =
            labels.into_iter().filter(|(_, has)| *has).map(|(key, _)| (key.into(), name.into())).collect();
        if self.is(WorkloadKind::LeaderWorkerSet) {
            let added = [
                (LEADER_WORKER_SET_LABEL, name.into()),
                (REPLICA_INDEX_LABEL, "0".into()),
                (WORKER_INDEX_LABEL, slot.to_string()),
            ];
            let own = scheduling.labels.iter().map(|(key, value)| (key.clone(), value.clone()));
            scheduling.labels = own.chain(added.map(|(key, value)| (key.into(), value.into()))).collect();
        }
        scheduling.index = (!self.is(WorkloadKind::Deployment)).then_some(slot as u32);
        scheduling.spread.extend(self.spec.has_spread.then(|| SpreadConstraint {
            pods: Some(vec![Requirement {
                key: name.into(),
                operator: Operator::Exists,
                values: Vec::new(),
            }]),
            topology_key: HOST_LABEL.into(),
            max_skew: 1,
            ..SpreadConstraint::default()
        }));
        scheduling.maker = self.maker(slot).map(Box::new);
        scheduling.is_movable = self.spec.is_movable;
        scheduling.membership = (!self.spec.is_loose).then(|| {
            Box::new(Membership {
                name: self.group(),
                size: Some(self.size().to_string().into()),
                required_topology: Some(RACK_LABEL.into()),
                on_member_loss: self.spec.on_member_loss.map(Into::into),
                ..Membership::default()
            })
        });
        let job = self.maker(slot).filter(|_| self.has_jobs());
        let job_tracking = job.map_or(JobTracking::None, |job| JobTracking::By(job.name));
        Pod { priority, grace_seconds, job_tracking, ..pod }
    }

    fn template(&self, slot: usize) -> Arc<PodTemplate> {
        let mut pod = self.pod(slot, 0);
        let labels = &mut Arc::make_mut(pod.scheduling.get_or_insert_default()).labels;
        let stated = labels.iter().filter(|(key, _)| *key != WORKER_INDEX_LABEL);
        *labels = stated.map(|(key, value)| (key.clone(), value.clone())).collect();
        Arc::new(PodTemplate { pod, ..PodTemplate::default() })
    }

    /// What the API server should have of it.
    pub fn objects(&self) -> Vec<model::Workload> {
        let Some(kind) = self.spec.kind.filter(|_| self.stage != Stage::Deleted) else { return Vec::new() };
        let is_active = self.stage == Stage::Active;
        let object = |kind, name: &str, shape| model::Workload {
            key: WorkloadKey { kind, namespace: "ns".into(), name: name.into() },
            started: Some(self.started),
            time_limit: None,
            pins_pods: false,
            is_at_rest: !is_active && self.has_jobs(),
            shape,
            spec: None,
        };
        let job = |slots: std::ops::Range<usize>| {
            let job = model::Job {
                parallelism: slots.len(),
                completions: Some(slots.len()),
                ended: self.succeeded.range(slots.clone()).count(),
                has_failures: self.failures > 0 && kind == WorkloadKind::Job,
                group: self.spec.label.map(Into::into),
                ..model::Job::default()
            };
            object(WorkloadKind::Job, &self.maker(slots.start).unwrap().name, WorkloadShape::Job(job))
        };
        let own = |shape| object(kind, self.spec.name, shape);
        match kind {
            WorkloadKind::Job => vec![job(0..self.size())],
            WorkloadKind::JobSet if self.is_restarting => vec![own(WorkloadShape::JobSet)],
            WorkloadKind::JobSet => vec![own(WorkloadShape::JobSet), job(0..1), job(1..self.size())],
            WorkloadKind::LeaderWorkerSet => {
                let shape = WorkloadShape::LeaderWorkerSet { replicas: is_active.into() };
                let spec = WorkloadSpec::LeaderWorkerSet(LeaderWorkerSetSpec {
                    name: self.spec.name.into(),
                    replicas: is_active.into(),
                    size: self.size() as u64,
                    leader: self.template(0),
                    worker: self.template(1),
                    awaits_leader: true,
                    exclusive_topology: None,
                });
                let set = model::Workload { spec: Some(spec.into()), ..own(shape) };
                let workers = self.workers_since.map(|since| model::Workload {
                    started: Some(since),
                    ..object(
                        WorkloadKind::StatefulSet,
                        &self.pod(0, 0).key.name,
                        WorkloadShape::Replicas(self.size() - 1),
                    )
                });
                [set].into_iter().chain(workers).collect()
            }
            _ => vec![own(WorkloadShape::Replicas(if is_active { self.size() } else { 0 }))],
        }
    }
}
