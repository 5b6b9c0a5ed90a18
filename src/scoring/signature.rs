//! A digest of all that a search can tell about a node's devices.
//!
//! Names of nodes, pools and devices are left out, as are attributes that the pod does not look at,
//! such as serial numbers. Nodes with one signature then share one search. A collision could only
//! mislead a ranking: whoever allocates searches the node itself.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use super::stock::reachable;
use crate::{
    ledger::{Balance, Classes, NodeView, PoolView, Standing, consumed},
    model::*,
    plan::{Need, Needs},
    selector::{Selector, Selectors, Sieve, Tainter},
};

pub(super) fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The part that is the same for every pod, worked out once per change to the node.
#[derive(Debug)]
pub(super) struct Marks {
    pools: Vec<u64>,
    /// One per reachable device.
    devices: Vec<u64>,
    /// Some device says which NUMA zone it is in.
    pub zoned: bool,
}

impl Marks {
    pub fn of(view: &NodeView, selectors: &Selectors) -> Self {
        let tainter = Tainter::new(&view.taint_rules, &view.classes, selectors);
        let mut marks =
            Self { pools: vec![view.lacks_serve_taint.into()], devices: Vec::new(), zoned: false };
        for pool in &view.pools {
            marks.pools.push(pool_mark(pool, &view.node));
            for (slice, _, device) in reachable(pool, &view.node) {
                let (id, uses) = (&pool.pool.id, pool.usage.of(&device.name));
                let zone = device.attribute(&id.driver, NUMA_NODE);
                let taints: Vec<_> = tainter.taints(slice, device).collect();
                let shares: Vec<_> = device.capacity.iter().map(|(name, _)| consumed(uses, name)).collect();
                let state = (uses.is_empty(), uses.iter().any(|u| u.share.is_none()), shares, taints);
                let kind = (&device.capacity, &device.consumes, device.shareable, &device.binding_conditions);
                marks.devices.push(digest((state, kind, &device.binding_failure_conditions, zone)));
                marks.zoned |= zone.is_some();
            }
        }
        marks
    }
}

fn pool_mark(view: &PoolView, node: &Node) -> u64 {
    let mut hasher = DefaultHasher::new();
    let balance = Balance::of(&view.pool, &view.usage);
    (&view.pool.id.driver, view.defect(node).is_some(), balance.unlisted.is_empty()).hash(&mut hasher);
    for (name, set) in &balance.sets {
        (name, &set.common_groups).hash(&mut hasher);
        set.counters
            .iter()
            .for_each(|(name, counter)| (name, counter.limit, counter.drawn).hash(&mut hasher));
    }
    hasher.finish()
}

/// What one pod looks at in a device.
pub(super) struct Lens<'a> {
    needs: &'a Needs,
    sieves: Vec<Sieve>,
    attributes: Vec<&'a Name>,
    derived: Vec<Arc<Selector>>,
}

impl<'a> Lens<'a> {
    pub fn new(needs: &'a Needs, classes: &Classes, selectors: &Selectors) -> Self {
        let specs = || needs.entries.iter().filter_map(|need| need.spec()?.ok());
        let alternatives = || specs().flat_map(ClaimSpec::alternatives);
        let narrowed = alternatives().filter(|alternative| !alternative.selectors.is_empty());
        let expressions = alternatives().flat_map(|alternative| &alternative.derived_attributes);
        Self {
            needs,
            sieves: narrowed.map(|a| Sieve::new(classes.get(&a.class), &a.selectors, selectors)).collect(),
            attributes: specs()
                .flat_map(|spec| &spec.constraints)
                .map(|constraint| &constraint.attribute)
                .collect(),
            derived: expressions.filter_map(|(_, text)| selectors.compile(text).ok()).collect(),
        }
    }

    pub fn signature(
        &self,
        view: &NodeView,
        marks: &Marks,
        classes: &[(ClassName, Sieve)],
        plain: bool,
    ) -> u64 {
        let mut hasher = DefaultHasher::new();
        let mut device_marks = marks.devices.iter();
        for (pool, mark) in view.pools.iter().zip(&marks.pools) {
            // Which of several equal devices are taken makes no difference, so their order is left out.
            let mut taken = 0u64;
            for ((slice, index, device), mark) in reachable(pool, &view.node).zip(&mut device_marks) {
                let mut seen = DefaultHasher::new();
                mark.hash(&mut seen);
                let sieves = classes.iter().map(|(_, sieve)| sieve).chain(&self.sieves);
                sieves.for_each(|sieve| sieve.passes(slice, index).hash(&mut seen));
                self.attributes
                    .iter()
                    .for_each(|name| device.attribute(&slice.pool.driver, name).hash(&mut seen));
                self.derived.iter().for_each(|selector| selector.derive(slice, index).ok().hash(&mut seen));
                if pool.usage.of(&device.name).iter().any(|u| u.share.is_none()) {
                    taken = taken.wrapping_add(seen.finish());
                } else {
                    seen.finish().hash(&mut hasher);
                }
            }
            (mark, taken).hash(&mut hasher);
        }
        view.node.plugin_resources.hash(&mut hasher);
        if !plain {
            self.hash_ties(view, &mut hasher);
        }
        hasher.finish()
    }

    /// How the node stands to what the pod's claims have already.
    fn hash_ties(&self, view: &NodeView, hasher: &mut DefaultHasher) {
        let entries = &self.needs.entries;
        entries
            .iter()
            .filter_map(Need::allocation)
            .for_each(|allocation| allocation.admits(&view.node).hash(hasher));
        if entries.iter().any(|need| need.controller().is_some()) {
            let suitable = view.classes.values().filter_map(|class| class.suitable_nodes.as_ref());
            suitable.for_each(|selector| selector.matches(&view.node).hash(hasher));
        }
        if view
            .uses()
            .any(|u| u.standing != Standing::Stored || entries.iter().any(|need| need.key == u.holder))
        {
            view.node.name.hash(hasher);
        }
    }
}
