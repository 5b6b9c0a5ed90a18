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
    /// Devices in use that the pool no longer lists. What they draw is unknown.
    pub unlisted: Vec<&'a Name>,
}

#[derive(Clone, Debug, Default)]
pub struct SetBalance<'a> {
    pub counters: BTreeMap<&'a Name, Counter>,
    /// The devices in use that draw on the set.
    pub devices: Vec<&'a Name>,
    /// The compatibility groups that all of them have, or `None` while the set is unused.
    pub common_groups: Option<Vec<Group<'a>>>,
}

/// A compatibility group. Devices that declare none are all in the group `None`.
pub type Group<'a> = Option<&'a Name>;

pub fn groups(declared: &[Name]) -> Vec<Group<'_>> {
    if declared.is_empty() { vec![None] } else { declared.iter().map(Some).collect() }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counter {
    pub limit: Quantity,
    pub drawn: Quantity,
}

impl Counter {
    /// Negative when overdrawn.
    pub fn left(&self) -> Quantity {
        self.limit - self.drawn
    }
}

impl<'a> Balance<'a> {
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
        balance
    }

    /// Whether the counters leave room for one more device, taken by itself.
    pub fn has_room_for(&self, device: &Device) -> bool {
        device.consumes.iter().all(|drawn| {
            self.sets.get(&drawn.counter_set).is_some_and(|set| {
                let own = groups(&drawn.compatibility_groups);
                let fits = |(name, amount): &(Name, Quantity)| {
                    set.counters.get(name).is_some_and(|c| *amount <= c.left())
                };
                self.unlisted.is_empty()
                    && drawn.counters.iter().all(fits)
                    && set
                        .common_groups
                        .as_ref()
                        .is_none_or(|common| common.iter().any(|group| own.contains(group)))
            })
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
