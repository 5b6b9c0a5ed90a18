//! Which claim uses which device, and how certain each use is.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::model::{Allocation, ClaimKey, DeviceResult, ExtraAccounting, Name, PoolId, Quantity};

/// How sure a use is, from most to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// The API server has stored the allocation.
    Stored,
    /// A write that would store it may yet land.
    Held,
    /// Kept for a nominated pod, though its holder may not have left yet. No other pod's claim gets a hold on it.
    Saved,
    /// Chosen for a pod whose claims are still being readied. It keeps our own pods in their order
    /// and protects nothing: the guard ignores it.
    Earmarked,
}

/// One claim's use of one device. Admin access is not a use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Use {
    pub holder: ClaimKey,
    pub standing: Standing,
    /// The holder is a placeholder, so the device is idle.
    pub is_saving: bool,
    /// What a share consumes, by canonical name. Without one, the use is exclusive.
    pub share: Option<Vec<(Name, Quantity)>>,
    pub extra: Option<Arc<ExtraAccounting>>,
}

impl Use {
    /// The use that one result of an allocation makes.
    pub fn new(holder: &ClaimKey, standing: Standing, result: &DeviceResult) -> Self {
        let share = result.share_id.is_some().then(|| result.consumed().collect());
        Self { holder: holder.clone(), standing, is_saving: false, share, extra: result.extra.clone() }
    }

    /// What the use itself draws: each counter set and counter, with its amount.
    pub fn counters(&self) -> impl Iterator<Item = (&Name, &Name, Quantity)> {
        let sets = self.extra.iter().flat_map(|extra| &extra.consumed_counters);
        sets.flat_map(|set| {
            set.counters.iter().map(|(name, amount)| (&set.counter_set, name, Quantity::ZERO.max(*amount)))
        })
    }
}

/// The uses of one pool's devices, whether or not the pool still lists them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PoolUsage(BTreeMap<Name, Vec<Use>>);

impl PoolUsage {
    /// The uses of one device.
    pub fn of(&self, device: &str) -> &[Use] {
        self.0.get(device).map_or(&[], Vec::as_slice)
    }

    /// Each device that has a use, with its uses.
    pub fn iter(&self) -> impl Iterator<Item = (&Name, &[Use])> {
        self.0.iter().map(|(device, uses)| (device, uses.as_slice()))
    }

    /// The uses of all devices.
    pub fn all(&self) -> impl Iterator<Item = &Use> {
        self.0.values().flatten()
    }

    /// A field of some use that we cannot account for.
    pub fn unknown_field(&self) -> Option<&Name> {
        self.all().find_map(|used| used.extra.as_ref()?.unknown.keys().next())
    }

    /// Whether no device is used.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a use of the device.
    pub fn add(&mut self, device: &Name, added: Use) {
        self.0.entry(device.clone()).or_insert_with(|| Vec::with_capacity(1)).push(added);
    }

    /// Removes one claim's uses of the device that have this standing.
    pub fn remove(&mut self, device: &Name, holder: &ClaimKey, standing: Standing) {
        if let Some(uses) = self.0.get_mut(device) {
            uses.retain(|u| u.standing != standing || u.holder != *holder);
            if uses.is_empty() {
                self.0.remove(device);
            }
        }
    }

    /// Keeps only the uses that `keep` picks.
    pub fn retain(&mut self, keep: impl Fn(&Use) -> bool) {
        self.0.retain(|_, uses| {
            uses.retain(&keep);
            !uses.is_empty()
        });
    }
}

/// The pools whose devices the allocation occupies.
pub(super) fn pools_of(allocation: &Allocation) -> BTreeSet<PoolId> {
    allocation.occupying().map(|result| result.pool_id()).collect()
}
