//! Groups of pods that are placed together or not at all.

use std::fmt;

use super::Name;

pub const GROUP_LABEL: &str = "claimant/group";
pub const GROUP_SIZE_ANNOTATION: &str = "claimant/group-size";
pub const REQUIRED_TOPOLOGY_ANNOTATION: &str = "claimant/required-topology";
pub const PREFERRED_TOPOLOGY_ANNOTATION: &str = "claimant/preferred-topology";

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
    /// A sentence on why the pod's workload will never make all the members. Only files can tell.
    pub never_complete: Option<Name>,
}

/// What tells a group from the others in its namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GroupName {
    PodGroup(Name),
    /// The value of [`GROUP_LABEL`].
    Label(Name),
    Controller {
        kind: Name,
        name: Name,
    },
    /// A pod that has none of the above is the only member of its group.
    Pod(Name),
}

impl Default for GroupName {
    fn default() -> Self {
        Self::PodGroup(Name::default())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupKey {
    pub namespace: Name,
    pub name: GroupName,
}

impl fmt::Display for GroupName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PodGroup(name) => write!(f, "PodGroup {name}"),
            Self::Label(name) => write!(f, "group {name}"),
            Self::Controller { kind, name } => write!(f, "the group of {kind} {name}"),
            Self::Pod(name) => write!(f, "the group of pod {name}"),
        }
    }
}

/// Where a pod stands among the pods of its workload. Neighbours in this order talk to each other most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodIndex {
    /// Of its Job within a JobSet.
    pub job: u32,
    pub pod: u32,
}

/// How close together a group's nodes are. Nodes with one value of a label form a *domain*.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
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
