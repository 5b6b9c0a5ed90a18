//! Whether it can matter to other nodes which devices a pod gets.
//!
//! The search goes back on its choice of nodes, but not on the allocator's choice of devices on an earlier node.
//! So it has ruled everything out only if that choice made no difference.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use super::search::{GangSearch, NodeId};
use crate::{
    claims::{Need, backing_class},
    ledger::{NodeView, Pool},
    model::{ClassName, NUMA_NODE, Name, Slice},
    selector::{SelectorSet, Tainter},
};

/// One way to meet a request.
struct Wanted {
    matching: SelectorSet,
    /// It is the request's only alternative, and under no constraint.
    is_simple: bool,
}

impl Wanted {
    /// How many of the pool's devices it could take.
    fn count_in(&self, pool: &Pool) -> usize {
        let passing = |slice: &Arc<Slice>| {
            (0..slice.devices.len())
                .filter(|index| self.matching.passes(slice, *index) != Some(false))
                .count()
        };
        pool.slices.iter().map(passing).sum()
    }
}

impl GangSearch<'_> {
    /// True if each request that could draw on a pool that spans nodes must draw on that pool, whose devices are all alike.
    pub fn are_devices_interchangeable(&self, nodes: &[NodeId]) -> bool {
        let wanted = self.wanted();
        let mut counts = HashMap::new();
        nodes.iter().filter_map(|node| self.nodes[*node].info.view()).all(|view| {
            for pool in &view.pools {
                counts.entry(&pool.pool.id).or_insert_with(|| {
                    (
                        self.is_uniform(&pool.pool),
                        Vec::from_iter(wanted.iter().map(|wanted| wanted.count_in(&pool.pool))),
                    )
                });
            }
            wanted.iter().enumerate().all(|(i, wanted)| {
                let useful: Vec<_> = view
                    .pools
                    .iter()
                    .map(|pool| &*pool.pool)
                    .filter(|pool| counts[&pool.id].1[i] > 0)
                    .collect();
                match useful[..] {
                    [only] if only.spans_nodes() => {
                        let (is_uniform, counts) = &counts[&only.id];
                        wanted.is_simple && *is_uniform && counts[i] == only.devices().count()
                    }
                    _ => !useful.into_iter().any(Pool::spans_nodes),
                }
            })
        })
    }

    fn wanted(&self) -> Vec<Wanted> {
        let anywhere = NodeView { classes: self.snapshot.ledger().classes().clone(), ..NodeView::default() };
        let mut distinct = BTreeSet::new();
        for needs in self.kinds.iter().map(|kind| kind.needs) {
            for spec in needs.distinct().filter_map(Need::valid_spec) {
                for request in &spec.requests {
                    let is_simple = request.alternatives.len() == 1 && spec.constraints.is_empty();
                    distinct.extend(
                        request
                            .alternatives
                            .iter()
                            .map(|a| (a.class.clone(), &a.selectors[..], is_simple && a.capacity.is_empty())),
                    );
                }
            }
            let backed = needs
                .pod
                .requirements()
                .requests
                .nonzero()
                .filter_map(|(name, _)| backing_class(name, &anywhere));
            distinct.extend(backed.map(|class| (class, &[][..], true)));
        }
        let wanted = |(class, own, is_simple): (ClassName, &[Name], bool)| Wanted {
            matching: self.snapshot.selector_set(&class, own),
            is_simple,
        };
        distinct.into_iter().map(wanted).collect()
    }

    fn is_uniform(&self, pool: &Pool) -> bool {
        let ledger = self.snapshot.ledger();
        let tainter = Tainter::new(ledger.taint_rules(), ledger.classes(), &self.snapshot.scorer().selectors);
        let Some((first_slice, first)) = pool.devices().next() else { return true };
        pool.devices().all(|(slice, device)| {
            let is_plain = !device.shareable && device.consumes.is_empty() && device.node_resources.is_none();
            is_plain
                && device.attribute(&pool.id.driver, NUMA_NODE).is_none()
                && slice.reach_of(device) == first_slice.reach_of(first)
                && slice.skip_node_operations == first_slice.skip_node_operations
                && (device.binds_to_node, &device.binding_conditions)
                    == (first.binds_to_node, &first.binding_conditions)
                && tainter.taints(slice, device).eq(tainter.taints(first_slice, first))
        })
    }
}
