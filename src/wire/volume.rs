//! PersistentVolumeClaims and PersistentVolumes.

use super::{
    json::{non_empty, optional_fields, parse, required},
    meta::{Labelled, Metadata},
};
use crate::model::{Fault, Name, NodeSelector, Volume, VolumeClaim, VolumeClaimKey};

const ZONE_LABELS: [&str; 4] = [
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
];

optional_fields! {
    struct RawClaim { metadata: Metadata, spec: ClaimSpec, status: ClaimStatus }
    struct ClaimSpec { volume_name: Name, access_modes: Vec<Name> }
    struct ClaimStatus { phase: Name }
    struct RawVolume { metadata: Labelled, spec: VolumeSpec }
    struct VolumeSpec { node_affinity: NodeAffinity }
    struct NodeAffinity { required: Option<NodeSelector> }
}

/// Reads a PersistentVolumeClaim.
pub fn claim(json: &str) -> Result<VolumeClaim, Fault> {
    let RawClaim { metadata, spec, status } = parse(json, "")?;
    let is_exclusive = spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod");
    let is_usable = status.phase == "Bound" && !is_exclusive && !metadata.deleting();
    Ok(VolumeClaim {
        key: VolumeClaimKey::new(metadata.namespace(), metadata.name()?),
        volume: non_empty(spec.volume_name).filter(|_| is_usable),
    })
}

/// Reads a PersistentVolume.
pub fn volume(json: &str) -> Result<Volume, Fault> {
    let RawVolume { metadata, spec } = parse(json, "")?;
    let node_affinity = spec.node_affinity.required;
    Ok(Volume {
        name: required("metadata.name", metadata.name)?,
        has_zone_label: node_affinity.is_none()
            && ZONE_LABELS.iter().any(|label| metadata.labels.contains_key(label)),
        node_affinity,
    })
}
