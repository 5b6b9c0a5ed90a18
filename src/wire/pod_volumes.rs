//! The volumes of a pod.

use serde::{Deserialize, de::IgnoredAny};

use super::json::optional_fields;
use crate::model::{Name, PodVolumes};

/// The sources of volumes that every node can provide.
const LOCAL_VOLUMES: [&str; 8] =
    ["name", "configMap", "secret", "projected", "downwardAPI", "emptyDir", "hostPath", "image"];

optional_fields! {
    struct VolumeClaimUse { claim_name: Name }
}

/// An entry of `spec.volumes`.
#[derive(Deserialize)]
pub struct RawVolume {
    #[serde(rename = "persistentVolumeClaim")]
    claim: Option<VolumeClaimUse>,
    #[serde(flatten)]
    others: std::collections::BTreeMap<Name, Option<IgnoredAny>>,
}

/// Keeps the volumes that bear on the choice of a node.
pub fn pod_volumes(volumes: &[RawVolume]) -> PodVolumes {
    let mut sources = volumes.iter().flat_map(|volume| &volume.others);
    PodVolumes {
        claims: volumes.iter().filter_map(|volume| Some(volume.claim.as_ref()?.claim_name.clone())).collect(),
        has_remote_source: sources
            .any(|(field, it)| it.is_some() && !LOCAL_VOLUMES.contains(&field.as_str())),
    }
}
