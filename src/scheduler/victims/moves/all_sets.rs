//! Tries every set of movers, the smallest first. It is for small clusters.

use super::{
    Moves,
    landing::{LandingSearch, Party},
};
use crate::{
    allocator::Exhausted,
    scheduler::victims::{
        candidates::{Evictables, pods_of},
        cost::Cost,
        eligibility::Eligibility,
    },
};

/// The best moves that are known, with their cost.
type Best = Option<(Cost, Moves)>;

struct SetWalk<'a> {
    search: &'a LandingSearch<'a>,
    candidates: &'a Evictables<'a>,
    best: Best,
}

/// The cheapest moves, which are `known` unless there are better. No set of fewer than `fewest` pods makes room.
pub(super) fn cheapest(
    search: &LandingSearch,
    eligibility: &Eligibility,
    fewest: usize,
    known: Best,
) -> Best {
    let situation = search.situation;
    let ledger = situation.ledger();
    let mut candidates = Evictables::new(&situation.pods, ledger, eligibility, i64::MIN);
    ledger.nodes().flat_map(|node| ledger.pods_on(&node.name)).for_each(|pod| _ = candidates.add(pod));
    let could_land = |position: &usize| {
        let parties = Party::all(&candidates.list[*position].pods, search.move_rules, ledger);
        parties.iter().all(|party| search.could_land(party))
    };
    let open: Vec<_> = (0..candidates.list.len()).filter(could_land).collect();
    let all = candidates.cost(&open).map_or(0, |cost| cost.pods);
    let mut walk = SetWalk { search, candidates: &candidates, best: known };
    for pods in fewest..=all.min(search.move_rules.most) {
        let is_beaten = walk.best.as_ref().is_some_and(|(cost, _)| cost.pods < pods);
        if is_beaten || walk.extend(&mut Vec::new(), &open, pods).is_err() {
            break;
        }
    }
    walk.best
}

impl SetWalk<'_> {
    /// Tries each way to bring the set to so many pods with open candidates.
    fn extend(&mut self, set: &mut Vec<usize>, open: &[usize], pods: usize) -> Result<(), Exhausted> {
        let LandingSearch { situation, query, steps, .. } = *self.search;
        let movers = |set: &[usize]| pods_of(self.candidates.victims(set));
        for (position, next) in open.iter().enumerate() {
            steps.check()?;
            let most = movers(&[&set[..], &open[position..]].concat());
            if most.len() < pods || !situation.fits_without(&most, query, steps) {
                break;
            }
            set.push(*next);
            let is_better = |cost: &Cost| self.best.as_ref().is_none_or(|(best, _)| cost < best);
            match self.candidates.cost(set).filter(is_better) {
                Some(cost) if cost.pods < pods => self.extend(set, &open[position + 1..], pods)?,
                Some(cost) if cost.pods == pods => {
                    if let Ok(moves) = self.search.land(&movers(set), query) {
                        self.best = Some((cost, moves));
                    }
                }
                _ => {}
            }
            set.pop();
        }
        Ok(())
    }
}
