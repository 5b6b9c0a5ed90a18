//! The accounting that the allocator, the guard and the overlap detector share: what a pool's uses
//! leave of its capacities and counters.

use std::collections::BTreeMap;

use super::{Pool, PoolUsage, Use};
use crate::model::{Device, Name, Quantity, named};

/// What the shares among `uses` consume of one capacity.
pub fn consumed(uses: &[Use], capacity: &str) -> Quantity {
    uses.iter().filter_map(|u| named(u.share.as_ref()?, capacity)).copied().sum()
}

/// The state of a pool's counter sets.
#[derive(Clone, Debug, Default)]
pub struct Balance<'a> {
    pub sets: BTreeMap<&'a Name, SetBalance<'a>>,
    /// Devices in use that the pool no longer lists.
    pub unlisted: Vec<&'a Name>,
}

/// The state of one counter set.
#[derive(Clone, Debug, Default)]
pub struct SetBalance<'a> {
    pub counters: BTreeMap<&'a Name, Counter>,
    /// The devices in use that draw on the set.
    pub devices: Vec<&'a Name>,
    /// The compatibility groups that all of them have, or `None` while the set is unused.
    pub common_groups: Option<Vec<CompatibilityGroup<'a>>>,
    /// An unlisted device that may be drawing on the set, so that what is left of it is unknown.
    pub unlisted: Option<&'a Name>,
}

/// A compatibility group. Devices that declare none are all in the group `None`.
pub type CompatibilityGroup<'a> = Option<&'a Name>;

/// The compatibility groups of a device that declares these.
pub fn groups(declared: &[Name]) -> Vec<CompatibilityGroup<'_>> {
    if declared.is_empty() { vec![None] } else { declared.iter().map(Some).collect() }
}

/// One counter of a set, and how much of it is in use.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counter {
    pub limit: Quantity,
    pub drawn: Quantity,
}

impl Counter {
    /// What is left of the counter, which is negative when it is overdrawn.
    pub fn left(&self) -> Quantity {
        self.limit - self.drawn
    }
}

/// Why a counter set has no room for a device.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Shortfall<'a> {
    #[error("its counters are unknown")]
    Unknown,
    #[error("short of {set}/{counter}")]
    Counter { set: &'a Name, counter: &'a Name },
    #[error("incompatible with the devices in use on {set}")]
    Incompatible { set: &'a Name },
}

impl<'a> Balance<'a> {
    /// Adds up what the uses draw on the pool's counters.
    pub fn of(pool: &'a Pool, usage: &'a PoolUsage) -> Self {
        let mut balance = Self::default();
        for set in pool.counter_sets() {
            let unused = |(name, limit): &'a (Name, Quantity)| {
                (name, Counter { limit: *limit, drawn: Quantity::ZERO })
            };
            let counters = set.counters.iter().map(unused).collect();
            balance.sets.insert(&set.name, SetBalance { counters, ..SetBalance::default() });
        }
        for (name, _) in usage.iter() {
            match pool.device(name) {
                Some(device) => balance.charge(device),
                None => balance.unlisted.push(name),
            }
        }
        for (name, set) in &mut balance.sets {
            set.unlisted = balance.unlisted.iter().copied().find(|lost| pool.may_be_drawn_on(name, lost));
        }
        for (set, name, amount) in usage.all().flat_map(Use::counters) {
            if let Some(counter) = balance.sets.get_mut(set).and_then(|set| set.counters.get_mut(name)) {
                counter.drawn += amount;
            }
        }
        balance
    }

    /// Why the counters leave no room for one more device, taken by itself.
    pub fn shortfall<'d>(&self, device: &'d Device) -> Option<Shortfall<'d>> {
        device.consumes.iter().find_map(|drawn| {
            let set = &drawn.counter_set;
            let Some(balance) = self.sets.get(set).filter(|balance| balance.unlisted.is_none()) else {
                return Some(Shortfall::Unknown);
            };
            let lacks = |(name, amount): &&(Name, Quantity)| {
                balance.counters.get(name).is_none_or(|counter| counter.left() < *amount)
            };
            if let Some((counter, _)) = drawn.counters.iter().find(lacks) {
                return Some(Shortfall::Counter { set, counter });
            }
            let own = groups(&drawn.compatibility_groups);
            let apart = !balance.common_groups.as_ref()?.iter().any(|group| own.contains(group));
            apart.then_some(Shortfall::Incompatible { set })
        })
    }

    /// A device draws once, however many shares it has.
    fn charge(&mut self, device: &'a Device) {
        for drawn in &device.consumes {
            let Some(set) = self.sets.get_mut(&drawn.counter_set) else { continue };
            set.devices.push(&device.name);
            let own = groups(&drawn.compatibility_groups);
            set.common_groups.get_or_insert_with(|| own.clone()).retain(|group| own.contains(group));
            for (name, amount) in &drawn.counters {
                if let Some(counter) = set.counters.get_mut(name) {
                    counter.drawn += *amount;
                }
            }
        }
    }
}
