//! Groups of pods that are placed together or not at all.

use derive_more::Display;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::{Labels, Maker, Name, REPLICA_INDEX_LABEL, WorkloadKind};

pub const GROUP_LABEL: &str = "claimant/group";
pub const GROUP_SIZE_ANNOTATION: &str = "claimant/group-size";
pub const REQUIRED_TOPOLOGY_ANNOTATION: &str = "claimant/required-topology";
pub const PREFERRED_TOPOLOGY_ANNOTATION: &str = "claimant/preferred-topology";
pub const SEGMENT_SIZE_ANNOTATION: &str = "claimant/segment-size";
pub const SEGMENT_TOPOLOGY_ANNOTATION: &str = "claimant/segment-topology";
pub const ON_MEMBER_LOSS_ANNOTATION: &str = "claimant/on-member-loss";

/// The most pods that are placed together.
pub const MAX_GROUP: usize = 4096;

/// What a pod's annotations say of its group, as they are written. A mistake in them is reported when the
/// group is placed, so it does not make the pod unreadable.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Membership {
    pub name: GroupName,
    pub size: Option<Name>,
    pub required_topology: Option<Name>,
    pub preferred_topology: Option<Name>,
    pub segment_size: Option<Name>,
    pub segment_topology: Option<Name>,
    pub on_member_loss: Option<Name>,
    /// A sentence on why the pod's workload will never make all the members. Only files can tell.
    pub never_complete: Option<Name>,
}

impl Membership {
    /// Whether it has one of the annotations for segments.
    pub fn has_segments(&self) -> bool {
        self.segment_size.is_some() || self.segment_topology.is_some()
    }

    /// Whether its size is `all`: as many as the pod's workload runs at once.
    pub fn is_sized_by_workload(&self) -> bool {
        self.size.as_ref().is_some_and(|size| size.trim() == "all")
    }

    /// What is to happen if a replacement finds no place beside the others.
    pub fn on_member_loss(&self, maker: Option<&Maker>) -> OnMemberLoss {
        let is_sized_job = self.size.is_some() && maker.is_some_and(|maker| maker.is(WorkloadKind::Job));
        let default = if is_sized_job { OnMemberLoss::Restart } else { OnMemberLoss::Wait };
        self.on_member_loss
            .as_deref()
            .map_or(Some(default), OnMemberLoss::parse)
            .unwrap_or(OnMemberLoss::Wait)
    }
}

/// The values of [`ON_MEMBER_LOSS_ANNOTATION`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnMemberLoss {
    Restart,
    Wait,
}

impl OnMemberLoss {
    /// None for any other text.
    pub fn parse(text: &str) -> Option<Self> {
        match text.trim() {
            "restart" => Some(Self::Restart),
            "wait" => Some(Self::Wait),
            _ => None,
        }
    }
}

/// What tells a group from the others in its namespace.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, SmartDefault, Display,
)]
#[serde(rename_all = "camelCase")]
pub enum GroupName {
    /// Kubernetes' own PodGroup.
    #[default]
    #[display("PodGroup {_0}")]
    PodGroup(Name),
    /// The value of [`GROUP_LABEL`].
    #[display("group {_0}")]
    Label(Name),
    /// One replica of a LeaderWorkerSet, with its leader.
    #[display("replica {index} of LeaderWorkerSet {set}")]
    Replica { set: Name, index: Name },
    /// The pods of one [`Maker`].
    #[display("the group of {kind} {name}")]
    Controller { kind: Name, name: Name },
    /// A pod that has none of the above is the only member of its group.
    #[display("the group of pod {_0}")]
    Pod(Name),
    /// No pod's group. It names the reservation of this Workload of Kueue, whose pods may be in any groups or none.
    #[display("Workload {_0}")]
    KueueWorkload(Name),
    /// No pod's group. It names the reservation for a party of pods that move, by the UID of the first.
    #[display("pods that move")]
    Move(Name),
}

impl GroupName {
    /// The group of a pod that names none.
    pub fn implied(maker: &Maker, labels: &Labels) -> Self {
        match labels.get(REPLICA_INDEX_LABEL).filter(|_| maker.is(WorkloadKind::LeaderWorkerSet)) {
            Some(index) => Self::Replica { set: maker.name.clone(), index: index.clone() },
            None => Self::Controller { kind: maker.kind.clone(), name: maker.name.clone() },
        }
    }

    /// Whether a pod states it, and so pods of any workload can join it.
    pub fn is_stated(&self) -> bool {
        matches!(self, Self::PodGroup(_) | Self::Label(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupKey {
    pub namespace: Name,
    pub name: GroupName,
}

/// How close together a group's nodes are. Nodes with one value of a label form a *domain*.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct GroupTopology {
    /// All pods are in one domain of this label.
    pub required: Option<Name>,
    /// Widest first. The pods are in as few domains of each as they can be.
    pub preferred: Vec<Name>,
}

impl GroupTopology {
    pub const MAX_PREFERRED: usize = 5;

    pub fn labels(&self) -> impl Iterator<Item = &Name> {
        self.required.iter().chain(&self.preferred)
    }
}
