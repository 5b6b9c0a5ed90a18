//! The areas within one of which the whole group must lie, and the search through them.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    closeness::{Closest, IMPROVEMENT_STEPS},
    confinement::{Confinement, Place},
    domains::{DomainCost, Levels},
    kinds::KindId,
    search::{GangSearch, NodeId, Steps},
};
use crate::{
    allocator::Exhausted,
    model::Name,
    scheduler::{EQUAL_RANKS, GroupRules, Trial},
};

/// For the first look at each of several areas, so that a hard one does not use up the budget.
const FIRST_LOOK_STEPS: Steps = 1_000_000;

/// One required domain, with one place for the pods that are confined.
pub(super) struct Area<'r> {
    pub domain: Option<&'r Name>,
    pub place: Option<&'r Place>,
    /// The nodes that are in both.
    pub core: Vec<NodeId>,
}

/// Every area that the group's rules and its confinement allow.
pub(super) struct Areas<'r> {
    pub rules: &'r GroupRules,
    pub confinement: Option<&'r Confinement>,
    pub all: Vec<Area<'r>>,
    /// The nodes of each required domain, or all nodes under `None`.
    domains: BTreeMap<Option<&'r Name>, Vec<NodeId>>,
}

impl<'r> Areas<'r> {
    pub fn new(search: &GangSearch<'r>, rules: &'r GroupRules, confinement: Option<&'r Confinement>) -> Self {
        let label = rules.topology.required.as_ref();
        let by_domain = |nodes: &mut dyn Iterator<Item = NodeId>| {
            let mut domains = BTreeMap::<_, Vec<_>>::new();
            for node in nodes {
                let value = label.and_then(|label| search.node(node).labels.get(label));
                if rules.admits(search.node(node)) {
                    domains.entry(value).or_default().push(node);
                }
            }
            domains
        };
        let domains = by_domain(&mut (0..search.nodes.len()));
        let within = |place: Option<&'r Place>| {
            let cores =
                place.map_or_else(|| domains.clone(), |place| by_domain(&mut place.nodes.iter().copied()));
            cores.into_iter().map(move |(domain, core)| Area { domain, place, core })
        };
        let all = match confinement {
            Some(confinement) => confinement.places.iter().map(Some).flat_map(within).collect(),
            None => within(None).collect(),
        };
        Self { rules, confinement, all, domains }
    }

    /// Restricts the search to an area, and gives the nodes that any of the pods may use there.
    pub fn enter<'n>(&'n self, search: &mut GangSearch, area: &'n Area<'r>) -> &'n [NodeId] {
        search.restriction =
            self.confinement.zip(area.place).map(|(confinement, place)| confinement.restriction(place));
        match self.confinement {
            Some(confinement) if confinement.kinds.count_ones(..) < search.kinds.len() => {
                &self.domains[&area.domain]
            }
            _ => &area.core,
        }
    }

    /// The kind by whose pods room is counted: of those that are confined, the one that takes the most in all.
    pub fn main_kind(&self, search: &GangSearch) -> KindId {
        let kinds = (0..search.kinds.len())
            .filter(|kind| self.confinement.is_none_or(|only| only.kinds.contains(*kind)));
        let total = |kind: &KindId| {
            let count = u64::from(search.kinds[*kind].count());
            Reverse((search.kinds[*kind].bulk().map(|amount| amount.saturating_mul(count)), count))
        };
        kinds.min_by_key(total).unwrap_or(0)
    }

    /// The placement in the fewest domains, and of those in the tightest.
    pub fn best<'a>(&self, search: &mut GangSearch<'a>) -> Result<Option<Trial<'a>>, Exhausted> {
        let levels = Levels::new(self.rules, self.main_kind(search), search);
        let mut best: Option<Closest> = None;
        let mut open = Vec::new();
        for (bound, area) in self.by_promise(search, &levels)? {
            if best.as_ref().is_some_and(|best| best.cost <= bound || search.steps.get() == 0) {
                break;
            }
            let nodes = self.enter(search, area);
            let allowance =
                if self.all.len() == 1 { Steps::MAX } else { FIRST_LOOK_STEPS + 4 * search.steps_to_place() };
            match search.within(allowance, || search.closest(&levels, nodes)) {
                Ok(Some(found)) if best.as_ref().is_none_or(|best| found.cost < best.cost) => {
                    search.steps.set(search.steps.get().min(IMPROVEMENT_STEPS));
                    best = Some(found);
                }
                Ok(_) => {}
                Err(Exhausted) => open.push(area),
            }
        }
        for area in open {
            if best.is_none() {
                let nodes = self.enter(search, area);
                best = search.closest(&levels, nodes)?;
            }
        }
        Ok(best.map(|best| best.trial))
    }

    /// The areas that have room for the main kind, each with a lower bound on its cost, the lowest first.
    fn by_promise(
        &self,
        search: &mut GangSearch,
        levels: &Levels,
    ) -> Result<Vec<(DomainCost, &Area<'r>)>, Exhausted> {
        if let [only] = &self.all[..] {
            return Ok(vec![(0, only)]);
        }
        // Among single nodes, the scoring strategy chooses.
        let by_score = !self.rules.limits_nodes() && self.all.iter().all(|area| area.core.len() == 1);
        let mut promising = Vec::new();
        for area in &self.all {
            self.enter(search, area);
            let Some((cost, _)) =
                levels.tree(search, &area.core)?.cheapest(search.kinds[levels.kind].count())
            else {
                continue;
            };
            let preferences = search.kinds[levels.kind].preferences.as_ref();
            let rank_of = |node: &NodeId| {
                let rank = search.fit(*node, levels.kind)?.rank;
                let liking = preferences.map(|scorer| scorer.liking(search.node(*node)));
                Some((rank.div_euclid(EQUAL_RANKS), liking, rank))
            };
            let rank = area.core.iter().filter_map(rank_of).max();
            promising.push((if by_score { DomainCost::MAX } else { cost }, Reverse(rank), area));
        }
        promising.sort_by_key(|(cost, rank, _)| (*cost, *rank));
        Ok(promising.into_iter().map(|(cost, _, area)| (cost, area)).collect())
    }
}
