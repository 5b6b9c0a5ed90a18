//! Where the kinds of object that make pods are served, and the owner reference that ties a pod to one.

use derive_more::Display;
use serde_json::Value;

use super::{Source, train_job::TRAINER_GROUP};
use crate::model::{Maker, Name, WorkloadKind};

impl WorkloadKind {
    /// Where the kind is served.
    pub fn source(self) -> Source {
        let (group, plural, versions): (_, _, &[_]) = match self {
            Self::CronJob => ("batch", "cronjobs", &["v1"]),
            Self::DaemonSet => ("apps", "daemonsets", &["v1"]),
            Self::Deployment => ("apps", "deployments", &["v1"]),
            Self::Job => ("batch", "jobs", &["v1"]),
            Self::JobSet => ("jobset.x-k8s.io", "jobsets", &["v1alpha2"]),
            Self::LeaderWorkerSet => ("leaderworkerset.x-k8s.io", "leaderworkersets", &["v1"]),
            Self::MpiJob => ("kubeflow.org", "mpijobs", &["v2beta1", "v1"]),
            Self::PyTorchJob => ("kubeflow.org", "pytorchjobs", &["v1"]),
            Self::RayCluster => ("ray.io", "rayclusters", &["v1"]),
            Self::RayJob => ("ray.io", "rayjobs", &["v1"]),
            Self::RayService => ("ray.io", "rayservices", &["v1"]),
            Self::ReplicaSet => ("apps", "replicasets", &["v1"]),
            Self::StatefulSet => ("apps", "statefulsets", &["v1"]),
            Self::TrainJob => (TRAINER_GROUP, "trainjobs", &["v1alpha1"]),
        };
        Source { group, versions, plural, kind: self.name() }
    }
}

/// The part of a workload that has `suspend` and `managedBy`, with its path.
pub fn run_policy(workload: &Value) -> (&Value, &'static str) {
    match &workload["spec"]["runPolicy"] {
        Value::Null => (&workload["spec"], "spec"),
        policy => (policy, "spec.runPolicy"),
    }
}

/// An object that controls others.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{kind} {namespace}/{name}")]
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

    /// Names a whole object of this kind.
    pub fn named(kind: &str, object: &Value) -> Self {
        let text = |field| Name::from(object["metadata"][field].as_str().unwrap_or_default());
        Self { namespace: text("namespace"), kind: kind.into(), name: text("name") }
    }

    /// Names another workload in the same namespace.
    pub fn beside(&self, kind: WorkloadKind, name: impl Into<Name>) -> Self {
        Self { namespace: self.namespace.clone(), kind: Name::new_static(kind.name()), name: name.into() }
    }

    /// Names a maker in the same namespace.
    pub fn of_maker(&self, maker: &Maker) -> Self {
        Self { namespace: self.namespace.clone(), kind: maker.kind.clone(), name: maker.name.clone() }
    }

    /// As the maker of its pods.
    pub fn to_maker(&self) -> Maker {
        Maker { kind: self.kind.clone(), name: self.name.clone(), ..Maker::default() }
    }

    /// Whether it is a workload of this kind.
    pub fn is(&self, kind: WorkloadKind) -> bool {
        self.kind == kind.name()
    }
}
