//! An object of any kind that claimant reads, and its key.

use std::fmt;

use super::id::Key;
use super::{
    Claim, ClaimKey, Class, ClassName, CsiDriver, CsiNode, DisruptionBudget, DisruptionBudgetKey, KueueKey,
    KueueKind, KueueObject, Name, Namespace, Node, NodeName, Pod, PodGroup, PodGroupKey, PodKey, Quota,
    QuotaKey, SchedulingContext, Slice, StorageCapacity, StorageCapacityKey, StorageClass, TaintRule,
    Template, TemplateKey, Topology, Version, Volume, VolumeAttachment, VolumeClaim, VolumeClaimKey,
    Workload, WorkloadKey, WorkloadKind,
};

/// Declares [`Object`], [`ObjectKey`] and [`Kind`]. Each row has a variant, its type, the field that names it, and its `kind`.
macro_rules! kinds {
    ($($variant:ident($type:ty, $field:ident: $key:ty) = $name:literal,)*) => {
        /// An object of any kind that the ledger keeps.
        #[derive(Clone, Debug, derive_more::From, derive_more::TryInto)]
        pub enum Object {
            $($variant($type),)*
            Workload(Workload),
            Kueue(KueueObject),
        }

        /// Names such an object.
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum ObjectKey {
            $($variant($key),)*
            Workload(WorkloadKey),
            Kueue(KueueKey),
        }

        /// The kind of such an object.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind {
            $($variant,)*
            Workload(WorkloadKind),
            Kueue(KueueKind),
        }

        impl Kind {
            /// As in an object's `kind` field.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Workload(kind) => kind.into(),
                    Self::Kueue(kind) => kind.into(),
                }
            }
        }

        impl Object {
            /// Its kind and name.
            pub fn key(&self) -> ObjectKey {
                match self {
                    $(Self::$variant(object) => ObjectKey::$variant(object.$field.clone()),)*
                    Self::Workload(workload) => ObjectKey::Workload(workload.key.clone()),
                    Self::Kueue(object) => ObjectKey::Kueue(object.key().clone()),
                }
            }
        }

        impl ObjectKey {
            /// `namespace` is ignored for a kind that has none.
            pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
                match kind {
                    $(Kind::$variant => Self::$variant(Key::from_path(namespace, name)),)*
                    Kind::Workload(kind) => Self::Workload(kind.named(namespace, name)),
                    Kind::Kueue(kind) => Self::Kueue(KueueKey::new(kind, namespace, name)),
                }
            }

            /// The namespace, if the kind has one, and the name.
            pub fn path(&self) -> (Option<&str>, &str) {
                match self {
                    $(Self::$variant(key) => key.path(),)*
                    Self::Workload(key) => (Some(&key.namespace), &key.name),
                    Self::Kueue(key) => ((key.kind == KueueKind::Workload).then_some(&key.namespace), &key.name),
                }
            }

            /// The kind of object that it names.
            pub fn kind(&self) -> Kind {
                match self {
                    $(Self::$variant(_) => Kind::$variant,)*
                    Self::Workload(key) => Kind::Workload(key.kind),
                    Self::Kueue(key) => Kind::Kueue(key.kind),
                }
            }
        }
    };
}

kinds! {
    Pod(Pod, key: PodKey) = "Pod",
    Claim(Claim, key: ClaimKey) = "ResourceClaim",
    Template(Template, key: TemplateKey) = "ResourceClaimTemplate",
    Slice(Slice, name: Name) = "ResourceSlice",
    Class(Class, name: ClassName) = "DeviceClass",
    Node(Node, name: NodeName) = "Node",
    TaintRule(TaintRule, name: Name) = "DeviceTaintRule",
    Context(SchedulingContext, key: PodKey) = "PodSchedulingContext",
    PodGroup(PodGroup, key: PodGroupKey) = "PodGroup",
    Namespace(Namespace, name: Name) = "Namespace",
    Topology(Topology, node: NodeName) = "NodeResourceTopology",
    VolumeClaim(VolumeClaim, key: VolumeClaimKey) = "PersistentVolumeClaim",
    Volume(Volume, name: Name) = "PersistentVolume",
    StorageClass(StorageClass, name: Name) = "StorageClass",
    CsiDriver(CsiDriver, name: Name) = "CSIDriver",
    CsiNode(CsiNode, name: NodeName) = "CSINode",
    StorageCapacity(StorageCapacity, key: StorageCapacityKey) = "CSIStorageCapacity",
    VolumeAttachment(VolumeAttachment, name: Name) = "VolumeAttachment",
    DisruptionBudget(DisruptionBudget, key: DisruptionBudgetKey) = "PodDisruptionBudget",
    Quota(Quota, key: QuotaKey) = "ResourceQuota",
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

    /// What it holds, if that is a `T`.
    pub fn downcast<T: TryFrom<Self>>(self) -> Option<T> {
        self.try_into().ok()
    }
}
