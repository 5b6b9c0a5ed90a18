//! Finds the placement that uses the fewest preferred domains.
//!
//! The cheapest domains for the pods of one kind are a lower bound, and mostly take the other kinds too. Where
//! they do not, a branch and bound goes through the sets of domains, level by level, while the budget lasts.

use super::{
    domains::{DomainCost, DomainTree, Levels, level_cost},
    search::{GangSearch, NodeId, Steps},
};
use crate::{allocator::Exhausted, model::MAX_GROUP, scheduler::Trial};

/// For a set of domains that is only a guess.
const GUESS_STEPS: Steps = 500_000;
/// The knapsack has a cell for each number of pods and each domain, of which there are no more than nodes on a level.
const TABLE_CELLS_PER_STEP: usize = 16;
/// For making a placement closer, once there is one.
pub(super) const IMPROVEMENT_STEPS: Steps = 10_000_000;

/// A placement, with the cost of the domains that it uses.
pub(super) struct Closest<'a> {
    pub trial: Trial<'a>,
    pub cost: DomainCost,
}

impl<'a> GangSearch<'a> {
    /// The closest placement on these nodes, or the closest that the budget allows, if there is any.
    pub fn closest(&self, levels: &Levels, nodes: &[NodeId]) -> Result<Option<Closest<'a>>, Exhausted> {
        if self.deficit(nodes)?.is_some() {
            return Ok(None);
        }
        let root = levels.tree(self, nodes)?;
        let count = self.kinds[levels.kind].count();
        let Some((bound, _)) = root.cheapest(count) else { return Ok(None) };
        let guessed = if levels.labels.is_empty() { None } else { self.guess(&root, count) };
        let trial = match guessed {
            Some(trial) => Some(trial),
            None => self.pack(&root.nodes)?,
        };
        let Some(trial) = trial else { return Ok(None) };
        let mut improving = Improving { search: self, root: &root, count, best: self.priced(&root, trial) };
        if improving.best.cost > bound {
            // What has been found stands, however this ends.
            let _ = self.within(IMPROVEMENT_STEPS, || improving.choose_among(&[&root], 0, root.cost));
        }
        Ok(Some(improving.best))
    }

    /// Tries the cheapest domains for `count` pods, then for ever more, to leave room for the other kinds.
    fn guess(&self, root: &DomainTree, count: u32) -> Option<Trial<'a>> {
        let extras = [0].into_iter().chain((0..=MAX_GROUP.ilog2()).map(|power| 1 << power));
        let mut tried = Vec::new();
        for (_, nodes) in extras.map_while(|extra| root.cheapest(count + extra)) {
            if nodes != tried
                && let Ok(Some(trial)) =
                    self.within(GUESS_STEPS + self.steps_to_place(), || self.pack(&nodes))
            {
                return Some(trial);
            }
            self.spend((root.nodes.len() * count as usize / TABLE_CELLS_PER_STEP) as Steps).ok()?;
            tried = nodes;
        }
        None
    }

    fn priced(&self, root: &DomainTree, trial: Trial<'a>) -> Closest<'a> {
        let used = trial.placed.iter().filter_map(|placed| self.node_id(&placed.candidate.node)).collect();
        Closest { cost: root.cost_of(&used), trial }
    }
}

struct Improving<'s, 'a> {
    search: &'s GangSearch<'a>,
    root: &'s DomainTree,
    /// How many pods of the measured kind there are.
    count: u32,
    best: Closest<'a>,
}

/// The choice of some domains of one level.
struct DomainChoice<'s> {
    level: usize,
    /// Those that cost something, the cheapest first.
    offered: Vec<&'s DomainTree>,
    /// For each of them, the greatest capacity from there on.
    largest: Vec<u32>,
    chosen: Vec<&'s DomainTree>,
}

impl<'s> Improving<'s, '_> {
    /// Tries ever larger sets of the children of `parents`, which have cost `spent`.
    fn choose_among(
        &mut self,
        parents: &[&'s DomainTree],
        level: usize,
        spent: DomainCost,
    ) -> Result<(), Exhausted> {
        let (chosen, mut offered): (Vec<_>, Vec<_>) =
            parents.iter().flat_map(|parent| &parent.children).partition(|child| child.cost == 0);
        if chosen.is_empty() && offered.is_empty() {
            return Ok(());
        }
        offered.sort_by_key(|child| child.cost);
        let mut largest: Vec<_> = offered.iter().map(|child| child.capacity).collect();
        (1..largest.len()).rev().for_each(|i| largest[i - 1] = largest[i - 1].max(largest[i]));
        let mut choice = DomainChoice { level, offered, largest, chosen };
        // No placement has more domains than pods.
        let most = choice.offered.len().min(self.search.pods.len());
        (0..=most).try_for_each(|size| self.try_sets(&mut choice, size, spent))
    }

    /// Tries each promising way to add `size` domains. There can be thousands, which is too deep for recursion.
    fn try_sets(
        &mut self,
        choice: &mut DomainChoice<'s>,
        size: usize,
        mut spent: DomainCost,
    ) -> Result<(), Exhausted> {
        let mut positions = Vec::new();
        let mut next = 0;
        loop {
            let missing = size - positions.len();
            if self.is_promising(choice, next, missing, spent)? {
                if missing > 0 {
                    positions.push(next);
                    choice.chosen.push(choice.offered[next]);
                    spent += choice.offered[next].cost;
                    next += 1;
                    continue;
                }
                self.try_out(&choice.chosen, choice.level, spent)?;
            }
            let Some(last) = positions.pop() else { return Ok(()) };
            choice.chosen.pop();
            spent -= choice.offered[last].cost;
            next = last + 1;
        }
    }

    /// Whether `missing` more domains, from position `first` on, could have room and cost less than the best.
    fn is_promising(
        &self,
        choice: &DomainChoice,
        first: usize,
        missing: usize,
        spent: DomainCost,
    ) -> Result<bool, Exhausted> {
        self.search.spend(1 + choice.chosen.len() as u64 / 8)?;
        let capacity: u64 = choice.chosen.iter().map(|domain| u64::from(domain.capacity)).sum();
        let to_come = missing as u64 * u64::from(choice.largest.get(first).copied().unwrap_or(0));
        Ok(first + missing <= choice.offered.len()
            && spent + missing as DomainCost * level_cost(choice.level) < self.best.cost
            && capacity + to_come >= u64::from(self.count))
    }

    fn try_out(
        &mut self,
        domains: &[&'s DomainTree],
        level: usize,
        spent: DomainCost,
    ) -> Result<(), Exhausted> {
        let nodes: Vec<_> = domains.iter().flat_map(|domain| &domain.nodes).copied().collect();
        let Some(trial) = self.search.pack(&nodes)? else { return Ok(()) };
        let found = self.search.priced(self.root, trial);
        if found.cost < self.best.cost {
            self.best = found;
        }
        self.choose_among(domains, level + 1, spent)
    }
}
