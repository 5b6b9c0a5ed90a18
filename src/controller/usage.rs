//! Logs each allocation and release that the watch shows, whoever wrote it, and adds up the time held.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tracing::info;

use super::device_time::DeviceTime;
use crate::{
    ledger::Ledger,
    model::{Allocation, Claim, ClaimKey, ClassName, Moment, Timestamp, Uid, printable, whole_seconds},
    report::census::{DeviceCount, Holding, held_since, holdings},
};

/// Every replica keeps it, so that a new leader knows when an allocation began. Only the leader logs.
#[derive(Default)]
pub(super) struct Usage {
    held: HashMap<ClaimKey, Held>,
    /// What the first list has was allocated before we looked.
    pub has_listed: bool,
    /// None without `--usage-metric`.
    pub device_time: Option<DeviceTime>,
}

struct Held {
    uid: Uid,
    allocation: Arc<Allocation>,
    classes: Box<[(ClassName, Holding)]>,
    since: Timestamp,
    /// It was in the first list, so its start and its size are told from objects that may be listed later.
    is_inherited: bool,
}

/// When a change is seen.
#[derive(Clone, Copy)]
pub(super) struct Seen {
    pub time: Timestamp,
    pub moment: Moment,
    pub leads: bool,
}

impl Usage {
    /// Whether the claim holds what it held when it was last seen.
    pub fn knows(&self, claim: &Claim) -> bool {
        match (self.held.get(&claim.key), &claim.allocation) {
            (Some(held), Some(allocation)) => {
                held.uid == claim.uid && held.allocation.occupies_same(allocation)
            }
            (held, allocation) => held.is_none() && allocation.is_none(),
        }
    }

    pub fn begin(&mut self, claim: &Claim, classes: Box<[(ClassName, Holding)]>, seen: Seen) {
        let Some(allocation) = claim.allocation.clone() else { return };
        let since = allocation.allocation_timestamp.filter(|_| !self.has_listed).unwrap_or(seen.time);
        let held =
            Held { uid: claim.uid.clone(), allocation, classes, since, is_inherited: !self.has_listed };
        if seen.leads && !held.is_inherited {
            held.log(&claim.key, "allocation", Duration::ZERO);
        }
        held.meter(&claim.key, &mut self.device_time, seen, true);
        self.held.insert(claim.key.clone(), held);
    }

    pub fn end(&mut self, key: &ClaimKey, seen: Seen) {
        let Some(held) = self.held.remove(key) else { return };
        if seen.leads {
            held.log(key, "release", seen.time.duration_since(held.since).try_into().unwrap_or_default());
        }
        held.meter(key, &mut self.device_time, seen, false);
    }

    pub fn review(&mut self, ledger: &Ledger, seen: Seen) {
        for (key, held) in
            self.held.iter_mut().filter(|(_, held)| held.is_inherited && !held.classes.is_empty())
        {
            let Some(claim) = ledger.claim(key) else { continue };
            held.meter(key, &mut self.device_time, seen, false);
            held.classes = holdings(claim, ledger).into_iter().collect();
            held.since = held_since(claim, ledger).map_or(held.since, |since| since.min(held.since));
            held.meter(key, &mut self.device_time, seen, true);
        }
    }
}

impl Held {
    /// A line for each class, so that lines can be summed by class.
    fn log(&self, key: &ClaimKey, event: &'static str, held: Duration) {
        let seconds = held.as_millis() as f64 / 1e3;
        for (class, Holding { count, devices }) in &self.classes {
            info!(
                event,
                namespace = printable(&key.namespace),
                claim = printable(&key.name),
                uid = printable(&self.uid),
                class = printable(class),
                devices = printable(&Vec::from_iter(devices.iter().map(ToString::to_string)).join(",")),
                count = DeviceCount::as_f64(*count),
                since = %whole_seconds(self.since),
                held_seconds = seconds,
                "usage"
            );
        }
    }

    fn meter(&self, key: &ClaimKey, device_time: &mut Option<DeviceTime>, seen: Seen, begins: bool) {
        let Some(device_time) = device_time else { return };
        device_time.note_role(seen.leads, seen.moment);
        for (class, holding) in &self.classes {
            match begins {
                true => device_time.add(&key.namespace, class, holding.count, seen.moment),
                false => device_time.remove(&key.namespace, class, holding.count, seen.moment),
            }
        }
    }
}
