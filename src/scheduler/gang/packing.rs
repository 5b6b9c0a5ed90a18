//! The complete search for a way to put the group on some nodes: bin completion, one node after the other.
//!
//! It first takes the nodes as independent. That is mostly true, and it is a relaxation, so it refutes exactly.
//! Only if what it finds does not hold up is the search repeated with every earlier choice in force.

use std::collections::{BTreeSet, HashMap};

use super::{
    counters::Units,
    filling::{Filling, Item},
    kinds::{GroupFilters, KindId},
    node_load::Member,
    projection::{Projection, gcd},
    search::{GangSearch, NodeId},
};
use crate::{
    allocator::Exhausted,
    claims::SpanningClaims,
    scheduler::{POD_AFFINITY_MISMATCH, Trial, digest},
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
        if let Some(trial) = independent.carry_out()? {
            return Ok(Some(trial));
        }
        if !self.are_devices_interchangeable(nodes) {
            self.is_inexact.set(true);
        }
        Ok(Packing::new(self, &bins).run(Some(Trial::new(self.snapshot)))?.flatten())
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
            let most: Vec<_> =
                self.fits(node).map(|fit| Ok((fit.kind, self.most(node, fit)?))).collect::<Result<_, _>>()?;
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
            let likeness =
                digest((&most, &limit, devices, keys, self.depends_on_order(node).then_some(node)));
            bins.push(Bin { node, most, limit, likeness });
        }
        bins.sort_by(|a, b| (&b.limit, b.likeness).cmp(&(&a.limit, a.likeness)));
        Ok(bins)
    }

    /// Whether the pods could be bound in some order that meets every affinity and anti-affinity. Until the
    /// group `is_whole`, a pod that another must be near may still come.
    fn keeps_terms(&self, trial: &Trial, is_whole: bool) -> Result<bool, Exhausted> {
        if !self.has_terms {
            return Ok(true);
        }
        let mut filters = GroupFilters::of_kinds(&self.kinds, self.snapshot.ledger());
        let mut waiting: Vec<_> = trial
            .placed
            .iter()
            .filter_map(|placed| Some((placed.pod, self.nodes[self.node_id(&placed.candidate.node)?].info)))
            .collect();
        while !waiting.is_empty() {
            self.spend(10 * (waiting.len() * self.kinds.len() + self.pods.len()) as u64)?;
            let count = waiting.len();
            for (pod, node) in std::mem::take(&mut waiting) {
                match filters.admit(pod, node, is_whole) {
                    Ok(()) => {}
                    Err(refusal) if refusal.reason == POD_AFFINITY_MISMATCH => waiting.push((pod, node)),
                    Err(_) => return Ok(false),
                }
            }
            if waiting.len() == count {
                // The first pod of a set may go anywhere, so another order might have worked.
                let has_choice = self.kinds.len() > 1
                    && self.kinds.iter().any(|kind| kind.cluster_wide.is_first_of_its_set());
                self.is_inexact.set(self.is_inexact.get() || has_choice);
                return Ok(false);
            }
        }
        Ok(true)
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
                let is_whole = trial.placed.len() + members.len() == self.search.pods.len();
                if !(self.search.place_together(trial, node, &members, &SpanningClaims::default())?
                    && self.search.keeps_terms(trial, is_whole)?)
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

    /// Puts the loads that were found in force, all together.
    fn carry_out(&self) -> Result<Option<Trial<'a>>, Exhausted> {
        let search = self.search;
        let mut remaining: Vec<_> = search.kinds.iter().map(|kind| kind.count()).collect();
        let mut by_node = Vec::new();
        for (frame, bin) in self.frames.iter().zip(self.bins).filter(|(frame, _)| !frame.load.is_empty()) {
            by_node.push((bin.node, members(search, &frame.load, &remaining)));
            frame.load.iter().for_each(|(kind, count)| remaining[*kind] -= count);
        }
        let pods = by_node.iter().flat_map(|(node, members)| {
            members.iter().map(|(_, pod)| (&search.pods[*pod], search.node(*node)))
        });
        let spanning = SpanningClaims::among(pods);
        let mut trial = Trial::new(search.snapshot);
        for (node, members) in &by_node {
            if !search.place_together(&mut trial, *node, members, &spanning)? {
                return Ok(None);
            }
        }
        Ok(search.keeps_terms(&trial, true)?.then_some(trial))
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
