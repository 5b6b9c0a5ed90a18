//! The complete search for a way to put the group on some nodes: bin completion, one node after the other.
//!
//! It first takes the nodes as independent. That is mostly true, and it is a relaxation, so it refutes exactly.
//! Only if what it finds does not hold up is the search repeated with every earlier choice in force. Under a
//! topology spread, it is repeated pod by pod instead.

use std::collections::{BTreeSet, HashMap};

use num_integer::gcd;

use super::{
    counters::Units,
    filling::{Filling, Item},
    group_filters::{GroupFilters, Slot},
    kinds::KindId,
    node_load::{Load, Member},
    projection::Projection,
    search::{GangSearch, NodeId},
    sequence::{FILTER_STEPS, NoOrder, Sequence},
};
use crate::{
    allocator::Exhausted,
    claims::SpanningClaims,
    scheduler::{Trial, digest},
};

const PROJECTION_STEPS: u64 = 200_000;
/// A frame keeps a sum for each kind and dimension. This many take 64 MiB.
const MAX_SUMS: usize = 1 << 22;
const MAX_REMEMBERED_FAILURES: usize = 1 << 20;

struct Bin {
    node: NodeId,
    /// How many of each kind it takes, were that kind alone.
    most: Vec<(KindId, u32)>,
    limit: Vec<Units>,
    /// Equal for nodes that take the same loads, if nodes are independent.
    likeness: u64,
}

struct Frame<'a> {
    filling: Filling,
    /// The load that is being tried.
    load: Vec<(KindId, u32)>,
    /// With the loads of the earlier bins, unless nodes are taken as independent.
    before: Option<Trial<'a>>,
}

struct Packing<'s, 'a> {
    search: &'s GangSearch<'a>,
    bins: &'s [Bin],
    /// One for each bin so far.
    frames: Vec<Frame<'a>>,
    /// By kind, the pods that are on no bin yet.
    remaining: Vec<u32>,
    /// What the bins without a frame can take, by kind and by dimension.
    later_most: Vec<u32>,
    later_limit: Vec<Units>,
    /// By digest of `remaining`, the first bin from which on those pods do not fit.
    failures: HashMap<u64, usize>,
}

impl<'a> GangSearch<'a> {
    /// A placement on these nodes, if there is one.
    pub fn pack(&self, nodes: &[NodeId]) -> Result<Option<Trial<'a>>, Exhausted> {
        if self.deficit(nodes)?.is_some() {
            return Ok(None);
        }
        if !self.segments.is_empty() {
            return self.pack_in_segments(nodes);
        }
        if let Some(trial) = self.greedy(nodes)? {
            return Ok(Some(trial));
        }
        let bins = self.bins(nodes)?;
        if bins.iter().map(|bin| bin.most.len()).sum::<usize>() * self.sums.dimensions.len() > MAX_SUMS {
            return Err(Exhausted);
        }
        if !(0..self.sums.dimensions.len()).all(|dimension| self.may_fit_in(&bins, dimension)) {
            return Ok(None);
        }
        let mut independent = Packing::new(self, &bins);
        if independent.run(None)?.is_none() {
            return Ok(None);
        }
        let loads = bins.iter().zip(&independent.frames).map(|(bin, frame)| (bin.node, frame.load.clone()));
        if let Some(mut trial) = self.carry_out(loads)?
            && self.keeps_terms(&mut trial)?
        {
            return Ok(Some(trial));
        }
        if !self.are_devices_interchangeable(nodes) {
            self.is_inexact.set(true);
        }
        if self.has_spread {
            return self.pack_in_sequence(&bins);
        }
        Ok(Packing::new(self, &bins).run(Some(Trial::new(self.snapshot)))?.flatten())
    }

    /// Tries every load that the pods can reach one by one. Unlike a filling, such a load may have to leave room unused.
    fn pack_in_sequence(&self, bins: &[Bin]) -> Result<Option<Trial<'a>>, Exhausted> {
        let filters = GroupFilters::of_kinds(&self.kinds, self.snapshot.ledger());
        let slot = |bin: &Bin| Slot { info: self.nodes[bin.node].info, most: bin.most.clone() };
        let slots: Vec<_> = bins.iter().map(slot).collect();
        let likenesses = bins.iter().map(|bin| digest((bin.likeness, &self.nodes[bin.node].supply.pools)));
        let takes = |bin: usize, load: &Load| {
            let Bin { node, limit, .. } = &bins[bin];
            let has_room = self.sums.dimensions.iter().zip(limit).all(|(dimension, limit)| {
                let demands = load.iter().map(|(kind, count)| dimension.demand[*kind] * Units::from(*count));
                demands.sum::<Units>() <= *limit
            });
            Ok(has_room && self.takes(*node, load)?)
        };
        let spend = |steps| self.spend(steps);
        let mut sequence = Sequence::new(&filters, &slots, likenesses, &spend)?;
        loop {
            if sequence.extend(&takes)?
                && let Some(mut trial) =
                    self.carry_out(bins.iter().enumerate().map(|(at, bin)| (bin.node, sequence.load(at))))?
            {
                let mut places = HashMap::<_, Vec<_>>::new();
                for placed in &trial.placed {
                    let key = (self.node_id(&placed.candidate.node), filters.kind_of[placed.pod]);
                    places.entry(key).or_default().push(placed.clone());
                }
                let next =
                    |(bin, kind): (usize, KindId)| places.get_mut(&(Some(bins[bin].node), kind))?.pop();
                trial.placed = sequence.steps().filter_map(next).collect();
                return Ok(Some(trial));
            }
            if !sequence.retreat()? {
                return Ok(None);
            }
        }
    }

    /// Puts these loads in force, all together.
    fn carry_out(
        &self,
        loads: impl Iterator<Item = (NodeId, Vec<(KindId, u32)>)>,
    ) -> Result<Option<Trial<'a>>, Exhausted> {
        let mut remaining: Vec<_> = self.kinds.iter().map(|kind| kind.count()).collect();
        let mut by_node = Vec::new();
        for (node, load) in loads.filter(|(_, load)| !load.is_empty()) {
            by_node.push((node, members(self, &load, &remaining)));
            load.iter().for_each(|(kind, count)| remaining[*kind] -= count);
        }
        let pods = by_node
            .iter()
            .flat_map(|(node, members)| members.iter().map(|(_, pod)| (&self.pods[*pod], self.node(*node))));
        let spanning = SpanningClaims::among(pods);
        let mut trial = Trial::new(self.snapshot);
        for (node, members) in &by_node {
            if !self.place_together(&mut trial, *node, members, &spanning)? {
                return Ok(None);
            }
        }
        Ok(Some(trial))
    }

    fn may_fit_in(&self, bins: &[Bin], dimension: usize) -> bool {
        let demands = self.sums.dimensions[dimension]
            .demand
            .iter()
            .zip(&self.kinds)
            .map(|(demand, kind)| (*demand, kind.count()));
        let mut projection = Projection::new(demands, bins.iter().map(|bin| bin.limit[dimension]).collect());
        self.within(PROJECTION_STEPS, || projection.may_fit(self)).unwrap_or(true)
    }

    /// The largest first, and alike ones together.
    fn bins(&self, nodes: &[NodeId]) -> Result<Vec<Bin>, Exhausted> {
        let terms = self.kinds.iter().flat_map(|kind| &kind.needs.pod.scheduling().anti_affinity);
        let topology_keys: BTreeSet<_> = terms.map(|term| &term.topology_key).collect();
        let mut bins = Vec::new();
        for &node in nodes.iter().filter(|node| self.fits(**node).next().is_some()) {
            let most = self.most_of_each(node)?;
            self.spend(10 * most.len() as u64)?;
            let mut limit = self.sums.total([&self.nodes[node].supply].into_iter());
            for (limit, dimension) in limit.iter_mut().zip(&self.sums.dimensions) {
                let demands = most.iter().map(|(kind, count)| (dimension.demand[*kind], Units::from(*count)));
                let step = demands.clone().map(|(demand, _)| demand).fold(0, gcd).max(1);
                *limit = (*limit / step * step).min(demands.map(|(demand, count)| demand * count).sum());
            }
            let devices: Vec<_> = self.fits(node).map(|fit| fit.devices).collect();
            let keys: Vec<_> =
                topology_keys.iter().map(|key| self.node(node).labels.contains_key(key)).collect();
            let is_unique = self.depends_on_order(node) || !self.has_volumes_for(node, &most)?;
            let likeness = digest((&most, &limit, devices, keys, is_unique.then_some(node)));
            bins.push(Bin { node, most, limit, likeness });
        }
        bins.sort_by(|a, b| (&b.limit, b.likeness).cmp(&(&a.limit, a.likeness)));
        Ok(bins)
    }

    /// Whether the pods could be bound in some order that meets their cluster-wide filters. Until the trial has the whole
    /// group, a pod that another must be near may still come. Once it has, its pods are put in that order.
    fn keeps_terms(&self, trial: &mut Trial) -> Result<bool, Exhausted> {
        if !self.has_terms {
            return Ok(true);
        }
        let mut filters = GroupFilters::of_kinds(&self.kinds, self.snapshot.ledger());
        let mut placed: Vec<_> = trial.placed.iter().cloned().collect();
        placed.sort_by_key(|placed| placed.pod);
        let nodes = placed.iter().filter_map(|placed| self.node_id(&placed.candidate.node));
        let nodes: Vec<_> = nodes.map(|node| self.nodes[node].info).collect();
        if placed.len() < self.pods.len() {
            self.spend(FILTER_STEPS * (placed.len() * self.kinds.len() + self.pods.len()) as u64)?;
            return Ok(placed.iter().zip(nodes).all(|(placed, info)| {
                let kind = filters.kind_of[placed.pod];
                let passes = filters.check_early(kind, info).is_ok();
                filters.add(kind, &info.node);
                passes
            }));
        }
        match filters.order(&nodes, false, &|steps| self.spend(steps)) {
            Ok(order) => {
                trial.placed = order.into_iter().map(|pod| placed[pod].clone()).collect();
                return Ok(true);
            }
            // Under a spread, the search in sequence goes on to try the other orders.
            Err(NoOrder::Undecided) if !self.has_spread => self.is_inexact.set(true),
            Err(_) => {}
        }
        Ok(false)
    }
}

impl<'s, 'a> Packing<'s, 'a> {
    fn new(search: &'s GangSearch<'a>, bins: &'s [Bin]) -> Self {
        let mut packing = Self {
            search,
            bins,
            frames: Vec::new(),
            remaining: search.kinds.iter().map(|kind| kind.count()).collect(),
            later_most: vec![0; search.kinds.len()],
            later_limit: vec![0; search.sums.dimensions.len()],
            failures: HashMap::new(),
        };
        bins.iter().for_each(|bin| packing.give_back(bin));
        packing
    }

    fn give_back(&mut self, bin: &Bin) {
        bin.most.iter().for_each(|(kind, most)| self.later_most[*kind] += most);
        self.later_limit.iter_mut().zip(&bin.limit).for_each(|(sum, limit)| *sum += limit);
    }

    /// Finds loads for the bins, and leaves them in the frames. With a `trial`, each load is put in force in turn.
    fn run(&mut self, trial: Option<Trial<'a>>) -> Result<Option<Option<Trial<'a>>>, Exhausted> {
        self.open_bin(trial)?;
        while let Some(frame) = self.frames.last_mut() {
            frame.load.drain(..).for_each(|(kind, count)| self.remaining[kind] += count);
            if !frame.filling.advance(self.search)? {
                self.close_bin();
                continue;
            }
            let load = frame.filling.load();
            let mut trial = frame.before.clone();
            if let Some(trial) = trial.as_mut().filter(|_| !load.is_empty()) {
                let node = self.bins[self.frames.len() - 1].node;
                let members = members(self.search, &load, &self.remaining);
                if !(self.search.place_together(trial, node, &members, &SpanningClaims::default())?
                    && self.search.keeps_terms(trial)?)
                {
                    continue;
                }
            }
            load.iter().for_each(|(kind, count)| self.remaining[*kind] -= count);
            if let Some(frame) = self.frames.last_mut() {
                frame.load = load;
            }
            if self.remaining.iter().all(|count| *count == 0) {
                return Ok(Some(trial));
            }
            self.open_bin(trial)?;
        }
        Ok(None)
    }

    fn open_bin(&mut self, before: Option<Trial<'a>>) -> Result<(), Exhausted> {
        let position = self.frames.len();
        let is_independent = before.is_none();
        self.search.spend(10 + (self.remaining.len() * self.later_limit.len()) as u64 / 2)?;
        let has_failed = self.failures.get(&digest(&self.remaining)).is_some_and(|from| *from <= position);
        let Some(bin) = self.bins.get(position).filter(|_| !has_failed) else { return Ok(()) };
        bin.most.iter().for_each(|(kind, most)| self.later_most[*kind] -= most);
        self.later_limit.iter_mut().zip(&bin.limit).for_each(|(sum, limit)| *sum -= limit);
        let item = |&(kind, most): &(KindId, u32)| Item {
            kind,
            least: self.remaining[kind].saturating_sub(self.later_most[kind]),
            most: most.min(self.remaining[kind]),
        };
        let mut items: Vec<_> = bin.most.iter().map(item).filter(|item| item.most > 0).collect();
        // Among bins that are all alike, the next pod may as well go on the first.
        if is_independent
            && self.bins.last().is_some_and(|last| last.likeness == bin.likeness)
            && let Some(first) = items.first_mut()
        {
            first.least = first.least.max(1);
        }
        let required = self.search.sums.dimensions.iter().zip(&self.later_limit).map(|(dimension, later)| {
            let demands = dimension.demand.iter().zip(&self.remaining);
            demands.map(|(demand, count)| demand * Units::from(*count)).sum::<Units>().saturating_sub(*later)
        });
        let filling =
            Filling::new(self.search, bin.node, items, bin.limit.clone(), required.collect(), is_independent);
        self.frames.push(Frame { filling, load: Vec::new(), before });
        Ok(())
    }

    fn close_bin(&mut self) {
        let is_independent = self.frames.pop().is_some_and(|frame| frame.before.is_none());
        let position = self.frames.len();
        self.give_back(&self.bins[position]);
        if is_independent && self.failures.len() < MAX_REMEMBERED_FAILURES {
            self.failures.insert(digest(&self.remaining), position);
        }
    }
}

/// The next pods of each kind, of those that remain.
fn members(search: &GangSearch, load: &[(KindId, u32)], remaining: &[u32]) -> Vec<Member> {
    let of_kind = |&(kind, count): &(KindId, u32)| {
        let members = &search.kinds[kind].members;
        members[members.len() - remaining[kind] as usize..]
            .iter()
            .take(count as usize)
            .map(move |pod| (kind, *pod))
    };
    load.iter().flat_map(of_kind).collect()
}
