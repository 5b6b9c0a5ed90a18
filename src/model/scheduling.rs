//! The parts of a pod that bear on the choice of its node, and on the load of the node that it is on.

use std::sync::Arc;

use super::{
    Labels, Membership, Name, NodeSelector, PodIndex, PodVolumes, Requirement, Resources, Toleration,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scheduling {
    pub labels: Labels,
    /// For a pod that has one of our group annotations, or is in a PodGroup.
    pub membership: Option<Box<Membership>>,
    pub index: Option<PodIndex>,
    pub requirements: Arc<NodeRequirements>,
    /// Required inter-pod affinity.
    pub affinity: Vec<AffinityTerm>,
    /// Required inter-pod anti-affinity.
    pub anti_affinity: Vec<AffinityTerm>,
    /// The fields that bear on the choice of a node, and that no filter or score of ours reads.
    pub unchecked: Vec<&'static str>,
    pub volumes: PodVolumes,
    /// A field that rules nodes out in a way that we cannot follow.
    pub unchecked_constraint: Option<&'static str>,
}

/// All that the verdict on one node, taken alone, depends on. Pods that are equal in it share verdicts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeRequirements {
    pub node_selector: Labels,
    pub node_affinity: Option<NodeSelector>,
    pub tolerations: Vec<Toleration>,
    pub ports: Vec<HostPort>,
    /// The most that the pod asks for at any one time, overhead included.
    pub requests: Resources,
    /// Init containers, then regular ones.
    pub containers: Vec<ContainerLoad>,
    pub qos: Qos,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ContainerLoad {
    /// An init container that is not a sidecar.
    pub transient: bool,
    /// The entries of the pod's claims that it names.
    pub claims: Vec<Name>,
    pub requests: Resources,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Qos {
    #[default]
    BestEffort,
    Burstable,
    Guaranteed,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    /// Without one, the port is taken on every address.
    pub address: Option<Name>,
    pub protocol: Name,
    pub port: u16,
}

impl HostPort {
    pub fn collides_with(&self, other: &Self) -> bool {
        let apart = matches!((&self.address, &other.address), (Some(a), Some(b)) if a != b);
        self.port == other.port && self.protocol == other.protocol && !apart
    }
}

/// Selects pods, and names the node label whose value makes a topology domain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct AffinityTerm {
    /// Without a selector, the term selects no pod.
    pub pods: Option<Vec<Requirement>>,
    pub namespaces: Vec<Name>,
    /// Selects further namespaces.
    pub namespace_selector: Option<Vec<Requirement>>,
    pub topology_key: Name,
}
