//! What placement needs to know of a pod, whether or not it has claims.

use std::sync::Arc;

use super::{Labels, Name, NodeName, NodeSelector, Phase, PodKey, Requirement, Resources, Toleration, Uid};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Workload {
    pub key: PodKey,
    pub uid: Uid,
    pub node: Option<NodeName>,
    pub phase: Phase,
    /// It has scheduling gates, so the API server would refuse to bind it.
    pub gated: bool,
    pub labels: Labels,
    pub footprint: Arc<Footprint>,
    /// Required inter-pod affinity.
    pub attracted: Vec<AffinityTerm>,
    /// Required inter-pod anti-affinity.
    pub repelled: Vec<AffinityTerm>,
    /// The fields that bear on the choice of a node, and that no filter or score of ours reads.
    pub unchecked: Vec<&'static str>,
}

/// All that a verdict on one node, taken alone, depends on. Pods with equal footprints share verdicts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Footprint {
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
    pub uses_claims: bool,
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

/// Selects pods, and names the node label whose value makes a neighbourhood.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AffinityTerm {
    /// Without a selector, the term selects no pod.
    pub pods: Option<Vec<Requirement>>,
    pub namespaces: Vec<Name>,
    /// Selects further namespaces.
    pub namespace_selector: Option<Vec<Requirement>>,
    pub topology_key: Name,
}
