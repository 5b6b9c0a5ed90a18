//! How much of a device class a node has, and how much of that is in use.

use std::collections::BTreeSet;

use crate::{
    claims::{Grant, Needs, backing_class},
    ledger::{Balance, NodeView, PoolView, Use, consumed},
    model::{Alternative, ClassName, Device, Node, Slice, is_extended_resource, ratio},
    selector::SelectorSet,
};

/// The devices of a pool that reach the node, each with its slice and its position there.
pub fn reachable<'a>(
    pool: &'a PoolView,
    node: &'a Node,
) -> impl Iterator<Item = (&'a Slice, usize, &'a Device)> {
    pool.pool.slices.iter().filter(|slice| slice.is_visible_from(node)).flat_map(move |slice| {
        let devices =
            slice.devices.iter().enumerate().filter(move |(_, device)| slice.reach_of(device).includes(node));
        devices.map(move |(index, device)| (&**slice, index, device))
    })
}

/// Counted in whole devices. Partitions are ways to cut one, so their counter set is the unit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ClassUsage {
    pub total: f64,
    pub used: f64,
    /// Units of which nothing is used.
    pub idle: u64,
}

impl ClassUsage {
    pub fn of(view: &NodeView, class: &SelectorSet) -> Self {
        let mut usage = Self::default();
        for pool in view.pools.iter().filter(|pool| pool.defect(&view.node).is_none()) {
            let devices = reachable(pool, &view.node);
            let of_class = devices.filter(|(slice, index, _)| class.passes(slice, *index) == Some(true));
            usage.add(pool, of_class.map(|(.., device)| device));
        }
        usage
    }

    fn add<'a>(&mut self, pool: &PoolView, devices: impl Iterator<Item = &'a Device>) {
        let mut sets = BTreeSet::new();
        for device in devices {
            sets.extend(device.consumes.iter().map(|drawn| &drawn.counter_set));
            if device.consumes.is_empty() {
                let uses = pool.usage.of(&device.name);
                self.count(share_in_use(device, uses), uses.is_empty());
            }
        }
        if sets.is_empty() {
            return;
        }
        for (_, set) in
            Balance::of(&pool.pool, &pool.usage).sets.iter().filter(|(name, _)| sets.contains(*name))
        {
            // The mean, since drivers give each memory slice a counter of its own.
            let drawn: f64 = set.counters.values().map(|counter| ratio(counter.drawn, counter.limit)).sum();
            self.count(drawn / set.counters.len().max(1) as f64, set.devices.is_empty());
        }
    }

    fn count(&mut self, used: f64, idle: bool) {
        self.total += 1.0;
        self.used += used;
        self.idle += u64::from(idle);
    }
}

/// How many whole devices the pool has, and how many of them its uses come to.
pub fn whole_devices(pool: &PoolView) -> (f64, f64) {
    let mut usage = ClassUsage::default();
    usage.add(pool, pool.pool.devices().map(|(_, device)| device));
    (usage.total, usage.used)
}

/// A shared device is as full as its scarcest capacity.
fn share_in_use(device: &Device, uses: &[Use]) -> f64 {
    if uses.iter().any(|u| u.share.is_none()) {
        return 1.0;
    }
    device.capacity.iter().map(|(name, it)| ratio(consumed(uses, name), it.value)).fold(0.0, f64::max)
}

/// The classes that back the pod's extended resources on the node.
pub(crate) fn backed_classes<'a>(needs: &'a Needs, view: &'a NodeView) -> impl Iterator<Item = ClassName> {
    let extended = needs.pod.requirements().requests.nonzero().filter(|(name, _)| is_extended_resource(name));
    extended.filter_map(|(name, _)| backing_class(name, view))
}

/// How many `firstAvailable` alternatives were passed over, and the classes through which requests are met.
pub(crate) fn choices(needs: &Needs, view: &NodeView, grants: &[Grant]) -> (u32, BTreeSet<ClassName>) {
    let mut passed_over = 0;
    let mut classes = backed_classes(needs, view).collect::<BTreeSet<_>>();
    for grant in grants {
        let spec = needs.spec_of(&grant.claim);
        let is_chosen =
            |a: &Alternative| grant.allocation.results().iter().any(|result| result.request == a.name);
        for request in spec.iter().flat_map(|spec| &spec.requests) {
            if let Some((position, chosen)) = (0..).zip(&request.alternatives).find(|(_, a)| is_chosen(a)) {
                passed_over += position;
                classes.insert(chosen.class.clone());
            }
        }
    }
    (passed_over, classes)
}
