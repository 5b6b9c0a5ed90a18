//! The tree of topology domains, and the cheapest choice of them that has room for so many alike pods.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use super::{
    kinds::KindId,
    search::{GangSearch, NodeId},
};
use crate::{
    allocator::Exhausted,
    model::{GroupTopology, Name, Node},
    scheduler::GroupRules,
};

/// What a choice of domains costs. From the highest bits down: how many domains it has of each level, widest
/// first, then the room in its narrowest domains, then the room in the others. Less room is a tighter fit.
pub(super) type DomainCost = u128;

/// Enough for [`MAX_GROUP`](crate::model::MAX_GROUP) domains.
const COUNT_BITS: usize = 13;
const ROOM_BITS: usize = 31;
/// Counts as room in a domain that stands in for a missing label, so that any labelled one goes first.
const UNLABELLED: u32 = 1 << 16;

/// The cost of one more domain of a preferred level.
pub(super) fn level_cost(level: usize) -> DomainCost {
    1 << (2 * ROOM_BITS + COUNT_BITS * (GroupTopology::MAX_PREFERRED - 1 - level))
}

/// A node's domain at one level. One that lacks the label is with those of its next narrower domain, or alone.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct DomainName<'a> {
    is_unlabelled: bool,
    value: &'a Name,
}

/// Widest first.
pub(super) fn path<'a>(node: &'a Node, labels: &[Name]) -> Vec<DomainName<'a>> {
    let mut narrower = &node.name.0;
    let name = |label: &Name| {
        let value = node.labels.get(label);
        narrower = value.unwrap_or(narrower);
        DomainName { is_unlabelled: value.is_none(), value: narrower }
    };
    let mut path: Vec<_> = labels.iter().rev().map(name).collect();
    path.reverse();
    path
}

/// One value of a topology label, with the narrower domains in it.
pub(super) struct DomainTree {
    pub nodes: Vec<NodeId>,
    /// At most how many pods of the measured kind it takes.
    pub capacity: u32,
    /// Zero for a domain in which the group runs already.
    pub cost: DomainCost,
    pub children: Vec<DomainTree>,
    /// For a domain that is also one of the measured kind's segments: it takes only whole ones.
    whole_segments: Option<Rc<SegmentSums>>,
}

/// For each number of pods of one kind up to all of them, whether some segments have just so many.
struct SegmentSums(Vec<bool>);

impl SegmentSums {
    /// None if the kind's pods are in no open segments.
    fn of(search: &GangSearch, kind: KindId) -> Option<Self> {
        let loads = search.segments.iter().flat_map(|segment| &segment.load);
        let mut sums = vec![true];
        for share in loads.filter(|(own, _)| *own == kind).map(|(_, count)| *count as usize) {
            sums.resize(sums.len() + share, false);
            (share..sums.len()).rev().for_each(|count| sums[count] |= sums[count - share]);
        }
        (sums.len() > 1).then_some(Self(sums))
    }

    fn round_up(&self, count: usize) -> usize {
        count + self.0.iter().skip(count).take_while(|is_sum| !**is_sum).count()
    }
}

/// Builds trees over the preferred levels, with room counted in pods of one kind.
pub(super) struct Levels<'a> {
    pub labels: &'a [Name],
    pub kind: KindId,
    /// The paths of the nodes on which the group runs already, and every start of one.
    occupied: BTreeSet<Vec<DomainName<'a>>>,
    segment_sums: Option<Rc<SegmentSums>>,
}

/// By value of the label of the measured kind's segments, how many nodes have it.
type SegmentDomainSizes<'a> = BTreeMap<Option<&'a Name>, usize>;

impl<'a> Levels<'a> {
    pub fn new(rules: &'a GroupRules, kind: KindId, search: &GangSearch) -> Self {
        let labels = &rules.topology.preferred;
        let paths = rules.running.iter().map(|node| path(node, labels));
        let occupied =
            paths.flat_map(|path| (1..=path.len()).map(move |length| path[..length].to_vec())).collect();
        Self { labels, kind, occupied, segment_sums: SegmentSums::of(search, kind).map(Rc::new) }
    }

    fn segment_domain<'s>(&self, search: &GangSearch<'s>, node: NodeId) -> Option<&'s Name> {
        search.node(node).labels.get(search.kinds[self.kind].segment_label?)
    }

    /// The root stands for all of `nodes`.
    pub fn tree(&self, search: &GangSearch, nodes: &[NodeId]) -> Result<DomainTree, Exhausted> {
        let usable = nodes.iter().filter(|node| search.fits(**node).next().is_some());
        let mut paths: Vec<_> = usable.map(|node| (path(search.node(*node), self.labels), *node)).collect();
        paths.sort();
        let mut sizes = SegmentDomainSizes::new();
        paths.iter().for_each(|(_, node)| *sizes.entry(self.segment_domain(search, *node)).or_default() += 1);
        self.domain(search, &paths, 0, &sizes)
    }

    fn domain(
        &self,
        search: &GangSearch,
        paths: &[(Vec<DomainName>, NodeId)],
        depth: usize,
        sizes: &SegmentDomainSizes,
    ) -> Result<DomainTree, Exhausted> {
        let nodes: Vec<_> = paths.iter().map(|(_, node)| *node).collect();
        let own = paths.first().map_or(&[][..], |(path, _)| &path[..depth]);
        let mut room = if own.last().is_some_and(|name| name.is_unlabelled) { UNLABELLED } else { 0 };
        for node in &nodes {
            room += search.room(*node, self.kind)?;
        }
        let is_narrowest = depth == self.labels.len();
        let cost = DomainCost::from(room) << if is_narrowest { ROOM_BITS } else { 0 };
        let cost = cost + depth.checked_sub(1).map_or(0, level_cost);
        let children = match is_narrowest {
            true => Vec::new(),
            false => paths
                .chunk_by(|a, b| a.0[depth] == b.0[depth])
                .map(|child| self.domain(search, child, depth + 1, sizes))
                .collect::<Result<_, _>>()?,
        };
        let capacity = search.capacity(&nodes, self.kind)?;
        let is_of_segments = |_: &Rc<_>| {
            let values: BTreeSet<_> = nodes.iter().map(|node| self.segment_domain(search, *node)).collect();
            values.len() == 1 && values.iter().all(|value| sizes.get(value) == Some(&nodes.len()))
        };
        let whole_segments = self.segment_sums.clone().filter(is_of_segments);
        let cost = if self.occupied.contains(own) { 0 } else { cost };
        Ok(DomainTree { nodes, capacity, cost, children, whole_segments })
    }
}

impl DomainTree {
    /// The fewest pods that it can take, of at least `count`.
    fn round_up(&self, count: usize) -> usize {
        self.whole_segments.as_ref().map_or(count, |sums| sums.round_up(count))
    }

    /// Of the domains that these nodes are in.
    pub fn cost_of(&self, used: &BTreeSet<NodeId>) -> DomainCost {
        match self.nodes.iter().any(|node| used.contains(node)) {
            true => self.cost + self.children.iter().map(|child| child.cost_of(used)).sum::<DomainCost>(),
            false => 0,
        }
    }

    /// The cheapest narrowest domains that have room for `count` pods, by their nodes.
    pub fn cheapest(&self, count: u32) -> Option<(DomainCost, Vec<NodeId>)> {
        let table = Table::of(self, count as usize);
        let cost = *table.costs.get(count as usize)?;
        let mut nodes = Vec::new();
        table.collect(self, count as usize, &mut nodes);
        nodes.sort_unstable();
        Some((cost, nodes))
    }
}

/// A knapsack over a domain's children, by dynamic programming.
struct Table {
    /// By number of pods, the least cost of room for them.
    costs: Vec<DomainCost>,
    /// For each child, its own table and, by number of pods in it and the earlier children, how many it gets.
    children: Vec<(Table, Vec<u16>)>,
}

impl Table {
    fn of(domain: &DomainTree, wanted: usize) -> Self {
        let most = wanted.min(domain.capacity as usize);
        let mut table = Self {
            costs: vec![0; if domain.children.is_empty() { most + 1 } else { 1 }],
            children: Vec::new(),
        };
        domain.children.iter().for_each(|child| table.add(Self::of(child, most), most));
        if domain.whole_segments.is_some() {
            table.costs = (0..).map_while(|count| table.costs.get(domain.round_up(count)).copied()).collect();
        }
        table.costs.iter_mut().skip(1).for_each(|cost| *cost += domain.cost);
        table
    }

    fn add(&mut self, child: Self, most: usize) {
        let before = self.costs.clone();
        let length = (before.len() + child.costs.len() - 1).min(most + 1);
        self.costs.resize(length, DomainCost::MAX);
        let mut shares = vec![0; length];
        // Of the numbers that cost the same, only the greatest is worth trying.
        let is_step = |(share, cost): &(usize, &DomainCost)| child.costs.get(share + 1) != Some(cost);
        for (share, cost) in child.costs.iter().enumerate().skip(1).filter(is_step) {
            for count in 1..length.min(before.len() + share) {
                let total = before[count.saturating_sub(share)] + cost;
                if total < self.costs[count] {
                    self.costs[count] = total;
                    shares[count] = share as u16;
                }
            }
        }
        self.children.push((child, shares));
    }

    fn collect(&self, domain: &DomainTree, mut count: usize, nodes: &mut Vec<NodeId>) {
        count = domain.round_up(count);
        if domain.children.is_empty() {
            nodes.extend(&domain.nodes);
        }
        for (child, (table, shares)) in domain.children.iter().zip(&self.children).rev() {
            let share = usize::from(shares[count]).min(count);
            if share > 0 {
                table.collect(child, share, nodes);
                count -= share;
            }
        }
    }
}
