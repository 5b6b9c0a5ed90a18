//! Which workload a pod comes from, as its owner and its labels tell.

use derive_more::Display;
use serde::{Deserialize, Serialize};
use strum::{EnumIter, EnumString, IntoStaticStr};

use super::{
    KUBEFLOW_JOB_LABEL, KUBEFLOW_OPERATOR_LABEL, LEADER_WORKER_SET_LABEL, Labels, MPI_OPERATOR, Name,
    TEMPLATE_HASH_LABEL, Uid,
};

/// A kind of object whose controller makes pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, EnumString, IntoStaticStr, EnumIter)]
pub enum WorkloadKind {
    CronJob,
    DaemonSet,
    Deployment,
    Job,
    JobSet,
    LeaderWorkerSet,
    #[strum(serialize = "MPIJob")]
    MpiJob,
    PyTorchJob,
    RayCluster,
    RayJob,
    RayService,
    ReplicaSet,
    StatefulSet,
    TrainJob,
}

impl WorkloadKind {
    /// As in an object's `kind` field.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The key of the workload of this kind and name.
    pub fn named(self, namespace: &str, name: &str) -> WorkloadKey {
        WorkloadKey { kind: self, namespace: namespace.into(), name: name.into() }
    }
}

/// Names a workload.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkloadKey {
    pub kind: WorkloadKind,
    pub namespace: Name,
    pub name: Name,
}

/// The object that makes a pod: its controller, or the Deployment, LeaderWorkerSet or MPIJob above that.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display)]
#[display("{kind} {name}")]
pub struct Maker {
    pub kind: Name,
    pub name: Name,
    /// Empty where it is not known.
    #[serde(skip)]
    pub uid: Uid,
}

impl Maker {
    /// One whose UID is not known.
    pub fn named(kind: WorkloadKind, name: &str) -> Self {
        Self { kind: Name::new_static(kind.name()), name: name.into(), uid: Uid::default() }
    }

    /// For a pod with this controller and these labels.
    pub fn of(controller: Option<Self>, labels: &Labels) -> Option<Self> {
        if let Some(set) = labels.get(LEADER_WORKER_SET_LABEL) {
            return Some(Self::named(WorkloadKind::LeaderWorkerSet, set));
        }
        let is_mpi = labels.get(KUBEFLOW_OPERATOR_LABEL).is_some_and(|operator| operator == MPI_OPERATOR);
        if let Some(job) = labels.get(KUBEFLOW_JOB_LABEL).filter(|_| is_mpi) {
            return Some(Self::named(WorkloadKind::MpiJob, job));
        }
        let controller = controller?;
        // A Deployment names each ReplicaSet after itself and the hash that it labels the pods with.
        let hash = labels.get(TEMPLATE_HASH_LABEL).filter(|_| controller.is(WorkloadKind::ReplicaSet));
        let deployment = hash.and_then(|hash| controller.name.strip_suffix(hash.as_str())?.strip_suffix('-'));
        Some(
            deployment.map_or_else(|| controller.clone(), |name| Self::named(WorkloadKind::Deployment, name)),
        )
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

    /// None unless it is of a known kind.
    pub fn workload(&self, namespace: &Name) -> Option<WorkloadKey> {
        Some(self.kind.parse::<WorkloadKind>().ok()?.named(namespace, &self.name))
    }
}
