//! Kubernetes' own PodGroup, of `scheduling.k8s.io`.

use super::{
    Claim, Consumer, Entry, Name, NodeName, POD_GROUP_API, POD_GROUP_RESOURCE, Pod, PodGroupKey, Uid, Version,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodGroup {
    pub key: PodGroupKey,
    /// Empty only in a hand-written file.
    pub uid: Uid,
    pub version: Version,
    pub deleting: bool,
    /// How many members must be placed together. None without a gang policy.
    pub min_count: Option<u32>,
    /// The node label of which all members must have one value.
    pub topology_key: Option<Name>,
    pub disruption_mode: Option<DisruptionMode>,
    /// Stands in for that of each member.
    pub priority: Option<i32>,
    /// `preemptionPolicy: Never`.
    pub never_preempts: bool,
    /// A member's entry that equals one of these stands for the group's claim.
    pub entries: Vec<Entry>,
    /// `status.resourceClaimStatuses`: by entry, the generated claim, or none if none is needed.
    pub recorded: Vec<(Name, Option<Name>)>,
}

/// How the members of a PodGroup are evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DisruptionMode {
    /// Each by itself.
    Single,
    /// All or none.
    All,
}

impl PodGroup {
    /// Whether a reference means this group, and not an earlier one of its name.
    fn is(&self, name: &Name, uid: &Uid) -> bool {
        self.key.name == *name && (self.uid.is_empty() || self.uid == *uid)
    }

    pub fn consumer(&self) -> Consumer {
        Consumer {
            api_group: POD_GROUP_API.into(),
            resource: POD_GROUP_RESOURCE.into(),
            name: self.key.name.clone(),
            uid: self.uid.clone(),
        }
    }

    pub fn is_consumer(&self, consumer: &Consumer) -> bool {
        consumer.is_pod_group() && self.is(&consumer.name, &consumer.uid)
    }

    pub fn reservation_in<'a>(&self, claim: &'a Claim) -> Option<&'a Consumer> {
        claim.reserved_for.iter().find(|consumer| self.is_consumer(consumer))
    }

    pub fn owns(&self, claim: &Claim) -> bool {
        claim.owning_group.as_ref().is_some_and(|owner| self.is(&owner.name, &owner.uid))
    }
}

/// A member that is on a node, or that a bind call is putting on one.
///
/// Members use their group's reservation without a write to the claim, so only they show that it is in use.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PlacedMember {
    pub name: Name,
    pub uid: Uid,
    pub node: NodeName,
    /// It is bound, or its Binding may be under way.
    pub committed: bool,
    pub started: bool,
}

impl PlacedMember {
    pub fn of(pod: &Pod) -> Option<Self> {
        if pod.group.is_none() || pod.entries.is_empty() || pod.is_done() {
            return None;
        }
        let being_bound_to = || Some(pod.bind_token.as_ref()?.split_once('@')?.0.into());
        let placed_on = || Some(pod.unbound().placed.as_ref()?.node.clone());
        let deferred_to = || {
            pod.unbound().deferred_to.clone().filter(|_| pod.bind_token.is_none() && pod.is_reported(true))
        };
        Some(Self {
            node: pod.node.clone().or_else(being_bound_to).or_else(placed_on).or_else(deferred_to)?,
            name: pod.key.name.clone(),
            uid: pod.uid.clone(),
            // A Binding is sent only after the pod has been told that it has its devices.
            committed: pod.node.is_some() || pod.is_reported(true),
            started: pod.has_started(),
        })
    }
}
