//! Where each kind of workload has its templates and counts, with the API's defaults.

use std::collections::BTreeSet;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{
    json::{optional_fields, parse},
    kubeflow,
    pod_template::{add_daemon_tolerations, require_mapping},
    ray,
    spec_fields::{Count, is_second},
    volume::RawClaimTemplate,
};
use crate::model::{
    Fault, JobSetSpec, JobSpec, LeaderWorkerSetSpec, Name, PodTemplate, Replicas, ReplicatedJob,
    StatefulSetSpec, WorkloadKind, WorkloadSpec,
};

const JOB_SET_EXCLUSIVE: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";
/// With it, the user labels each Job's nodes, and all pods are made at once.
pub const JOB_SET_NODE_SELECTOR: &str = "alpha.jobset.sigs.k8s.io/node-selector";
const LEADER_WORKER_SET_EXCLUSIVE: &str = "leaderworkerset.sigs.k8s.io/exclusive-topology";

optional_fields! {
    /// The fields of every kind's spec. The schema says which kind may have which.
    #[serde(expecting = "a mapping")]
    struct RawSpec {
        replicas: Option<Count>,
        template: Value,
        ordinals: Ordinals,
        pod_management_policy: Name,
        volume_claim_templates: Vec<RawClaimTemplate>,
        parallelism: Option<Count>,
        completions: Option<Count>,
        completion_mode: Name,
        pod_replacement_policy: Name,
        pod_failure_policy: Option<IgnoredAny>,
        job_template: Value,
        replicated_jobs: Vec<RawReplicatedJob>,
        startup_policy: Value,
        leader_worker_template: LeaderWorkerTemplate,
        #[serde(rename = "suspend")]
        _suspend: bool,
    }
    #[serde(expecting = "a mapping")]
    struct Ordinals { start: Option<Count> }
    #[serde(expecting = "a mapping")]
    struct RawReplicatedJob {
        name: Name,
        replicas: Option<Count>,
        template: Value,
        depends_on: Vec<Dependency>,
    }
    #[serde(expecting = "a mapping")]
    struct LeaderWorkerTemplate {
        size: Option<Count>,
        leader_template: Value,
        worker_template: Value,
        volume_claim_templates: Vec<RawClaimTemplate>,
    }
}

#[derive(Deserialize)]
#[serde(expecting = "a mapping")]
struct Dependency {
    name: Name,
    #[serde(default)]
    status: Name,
}

fn or_one(count: Option<Count>) -> u64 {
    count.map_or(1, |Count(count)| count)
}

fn read_spec(part: &Value, at: &str) -> Result<RawSpec, Fault> {
    require_mapping(part, at)?;
    parse(&part.to_string(), at)
}

impl WorkloadSpec {
    /// Reads the spec of a whole object.
    pub fn read(kind: WorkloadKind, object: &Value) -> Result<Self, Fault> {
        let metadata = &object["metadata"];
        let name = metadata["name"].as_str().unwrap_or_default();
        let mut raw = read_spec(&object["spec"], "spec")?;
        if kind == WorkloadKind::DaemonSet {
            add_daemon_tolerations(&mut raw.template);
        }
        let template = || {
            PodTemplate::read_with_claims(
                &raw.template,
                &raw.volume_claim_templates,
                "spec.template",
                metadata,
            )
        };
        let replicas = || template().map(|template| Replicas { count: or_one(raw.replicas), template });
        Ok(match kind {
            WorkloadKind::Deployment => Self::Deployment(replicas()?),
            WorkloadKind::ReplicaSet => Self::ReplicaSet(replicas()?),
            WorkloadKind::DaemonSet => Self::DaemonSet(template()?),
            WorkloadKind::StatefulSet => Self::StatefulSet(StatefulSetSpec {
                replicas: replicas()?,
                first_ordinal: raw.ordinals.start.map_or(0, |Count(start)| start),
                is_ordered: !is_second(
                    &raw.pod_management_policy,
                    ["OrderedReady", "Parallel"],
                    "spec.podManagementPolicy",
                )?,
            }),
            WorkloadKind::Job => Self::Job(job(&raw, "spec", metadata, false)?),
            WorkloadKind::CronJob => {
                Self::CronJob(job_template(&raw.job_template, "spec.jobTemplate", metadata, false)?)
            }
            WorkloadKind::JobSet => {
                Self::JobSet(JobSetSpec { name: name.into(), entries: replicated_jobs(&raw, metadata)? })
            }
            WorkloadKind::LeaderWorkerSet => Self::LeaderWorkerSet(leader_worker_set(raw, name, metadata)?),
            WorkloadKind::MpiJob | WorkloadKind::PyTorchJob => {
                Self::Roles(kubeflow::roles(kind, name, object)?)
            }
            WorkloadKind::RayCluster | WorkloadKind::RayJob | WorkloadKind::RayService => {
                Self::Roles(ray::roles(kind, name, object)?)
            }
            // Its JobSet makes the pods.
            WorkloadKind::TrainJob => Self::Roles(Vec::new()),
        })
    }
}

fn job_template(template: &Value, at: &str, metadata: &Value, in_job_set: bool) -> Result<JobSpec, Fault> {
    require_mapping(template, at)?;
    let at = format!("{at}.spec");
    job(&read_spec(&template["spec"], &at)?, &at, metadata, in_job_set)
}

fn job(raw: &RawSpec, at: &str, metadata: &Value, in_job_set: bool) -> Result<JobSpec, Fault> {
    let modes = ["NonIndexed", "Indexed"];
    let is_indexed = is_second(&raw.completion_mode, modes, &format!("{at}.completionMode"))?;
    let completions = raw.completions.map(|Count(count)| count);
    Ok(JobSpec {
        parallelism: or_one(raw.parallelism),
        completions: completions.or(raw.parallelism.is_none().then_some(1)),
        is_indexed: is_indexed || (in_job_set && raw.completion_mode.is_empty()),
        awaits_termination: raw.pod_replacement_policy == "Failed" || raw.pod_failure_policy.is_some(),
        template: PodTemplate::read(&raw.template, &format!("{at}.template"), metadata)?,
    })
}

fn replicated_jobs(raw: &RawSpec, metadata: &Value) -> Result<Vec<ReplicatedJob>, Fault> {
    if raw.replicated_jobs.is_empty() {
        return Err(Fault::new("spec.replicatedJobs", "is required"));
    }
    let order = raw.startup_policy["startupPolicyOrder"].as_str().unwrap_or_default();
    let in_order = is_second(order, ["AnyOrder", "InOrder"], "spec.startupPolicy.startupPolicyOrder")?;
    let mut names = BTreeSet::new();
    let mut jobs = Vec::<ReplicatedJob>::new();
    for (position, entry) in raw.replicated_jobs.iter().enumerate() {
        let at = format!("spec.replicatedJobs[{position}]");
        if entry.name.is_empty() {
            return Err(Fault::new("name", "is required").within(at));
        }
        if !names.insert(&entry.name) {
            return Err(Fault::new("name", format!("{:?} is used twice", entry.name)).within(at));
        }
        let mut after = Vec::from_iter(position.checked_sub(1).filter(|_| in_order));
        let mut to_complete = Vec::new();
        for (index, Dependency { name, status }) in entry.depends_on.iter().enumerate() {
            let at = format!("{at}.dependsOn[{index}]");
            let earlier = jobs.iter().position(|job| job.name == *name).ok_or_else(|| {
                Fault::new(format!("{at}.name"), format!("{name:?} is not an earlier replicated job"))
            })?;
            after.push(earlier);
            to_complete.extend(
                is_second(status, ["Ready", "Complete"], &format!("{at}.status"))?.then_some(earlier),
            );
        }
        let stage_after =
            |earlier: &usize| jobs[*earlier].first_stage + usize::from(to_complete.contains(earlier));
        let first_stage = after.iter().map(stage_after).max().unwrap_or(0);
        for earlier in to_complete {
            jobs[earlier].last_stage = jobs[earlier].last_stage.min(first_stage - 1);
        }
        let holders = [&entry.template["metadata"], metadata];
        let annotation = |key| holders.iter().find_map(|it| it["annotations"][key].as_str()).map(Name::from);
        let exclusive_topology =
            annotation(JOB_SET_EXCLUSIVE).filter(|_| annotation(JOB_SET_NODE_SELECTOR).is_none());
        let job = job_template(&entry.template, &format!("{at}.template"), metadata, true)?;
        let earlier_jobs = jobs.last().map_or(0, |last| last.earlier_jobs + last.replicas);
        jobs.push(ReplicatedJob {
            name: entry.name.clone(),
            replicas: or_one(entry.replicas),
            earlier_jobs,
            job,
            after,
            first_stage,
            last_stage: usize::MAX,
            exclusive_topology,
        });
    }
    Ok(jobs)
}

fn leader_worker_set(raw: RawSpec, name: &str, metadata: &Value) -> Result<LeaderWorkerSetSpec, Fault> {
    const AT: &str = "spec.leaderWorkerTemplate";
    let LeaderWorkerTemplate { size, leader_template, worker_template, volume_claim_templates } =
        raw.leader_worker_template;
    let read = |template: Value, field: &str| {
        PodTemplate::read_with_claims(&template, &volume_claim_templates, &format!("{AT}.{field}"), metadata)
    };
    let size = or_one(size);
    if size == 0 {
        return Err(Fault::new("size", "must be at least 1, since it counts the leader").within(AT));
    }
    let worker = read(worker_template, "workerTemplate")?;
    let leader =
        if leader_template.is_null() { worker.clone() } else { read(leader_template, "leaderTemplate")? };
    let policy = raw.startup_policy.as_str().unwrap_or_default();
    let awaits_leader = is_second(policy, ["LeaderCreated", "LeaderReady"], "spec.startupPolicy")?;
    Ok(LeaderWorkerSetSpec {
        exclusive_topology: metadata["annotations"][LEADER_WORKER_SET_EXCLUSIVE].as_str().map(Name::from),
        name: name.into(),
        replicas: or_one(raw.replicas),
        size,
        leader,
        worker,
        awaits_leader,
    })
}
