//! The kinds of object that make pods.

use serde_json::Value;

use crate::wire::Source;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkloadKind {
    CronJob,
    DaemonSet,
    Deployment,
    Job,
    JobSet,
    LeaderWorkerSet,
    ReplicaSet,
    StatefulSet,
}

impl WorkloadKind {
    pub const ALL: [Self; 8] = [
        Self::CronJob,
        Self::DaemonSet,
        Self::Deployment,
        Self::Job,
        Self::JobSet,
        Self::LeaderWorkerSet,
        Self::ReplicaSet,
        Self::StatefulSet,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::CronJob => "CronJob",
            Self::DaemonSet => "DaemonSet",
            Self::Deployment => "Deployment",
            Self::Job => "Job",
            Self::JobSet => "JobSet",
            Self::LeaderWorkerSet => "LeaderWorkerSet",
            Self::ReplicaSet => "ReplicaSet",
            Self::StatefulSet => "StatefulSet",
        }
    }

    pub fn source(self) -> Source {
        let plural = match self {
            Self::CronJob => "cronjobs",
            Self::DaemonSet => "daemonsets",
            Self::Deployment => "deployments",
            Self::Job => "jobs",
            Self::JobSet => "jobsets",
            Self::LeaderWorkerSet => "leaderworkersets",
            Self::ReplicaSet => "replicasets",
            Self::StatefulSet => "statefulsets",
        };
        let versions: &[_] = if self == Self::JobSet { &["v1alpha2"] } else { &["v1"] };
        Source { group: self.api_group(), versions, plural, kind: self.name() }
    }

    pub fn api_group(self) -> &'static str {
        match self {
            Self::DaemonSet | Self::Deployment | Self::ReplicaSet | Self::StatefulSet => "apps",
            Self::CronJob | Self::Job => "batch",
            Self::JobSet => "jobset.x-k8s.io",
            Self::LeaderWorkerSet => "leaderworkerset.x-k8s.io",
        }
    }
}

/// Whether an object of a kind that we do not know describes pods.
pub fn holds_pod_template(json: &str) -> bool {
    fn has_containers(value: &Value) -> bool {
        match value {
            Value::Object(fields) => {
                value["containers"][0].is_object() || fields.values().any(has_containers)
            }
            Value::Array(items) => items.iter().any(has_containers),
            _ => false,
        }
    }
    json.contains("\"containers\"")
        && serde_json::from_str::<Value>(json)
            .is_ok_and(|object| has_containers(&object["spec"]) || has_containers(&object["template"]))
}
