//! What a pod's metadata says of its group, and of its place in it.

use serde::Deserialize;

use super::{json::non_empty, meta::OwnerReference};
use crate::model::{GROUP_LABEL, GroupName, Labels, Membership, Name, PodIndex};

/// The annotations that bear on a pod's group.
#[derive(Default, Deserialize)]
pub struct Annotations {
    #[serde(rename = "claimant/group-size")]
    size: Option<Name>,
    #[serde(rename = "claimant/required-topology")]
    required: Option<Name>,
    #[serde(rename = "claimant/preferred-topology")]
    preferred: Option<Name>,
    #[serde(rename = "batch.kubernetes.io/job-completion-index")]
    completion_index: Option<Name>,
}

/// The metadata that bears on a pod's group and affinity.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodMetadata {
    name: Name,
    pub uid: Name,
    pub labels: Labels,
    annotations: Annotations,
    owner_references: Vec<OwnerReference>,
}

/// A pod's number in its replica of a LeaderWorkerSet.
pub const WORKER_INDEX_LABEL: &str = "leaderworkerset.sigs.k8s.io/worker-index";
/// A pod's number in an indexed Job.
pub const COMPLETION_INDEX_LABEL: &str = "batch.kubernetes.io/job-completion-index";
/// A pod's number in a StatefulSet.
pub const POD_INDEX_LABEL: &str = "apps.kubernetes.io/pod-index";
/// The number of a pod's Job among its like in a JobSet.
pub const JOB_INDEX_LABEL: &str = "jobset.sigs.k8s.io/job-index";
/// The first that a pod has counts. A LeaderWorkerSet's pods also have a StatefulSet's, which counts otherwise.
const INDEX_LABELS: [&str; 3] = [WORKER_INDEX_LABEL, COMPLETION_INDEX_LABEL, POD_INDEX_LABEL];

impl PodMetadata {
    /// The pod's group, if it has one. `pod_group` is empty unless it names a PodGroup.
    pub fn membership(&self, pod_group: &Name) -> Option<Box<Membership>> {
        let Annotations { size, required, preferred, .. } = &self.annotations;
        if size.is_none() && required.is_none() && preferred.is_none() && pod_group.is_empty() {
            return None;
        }
        let controller = self.owner_references.iter().find(|owner| owner.controller);
        let name = non_empty(pod_group.clone())
            .map(GroupName::PodGroup)
            .or_else(|| self.labels.get(GROUP_LABEL).cloned().and_then(non_empty).map(GroupName::Label))
            .or_else(|| {
                controller
                    .map(|owner| GroupName::Controller { kind: owner.kind.clone(), name: owner.name.clone() })
            })
            .unwrap_or_else(|| GroupName::Pod(self.name.clone()));
        Some(Box::new(Membership {
            name,
            size: size.clone(),
            required_topology: required.clone(),
            preferred_topology: preferred.clone(),
            never_complete: None,
        }))
    }

    /// The pod's number in its workload, if a label or annotation gives one.
    pub fn index(&self) -> Option<PodIndex> {
        let labelled = INDEX_LABELS.iter().find_map(|label| self.labels.get(label));
        let pod = labelled.or(self.annotations.completion_index.as_ref())?.parse().ok()?;
        let job = self.labels.get(JOB_INDEX_LABEL).and_then(|index| index.parse().ok());
        Some(PodIndex { job: job.unwrap_or(0), pod })
    }
}
