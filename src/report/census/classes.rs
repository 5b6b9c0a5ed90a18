//! How much there is of a device class, and what state it is in.

use std::collections::{BTreeMap, HashMap};

use super::DeviceCount;
use crate::{
    ledger::{Balance, DeviceState, Ledger, PoolUsage, PoolView, SetBalance, Use, consumed},
    model::{ClassName, Device, Name, Node, NodeName, PoolId},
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
            let balance = Balance::of(&view.pool, &view.usage);
            let at_work = without_savings(&view.usage);
            let balance_at_work = at_work.as_ref().map(|usage| Balance::of(&view.pool, usage));
            let pool = PoolSurvey { ledger, tainter: &tainter, view: &view, balance, balance_at_work };
            classes.iter_mut().for_each(|(_, class, census)| census.count_pool(&pool, class));
        }
        classes.into_iter().map(|(name, _, census)| (name, census)).collect()
    }

    /// The nodes that are not cordoned, and whose own devices of the class are all free.
    pub fn whole_nodes_free(&self, ledger: &Ledger) -> usize {
        let is_open = |name: &NodeName| ledger.node(name).is_some_and(|node| !node.unschedulable);
        self.all_free.iter().filter(|(name, all_free)| **all_free && is_open(name)).count()
    }

    fn count_pool(&mut self, pool: &PoolSurvey, class: &SelectorSet) {
        // Each set with the best state among its devices, and their node if they have one.
        let mut sets = BTreeMap::<&Name, (DeviceState, Option<NodeName>)>::new();
        let mut candidates = 0;
        for slice in &pool.view.pool.slices {
            for (index, device) in slice.devices.iter().enumerate() {
                if class.passes(slice, index) != Some(true) {
                    continue;
                }
                let reach = slice.reach_of(device);
                let node = reach.sole_node().cloned().map(NodeName);
                let is_tainted = pool.tainter.taints(slice, device).any(|taint| taint.blocks(&[]));
                let is_offered =
                    pool.has_room_for(device, node.as_ref()) && !pool.ledger.is_on_down_node(reach);
                let rest = DeviceState::of(&[], is_offered, is_tainted);
                candidates += usize::from(rest == DeviceState::Free);
                for drawn in &device.consumes {
                    let set = sets.entry(&drawn.counter_set).or_insert_with(|| (rest, node.clone()));
                    set.0 = set.0.min(rest);
                    set.1.take_if(|own| Some(&*own) != node.as_ref());
                }
                if device.consumes.is_empty() {
                    self.count(&pool.taken_of(device), rest, node);
                }
            }
        }
        for (name, (rest, node)) in sets {
            let unused = SetBalance::default();
            self.count(&pool.taken_of_set(name, pool.balance.sets.get(name).unwrap_or(&unused)), rest, node);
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

struct PoolSurvey<'a> {
    ledger: &'a Ledger,
    tainter: &'a Tainter<'a>,
    view: &'a PoolView,
    balance: Balance<'a>,
    /// Without what is saved, if anything is.
    balance_at_work: Option<Balance<'a>>,
}

impl PoolSurvey<'_> {
    fn has_room_for(&self, device: &Device, node: Option<&NodeName>) -> bool {
        let unknown = Node { name: node.cloned().unwrap_or_default(), ..Node::default() };
        let node = self.ledger.node(&unknown.name).map_or(&unknown, |known| known);
        self.view.defect(node).is_none()
            && match self.view.usage.of(&device.name) {
                [] => self.balance.shortfall(device).is_none(),
                uses => device.shareable && part_taken(device, uses) < DeviceCount::ONE,
            }
    }

    fn taken_of(&self, device: &Device) -> TakenPart {
        let uses = self.view.usage.of(&device.name);
        let at_work: Vec<_> = uses.iter().filter(|used| !used.is_saving).cloned().collect();
        let allocated = part_taken(device, &at_work);
        TakenPart { allocated, saved: part_taken(device, uses) - allocated, is_idle: uses.is_empty() }
    }

    /// A saved partition can overlap one that a victim still holds. What they both draw is in use.
    fn taken_of_set(&self, name: &Name, set: &SetBalance) -> TakenPart {
        let at_work = self.balance_at_work.as_ref().map_or(Some(set), |balance| balance.sets.get(name));
        let allocated = at_work.map_or(DeviceCount::ZERO, DeviceCount::drawn_from);
        TakenPart {
            allocated,
            saved: DeviceCount::drawn_from(set) - allocated,
            is_idle: set.devices.is_empty(),
        }
    }
}

fn part_taken(device: &Device, uses: &[Use]) -> DeviceCount {
    match uses.iter().any(|used| used.share.is_none()) {
        true => DeviceCount::ONE,
        false => DeviceCount::of_shares(device, |name| consumed(uses, name)),
    }
}
