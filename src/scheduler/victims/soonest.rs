//! Where some pods have room soonest, if every pod in their way runs to its limit.
//!
//! The nodes' [openings](super::forecast) are put in the order of time. The answer comes from the shortest start of that list
//! after which `schedule` places the pods. Counting says where to begin, and is mostly right.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    forecast::{Forecast, Opening, Timeline},
    situation::Situation,
};
use crate::{
    claims::Needs,
    model::{End, Name, NodeName, Pod, Timestamp},
    scheduler::{NodeSet, Placed, Query, Scenario, group_rules},
};

/// Where the pods go once others have ended.
pub struct Room {
    pub placed: Placed,
    /// When those will have left. None if the pods wait for nobody.
    pub end: Option<End>,
}

/// What bounds the search.
#[derive(Clone, Copy)]
pub struct RoomTerms<'a> {
    pub query: Query<'a>,
    /// Room that comes after this is of no use.
    pub by: Timestamp,
    /// Of nodes that have room at the same time, these come first.
    pub preferred: &'a BTreeSet<&'a NodeName>,
}

/// One opening of one node.
struct Step<'a> {
    opening: Opening,
    node: &'a NodeName,
    /// The node's value of the label that the group requires.
    domain: Option<&'a Name>,
    kind: usize,
    /// Its position among the timelines.
    timeline: usize,
}

/// The last step of each node, for each kind.
type Reached<'s, 'a> = BTreeMap<(&'a NodeName, usize), &'s Step<'a>>;

struct RoomSearch<'a> {
    situation: Situation,
    query: Query<'a>,
    counts: Vec<u64>,
    counts_all: bool,
    timelines: Vec<Timeline<'a>>,
    steps: Vec<Step<'a>>,
}

/// None if the pods would not fit even then.
pub fn soonest_room(pods: &[Needs], scenario: &Scenario, terms: RoomTerms) -> Option<Room> {
    let RoomTerms { query, by, preferred } = terms;
    let required = match query.nodes {
        NodeSet::OnePerPod(_) => None,
        _ => group_rules(pods, scenario.ledger(), query.topology).ok()?.topology.required,
    };
    let without_pods = scenario.without_load_of(pods);
    let mut forecast = Forecast::new(pods, &without_pods, query.checks, &[]);
    let mut search = RoomSearch {
        situation: Situation { scenario: scenario.clone(), pods: pods.to_vec() },
        query,
        counts: forecast.counts(),
        counts_all: forecast.counts_all,
        timelines: Vec::new(),
        steps: Vec::new(),
    };
    let nodes: BTreeMap<_, _> = scenario.nodes_in(query.nodes).map(|info| (&info.node.name, info)).collect();
    for (node, info) in nodes {
        let domain = required.as_ref().and_then(|label| info.node.labels.get(label));
        for kind in 0..search.counts.len() {
            let Some(found) = forecast.timeline(kind, node) else { continue };
            let timeline = search.timelines.len();
            let in_time = found.openings.iter().copied().filter(|opening| opening.at <= by);
            search.steps.extend(in_time.map(|opening| Step { opening, node, domain, kind, timeline }));
            search.timelines.push(found);
        }
    }
    search.steps.sort_by_key(|step| (step.opening.at, !preferred.contains(step.node), step.opening.gone));
    search.run()
}

impl<'a> RoomSearch<'a> {
    fn run(&self) -> Option<Room> {
        let lengths = Vec::from_iter(1..=self.steps.len());
        let mut least = lengths.partition_point(|length| self.reached(*length).is_empty());
        // Each test costs as much as its list is long, so the search gallops before it bisects.
        let mut stride = 0;
        let (mut most, mut best) = loop {
            let position = (least + stride).min(lengths.len().checked_sub(1)?);
            match self.test(*lengths.get(position).filter(|_| position >= least)?) {
                Some(room) => break (position, room),
                None => least = position + 1,
            }
            stride = 2 * stride + 1;
        };
        while least < most {
            let middle = least.midpoint(most);
            match self.test(lengths[middle]) {
                Some(room) => (most, best) = (middle, room),
                None => least = middle + 1,
            }
        }
        Some(best)
    }

    /// After so many steps, the nodes of the domains that have room for all the pods by count.
    fn reached(&self, length: usize) -> Reached<'_, 'a> {
        let mut reached: Reached = self.steps[..length].iter().map(|it| ((it.node, it.kind), it)).collect();
        let mut sums = BTreeMap::<_, u64>::new();
        for step in reached.values() {
            let sum = sums.entry((step.domain, step.kind)).or_default();
            *sum = sum.saturating_add(step.opening.pods);
        }
        let suffices = |domain| {
            self.counts.iter().enumerate().all(|(kind, count)| sums.get(&(domain, kind)) >= Some(count))
        };
        reached.retain(|_, step| suffices(step.domain));
        reached
    }

    fn test(&self, length: usize) -> Option<Room> {
        let mut reached = self.reached(length);
        let mut names: Vec<_> = reached.keys().map(|(node, _)| (*node).clone()).collect();
        names.dedup();
        let query = if self.counts_all { self.query.among(&names) } else { self.query };
        let room = self.place(&self.leavers(&reached), query)?;
        let nodes: Vec<_> = room.placed.pods.iter().map(|pod| pod.node.clone()).collect();
        let chosen = BTreeSet::from_iter(&nodes);
        // A spread counts the pods of other nodes too.
        if self.situation.pods.iter().all(|needs| needs.pod.scheduling().spread.is_empty()) {
            reached.retain(|(node, _), _| chosen.contains(node));
        }
        let mut leavers = self.leavers(&reached);
        let end = last_end(&leavers);
        // A pod that only an estimate speaks for may not be in the way at all.
        leavers.retain(|(end, _)| end.latest.is_some());
        let is_in_doubt = end.is_some_and(|end| end.latest.is_none());
        let certain =
            is_in_doubt.then(|| self.place(&leavers, Query::on(&nodes, self.query.checks))).flatten();
        Some(certain.unwrap_or(Room { end, ..room }))
    }

    fn leavers(&self, reached: &Reached) -> Vec<(End, &'a Arc<Pod>)> {
        let gone =
            reached.values().flat_map(|step| &self.timelines[step.timeline].leavers[..step.opening.gone]);
        gone.copied().collect()
    }

    fn place(&self, leavers: &[(End, &Arc<Pod>)], query: Query) -> Option<Room> {
        let gone: Vec<_> = leavers.iter().map(|(_, pod)| (*pod).clone()).collect();
        let after = self.situation.moved_to(self.situation.scenario.after_ending(&gone));
        Some(Room { placed: after.place(query).ok()?, end: last_end(leavers) })
    }
}

fn last_end(leavers: &[(End, &Arc<Pod>)]) -> Option<End> {
    leavers.iter().map(|(end, _)| *end).reduce(End::and)
}
