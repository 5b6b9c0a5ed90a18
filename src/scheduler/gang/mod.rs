//! Places a group of pods whole: if a placement exists, it is found, or else the answer is undecided.
//!
//! ```text
//! kinds ──> search ──> areas ──> closeness ──> packing ──> placement, or shortage
//!                        │           │           ├─ capacity: refutes by sums
//!                        │           │           ├─ segment_domains: every domain for each segment
//!                   confinement   domains        ├─ greedy:   settles most groups
//!                                                ├─ filling:  every load of one node
//!                                                └─ sequence: every order, under a topology spread
//! ```
//!
//! `docs/search.md` describes the method.

mod areas;
mod capacity;
mod closeness;
mod confinement;
mod counters;
mod dealing;
mod division;
mod domains;
mod filling;
mod greedy;
pub(super) mod group_filters;
mod interchangeable;
mod kinds;
mod members;
mod node_load;
mod node_queue;
mod open_segment;
mod packing;
mod placement;
pub(super) mod prerequisites;
mod projection;
mod search;
mod segment_domains;
pub(super) mod sequence;
mod shortage;
mod sums;
mod tainted;
mod volumes;
mod whole_roles;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashSet},
};

use self::{
    areas::Areas,
    confinement::Confinement,
    placement::GroupPlacement,
    search::{GangSearch, SEARCH_STEPS, Steps},
};
use super::{
    Checks, EQUAL_RANKS, Evidence, GroupRules, NodeInfo, NodeSet, Placed, Query, Snapshot, Trial,
    Unschedulable,
};
use crate::{allocator::Exhausted, claims::Needs, model::NodeName, scheduler::Explanation};

/// Some 2 s, beside what it takes to look at every node and to place every pod.
const BUDGET: Steps = 100_000_000;
const QUICK_BUDGET: Steps = BUDGET / 50;
/// A group of up to so many pods is also tried from other first nodes, since the best for one pod may split it.
const SMALL_GROUP: usize = 16;
const OTHER_STARTS: usize = 8;

impl From<Exhausted> for Unschedulable {
    fn from(_: Exhausted) -> Self {
        Self::undecided()
    }
}

impl Snapshot {
    /// The pods' names must differ.
    pub(super) fn place_group(
        &self,
        pods: &[Needs],
        rules: &GroupRules,
        query: Query,
    ) -> Result<Placed, Unschedulable> {
        // A caller's list may be long, and full of names that we do not know.
        let known = |names: &[NodeName]| {
            BTreeSet::from_iter(names)
                .into_iter()
                .filter(|name| self.nodes.contains_key(*name))
                .cloned()
                .collect()
        };
        let names: Option<Vec<_>> = query.nodes.names().map(known);
        let snapshot = self.without(pods);
        let query = Query { nodes: NodeSet::new(names.as_deref()), ..query };
        if let Some(names) = snapshot.shortlist(pods, rules, query) {
            let unexplained = Query { explanation: Explanation::None, ..query.among(&names) };
            match snapshot.search_undiscouraged_first(pods, rules, unexplained) {
                Err(why) if why.is_lack_of_room() && query.explanation != Explanation::None => {}
                result => return result,
            }
        }
        snapshot.search_undiscouraged_first(pods, rules, query)
    }

    fn search_undiscouraged_first(
        &self,
        pods: &[Needs],
        rules: &GroupRules,
        query: Query,
    ) -> Result<Placed, Unschedulable> {
        if let Some(names) = self.undiscouraged_nodes(pods, query)
            && let Ok(placed) = self.search_group(
                pods,
                rules,
                Query { explanation: Explanation::None, ..query.among(&names) },
            )
        {
            return Ok(placed);
        }
        self.search_group(pods, rules, query)
    }

    /// For a side question, which needs no reason where there is no placement. None of the pods may count as load here.
    fn closest_placement(&self, pods: &[Needs], rules: &GroupRules, query: Query) -> Option<GroupPlacement> {
        let mut search = GangSearch::new(self, pods, &rules.segments, query).ok()?;
        search.steps.set(search.budget());
        let confinement = Confinement::of(&search);
        let trial = Areas::new(&search, rules, confinement.as_ref()).best(&mut search).ok()??;
        Some(search.placement(&trial, &rules.topology.preferred))
    }

    /// Those without a `PreferNoSchedule` taint against any of the pods. None if that leaves out no node.
    fn undiscouraged_nodes(&self, pods: &[Needs], query: Query) -> Option<Vec<NodeName>> {
        let tolerations: HashSet<_> =
            pods.iter().map(|needs| &needs.pod.requirements().tolerations).collect();
        let is_avoided = |info: &NodeInfo| tolerations.iter().any(|it| info.discourages(it));
        let nodes = self.nodes_in(query.nodes);
        (query.checks == Checks::All && nodes.clone().any(is_avoided))
            .then(|| nodes.filter(|info| !is_avoided(info)).map(|info| info.node.name.clone()).collect())
    }

    /// None of the pods may count as load here.
    fn search_group(
        &self,
        pods: &[Needs],
        rules: &GroupRules,
        query: Query,
    ) -> Result<Placed, Unschedulable> {
        let mut search = GangSearch::new(self, pods, &rules.segments, query)?;
        let budget = search.budget();
        search.steps.set(budget);
        let confinement = Confinement::of(&search);
        let areas = Areas::new(&search, rules, confinement.as_ref());
        if confinement.is_none()
            && !rules.limits_nodes()
            && let Some(placement) = by_score(&search)?
        {
            return Ok(placement.into());
        }
        if let Some(trial) = areas.best(&mut search)? {
            search.steps.set(budget);
            let placement = search.placement(&trial, &rules.topology.preferred);
            return Ok(search.with_whole_roles(placement, rules).into());
        }
        if search.is_inexact.get() {
            return Err(Unschedulable::undecided());
        }
        if query.explanation == Explanation::None {
            return Err(Unschedulable::unexplained());
        }
        search.steps.set(budget);
        let mut shortage = search.shortage(&areas)?;
        if query.explanation == Explanation::Full {
            shortage.tainted_node = search.tainted_node_in_the_way(rules);
        }
        Err(Unschedulable { refusal: shortage.summary(), evidence: Evidence::NoRoom(shortage.into()) })
    }
}

impl GangSearch<'_> {
    fn budget(&self) -> Steps {
        let base = if self.query.quick { QUICK_BUDGET } else { BUDGET };
        base + 16 * self.steps_to_place() + 16 * SEARCH_STEPS * self.nodes.len() as Steps
    }
}

/// For a group that may go anywhere, the scoring strategy chooses.
fn by_score(search: &GangSearch) -> Result<Option<GroupPlacement>, Exhausted> {
    let nodes: Vec<_> = (0..search.nodes.len()).collect();
    let Some(trial) = search.greedy(&nodes)? else { return Ok(None) };
    let placement = |trial: &Trial| search.placement(trial, &[]);
    let mut best = placement(&trial);
    if search.pods.len() > SMALL_GROUP {
        return Ok(Some(best));
    }
    // One node of each rank, since nodes that score alike mostly are alike.
    let by_rank: BTreeMap<_, _> =
        nodes.iter().rev().filter_map(|node| Some((Reverse(search.fit(*node, 0)?.rank), *node))).collect();
    let order: Vec<_> = (0..search.kinds.len()).collect();
    // A first node that is given has not been chosen by the pods' preferences.
    let margin = if search.kinds.iter().any(|kind| kind.preferences.is_some()) { EQUAL_RANKS } else { 0 };
    for start in by_rank.into_values().skip(1).take(OTHER_STARTS) {
        let Ok(pass) = search.pass(&nodes, &order, Some(start)) else { break };
        let other = pass.stuck.is_none().then(|| placement(&pass.trial));
        best = other.filter(|other| other.rank() > best.rank() + margin).unwrap_or(best);
    }
    Ok(Some(best))
}
