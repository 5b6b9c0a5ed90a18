//! Persistent volumes, as far as they tie a pod to some nodes.

use super::{Name, NodeSelector, VolumeClaimKey};

/// The volumes of a pod that bear on the choice of its node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodVolumes {
    pub claims: Vec<Name>,
    /// It has a source, other than a claim, that some nodes may be unable to provide.
    pub has_remote_source: bool,
}

impl PodVolumes {
    /// Whether every node can provide the pod's volumes.
    pub fn is_empty(&self) -> bool {
        self.claims.is_empty() && !self.has_remote_source
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VolumeClaim {
    pub key: VolumeClaimKey,
    /// None unless the claim is bound, and any number of pods may use it.
    pub volume: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    pub name: Name,
    pub node_affinity: Option<NodeSelector>,
    /// It states its zone or region by a label alone, as old volumes do.
    pub has_zone_label: bool,
}
