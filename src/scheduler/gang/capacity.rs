//! Upper bounds on how many pods a set of nodes can take.

use std::collections::BTreeSet;

use super::{
    counters::Units,
    group_filters::{GroupFilters, Slot, SpreadDeficit},
    kinds::KindId,
    search::{GangSearch, KindFit, NodeId},
    sequence::FILTER_STEPS,
    sums::Dimension,
};
use crate::{allocator::Exhausted, model::grouped, scheduler::avoided_keys};

/// No node runs more pods.
const MAX_ROOM: u32 = 1024;

/// Why some nodes cannot take the group, whichever way it is arranged.
#[derive(Clone, Copy, Debug)]
pub(super) enum Deficit {
    Kind { kind: KindId, capacity: u32 },
    Sum { dimension: usize, demand: Units, supply: Units },
    Spread(SpreadDeficit),
}

impl GangSearch<'_> {
    fn bound_by_sums(&self, node: NodeId, kind: KindId) -> u32 {
        let supply = &self.nodes[node].supply;
        match supply.pools[..] {
            [] => self.sums.times(&supply.own, kind),
            _ => self.sums.times(&self.sums.total([supply].into_iter()), kind),
        }
    }

    /// How many of the group's pods of one kind the node takes.
    pub fn most(&self, node: NodeId, fit: &KindFit) -> Result<u32, Exhausted> {
        if let Some(most) = fit.most.get() {
            return Ok(most);
        }
        let mut fitting = 1;
        let mut bound =
            self.bound_by_sums(node, fit.kind).min(self.kinds[fit.kind].count()).min(fit.spread_limit);
        // The sums are mostly right, so their bound is tried first.
        let mut tried = bound;
        while fitting < bound {
            if self.takes(node, &[(fit.kind, tried)])? {
                fitting = tried;
            } else {
                bound = tried - 1;
            }
            tried = (fitting + bound).div_ceil(2);
        }
        fit.most.set(Some(fitting));
        Ok(fitting)
    }

    /// Roughly how many pods of a kind the node would take, were there more of them.
    pub fn room(&self, node: NodeId, kind: KindId) -> Result<u32, Exhausted> {
        let Some(fit) = self.fit(node, kind) else { return Ok(0) };
        let most = self.most(node, fit)?;
        let by_devices = fit.spare.map_or(MAX_ROOM, |spare| spare.saturating_add(1));
        let guess = self.bound_by_sums(node, kind).min(by_devices).min(MAX_ROOM);
        Ok(if most < self.kinds[kind].count() { most } else { most.max(guess) }.min(MAX_ROOM))
    }

    /// At most how many pods of one kind these nodes take together.
    pub fn capacity(&self, nodes: &[NodeId], kind: KindId) -> Result<u32, Exhausted> {
        self.spend(nodes.len() as u64)?;
        let mut each = Vec::new();
        for &node in nodes {
            each.extend(
                self.fit(node, kind).map(|fit| self.most(node, fit)).transpose()?.map(|most| (node, most)),
            );
        }
        let mut capacity: u32 = each.iter().map(|(_, most)| most).sum();
        capacity = capacity.min(self.capacity_of_volumes(&each, kind));
        if !self.sums.pools.is_empty() {
            capacity = capacity.min(self.capacity_of_pools(&each, kind));
        }
        let pod = &self.kinds[kind].needs.pod;
        for key in avoided_keys(pod, pod, self.snapshot.ledger()).filter(|_| self.has_terms) {
            let value = |node: NodeId| self.node(node).labels.get(key);
            let domains: BTreeSet<_> = each.iter().filter_map(|(node, _)| value(*node)).collect();
            let outside: u32 =
                each.iter().filter(|(node, _)| value(*node).is_none()).map(|(_, most)| most).sum();
            capacity = capacity.min(domains.len() as u32 + outside);
        }
        Ok(capacity)
    }

    /// Nodes that share their pools take no more than those have.
    fn capacity_of_pools(&self, each: &[(NodeId, u32)], kind: KindId) -> u32 {
        let by_sums = |nodes: &[(NodeId, u32)]| {
            let supply = self.sums.total(nodes.iter().map(|(node, _)| &self.nodes[*node].supply));
            self.sums.times(&supply, kind).min(nodes.iter().map(|(_, most)| most).sum())
        };
        let by_pools = grouped(each.iter().map(|entry| (&self.nodes[entry.0].supply.pools, *entry)));
        by_sums(each).min(by_pools.values().map(|nodes| by_sums(nodes)).sum())
    }

    /// How many pods of each kind the node takes, were that kind alone.
    pub fn most_of_each(&self, node: NodeId) -> Result<Vec<(KindId, u32)>, Exhausted> {
        self.fits(node).map(|fit| Ok((fit.kind, self.most(node, fit)?))).collect()
    }

    /// Unlike a capacity, this holds only if the group uses no other nodes, whose pods would let these take more.
    fn spread_deficit(&self, nodes: &[NodeId]) -> Result<Option<SpreadDeficit>, Exhausted> {
        let slot = |node: &NodeId| Ok(Slot { info: self.nodes[*node].info, most: self.most_of_each(*node)? });
        let slots: Vec<_> = nodes.iter().map(slot).collect::<Result<_, _>>()?;
        let filters = GroupFilters::of_kinds(&self.kinds, self.snapshot.ledger());
        let pairs: usize = slots.iter().map(|slot| slot.most.len()).sum();
        self.spend(3 * FILTER_STEPS * (pairs * filters.spreads().len()) as u64)?;
        Ok(filters.spread_deficit(slots))
    }

    /// By dimension, what those of the nodes have that some pod fits.
    pub fn supply_of(&self, nodes: &[NodeId]) -> Vec<Units> {
        let usable = nodes.iter().filter(|node| self.fits(**node).next().is_some());
        self.sums.total(usable.map(|node| &self.nodes[*node].supply))
    }

    /// Why these nodes cannot take the group, if counting alone shows that.
    pub fn deficit(&self, nodes: &[NodeId]) -> Result<Option<Deficit>, Exhausted> {
        if self.has_spread
            && let Some(deficit) = self.spread_deficit(nodes)?
        {
            return Ok(Some(Deficit::Spread(deficit)));
        }
        for (kind, pods) in self.kinds.iter().enumerate() {
            let capacity = self.capacity(nodes, kind)?;
            if capacity < pods.count() {
                return Ok(Some(Deficit::Kind { kind, capacity }));
            }
        }
        let short = |(dimension, supply): (usize, Units)| {
            let Dimension { demand, shared, .. } = &self.sums.dimensions[dimension];
            let demand = shared
                + demand
                    .iter()
                    .zip(&self.kinds)
                    .map(|(demand, kind)| demand * Units::from(kind.count()))
                    .sum::<Units>();
            (demand > supply).then_some(Deficit::Sum { dimension, demand, supply })
        };
        Ok(self.supply_of(nodes).into_iter().enumerate().find_map(short))
    }
}
