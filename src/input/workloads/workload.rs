//! A workload as it was read.

use std::ops::RangeInclusive;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    model::{Fault, Labels, Name, Timestamp, WorkloadKind, WorkloadSpec},
    wire::{self, Controller, FINAL_CONDITIONS, index_ranges, run_policy},
};

const REVISION_ANNOTATION: &str = "deployment.kubernetes.io/revision";
const IGNORED_ANNOTATIONS: [&str; 2] =
    [wire::JOB_SET_NODE_SELECTOR, "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology"];
/// Under any other `managedBy`, the pods are made elsewhere.
const OWN_MANAGERS: [&str; 6] = [
    "kubernetes.io/job-controller",
    "jobset.sigs.k8s.io/jobset-controller",
    "kubeflow.org/training-operator",
    "kubeflow.org/mpi-operator",
    "trainer.kubeflow.org/trainjob-controller",
    "ray.io/kuberay-operator",
];

/// One workload of the input.
pub struct Workload {
    pub id: Controller,
    pub owner: Option<Controller>,
    pub labels: Labels,
    /// Tells the current ReplicaSet of a Deployment, which has the greatest.
    pub revision: (u64, Option<Timestamp>),
    /// Its controller will make no more pods.
    pub is_at_rest: bool,
    pub spec: WorkloadSpec,
    pub progress: JobProgress,
    /// One that bears on where the pods go, and that we do not follow.
    pub ignored_annotation: Option<&'static str>,
}

/// How far a Job has come. Its finished pods may be gone.
#[derive(Default)]
pub struct JobProgress {
    pub succeeded: u64,
    /// The indexes that have succeeded, or failed for good.
    pub ended: Vec<RangeInclusive<u64>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a mapping")]
struct Metadata {
    name: Name,
    namespace: Name,
    labels: Labels,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
}

impl Workload {
    /// Reads one. `is_stored` says that it has passed an API server.
    pub fn read(kind: WorkloadKind, object: &Value, is_stored: bool) -> Result<Self, Fault> {
        let written = object.get("metadata").filter(|it| !it.is_null()).cloned().unwrap_or(json!({}));
        let metadata: Metadata = wire::parse(&written.to_string(), "metadata")?;
        if metadata.name.is_empty() {
            return Err(Fault::new("metadata.name", "is required"));
        }
        let annotations = &written["annotations"];
        let revision = annotations[REVISION_ANNOTATION].as_str().and_then(|text| text.parse().ok());
        Ok(Self {
            spec: WorkloadSpec::read(kind, object)?,
            id: Controller { namespace: metadata.namespace, kind: kind.name().into(), name: metadata.name },
            owner: Controller::of(&written),
            labels: metadata.labels,
            revision: (revision.unwrap_or(0), metadata.creation_timestamp),
            is_at_rest: metadata.deletion_timestamp.is_some()
                || is_finished(&object["status"])
                || (is_stored && is_waiting(kind, run_policy(object).0)),
            progress: JobProgress::of(&object["status"]),
            ignored_annotation: IGNORED_ANNOTATIONS.into_iter().find(|key| !annotations[key].is_null()),
        })
    }
}

fn is_finished(status: &Value) -> bool {
    let is_final = |condition: &Value| {
        condition["status"] == "True" && FINAL_CONDITIONS.iter().any(|name| condition["type"] == *name)
    };
    status["conditions"].as_array().is_some_and(|conditions| conditions.iter().any(is_final))
        || status["terminalState"].as_str().is_some_and(|state| !state.is_empty())
        || status["jobDeploymentStatus"].as_str().is_some_and(|state| FINAL_CONDITIONS.contains(&state))
}

/// In a file that was written by hand, such a workload stands for what it will run when its time comes.
fn is_waiting(kind: WorkloadKind, spec: &Value) -> bool {
    kind == WorkloadKind::CronJob
        || spec["suspend"] == true
        || spec["managedBy"].as_str().is_some_and(|manager| !OWN_MANAGERS.contains(&manager))
}

impl JobProgress {
    fn of(status: &Value) -> Self {
        let lists =
            ["completedIndexes", "failedIndexes"].map(|field| status[field].as_str().unwrap_or_default());
        let ended = lists.into_iter().flat_map(index_ranges).collect();
        Self { succeeded: status["succeeded"].as_u64().unwrap_or(0), ended }
    }
}
