//! Finds where a pool has given out more than it has.

use std::{collections::BTreeSet, fmt};

use super::{Balance, Pool, PoolUsage, Use, consumed};
use crate::model::{ClaimKey, Name, PoolId, named};

/// Something of which a pool has given out more than it has.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Overdraft {
    pub pool: PoolId,
    pub what: Overdrawn,
    /// Every claim that takes part.
    pub holders: BTreeSet<ClaimKey>,
}

/// What was given out too often.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Overdrawn {
    Device(Name),
    Capacity { device: Name, capacity: Name },
    Counter { set: Name, counter: Name },
    Groups { set: Name },
}

impl fmt::Display for Overdraft {
    /// Names no holder: it is shown across namespaces.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pool = &self.pool;
        match &self.what {
            Overdrawn::Device(device) => write!(f, "device {pool}/{device} is allocated more than once"),
            Overdrawn::Capacity { device, capacity } => {
                write!(f, "capacity {capacity} of device {pool}/{device} is overdrawn")
            }
            Overdrawn::Counter { set, counter } => {
                write!(f, "counter {set}/{counter} of pool {pool} is overdrawn")
            }
            Overdrawn::Groups { set } => {
                write!(f, "the devices on counter set {set} of pool {pool} share no compatibility group")
            }
        }
    }
}

/// Every overdraft among the uses of one pool. Without the pool's slices, only exclusive uses can clash.
pub fn overdrafts(id: &PoolId, pool: Option<&Pool>, usage: &PoolUsage) -> Vec<Overdraft> {
    let mut found = Vec::new();
    let mut report = |what, uses: &mut dyn Iterator<Item = &Use>| {
        found.push(Overdraft { pool: id.clone(), what, holders: uses.map(|u| u.holder.clone()).collect() });
    };
    for (name, uses) in usage.iter() {
        let device = pool.and_then(|pool| pool.device(name));
        let exclusive = uses.iter().any(|u| u.share.is_none()) || device.is_some_and(|d| !d.shareable);
        if exclusive && uses.len() > 1 {
            report(Overdrawn::Device(name.clone()), &mut uses.iter());
        }
        for (capacity, total) in device.iter().flat_map(|device| &device.capacity) {
            if consumed(uses, capacity) > total.value {
                let what = Overdrawn::Capacity { device: name.clone(), capacity: capacity.clone() };
                let takes = |u: &&Use| consumed(std::slice::from_ref(*u), capacity).nanos() > 0;
                report(what, &mut uses.iter().filter(takes));
            }
        }
    }
    let Some(pool) = pool else { return found };
    for (name, set) in Balance::of(pool, usage).sets {
        if set.common_groups.as_ref().is_some_and(Vec::is_empty) {
            let mut uses = set.devices.iter().flat_map(|device| usage.of(device));
            report(Overdrawn::Groups { set: name.clone() }, &mut uses);
        }
        for (&counter, _) in set.counters.iter().filter(|(_, c)| c.drawn > c.limit) {
            let draws = |device: &&&Name| {
                let mut drawn = pool.device(device).into_iter().flat_map(|device| &device.consumes);
                drawn.any(|d| {
                    d.counter_set == *name && named(&d.counters, counter).is_some_and(|q| q.nanos() > 0)
                })
            };
            let draws_itself = |u: &&Use| u.counters().any(|drawn| (drawn.0, drawn.1) == (name, counter));
            let of_devices = set.devices.iter().filter(draws).flat_map(|device| usage.of(device));
            let mut uses = of_devices.chain(usage.all().filter(draws_itself));
            report(Overdrawn::Counter { set: name.clone(), counter: counter.clone() }, &mut uses);
        }
    }
    found
}
