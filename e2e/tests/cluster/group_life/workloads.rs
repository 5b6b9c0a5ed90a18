//! The recipes of `docs/groups.md`. Each pod asks for one GPU.

use claimant_e2e::Sandbox;
use claimant_e2e::objects::{With, object};
use serde_json::{Value, json};

use super::players::{job_set, leader_worker_set};
use crate::placing::{STOCK, gpu_pod};

/// A pod template that says nothing of groups.
pub fn plain(s: &Sandbox) -> Value {
    json!({"spec": gpu_pod(s, "", STOCK)["spec"]}).with(json!({"spec": {"restartPolicy": "Always"}}))
}

/// A pod template for a group of this size in one rack.
pub fn member(s: &Sandbox, size: usize) -> Value {
    annotated(
        annotated(plain(s), "claimant/group-size", &size.to_string()),
        "claimant/required-topology",
        "rack",
    )
}

pub fn annotated(template: Value, key: &str, value: &str) -> Value {
    template.with(json!({"metadata": {"annotations": {key: value}}}))
}

pub fn in_group(template: Value, group: &str) -> Value {
    template.with(json!({"metadata": {"labels": {"claimant/group": group}}}))
}

/// It survives one failed pod.
pub fn job(name: &str, count: usize, template: Value) -> Value {
    let template = template.with(json!({"spec": {"restartPolicy": "Never"}}));
    let spec = json!({"completionMode": "Indexed", "parallelism": count, "completions": count, "backoffLimit": 1, "template": template});
    object("batch/v1", "Job", name).with(json!({"spec": spec}))
}

/// The Deployment or StatefulSet `serve`.
pub fn service(kind: &str, replicas: usize, template: Value) -> Value {
    let labels = json!({"app": "serve"});
    let template = template.with(json!({"metadata": {"labels": labels}}));
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    let policy = match kind {
        "Deployment" => json!({"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}}),
        _ => json!({"podManagementPolicy": "Parallel"}),
    };
    object("apps/v1", kind, "serve").with(json!({"spec": spec.with(policy)}))
}

/// The JobSet `train`: a launcher and two workers, which all restart when one fails.
pub fn job_set(s: &Sandbox) -> Value {
    let replicated = |(name, count)| {
        let spec = job(name, count, in_group(member(s, 3), "train"))["spec"].take();
        json!({"name": name, "template": {"spec": spec.with(json!({"backoffLimit": 0}))}})
    };
    let jobs = [("launcher", 1), ("workers", 2)].map(replicated);
    object(job_set::API, "JobSet", "train").with(json!({"spec": {"replicatedJobs": jobs}}))
}

/// The LeaderWorkerSet `serve`, with three pods in each replica. Only the workers' template names the topology.
pub fn leader_worker_set(s: &Sandbox, replicas: usize, startup_policy: &str, leader: Value) -> Value {
    let worker = annotated(plain(s), "claimant/required-topology", "rack");
    let templates = json!({"size": 3, "leaderTemplate": leader, "workerTemplate": worker});
    let spec =
        json!({"replicas": replicas, "startupPolicy": startup_policy, "leaderWorkerTemplate": templates});
    object(leader_worker_set::API, "LeaderWorkerSet", "serve").with(json!({"spec": spec}))
}
