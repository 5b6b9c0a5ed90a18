//! What a pod's metadata says of its group, and of its place in it.

use serde::Deserialize;

use super::{json::non_empty, meta::OwnerReference};
use crate::model::{GROUP_LABEL, GroupName, KueueLink, Labels, Maker, Membership, Name, labelled_index};

/// Names a group of plain pods to Kueue. A longer name is in an annotation.
const KUEUE_GROUP_LABEL: &str = "kueue.x-k8s.io/pod-group-name";

/// The annotations that bear on a pod's group.
#[derive(Default, Deserialize)]
pub struct Annotations {
    #[serde(rename = "claimant/group-size")]
    size: Option<Name>,
    #[serde(rename = "claimant/required-topology")]
    required: Option<Name>,
    #[serde(rename = "claimant/preferred-topology")]
    preferred: Option<Name>,
    #[serde(rename = "claimant/segment-size")]
    segment_size: Option<Name>,
    #[serde(rename = "claimant/segment-topology")]
    segment_topology: Option<Name>,
    #[serde(rename = "claimant/on-member-loss")]
    on_member_loss: Option<Name>,
    #[serde(rename = "claimant/movable")]
    movable: Option<Name>,
    #[serde(rename = "claimant/replay-duration")]
    replay_duration: Option<Name>,
    #[serde(rename = "leaderworkerset.sigs.k8s.io/size")]
    replica_size: Option<Name>,
    #[serde(rename = "alpha.jobset.sigs.k8s.io/exclusive-topology")]
    exclusive_to_job: Option<Name>,
    #[serde(rename = "leaderworkerset.sigs.k8s.io/exclusive-topology")]
    exclusive_to_replica: Option<Name>,
    #[serde(rename = "batch.kubernetes.io/job-completion-index")]
    completion_index: Option<Name>,
    #[serde(rename = "kueue.x-k8s.io/workload")]
    kueue_workload: Option<Name>,
    #[serde(rename = "kueue.x-k8s.io/role-hash")]
    kueue_role: Option<Name>,
    #[serde(rename = "kueue.x-k8s.io/pod-group-name")]
    kueue_group: Option<Name>,
    #[serde(rename = "kueue.x-k8s.io/pod-group-total-count")]
    kueue_group_size: Option<Name>,
    #[serde(rename = "kueue.x-k8s.io/pod-group-fast-admission")]
    kueue_fast_admission: Option<Name>,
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

impl PodMetadata {
    /// What makes the pod, if it has a controller.
    pub fn maker(&self) -> Option<Maker> {
        Maker::of(OwnerReference::controller_among(&self.owner_references), &self.labels)
    }

    /// Whether the pod's owner lets it be moved.
    pub fn is_movable(&self) -> bool {
        self.annotations.movable.as_deref().is_some_and(|text| text.trim().eq_ignore_ascii_case("true"))
    }

    /// The pod's group, if it has one. `pod_group` is empty unless it names a PodGroup.
    pub fn membership(&self, pod_group: &Name) -> Option<Box<Membership>> {
        let Annotations {
            size,
            required,
            preferred,
            segment_size,
            segment_topology,
            on_member_loss,
            replica_size,
            ..
        } = &self.annotations;
        let (kueue_group, kueue_size) = self.kueue_group().unzip();
        let size = &size.as_ref().or(kueue_size).cloned();
        let stated = [size, required, preferred, segment_size, segment_topology];
        let asks_for_one = stated.iter().any(|it| it.is_some()) || !pod_group.is_empty();
        if !asks_for_one && replica_size.as_ref().is_none_or(|size| size == "1") {
            return None;
        }
        let maker = self.maker();
        let name = non_empty(pod_group.clone())
            .map(GroupName::PodGroup)
            .or_else(|| self.labels.get(GROUP_LABEL).cloned().and_then(non_empty).map(GroupName::Label))
            .or_else(|| kueue_group.cloned().map(GroupName::Label))
            .or_else(|| maker.as_ref().map(|maker| GroupName::implied(maker, &self.labels)))
            .unwrap_or_else(|| GroupName::Pod(self.name.clone()));
        let replica_size = replica_size.as_ref().filter(|_| matches!(name, GroupName::Replica { .. }));
        // A named group may have several Jobs or replicas, each in a domain of its own.
        let Annotations { exclusive_to_job, exclusive_to_replica, .. } = &self.annotations;
        let exclusive =
            exclusive_to_job.as_ref().or(exclusive_to_replica.as_ref()).filter(|_| !name.is_stated());
        (asks_for_one || replica_size.is_some()).then(|| {
            Box::new(Membership {
                name,
                size: replica_size.or(size.as_ref()).cloned(),
                required_topology: required.as_ref().or(exclusive).cloned(),
                preferred_topology: preferred.clone(),
                segment_size: segment_size.clone(),
                segment_topology: segment_topology.clone(),
                on_member_loss: on_member_loss.clone(),
                never_complete: None,
            })
        })
    }

    /// The name and size of the group of plain pods that Kueue admits together. It also makes such groups of the pods of
    /// controllers, and with fast admission lets the first start before the others exist. Those are left as they are.
    fn kueue_group(&self) -> Option<(&Name, &Name)> {
        let Annotations { kueue_group, kueue_group_size, kueue_fast_admission, .. } = &self.annotations;
        let name = kueue_group.as_ref().or(self.labels.get(KUEUE_GROUP_LABEL))?;
        let is_plain = self.owner_references.iter().all(|owner| !owner.controller);
        (is_plain && kueue_fast_admission.as_deref() != Some("true"))
            .then_some(name)
            .zip(kueue_group_size.as_ref())
    }

    /// None for a pod that shows no sign of Kueue.
    pub fn kueue_link(&self) -> Option<Box<KueueLink>> {
        let Annotations { kueue_workload, kueue_role, .. } = &self.annotations;
        (kueue_workload.is_some() || kueue_role.is_some()).then(|| {
            let controller = OwnerReference::controller_among(&self.owner_references);
            Box::new(KueueLink { workload: kueue_workload.clone(), role: kueue_role.clone(), controller })
        })
    }

    /// How long the pod runs in a replay, as it is written.
    pub fn replay_duration(&self) -> Option<Name> {
        self.annotations.replay_duration.clone()
    }

    /// The pod's number in its workload, if a label or annotation gives one.
    pub fn index(&self) -> Option<u32> {
        labelled_index(&self.labels).or_else(|| self.annotations.completion_index.as_ref()?.parse().ok())
    }
}
