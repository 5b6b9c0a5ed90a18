//! Decides whether a state can be completed. `docs/search.md` has an example, and names the techniques.
//!
//! The search branches only until the rest can be computed. At each node it propagates, splits
//! the needs into independent parts, and then either
//!
//! - hands a part to [`pack`], once its alternatives and match values are settled and its devices
//!   fall into small blocks, or
//! - tries to refute it by [`bounds`] or [`match_groups`], or to settle it by a guess or by solving it
//!   without its matches, and otherwise makes one decision. If that fails, so would every decision
//!   that [`symmetry`] finds to be like it, and all of them are forbidden.

mod bounds;
mod flow;
mod match_groups;
mod pack;
mod partition;
mod residual;
mod symmetry;

use std::ops::ControlFlow;

pub use self::residual::scarce;
use self::{
    match_groups::MatchGroups,
    pack::{Layouts, Packing},
    residual::Residual,
};
use super::{
    budget::{Budget, Exhausted},
    problem::{MatchId, NeedId, OfferId, Pick},
    state::{Decision, State},
};

/// The picks that complete a state, or `None` if none do.
pub type Completion = Option<Vec<Pick>>;

/// An answer, or the decision to branch on.
type Verdict = ControlFlow<Completion, Decision>;

/// What a guess or a relaxed problem may cost. They are short cuts, and must not outweigh the search.
const SHORTCUT_BUDGET: Budget = Budget::steps(100_000);

pub struct Search {
    pub budget: Budget,
    layouts: Layouts,
}

impl Search {
    pub fn new(budget: Budget) -> Self {
        Self { budget, layouts: Layouts::default() }
    }

    /// Lets `work` use no more of the budget than `allowance`.
    pub fn within<T>(&mut self, allowance: Budget, work: impl FnOnce(&mut Self) -> T) -> T {
        let withheld = self.budget.withhold(allowance);
        let result = work(self);
        self.budget.restore(withheld);
        result
    }

    /// Meets the needs in `scope`, which is in order, with the earliest alternatives that allow it.
    pub fn solve(&mut self, mut state: State, scope: &[NeedId]) -> Result<Completion, Exhausted> {
        loop {
            self.budget.spend(state.weight())?;
            if !state.propagate(scope) {
                return Ok(None);
            }
            let residual = Residual::new(&state, scope);
            self.budget.spend(2 * residual.weight())?;
            let decision = match self.examine(&residual)? {
                ControlFlow::Break(completion) => return Ok(completion),
                ControlFlow::Continue(decision) => decision,
            };
            if let Some(mut picks) = self.solve(state.with(decision), &residual.needs)? {
                if let Decision::Pick(pick) = decision {
                    picks.push(pick);
                }
                return Ok(Some(picks));
            }
            self.rule_out(&mut state, scope, decision)?;
        }
    }

    /// Forbids a decision that has failed in this propagated state, and all that are like it.
    pub fn rule_out(
        &mut self,
        state: &mut State,
        scope: &[NeedId],
        failed: Decision,
    ) -> Result<(), Exhausted> {
        let residual = Residual::new(state, scope);
        self.budget.spend(8 * residual.weight() + state.weight())?;
        symmetry::images(&residual, failed).into_iter().for_each(|decision| state.forbid(decision));
        Ok(())
    }

    /// Finds the answer, or else the decision to branch on.
    fn examine(&mut self, residual: &Residual) -> Result<Verdict, Exhausted> {
        let state = residual.state;
        let parts = residual.parts();
        if parts.len() != 1 {
            return self.solve_parts(state, &parts).map(ControlFlow::Break);
        }
        let undecided = residual.needs.iter().find(|&&need| state.decided(need).is_none());
        if let Some((ask, _)) = undecided.and_then(|&need| state.asks(need).next()) {
            let is_hopeless = !bounds::hold(residual, &mut self.budget)? || self.relax(residual) == Ok(None);
            return Ok(branch((!is_hopeless).then_some(Decision::Ask(ask))));
        }
        if !residual.matches.is_empty() {
            return self.examine_matches(residual);
        }
        Ok(match pack::pack(residual, &mut self.layouts, &mut self.budget)? {
            Packing::Decided(completion) => ControlFlow::Break(completion),
            Packing::TooLarge if bounds::hold(residual, &mut self.budget)? => branch(choose_pick(residual)),
            Packing::TooLarge => ControlFlow::Break(None),
        })
    }

    fn examine_matches(&mut self, residual: &Residual) -> Result<Verdict, Exhausted> {
        let groups = MatchGroups::new(residual, &mut self.budget)?;
        if let Some(guess) = groups.as_ref().and_then(MatchGroups::guess) {
            let mut state = residual.state.clone();
            guess.into_iter().for_each(|decision| state.commit(decision));
            if let Ok(Some(picks)) =
                self.within(SHORTCUT_BUDGET, |search| search.solve(state, &residual.needs))
            {
                return Ok(ControlFlow::Break(Some(picks)));
            }
        } else if let Some(groups) = &groups
            && !groups.have_room(&mut self.budget)?
        {
            return Ok(ControlFlow::Break(None));
        }
        let is_hopeless = match self.relax(residual) {
            Ok(Some(picks))
                if !residual.matches.iter().any(|(of, _)| is_broken(residual.state, *of, &picks)) =>
            {
                return Ok(ControlFlow::Break(Some(picks)));
            }
            Ok(relaxed) => relaxed.is_none(),
            Err(Exhausted) => !bounds::hold(residual, &mut self.budget)?,
        };
        Ok(branch(choose_value(residual, groups.as_ref()).filter(|_| !is_hopeless)))
    }

    fn solve_parts(&mut self, state: &State, parts: &[Vec<NeedId>]) -> Result<Completion, Exhausted> {
        let mut picks = Vec::new();
        for part in parts {
            let Some(own) = self.solve(state.clone(), part)? else { return Ok(None) };
            picks.extend(own);
        }
        Ok(Some(picks))
    }

    /// Solves without the needs that have alternatives left, and without the unsettled matches.
    fn relax(&mut self, residual: &Residual) -> Result<Completion, Exhausted> {
        let mut state = residual.state.clone();
        residual.matches.iter().for_each(|(of, _)| state.waive(*of));
        let decided: Vec<_> =
            residual.needs.iter().copied().filter(|&n| state.decided(n).is_some()).collect();
        self.within(SHORTCUT_BUDGET, |search| search.solve(state, &decided))
    }
}

fn branch(decision: Option<Decision>) -> Verdict {
    decision.map_or(ControlFlow::Break(None), ControlFlow::Continue)
}

fn is_broken(state: &State, of: MatchId, picks: &[Pick]) -> bool {
    let covered =
        picks.iter().filter_map(|pick| Some((state.problem.matches[of].cover(pick.ask)?, pick.offer)));
    let is_common =
        |value| covered.clone().all(|(cover, offer)| cover.values_of(offer).any(|own| own == value));
    state.open_values(of).is_some_and(|values| !values.ones().any(is_common))
}

/// The first value of the match with the fewest left, and then with the largest group.
fn choose_value(residual: &Residual, groups: Option<&MatchGroups>) -> Option<Decision> {
    let ranked = |&(of, _): &(MatchId, Vec<NeedId>)| {
        let values = residual.state.open_values(of)?;
        Some((values.count_ones(..), groups.map(|groups| groups.position(of)), of, values.minimum()?))
    };
    residual.matches.iter().filter_map(ranked).min().map(|(.., of, value)| Decision::Value(of, value))
}

/// For the ask with the fewest offers to spare, the one that takes least of what others want.
fn choose_pick(residual: &Residual) -> Option<Decision> {
    let state = residual.state;
    let mut rivals = vec![0.0; state.problem.resources.len()];
    residual
        .offers
        .ones()
        .flat_map(|offer| residual.ties(offer))
        .for_each(|resource| rivals[resource] += 1.0);
    let strain = |offer: &OfferId| {
        let charges = state.problem.offers[*offer].charges.iter();
        charges
            .map(|c| rivals[c.resource] * c.amount as f64 / state.remaining.left(c.resource) as f64)
            .sum::<f64>()
    };
    let asks = residual.needs.iter().filter_map(|&need| state.decided(need));
    let (ask, open) = asks.min_by_key(|(_, open)| open.offers.count_ones(..) - open.count)?;
    let offer = open.offers.ones().min_by(|a, b| strain(a).total_cmp(&strain(b)))?;
    Some(Decision::Pick(Pick { ask, offer }))
}
