//! The volumes of a pod.

use std::collections::HashSet;

use super::{
    in_tree::DiskSources,
    json::{optional_fields, tight},
    volume::RawClaimTemplate,
};
use crate::model::{Name, PodVolumes, VolumeClaimSource};

optional_fields! {
    /// An entry of `spec.volumes`.
    pub struct RawVolume {
        name: Name,
        persistent_volume_claim: Option<VolumeClaimUse>,
        ephemeral: Option<Ephemeral>,
        #[serde(flatten)]
        disks: DiskSources,
    }
    struct VolumeClaimUse { claim_name: Name }
    struct Ephemeral { volume_claim_template: RawClaimTemplate }
}

/// Keeps the volumes that bear on the choice of a node.
pub fn pod_volumes(volumes: &[RawVolume]) -> PodVolumes {
    let mut named = HashSet::new();
    let claims =
        volumes.iter().filter_map(|volume| match (&volume.persistent_volume_claim, &volume.ephemeral) {
            (Some(VolumeClaimUse { claim_name }), _) => {
                named.insert(claim_name).then(|| VolumeClaimSource::Named(claim_name.clone()))
            }
            (None, Some(Ephemeral { volume_claim_template })) => {
                Some(VolumeClaimSource::Ephemeral(volume_claim_template.for_volume(volume.name.clone())))
            }
            (None, None) => None,
        });
    PodVolumes {
        claims: tight(claims),
        disks: tight(volumes.iter().filter_map(|volume| volume.disks.disk())),
    }
}
