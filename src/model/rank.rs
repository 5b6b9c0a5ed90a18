//! Where a pod stands among the pods of its workload, as the labels of the workload's controller tell.

use super::{
    COMPLETION_INDEX_LABEL, JOB_GLOBAL_INDEX_LABEL, JOB_INDEX_LABEL, KUBEFLOW_INDEX_LABEL,
    KUBEFLOW_TYPE_LABEL, Labels, Name, POD_INDEX_LABEL, RAY_GROUP_LABEL, RAY_HOST_LABEL, RAY_REPLICA_LABEL,
    REPLICA_INDEX_LABEL, REPLICATED_JOB_LABEL, Scheduling, WORKER_INDEX_LABEL,
};

/// In each list, the first that a pod has counts. A LeaderWorkerSet's pods also have a StatefulSet's, which counts otherwise.
const INDEX_LABELS: [&str; 5] =
    [WORKER_INDEX_LABEL, COMPLETION_INDEX_LABEL, KUBEFLOW_INDEX_LABEL, RAY_HOST_LABEL, POD_INDEX_LABEL];
const REPLICA_LABELS: [&str; 3] = [JOB_INDEX_LABEL, REPLICA_INDEX_LABEL, RAY_REPLICA_LABEL];
const ROLE_LABELS: [&str; 3] = [REPLICATED_JOB_LABEL, KUBEFLOW_TYPE_LABEL, RAY_GROUP_LABEL];
/// These roles of Kubeflow and Ray come before the others.
const LEADING_ROLES: [&str; 4] = ["master", "launcher", "chief", "headgroup"];

/// Pods that are neighbours in this order talk to each other most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodRank<'a> {
    pub role: RoleId<'a>,
    /// Such as one Job of a replicated job.
    pub replica: u32,
    /// Within the replica.
    pub index: Option<u32>,
}

/// Names the pods of a group that do the same work, such as one replicated job of a JobSet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RoleId<'a> {
    precedence: u32,
    /// Where no label names a role, that of the pod's workload. Empty for a pod that has none.
    pub name: &'a str,
}

fn first_number(labels: &Labels, keys: &[&str]) -> Option<u32> {
    keys.iter().find_map(|key| labels.get(key))?.parse().ok()
}

/// A pod's number in its replica, if a label gives one. Ray's replicas of one pod need none.
pub fn labelled_index(labels: &Labels) -> Option<u32> {
    first_number(labels, &INDEX_LABELS).or_else(|| labels.get(RAY_REPLICA_LABEL).map(|_| 0))
}

impl Scheduling {
    /// The pod's role, replica and index.
    pub fn rank(&self) -> PodRank<'_> {
        let labels = &self.labels;
        let maker = self.membership.as_ref().and(self.maker.as_ref()).map(|maker| &maker.name);
        let name = ROLE_LABELS.iter().find_map(|key| labels.get(key)).or(maker).map_or("", Name::as_str);
        let replica = first_number(labels, &REPLICA_LABELS).unwrap_or(0);
        let precedence = match first_number(labels, &[JOB_GLOBAL_INDEX_LABEL]) {
            Some(global) => global.saturating_sub(replica),
            None => u32::from(!LEADING_ROLES.contains(&name)),
        };
        PodRank { role: RoleId { precedence, name }, replica, index: self.index }
    }
}
