//! An object of any kind that claimant reads, and its key.

use std::fmt;

use super::{
    Claim, ClaimKey, Class, ClassName, CsiDriver, CsiNode, DisruptionBudget, DisruptionBudgetKey, KueueKey,
    KueueKind, KueueObject, Name, Namespace, Node, NodeName, Pod, PodGroup, PodGroupKey, PodKey, Quota,
    QuotaKey, SchedulingContext, Slice, StorageCapacity, StorageCapacityKey, StorageClass, TaintRule,
    Template, TemplateKey, Topology, Version, Volume, VolumeAttachment, VolumeClaim, VolumeClaimKey,
    Workload, WorkloadKey, WorkloadKind,
};

/// An object of any kind that the ledger keeps.
#[derive(Clone, Debug)]
pub enum Object {
    Pod(Pod),
    Claim(Claim),
    Template(Template),
    Slice(Slice),
    Class(Class),
    Node(Node),
    TaintRule(TaintRule),
    Context(SchedulingContext),
    PodGroup(PodGroup),
    Namespace(Namespace),
    Topology(Topology),
    VolumeClaim(VolumeClaim),
    Volume(Volume),
    StorageClass(StorageClass),
    CsiDriver(CsiDriver),
    CsiNode(CsiNode),
    StorageCapacity(StorageCapacity),
    VolumeAttachment(VolumeAttachment),
    DisruptionBudget(DisruptionBudget),
    Workload(Workload),
    Quota(Quota),
    Kueue(KueueObject),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ObjectKey {
    Pod(PodKey),
    Claim(ClaimKey),
    Template(TemplateKey),
    Slice(Name),
    Class(ClassName),
    Node(NodeName),
    TaintRule(Name),
    Context(PodKey),
    PodGroup(PodGroupKey),
    Namespace(Name),
    Topology(NodeName),
    VolumeClaim(VolumeClaimKey),
    Volume(Name),
    StorageClass(Name),
    CsiDriver(Name),
    CsiNode(NodeName),
    StorageCapacity(StorageCapacityKey),
    VolumeAttachment(Name),
    DisruptionBudget(DisruptionBudgetKey),
    Workload(WorkloadKey),
    Quota(QuotaKey),
    Kueue(KueueKey),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Pod,
    Claim,
    Template,
    Slice,
    Class,
    Node,
    TaintRule,
    Context,
    PodGroup,
    Namespace,
    Topology,
    VolumeClaim,
    Volume,
    StorageClass,
    CsiDriver,
    CsiNode,
    StorageCapacity,
    VolumeAttachment,
    DisruptionBudget,
    Workload(WorkloadKind),
    Quota,
    Kueue(KueueKind),
}

impl Kind {
    /// The kinds that serving a pod takes.
    pub const FOR_SERVING: [Self; 9] = [
        Self::Pod,
        Self::Claim,
        Self::Template,
        Self::Slice,
        Self::Class,
        Self::Node,
        Self::TaintRule,
        Self::Context,
        Self::PodGroup,
    ];

    /// The further kinds that choosing a node takes.
    pub const FOR_SCORING: [Self; 2] = [Self::Namespace, Self::Topology];

    /// The further kinds that the volume filters read.
    pub const FOR_VOLUMES: [Self; 7] = [
        Self::VolumeClaim,
        Self::Volume,
        Self::StorageClass,
        Self::CsiDriver,
        Self::CsiNode,
        Self::StorageCapacity,
        Self::VolumeAttachment,
    ];

    /// The further kinds that say which pods a group is to have.
    pub const FOR_GROUPS: [Self; 5] = [
        Self::Workload(WorkloadKind::Job),
        Self::Workload(WorkloadKind::JobSet),
        Self::Workload(WorkloadKind::LeaderWorkerSet),
        Self::Workload(WorkloadKind::Deployment),
        Self::Workload(WorkloadKind::StatefulSet),
    ];

    /// The further kind that decides whose turn it is among gated pods.
    pub const FOR_QUEUEING: [Self; 1] = [Self::Quota];

    /// The further kinds that being an AdmissionCheck takes.
    pub const FOR_KUEUE: [Self; 3] = [
        Self::Kueue(KueueKind::AdmissionCheck),
        Self::Kueue(KueueKind::ResourceFlavor),
        Self::Kueue(KueueKind::Workload),
    ];

    /// The further kind that choosing victims takes.
    pub const FOR_PREEMPTING: [Self; 1] = [Self::DisruptionBudget];

    /// The further kind that evicting them takes.
    pub const FOR_EVICTING: [Self; 1] = [Self::Workload(WorkloadKind::Job)];

    /// The kinds that the commands read, in the order of reading. Claims come after slices and pods, so that no
    /// device looks free because its claim is newer than the list of claims.
    pub const FOR_ANSWERING: [Self; 19] = [
        Self::Class,
        Self::Slice,
        Self::TaintRule,
        Self::Node,
        Self::Topology,
        Self::Namespace,
        Self::Volume,
        Self::VolumeClaim,
        Self::StorageClass,
        Self::CsiDriver,
        Self::CsiNode,
        Self::StorageCapacity,
        Self::VolumeAttachment,
        Self::DisruptionBudget,
        Self::Template,
        Self::PodGroup,
        Self::Context,
        Self::Pod,
        Self::Claim,
    ];

    /// The kinds that decide whether a device is free. The guard needs no others.
    pub const JUDGED_BY: [Self; 2] = [Self::Claim, Self::Slice];

    /// Whether it is one of [`Self::FOR_VOLUMES`].
    pub fn is_for_volumes(self) -> bool {
        Self::FOR_VOLUMES.contains(&self)
    }

    /// As in an object's `kind` field.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pod => "Pod",
            Self::Claim => "ResourceClaim",
            Self::Template => "ResourceClaimTemplate",
            Self::Slice => "ResourceSlice",
            Self::Class => "DeviceClass",
            Self::Node => "Node",
            Self::TaintRule => "DeviceTaintRule",
            Self::Context => "PodSchedulingContext",
            Self::PodGroup => "PodGroup",
            Self::Namespace => "Namespace",
            Self::Topology => "NodeResourceTopology",
            Self::VolumeClaim => "PersistentVolumeClaim",
            Self::Volume => "PersistentVolume",
            Self::StorageClass => "StorageClass",
            Self::CsiDriver => "CSIDriver",
            Self::CsiNode => "CSINode",
            Self::StorageCapacity => "CSIStorageCapacity",
            Self::VolumeAttachment => "VolumeAttachment",
            Self::DisruptionBudget => "PodDisruptionBudget",
            Self::Workload(kind) => kind.name(),
            Self::Quota => "ResourceQuota",
            Self::Kueue(kind) => kind.name(),
        }
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path() {
            (Some(namespace), name) => write!(f, "{} {namespace}/{name}", self.kind().name()),
            (None, name) => write!(f, "{} {name}", self.kind().name()),
        }
    }
}

impl Object {
    /// Zero for the kinds that we never write to.
    pub fn version(&self) -> Version {
        match self {
            Self::Pod(pod) => pod.version,
            Self::Claim(claim) => claim.version,
            Self::Context(context) => context.version,
            Self::PodGroup(group) => group.version,
            Self::Kueue(object) => object.version(),
            _ => Version::default(),
        }
    }

    pub fn key(&self) -> ObjectKey {
        match self {
            Self::Pod(pod) => ObjectKey::Pod(pod.key.clone()),
            Self::Claim(claim) => ObjectKey::Claim(claim.key.clone()),
            Self::Template(template) => ObjectKey::Template(template.key.clone()),
            Self::Slice(slice) => ObjectKey::Slice(slice.name.clone()),
            Self::Class(class) => ObjectKey::Class(class.name.clone()),
            Self::Node(node) => ObjectKey::Node(node.name.clone()),
            Self::TaintRule(rule) => ObjectKey::TaintRule(rule.name.clone()),
            Self::Context(context) => ObjectKey::Context(context.key.clone()),
            Self::PodGroup(group) => ObjectKey::PodGroup(group.key.clone()),
            Self::Namespace(namespace) => ObjectKey::Namespace(namespace.name.clone()),
            Self::Topology(topology) => ObjectKey::Topology(topology.node.clone()),
            Self::VolumeClaim(claim) => ObjectKey::VolumeClaim(claim.key.clone()),
            Self::Volume(volume) => ObjectKey::Volume(volume.name.clone()),
            Self::StorageClass(it) => ObjectKey::StorageClass(it.name.clone()),
            Self::CsiDriver(it) => ObjectKey::CsiDriver(it.name.clone()),
            Self::CsiNode(it) => ObjectKey::CsiNode(it.name.clone()),
            Self::StorageCapacity(it) => ObjectKey::StorageCapacity(it.key.clone()),
            Self::VolumeAttachment(it) => ObjectKey::VolumeAttachment(it.name.clone()),
            Self::DisruptionBudget(budget) => ObjectKey::DisruptionBudget(budget.key.clone()),
            Self::Workload(workload) => ObjectKey::Workload(workload.key.clone()),
            Self::Quota(quota) => ObjectKey::Quota(quota.key.clone()),
            Self::Kueue(object) => ObjectKey::Kueue(object.key().clone()),
        }
    }
}

impl ObjectKey {
    /// `namespace` is ignored for a kind that has none.
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        match kind {
            Kind::Pod => Self::Pod(PodKey::new(namespace, name)),
            Kind::Claim => Self::Claim(ClaimKey::new(namespace, name)),
            Kind::Template => Self::Template(TemplateKey::new(namespace, name)),
            Kind::Slice => Self::Slice(name.into()),
            Kind::Class => Self::Class(name.into()),
            Kind::Node => Self::Node(name.into()),
            Kind::TaintRule => Self::TaintRule(name.into()),
            Kind::Context => Self::Context(PodKey::new(namespace, name)),
            Kind::PodGroup => Self::PodGroup(PodGroupKey::new(namespace, name)),
            Kind::Namespace => Self::Namespace(name.into()),
            Kind::Topology => Self::Topology(name.into()),
            Kind::VolumeClaim => Self::VolumeClaim(VolumeClaimKey::new(namespace, name)),
            Kind::Volume => Self::Volume(name.into()),
            Kind::StorageClass => Self::StorageClass(name.into()),
            Kind::CsiDriver => Self::CsiDriver(name.into()),
            Kind::CsiNode => Self::CsiNode(name.into()),
            Kind::StorageCapacity => Self::StorageCapacity(StorageCapacityKey::new(namespace, name)),
            Kind::VolumeAttachment => Self::VolumeAttachment(name.into()),
            Kind::DisruptionBudget => Self::DisruptionBudget(DisruptionBudgetKey::new(namespace, name)),
            Kind::Workload(kind) => {
                Self::Workload(WorkloadKey { kind, namespace: namespace.into(), name: name.into() })
            }
            Kind::Quota => Self::Quota(QuotaKey::new(namespace, name)),
            Kind::Kueue(kind) => Self::Kueue(KueueKey::new(kind, namespace, name)),
        }
    }

    /// The namespace, if the kind has one, and the name.
    pub fn path(&self) -> (Option<&str>, &str) {
        match self {
            Self::Pod(PodKey { namespace, name })
            | Self::Context(PodKey { namespace, name })
            | Self::PodGroup(PodGroupKey { namespace, name })
            | Self::Claim(ClaimKey { namespace, name })
            | Self::VolumeClaim(VolumeClaimKey { namespace, name })
            | Self::DisruptionBudget(DisruptionBudgetKey { namespace, name })
            | Self::StorageCapacity(StorageCapacityKey { namespace, name })
            | Self::Workload(WorkloadKey { namespace, name, .. })
            | Self::Quota(QuotaKey { namespace, name })
            | Self::Template(TemplateKey { namespace, name }) => (Some(namespace), name),
            Self::Slice(name)
            | Self::TaintRule(name)
            | Self::Class(ClassName(name))
            | Self::Namespace(name)
            | Self::Volume(name)
            | Self::StorageClass(name)
            | Self::CsiDriver(name)
            | Self::VolumeAttachment(name)
            | Self::CsiNode(NodeName(name))
            | Self::Topology(NodeName(name))
            | Self::Node(NodeName(name)) => (None, name),
            Self::Kueue(KueueKey { kind, namespace, name }) => {
                ((*kind == KueueKind::Workload).then_some(namespace), name)
            }
        }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Pod(_) => Kind::Pod,
            Self::Claim(_) => Kind::Claim,
            Self::Template(_) => Kind::Template,
            Self::Slice(_) => Kind::Slice,
            Self::Class(_) => Kind::Class,
            Self::Node(_) => Kind::Node,
            Self::TaintRule(_) => Kind::TaintRule,
            Self::Context(_) => Kind::Context,
            Self::PodGroup(_) => Kind::PodGroup,
            Self::Namespace(_) => Kind::Namespace,
            Self::Topology(_) => Kind::Topology,
            Self::VolumeClaim(_) => Kind::VolumeClaim,
            Self::Volume(_) => Kind::Volume,
            Self::StorageClass(_) => Kind::StorageClass,
            Self::CsiDriver(_) => Kind::CsiDriver,
            Self::CsiNode(_) => Kind::CsiNode,
            Self::StorageCapacity(_) => Kind::StorageCapacity,
            Self::VolumeAttachment(_) => Kind::VolumeAttachment,
            Self::DisruptionBudget(_) => Kind::DisruptionBudget,
            Self::Workload(key) => Kind::Workload(key.kind),
            Self::Quota(_) => Kind::Quota,
            Self::Kueue(key) => Kind::Kueue(key.kind),
        }
    }
}
