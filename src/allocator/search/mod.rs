//! Decides whether a state can be completed.
//!
//! The search branches only until the rest can be computed. At each node it propagates, splits
//! the needs into independent parts, and then either
//!
//! - hands a part to [`pack`], once its alternatives and match values are settled and its devices
//!   fall into small blocks, or
//! - tries to refute it by [`bounds`], and otherwise makes one decision. If that fails, so would
//!   every decision that [`symmetry`] finds to be like it, and all of them are forbidden.

mod bounds;
mod flow;
mod pack;
mod partition;
mod residual;
mod symmetry;

use std::{cmp::Reverse, ops::ControlFlow};

use self::{
    pack::{Layouts, Packing},
    residual::Residual,
};
use super::{
    budget::{Budget, Exhausted},
    problem::{MatchId, NeedId, Pick},
    state::{Decision, State},
};

/// The picks that complete a state, or `None` if none do.
pub type Completion = Option<Vec<Pick>>;

/// What solving a relaxed problem may cost. It only prunes, so it must not outweigh the real one.
const RELAXATION: Budget = Budget::steps(100_000);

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
    fn examine(&mut self, residual: &Residual) -> Result<ControlFlow<Completion, Decision>, Exhausted> {
        let state = residual.state;
        let parts = residual.parts();
        if parts.len() != 1 {
            return self.solve_parts(state, &parts).map(ControlFlow::Break);
        }
        let undecided = residual.needs.iter().find(|&&need| state.decided(need).is_none());
        let alternative =
            undecided.and_then(|&need| state.asks(need).next()).map(|(ask, _)| Decision::Ask(ask));
        let is_settled = alternative.is_none() && residual.matches.is_empty();
        if is_settled
            && let Packing::Decided(completion) = pack::pack(residual, &mut self.layouts, &mut self.budget)?
        {
            return Ok(ControlFlow::Break(completion));
        }
        let relaxed = if is_settled { Err(Exhausted) } else { self.relax(residual) };
        let decision = match (relaxed, alternative) {
            (Ok(None), _) => None,
            (Ok(Some(picks)), None) => match choose_value(residual, |of| is_broken(state, of, &picks)) {
                None => return Ok(ControlFlow::Break(Some(picks))),
                decision => decision,
            },
            _ if !bounds::hold(residual, &mut self.budget)? => None,
            _ => alternative.or_else(|| choose_value(residual, |_| true)).or_else(|| choose_pick(residual)),
        };
        Ok(decision.map_or(ControlFlow::Break(None), ControlFlow::Continue))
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
        self.within(RELAXATION, |search| search.solve(state, &decided))
    }
}

fn is_broken(state: &State, of: MatchId, picks: &[Pick]) -> bool {
    let covered =
        picks.iter().filter_map(|pick| Some((state.problem.matches[of].cover(pick.ask)?, pick.offer)));
    let is_common =
        |value| covered.clone().all(|(cover, offer)| cover.values_of(offer).any(|own| own == value));
    state.open_values(of).is_some_and(|values| !values.ones().any(is_common))
}

/// A value for the eligible match with the fewest values left, and then the most picks.
fn choose_value(residual: &Residual, is_eligible: impl Fn(MatchId) -> bool) -> Option<Decision> {
    let state = residual.state;
    let ranked = |(of, needs): &(MatchId, Vec<NeedId>)| {
        let values = state.open_values(*of).filter(|_| is_eligible(*of))?;
        let picks: usize = needs.iter().flat_map(|&need| state.asks(need)).map(|(_, open)| open.count).sum();
        Some((values.count_ones(..), Reverse(picks), *of, values.minimum()?))
    };
    residual.matches.iter().filter_map(ranked).min().map(|(.., of, value)| Decision::Value(of, value))
}

/// The first offer of the ask with the fewest to spare.
fn choose_pick(residual: &Residual) -> Option<Decision> {
    let asks = residual.needs.iter().filter_map(|&need| residual.state.decided(need));
    let (ask, open) = asks.min_by_key(|(_, open)| open.offers.count_ones(..) - open.count)?;
    Some(Decision::Pick(Pick { ask, offer: open.offers.minimum()? }))
}
