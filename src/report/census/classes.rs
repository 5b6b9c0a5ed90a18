//! How much there is of a device class, and what state it is in.

use std::collections::{BTreeMap, HashMap};

use super::{
    DeviceCount,
    whole_devices::{PoolSurvey, WholeDevice, part_taken},
};
use crate::{
    ledger::{Balance, DeviceState, Ledger, PoolUsage, SetBalance, Use},
    model::{ClassName, Device, NodeName, PoolId},
    selector::{SelectorSet, Selectors, Tainter},
};

/// A class's devices by their state. The other fields add up to `total`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClassTally {
    pub total: DeviceCount,
    /// Whole devices, of which nothing is used.
    pub free: DeviceCount,
    /// What can still be had of devices that have a share or a partition taken.
    pub partly_free: DeviceCount,
    pub allocated: DeviceCount,
    pub saved: DeviceCount,
    pub tainted: DeviceCount,
    pub unavailable: DeviceCount,
}

/// The count of one class's devices.
#[derive(Debug, Default)]
pub struct ClassCensus {
    pub tally: ClassTally,
    /// For each node that has devices of its own: whether all of them are free.
    all_free: HashMap<NodeName, bool>,
    /// By pool, how many listed devices a request might still get, each taken by itself.
    pub(super) candidates: HashMap<PoolId, usize>,
}

impl ClassTally {
    /// The parts of the total, each under its name in the metrics.
    pub fn by_state(&self) -> [(&'static str, DeviceCount); 6] {
        [
            ("free", self.free),
            ("partlyFree", self.partly_free),
            ("allocated", self.allocated),
            ("saved", self.saved),
            ("tainted", self.tainted),
            ("unavailable", self.unavailable),
        ]
    }
}

/// What is taken of one device or counter set.
struct TakenPart {
    allocated: DeviceCount,
    saved: DeviceCount,
    is_idle: bool,
}

impl ClassCensus {
    /// Counts every class. A device counts in each class that selects it.
    pub fn of(ledger: &Ledger, selectors: &Selectors) -> BTreeMap<ClassName, Self> {
        let tainter = Tainter::new(ledger.taint_rules(), ledger.classes(), selectors);
        let start = |(name, class)| {
            (ClassName::clone(name), SelectorSet::new(Some(class), &[], selectors), Self::default())
        };
        let mut classes: Vec<_> = ledger.classes().iter().map(start).collect();
        for view in ledger.pools() {
            let pool = PoolSurvey::new(ledger, &tainter, &view);
            let usage_at_work = without_savings(&view.usage);
            let at_work = usage_at_work.as_ref().map(|usage| Balance::of(&view.pool, usage));
            let at_work = at_work.as_ref().unwrap_or(&pool.balance);
            classes.iter_mut().for_each(|(_, class, census)| census.count_pool(&pool, at_work, class));
        }
        classes.into_iter().map(|(name, _, census)| (name, census)).collect()
    }

    /// The nodes that are not cordoned, and whose own devices of the class are all free.
    pub fn whole_nodes_free(&self, ledger: &Ledger) -> usize {
        let is_open = |name: &NodeName| ledger.node(name).is_some_and(|node| !node.unschedulable);
        self.all_free.iter().filter(|(name, all_free)| **all_free && is_open(name)).count()
    }

    /// `at_work` is the pool's balance without what is saved.
    fn count_pool(&mut self, pool: &PoolSurvey, at_work: &Balance, class: &SelectorSet) {
        let (devices, candidates) =
            pool.whole_devices(|slice, index| class.passes(slice, index) == Some(true));
        for WholeDevice { name, device, rest, node } in devices {
            let taken = match device {
                Some(device) => TakenPart::of_device(device, pool.view.usage.of(name)),
                None => TakenPart::of_set(pool.balance.sets.get(name), at_work.sets.get(name)),
            };
            self.count(&taken, rest, node);
        }
        if candidates > 0 {
            self.candidates.insert(pool.view.pool.id.clone(), candidates);
        }
    }

    /// `rest` is the state of what is not taken.
    fn count(&mut self, taken: &TakenPart, rest: DeviceState, node: Option<NodeName>) {
        let tally = &mut self.tally;
        tally.total += DeviceCount::ONE;
        tally.allocated += taken.allocated;
        tally.saved += taken.saved;
        *match rest {
            DeviceState::Free if taken.is_idle => &mut tally.free,
            DeviceState::Free => &mut tally.partly_free,
            DeviceState::Tainted => &mut tally.tainted,
            _ => &mut tally.unavailable,
        } += DeviceCount::ONE - taken.allocated - taken.saved;
        if let Some(node) = node {
            *self.all_free.entry(node).or_insert(true) &= taken.is_idle && rest == DeviceState::Free;
        }
    }
}

/// None if nothing is saved.
fn without_savings(usage: &PoolUsage) -> Option<PoolUsage> {
    let mut at_work = usage.all().any(|used| used.is_saving).then(|| usage.clone())?;
    at_work.retain(|used| !used.is_saving);
    Some(at_work)
}

impl TakenPart {
    fn of_device(device: &Device, uses: &[Use]) -> Self {
        let at_work: Vec<_> = uses.iter().filter(|used| !used.is_saving).cloned().collect();
        let allocated = part_taken(device, &at_work);
        Self { allocated, saved: part_taken(device, uses) - allocated, is_idle: uses.is_empty() }
    }

    /// A saved partition can overlap one that a victim still holds. What they both draw is in use.
    fn of_set(set: Option<&SetBalance>, at_work: Option<&SetBalance>) -> Self {
        let [drawn, allocated] =
            [set, at_work].map(|set| set.map_or(DeviceCount::ZERO, DeviceCount::drawn_from));
        Self { allocated, saved: drawn - allocated, is_idle: set.is_none_or(|set| set.devices.is_empty()) }
    }
}
