//! Where the kinds of object that make pods are served, and the owner reference that ties a pod to one.

use std::fmt;

use serde_json::Value;

use super::Source;
use crate::model::{Name, WorkloadKind};

impl WorkloadKind {
    /// Where the kind is served.
    pub fn source(self) -> Source {
        match self {
            Self::CronJob => Source::v1("batch", "cronjobs", "CronJob"),
            Self::DaemonSet => Source::v1("apps", "daemonsets", "DaemonSet"),
            Self::Deployment => Source::v1("apps", "deployments", "Deployment"),
            Self::Job => Source::v1("batch", "jobs", "Job"),
            Self::JobSet => {
                Source { versions: &["v1alpha2"], ..Source::v1("jobset.x-k8s.io", "jobsets", "JobSet") }
            }
            Self::LeaderWorkerSet => {
                Source::v1("leaderworkerset.x-k8s.io", "leaderworkersets", "LeaderWorkerSet")
            }
            Self::ReplicaSet => Source::v1("apps", "replicasets", "ReplicaSet"),
            Self::StatefulSet => Source::v1("apps", "statefulsets", "StatefulSet"),
        }
    }
}

/// An object that controls others.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Controller {
    pub namespace: Name,
    pub kind: Name,
    pub name: Name,
}

impl Controller {
    /// The one among the `ownerReferences` of an object's metadata.
    pub fn of(metadata: &Value) -> Option<Self> {
        let owner =
            metadata["ownerReferences"].as_array()?.iter().find(|owner| owner["controller"] == true)?;
        Some(Self {
            namespace: metadata["namespace"].as_str()?.into(),
            kind: owner["kind"].as_str()?.into(),
            name: owner["name"].as_str()?.into(),
        })
    }

    /// Names another workload in the same namespace.
    pub fn beside(&self, kind: WorkloadKind, name: impl Into<Name>) -> Self {
        Self { namespace: self.namespace.clone(), kind: Name::new_static(kind.name()), name: name.into() }
    }

    /// Whether it is a workload of this kind.
    pub fn is(&self, kind: WorkloadKind) -> bool {
        self.kind == kind.name()
    }
}

impl fmt::Display for Controller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}
