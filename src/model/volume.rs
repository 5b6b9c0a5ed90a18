//! A pod's volumes, PersistentVolumes and their claims, as far as they tie a pod to some nodes.

use std::sync::Arc;

use smol_str::format_smolstr;

use super::{Labels, Name, NodeName, Owner, PodKey, Reach, Requirement, Timestamp, Uid, VolumeClaimKey};

/// The label that names a node's zone.
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

/// The labels by which an old volume states where it is, each with the label that has replaced it.
pub const ZONE_LABELS: [(&str, &str); 4] = [
    (ZONE_LABEL, ZONE_LABEL),
    ("topology.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", ZONE_LABEL),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
];

/// The volumes of a pod that bear on the choice of its node. Every node can provide the others, such as `csi` and `nfs`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodVolumes {
    /// No claim is here twice.
    pub claims: Vec<VolumeClaimSource>,
    pub disks: Vec<InlineDisk>,
}

impl PodVolumes {
    /// How many there are.
    pub fn len(&self) -> usize {
        self.claims.len() + self.disks.len()
    }

    /// Whether every node can provide the pod's volumes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// How a pod comes by one PersistentVolumeClaim. The pods of one workload have equal sources, though their claims differ.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum VolumeClaimSource {
    Named(Name),
    /// A generic ephemeral volume, whose claim belongs to the pod.
    Ephemeral(VolumeClaimTemplate),
    /// One of `volumeClaimTemplates`, for a pod that a StatefulSet in a file stands for.
    StatefulSet(VolumeClaimTemplate),
}

impl VolumeClaimSource {
    /// The claim that this pod gets from it.
    pub fn key(&self, pod: &PodKey) -> VolumeClaimKey {
        let name = match self {
            Self::Named(name) => name.clone(),
            Self::Ephemeral(template) => format_smolstr!("{}-{}", pod.name, template.name),
            Self::StatefulSet(template) => format_smolstr!("{}-{}", template.name, pod.name),
        };
        VolumeClaimKey::new(pod.namespace.clone(), name)
    }
}

/// What a controller makes one claim for each pod from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct VolumeClaimTemplate {
    /// That of the pod's volume.
    pub name: Name,
    pub request: Arc<VolumeRequest>,
}

/// A network disk that is written into a pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct InlineDisk {
    /// The field of the volume, such as `iscsi`.
    pub plugin: &'static str,
    /// Two disks of one plugin are the same if they have a name in common.
    pub names: Vec<Name>,
    /// Another pod on the node may use the disk, if this is true for both.
    pub is_shareable: bool,
    pub csi: Option<CsiVolume>,
}

impl InlineDisk {
    /// Whether two pods that have these cannot be on one node.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.plugin == other.plugin
            && !(self.is_shareable && other.is_shareable)
            && self.names.iter().any(|name| other.names.contains(name))
    }
}

/// A volume as it counts against a node's limit for a CSI driver.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CsiVolume {
    pub driver: Name,
    pub handle: Name,
    /// It is written for an in-tree plugin, which that driver has replaced.
    pub is_in_tree: bool,
}

/// A set of access modes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct AccessModes(pub u8);

impl AccessModes {
    pub const READ_WRITE_ONCE: Self = Self(1);
    pub const READ_ONLY_MANY: Self = Self(2);
    pub const READ_WRITE_MANY: Self = Self(4);
    pub const READ_WRITE_ONCE_POD: Self = Self(8);

    /// Whether it has every mode of the other.
    pub fn include(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// Whether pods on several nodes can use such a volume at once.
    pub fn allow_many_nodes(self) -> bool {
        self.include(Self::READ_ONLY_MANY) || self.include(Self::READ_WRITE_MANY)
    }
}

/// What a claim asks for and a volume offers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct VolumeProperties {
    pub bytes: u64,
    pub access_modes: AccessModes,
    /// `volumeMode: Block`.
    pub is_block: bool,
    pub attributes_class: Name,
}

/// The spec of a claim.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct VolumeRequest {
    /// None stands for the default class, and an empty name for no class.
    pub class: Option<Name>,
    pub properties: VolumeProperties,
    pub selector: Vec<Requirement>,
}

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VolumeClaim {
    pub key: VolumeClaimKey,
    /// Empty unless an API server has stored the claim.
    pub uid: Uid,
    pub request: Arc<VolumeRequest>,
    /// `spec.volumeName`, which may be set before the claim is bound.
    pub volume: Option<Name>,
    pub phase: VolumeClaimPhase,
    pub deleting: bool,
    /// The node for which a scheduler has asked for the volume to be provisioned.
    pub selected_node: Option<NodeName>,
    /// The pod whose ephemeral volume it is.
    pub owner: Option<Owner>,
}

/// How far a claim is with its volume.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum VolumeClaimPhase {
    #[default]
    Pending,
    Bound,
    Lost,
}

impl VolumeClaim {
    /// The name of its volume, once it is bound.
    pub fn bound_volume(&self) -> Option<&Name> {
        self.volume.as_ref().filter(|_| self.phase == VolumeClaimPhase::Bound)
    }
}

/// A PersistentVolume.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    pub name: Name,
    pub created: Timestamp,
    pub labels: Labels,
    pub class: Name,
    pub properties: VolumeProperties,
    /// By its node affinity.
    pub reach: Reach,
    pub csi: Option<CsiVolume>,
    /// `spec.claimRef`. Its UID is empty if it stands for any claim of that name.
    pub claim: Option<(VolumeClaimKey, Uid)>,
    /// It is in the phase `Available`.
    pub is_available: bool,
    pub deleting: bool,
}

impl Volume {
    /// Whether it is large enough and of the right kind. That is all that a volume needs which is set aside for the claim.
    pub fn can_hold(&self, request: &VolumeRequest) -> bool {
        let own = &self.properties;
        let wanted = &request.properties;
        !self.deleting
            && own.bytes >= wanted.bytes
            && own.is_block == wanted.is_block
            && own.attributes_class == wanted.attributes_class
    }

    /// Whether any claim of the volume's class with this request could be bound to it.
    pub fn satisfies(&self, request: &VolumeRequest) -> bool {
        self.can_hold(request)
            && self.properties.access_modes.include(request.properties.access_modes)
            && self.labels.satisfy(&request.selector)
    }
}
