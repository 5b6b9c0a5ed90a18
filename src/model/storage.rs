//! The objects of `storage.k8s.io`: where volumes can be provisioned, and how many a node can attach.

use super::{Name, NodeName, NodeSelector, Reach, StorageCapacityKey, Timestamp};

/// A StorageClass.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StorageClass {
    pub name: Name,
    pub created: Timestamp,
    pub is_default: bool,
    /// None if its volumes are made by hand.
    pub provisioner: Option<Name>,
    /// The CSI driver that stands in for the provisioner, if that is an in-tree plugin.
    pub migrated_to: Option<Name>,
    /// `volumeBindingMode: WaitForFirstConsumer`.
    pub waits_for_consumer: bool,
    pub allowed_topologies: Option<NodeSelector>,
}

/// A CSIDriver.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CsiDriver {
    pub name: Name,
    /// `storageCapacity`: a volume is provisioned only where a CSIStorageCapacity has room for it.
    pub publishes_capacity: bool,
    /// `preventPodSchedulingIfMissing`.
    pub is_required_on_node: bool,
}

/// A CSINode.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CsiNode {
    pub name: NodeName,
    pub drivers: Vec<CsiNodeDriver>,
}

impl CsiNode {
    /// The driver, if it is installed on the node.
    pub fn driver(&self, name: &str) -> Option<&CsiNodeDriver> {
        self.drivers.iter().find(|driver| driver.name == name)
    }
}

/// One driver on one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CsiNodeDriver {
    pub name: Name,
    /// The most volumes that it attaches to the node.
    pub limit: Option<usize>,
    /// The node labels by which it tells where a volume can be used.
    pub topology_keys: Vec<Name>,
}

/// A CSIStorageCapacity.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StorageCapacity {
    pub key: StorageCapacityKey,
    pub class: Name,
    pub reach: Reach,
    /// The size of the largest volume that can be provisioned.
    pub largest: u64,
    /// What is left for all new volumes together, if the driver says so.
    pub total: Option<u64>,
}

/// A VolumeAttachment. It outlasts the pod that it was made for by some seconds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VolumeAttachment {
    pub name: Name,
    pub node: NodeName,
    pub driver: Name,
    /// The PersistentVolume. Empty for an inline one.
    pub volume: Name,
    pub deleting: bool,
}
