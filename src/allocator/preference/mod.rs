//! Chooses among the solutions.

mod locality;
mod usefulness;
mod walk;
mod waste;

use std::{cmp::Reverse, collections::BTreeSet};

use self::{
    locality::Locality,
    usefulness::{Cost, Usefulness},
    walk::{Preference, Rank, prefer},
    waste::{Scale, Waste},
};
use super::{
    Options, Placement,
    budget::{Budget, Exhausted},
    problem::{Listing, NeedId, OfferId, Pick, Problem},
    search::{Completion, Search},
    state::{Decision, State},
};
use crate::{
    fragmentation::Mix,
    model::{NUMA_NODE, Name, PCIE_ROOT, PoolId},
    selector::Selectors,
};

pub use self::walk::satisfy;

/// What best-fit may spend on bettering a solution that it has.
const IMPROVEMENT: Budget = Budget::steps(400_000);

pub fn place(
    problem: &Problem,
    options: Options,
    selectors: &Selectors,
    search: &mut Search,
) -> Result<Completion, Exhausted> {
    let mut state = State::new(problem);
    let scope = problem.all_needs();
    if !state.propagate(&scope) {
        return Ok(None);
    }
    if options.placement == Placement::FirstFit {
        return prefer(&state, &scope, &Rank, search);
    }
    let best_fit = || BestFit::new(problem, options.mix, selectors);
    if let [need] = scope[..]
        && let Some((ask, open)) = state.decided(need).filter(|(_, open)| open.count == 1)
    {
        // The commonest claim of all: any offer that is left is a solution.
        let picks = match best_fit().next(&state, &scope, &mut search.budget) {
            Ok(Some(Decision::Pick(best))) => Some(vec![best]),
            _ => open.offers.minimum().map(|offer| vec![Pick { ask, offer }]),
        };
        return Ok(picks);
    }
    let Some(found) = satisfy(&state, &scope, search)? else { return Ok(None) };
    found.iter().for_each(|pick| state.commit(Decision::Ask(pick.ask)));
    let mut best = None;
    let improve = |search: &mut Search| best_fit().improve(state, &scope, search, &mut best);
    let (Ok(()) | Err(Exhausted)) = search.within(IMPROVEMENT, improve);
    Ok(Some(best.map_or(found, |best| best.picks)))
}

/// A solution, ordered by how good it is: less is better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rated {
    /// How many picks have each of the [`Drawbacks`].
    drawbacks: [usize; 2],
    /// The position of the locality that it keeps to, or one more if it keeps to none.
    spread: usize,
    cost: Cost,
    waste: Waste,
    picks: Vec<Pick>,
}

/// What is avoided before all else: binding conditions, then a tainted partition on the same card.
type Drawbacks = [bool; 2];

struct BestFit<'p> {
    problem: &'p Problem<'p>,
    /// The counter sets that a tainted device draws on.
    tainted_sets: BTreeSet<(&'p PoolId, &'p Name)>,
    /// The tightest first.
    localities: Vec<Locality<'p>>,
    scale: Scale<'p>,
    /// Once anything is known of other pods.
    usefulness: Option<Usefulness<'p>>,
}

impl<'p> BestFit<'p> {
    fn new(problem: &'p Problem<'p>, mix: Option<&'p Mix>, selectors: &Selectors) -> Self {
        let is_single = problem.needs.len() == 1 && problem.asks.iter().all(|ask| ask.count == 1);
        let attributes = if is_single { &[][..] } else { &[PCIE_ROOT, NUMA_NODE] };
        let localities =
            attributes.iter().filter_map(|attribute| Locality::new(problem, attribute)).collect();
        let partitions =
            problem.inventory.devices.iter().filter(|listing| !listing.device.consumes.is_empty());
        let tainted = partitions
            .filter(|listing| problem.asks.first().is_some_and(|ask| ask.screen.is_tainted(listing)));
        Self {
            problem,
            tainted_sets: tainted.flat_map(Listing::counter_sets).collect(),
            localities,
            scale: Scale::new(problem),
            usefulness: mix.filter(|mix| !mix.is_empty()).map(|mix| Usefulness::new(problem, mix, selectors)),
        }
    }

    /// Keeps in `best` the best solution so far. The alternatives in `state` are settled.
    fn improve(
        &self,
        mut state: State,
        scope: &[NeedId],
        search: &mut Search,
        best: &mut Option<Rated>,
    ) -> Result<(), Exhausted> {
        for drawback in 0..2 {
            let has_it = |offer| self.drawbacks(offer)[drawback];
            if (0..self.problem.offers.len()).any(has_it) {
                let mut without = state.clone();
                (0..self.problem.asks.len()).for_each(|ask| without.keep_offers(ask, |offer| !has_it(offer)));
                if satisfy(&without, scope, search)?.is_some() {
                    state = without;
                }
            }
        }
        for (spread, locality) in self.localities.iter().enumerate() {
            for confined in locality.confinements(&state, scope) {
                self.consider(&confined, scope, spread, search, best)?;
            }
            if best.as_ref().is_some_and(|best| best.drawbacks == [0, 0]) {
                return Ok(());
            }
        }
        self.consider(&state, scope, self.localities.len(), search, best)
    }

    fn consider(
        &self,
        state: &State,
        scope: &[NeedId],
        spread: usize,
        search: &mut Search,
        best: &mut Option<Rated>,
    ) -> Result<(), Exhausted> {
        let Some(mut picks) = prefer(state, scope, self, search)? else { return Ok(()) };
        picks.sort_unstable();
        let drawbacks = [0, 1].map(|at| picks.iter().filter(|pick| self.drawbacks(pick.offer)[at]).count());
        let cost = self.usefulness.as_ref().map_or(0, |usefulness| usefulness.cost(&picks));
        let rated = Rated { drawbacks, spread, cost, waste: self.scale.total(state, &picks), picks };
        if best.as_ref().is_none_or(|best| rated < *best) {
            *best = Some(rated);
        }
        Ok(())
    }

    fn drawbacks(&self, offer: OfferId) -> Drawbacks {
        let listing = self.problem.listing(offer);
        [
            !listing.device.binding_conditions.is_empty(),
            listing.counter_sets().any(|set| self.tainted_sets.contains(&set)),
        ]
    }
}

impl Preference for BestFit<'_> {
    /// The bulkiest ask goes first, since small ones can fill the gaps that it leaves.
    fn next(
        &self,
        state: &State,
        scope: &[NeedId],
        budget: &mut Budget,
    ) -> Result<Option<Decision>, Exhausted> {
        let unmet = scope.iter().filter_map(|&need| state.decided(need)).filter(|(_, open)| open.count > 0);
        let first = unmet.min_by_key(|(_, open)| Reverse(open.offers.minimum().map(|o| self.scale.bulk(o))));
        let Some((ask, open)) = first else { return Ok(None) };
        budget.spend(
            2 * scope.len() + open.offers.ones().map(|offer| self.scale.weight(offer)).sum::<usize>(),
        )?;
        let closeness: Vec<_> =
            self.localities.iter().map(|l| l.closeness(state, open.offers.ones(), open.count)).collect();
        let picks = || open.offers.ones().map(|offer| Pick { ask, offer });
        let (costs, steps) = self
            .usefulness
            .as_ref()
            .map(|usefulness| usefulness.costs(&state.picks, picks()))
            .unwrap_or_default();
        budget.spend(steps)?;
        let rating = |&(position, pick): &(usize, Pick)| {
            let close = [0, 1].map(|level| closeness.get(level).map(|rate| rate(pick.offer)));
            (
                self.drawbacks(pick.offer),
                Reverse(close),
                costs.get(position),
                self.scale.waste(&state.remaining, pick),
            )
        };
        Ok(picks().enumerate().min_by_key(rating).map(|(_, pick)| Decision::Pick(pick)))
    }
}
