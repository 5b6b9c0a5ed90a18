//! Chooses a domain for each segment.
//!
//! A depth-first search deals the segments out to domains that have room for them by counting. For each such choice, the
//! group is searched with each pod kept to its segment's domain. Counting is exact for alike pods, so the first choice
//! mostly holds.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    counters::Units,
    open_segment::OpenSegment,
    search::{GangSearch, NodeId},
};
use crate::{
    allocator::Exhausted,
    model::{Name, grouped},
    scheduler::Trial,
};

/// The nodes with one value of a segment's label.
struct SegmentDomain {
    nodes: Vec<NodeId>,
    left: Room,
}

/// What a domain can still take.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Room {
    /// By kind.
    pods: Vec<u32>,
    /// By dimension.
    supply: Vec<Units>,
}

/// The domains that the first so many segments have.
pub(super) struct DomainAssignment<'s, 'a> {
    search: &'s GangSearch<'a>,
    /// By label, the largest first.
    domains: BTreeMap<&'a Name, Vec<SegmentDomain>>,
    /// By segment, a position among the domains of its label. Those of alike segments never fall.
    chosen: Vec<usize>,
}

impl<'a> GangSearch<'a> {
    /// A placement on these nodes that keeps each segment in one domain, if there is one.
    pub fn pack_in_segments(&self, nodes: &[NodeId]) -> Result<Option<Trial<'a>>, Exhausted> {
        let mut assignment = DomainAssignment::new(self, nodes)?;
        // Counting cannot tell domains with equal room apart, and so refutes quickly. Only the allocator can.
        let mut tells_alike_apart = false;
        let mut from = 0;
        loop {
            if assignment.extend(from)? {
                let divided = self.divided(nodes, &assignment.nodes_by_segment())?;
                let packed = divided.pack(nodes);
                self.take_over(&divided);
                if let Some(trial) = packed? {
                    return Ok(Some(trial));
                }
                if !std::mem::replace(&mut tells_alike_apart, true) {
                    // Start again, since the domains that were passed over as alike may do better.
                    while assignment.retreat(true).is_some() {}
                    from = 0;
                    continue;
                }
            }
            let Some(next) = assignment.retreat(tells_alike_apart) else { return Ok(None) };
            from = next;
        }
    }
}

impl<'s, 'a> DomainAssignment<'s, 'a> {
    /// No segment has a domain yet.
    pub fn new(search: &'s GangSearch<'a>, nodes: &[NodeId]) -> Result<Self, Exhausted> {
        let mut domains = BTreeMap::new();
        for OpenSegment { label, .. } in &search.segments {
            if !domains.contains_key(label) {
                domains.insert(*label, search.domains_of(label, nodes)?);
            }
        }
        Ok(Self { search, domains, chosen: Vec::new() })
    }

    /// Gives the next segments the first domains with room, the very next one from position `from` on. Says whether all have one.
    fn extend(&mut self, mut from: usize) -> Result<bool, Exhausted> {
        let segments = &self.search.segments;
        while let Some((segment, later)) = segments[self.chosen.len()..].split_first() {
            let alike = later.partition_point(|other| other.likeness() == segment.likeness());
            let offered = &self.domains[segment.label][from..];
            self.search.spend(1 + (offered.len() * self.search.sums.dimensions.len()) as u64)?;
            let times = |domain: &SegmentDomain| self.search.times(&domain.left, segment);
            let first = offered.iter().position(|domain| times(domain) > 0);
            let Some(first) = first.filter(|_| offered.iter().map(times).sum::<usize>() > alike) else {
                return Ok(false);
            };
            self.take(segment, from + first);
            from = if alike > 0 { from + first } else { 0 };
        }
        Ok(true)
    }

    fn take(&mut self, segment: &OpenSegment, at: usize) {
        self.chosen.push(at);
        self.change_room(segment, at, u32::saturating_sub, Units::saturating_sub);
    }

    /// Takes back the last choice, and gives the position of the next domain to try in its place.
    fn retreat(&mut self, tells_alike_apart: bool) -> Option<usize> {
        let at = self.chosen.pop()?;
        let segment = &self.search.segments[self.chosen.len()];
        self.change_room(segment, at, u32::saturating_add, Units::saturating_add);
        let (tried, later) = self.domains[segment.label][at..].split_first()?;
        Some(at + 1 + later.iter().take_while(|other| !tells_alike_apart && other.left == tried.left).count())
    }

    fn change_room(
        &mut self,
        segment: &OpenSegment,
        at: usize,
        pods: fn(u32, u32) -> u32,
        supply: fn(Units, Units) -> Units,
    ) {
        let Some(SegmentDomain { left, .. }) =
            self.domains.get_mut(segment.label).and_then(|all| all.get_mut(at))
        else {
            return;
        };
        segment.load.iter().for_each(|(kind, count)| left.pods[*kind] = pods(left.pods[*kind], *count));
        left.supply
            .iter_mut()
            .zip(self.search.demand_of(segment))
            .for_each(|(left, demand)| *left = supply(*left, demand));
    }

    /// Gives each segment the first domain with room, and failing that the one that comes closest. Returns the segments
    /// that have no room.
    pub fn come_closest(&mut self) -> Vec<&'s OpenSegment<'a>> {
        let mut left_over = Vec::new();
        for segment in &self.search.segments {
            let domains = &self.domains[segment.label];
            let with_room = domains.iter().position(|domain| self.search.times(&domain.left, segment) > 0);
            let held = |domain: &SegmentDomain| -> u32 {
                segment.load.iter().map(|(kind, count)| domain.left.pods[*kind].min(*count)).sum()
            };
            let closest = || (0..domains.len()).min_by_key(|at| Reverse(held(&domains[*at])));
            left_over.extend(with_room.is_none().then_some(segment));
            self.take(segment, with_room.or_else(closest).unwrap_or(0));
        }
        left_over
    }

    /// The nodes that each segment may use.
    pub fn nodes_by_segment(&self) -> Vec<&[NodeId]> {
        let nodes = |(segment, at): (&OpenSegment, &usize)| {
            self.domains[segment.label].get(*at).map_or(&[][..], |domain| &domain.nodes)
        };
        self.search.segments.iter().zip(&self.chosen).map(nodes).collect()
    }
}

impl GangSearch<'_> {
    fn domains_of(&self, label: &Name, nodes: &[NodeId]) -> Result<Vec<SegmentDomain>, Exhausted> {
        let by_value =
            grouped(nodes.iter().filter_map(|node| Some((self.node(*node).labels.get(label)?, *node))));
        let domain = |nodes: Vec<NodeId>| {
            let pods =
                (0..self.kinds.len()).map(|kind| self.capacity(&nodes, kind)).collect::<Result<_, _>>()?;
            Ok(SegmentDomain { left: Room { pods, supply: self.supply_of(&nodes) }, nodes })
        };
        let mut domains: Vec<_> = by_value.into_values().map(domain).collect::<Result<_, _>>()?;
        domains.sort_by(|a, b| b.left.cmp(&a.left));
        Ok(domains)
    }

    /// Whether counting finds a domain of the label that takes such a load.
    pub fn has_domain_for(&self, segment: &OpenSegment, nodes: &[NodeId]) -> Result<bool, Exhausted> {
        Ok(self.domains_of(segment.label, nodes)?.iter().any(|domain| self.times(&domain.left, segment) > 0))
    }

    /// By dimension.
    fn demand_of(&self, segment: &OpenSegment) -> impl Iterator<Item = Units> {
        self.sums.dimensions.iter().map(|dimension| {
            segment.load.iter().map(|(kind, count)| dimension.demand[*kind] * Units::from(*count)).sum()
        })
    }

    /// At most how many such segments the room takes.
    fn times(&self, room: &Room, segment: &OpenSegment) -> usize {
        let by_kind = segment.load.iter().map(|(kind, count)| Units::from(room.pods[*kind] / count));
        let by_sums =
            room.supply.iter().zip(self.demand_of(segment)).filter_map(|(has, each)| has.checked_div(each));
        by_kind.chain(by_sums).min().unwrap_or(0) as usize
    }
}
