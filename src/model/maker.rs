//! Which workload a pod comes from, as its owner and its labels tell.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Labels, Name, Uid};

/// Tells the pods of one ReplicaSet of a Deployment.
pub const TEMPLATE_HASH_LABEL: &str = "pod-template-hash";
/// Names a pod's LeaderWorkerSet.
pub const LEADER_WORKER_SET_LABEL: &str = "leaderworkerset.sigs.k8s.io/name";
/// The number of a pod's replica in its LeaderWorkerSet.
pub const REPLICA_INDEX_LABEL: &str = "leaderworkerset.sigs.k8s.io/group-index";
/// Names a pod's JobSet.
pub const JOB_SET_LABEL: &str = "jobset.sigs.k8s.io/jobset-name";

/// A kind of object whose controller makes pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
    /// Every kind.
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

    /// As in an object's `kind` field.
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
}

/// Names a workload.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkloadKey {
    pub kind: WorkloadKind,
    pub namespace: Name,
    pub name: Name,
}

/// The object that makes a pod: its controller, or the Deployment or LeaderWorkerSet above that.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Maker {
    pub kind: Name,
    pub name: Name,
    /// Empty where it is not known.
    #[serde(skip)]
    pub uid: Uid,
}

impl Maker {
    /// For a pod with this controller and these labels.
    pub fn of(controller: Option<Self>, labels: &Labels) -> Option<Self> {
        let above = |kind: WorkloadKind, name: &str| Self {
            kind: Name::new_static(kind.name()),
            name: name.into(),
            uid: Uid::default(),
        };
        if let Some(set) = labels.get(LEADER_WORKER_SET_LABEL) {
            return Some(above(WorkloadKind::LeaderWorkerSet, set));
        }
        let controller = controller?;
        // A Deployment names each ReplicaSet after itself and the hash that it labels the pods with.
        let hash = labels.get(TEMPLATE_HASH_LABEL).filter(|_| controller.is(WorkloadKind::ReplicaSet));
        let deployment = hash.and_then(|hash| controller.name.strip_suffix(hash.as_str())?.strip_suffix('-'));
        Some(deployment.map_or_else(|| controller.clone(), |name| above(WorkloadKind::Deployment, name)))
    }

    /// Whether it is a workload of this kind.
    pub fn is(&self, kind: WorkloadKind) -> bool {
        self.kind == kind.name()
    }

    /// Whether both are one object, as far as can be told.
    pub fn is_same(&self, other: &Self) -> bool {
        (&self.kind, &self.name) == (&other.kind, &other.name)
            && (self.uid == other.uid || self.uid.is_empty() || other.uid.is_empty())
    }

    /// None unless it is of a kind that is known to make a deleted pod again.
    pub fn workload(&self, namespace: &Name) -> Option<WorkloadKey> {
        let kind = WorkloadKind::ALL.into_iter().find(|kind| self.is(*kind))?;
        Some(WorkloadKey { kind, namespace: namespace.clone(), name: self.name.clone() })
    }
}

impl fmt::Display for Maker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}
