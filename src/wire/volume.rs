//! PersistentVolumeClaims and PersistentVolumes.
//!
//! An object from a file is taken as it would be once the controllers had seen it: a claim that names its volume is
//! bound, and a volume is available.

use std::sync::Arc;

use serde::{Deserialize, de::IgnoredAny};

use super::{
    in_tree::DiskSources,
    json::{non_empty, optional_fields, parse},
    label_selector::LabelSelector,
    meta::Metadata,
};
use crate::model::{
    AccessModes, CsiVolume, Fault, Labels, Name, NodeName, NodeSelector, Quantity, Reach, Resources, Uid,
    Version, Volume, VolumeClaim, VolumeClaimKey, VolumeClaimPhase, VolumeClaimTemplate, VolumeProperties,
    VolumeRequest,
};

optional_fields! {
    /// What only the objects of this file have in their metadata.
    struct StorageMetadata { name: Name, labels: Labels, annotations: Annotations }
    struct Annotations {
        #[serde(rename = "volume.beta.kubernetes.io/storage-class")]
        class: Option<Name>,
        #[serde(rename = "volume.kubernetes.io/selected-node")]
        selected_node: Option<NodeName>,
        #[serde(rename = "pv.kubernetes.io/bind-completed")]
        bind_completed: Option<IgnoredAny>,
    }
    struct WithStatus { metadata: Metadata, status: Status }
    struct Status { phase: Name }

    /// A claim without its status, or a template for claims.
    pub struct RawClaimTemplate { metadata: StorageMetadata, spec: ClaimSpec }
    struct ClaimSpec {
        storage_class_name: Option<Name>,
        access_modes: Vec<AccessMode>,
        volume_mode: VolumeMode,
        volume_attributes_class_name: Name,
        resources: Requests,
        selector: LabelSelector,
        volume_name: Name,
    }
    struct Requests { requests: Size }
    struct Size { storage: Option<Quantity> }

    struct RawVolume { metadata: StorageMetadata, spec: VolumeSpec }
    struct VolumeSpec {
        storage_class_name: Name,
        access_modes: Vec<AccessMode>,
        volume_mode: VolumeMode,
        volume_attributes_class_name: Name,
        capacity: Size,
        node_affinity: NodeAffinity,
        claim_ref: Option<ClaimReference>,
        csi: Option<CsiSource>,
        #[serde(flatten)]
        disks: DiskSources,
    }
    struct NodeAffinity { required: Option<NodeSelector> }
    struct ClaimReference { namespace: Name, name: Name, uid: Uid }
    struct CsiSource { driver: Name, volume_handle: Name }
}

#[derive(Clone, Copy, Deserialize)]
#[repr(u8)]
enum AccessMode {
    ReadWriteOnce = AccessModes::READ_WRITE_ONCE.0,
    ReadOnlyMany = AccessModes::READ_ONLY_MANY.0,
    ReadWriteMany = AccessModes::READ_WRITE_MANY.0,
    ReadWriteOncePod = AccessModes::READ_WRITE_ONCE_POD.0,
    /// A later release may add one, and a pod that has it must still count as load.
    #[serde(other)]
    Other = 0,
}

#[derive(Default, Deserialize, PartialEq)]
enum VolumeMode {
    Block,
    #[default]
    #[serde(other)]
    Filesystem,
}

/// A quantity of storage in bytes.
pub fn bytes(quantity: Quantity) -> u64 {
    Resources::amount("storage", quantity)
}

fn properties(
    size: &Size,
    modes: &[AccessMode],
    mode: &VolumeMode,
    attributes_class: &Name,
) -> VolumeProperties {
    VolumeProperties {
        bytes: size.storage.map_or(0, bytes),
        access_modes: AccessModes(modes.iter().fold(0, |all, mode| all | *mode as u8)),
        is_block: *mode == VolumeMode::Block,
        attributes_class: attributes_class.clone(),
    }
}

impl RawClaimTemplate {
    /// For one of a StatefulSet's `volumeClaimTemplates`, whose volume has its name.
    pub fn by_own_name(&self) -> VolumeClaimTemplate {
        self.for_volume(self.metadata.name.clone())
    }

    pub(super) fn for_volume(&self, name: Name) -> VolumeClaimTemplate {
        VolumeClaimTemplate { name, request: self.request() }
    }

    fn request(&self) -> Arc<VolumeRequest> {
        let spec = &self.spec;
        Arc::new(VolumeRequest {
            class: self.metadata.annotations.class.clone().or(spec.storage_class_name.clone()),
            properties: properties(
                &spec.resources.requests,
                &spec.access_modes,
                &spec.volume_mode,
                &spec.volume_attributes_class_name,
            ),
            selector: spec.selector.requirements(),
        })
    }
}

/// Reads a PersistentVolumeClaim.
pub fn claim(json: &str) -> Result<VolumeClaim, Fault> {
    let WithStatus { metadata, status } = parse(json, "")?;
    let raw: RawClaimTemplate = parse(json, "")?;
    let is_stored = metadata.version()? != Version::default();
    let is_complete = raw.metadata.annotations.bind_completed.is_some();
    Ok(VolumeClaim {
        key: VolumeClaimKey::new(metadata.namespace(), metadata.name()?),
        request: raw.request(),
        phase: match status.phase.as_str() {
            "Lost" => VolumeClaimPhase::Lost,
            _ if raw.spec.volume_name.is_empty() => VolumeClaimPhase::Pending,
            "Bound" => VolumeClaimPhase::Bound,
            phase if is_complete || (phase.is_empty() && !is_stored) => VolumeClaimPhase::Bound,
            _ => VolumeClaimPhase::Pending,
        },
        volume: non_empty(raw.spec.volume_name),
        deleting: metadata.deleting(),
        selected_node: raw.metadata.annotations.selected_node,
        owner: metadata.controlling_pod(),
        uid: metadata.uid,
    })
}

/// Reads a PersistentVolume.
pub fn volume(json: &str) -> Result<Volume, Fault> {
    let WithStatus { metadata, status } = parse(json, "")?;
    let RawVolume { metadata: StorageMetadata { labels, annotations, .. }, spec } = parse(json, "")?;
    let name = metadata.name()?;
    // A dump keeps no handle.
    let csi = |CsiSource { driver, volume_handle }| CsiVolume {
        driver,
        handle: non_empty(volume_handle).unwrap_or_else(|| name.clone()),
        is_in_tree: false,
    };
    Ok(Volume {
        created: metadata.created(),
        labels,
        class: annotations.class.unwrap_or(spec.storage_class_name),
        properties: properties(
            &spec.capacity,
            &spec.access_modes,
            &spec.volume_mode,
            &spec.volume_attributes_class_name,
        ),
        reach: spec.node_affinity.required.map_or(Reach::AllNodes, Reach::Selector),
        csi: spec.csi.map(csi).or_else(|| spec.disks.disk()?.csi),
        claim: spec.claim_ref.map(|claim| (VolumeClaimKey::new(claim.namespace, claim.name), claim.uid)),
        is_available: matches!(status.phase.as_str(), "Available" | ""),
        deleting: metadata.deleting(),
        name,
    })
}
