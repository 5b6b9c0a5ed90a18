//! Persistent volumes, as far as they tie a pod to some nodes.

use super::{Name, NodeSelector, VolumeClaimKey};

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
