//! ResourceSlices.

use std::sync::atomic::{AtomicU64, Ordering};

use super::{Device, Fault, Name, Node, PoolId, Quantity, Reach, Version};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Slice {
    pub name: Name,
    pub version: Version,
    pub revision: Revision,
    pub pool: PoolId,
    pub generation: i64,
    /// `resourceSliceCount`.
    pub slice_count: i64,
    pub reach: Reach,
    pub devices: Vec<Device>,
    pub counter_sets: Vec<CounterSet>,
    pub skip_node_operations: Vec<Name>,
    /// Why the devices could not be read. The slice then makes its pool invalid.
    pub fault: Option<Box<Fault>>,
}

/// Identifies one reading of a slice, also where it has no `resourceVersion`. Caches key on it, so
/// a slice whose content changes needs a new one; each default value is new.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Revision(u64);

impl Default for Revision {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl Slice {
    pub fn reach_of<'a>(&'a self, device: &'a Device) -> &'a Reach {
        if self.reach == Reach::PerDevice { &device.reach } else { &self.reach }
    }

    /// The slice's own reach, or those of its devices.
    pub fn reaches(&self) -> impl Iterator<Item = &Reach> {
        let devices = if self.reach == Reach::PerDevice { &self.devices[..] } else { &[] };
        std::iter::once(&self.reach).chain(devices.iter().map(|device| &device.reach))
    }

    /// A kubelet that cannot skip node operations would wait for a driver that is not there.
    pub fn is_supported_by(&self, node: &Node) -> bool {
        self.skip_node_operations.is_empty() || node.can_skip_node_operations
    }

    pub fn is_visible_from(&self, node: &Node) -> bool {
        self.reaches().any(|reach| reach.includes(node))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CounterSet {
    pub name: Name,
    pub counters: Vec<(Name, Quantity)>,
}
