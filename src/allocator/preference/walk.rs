//! Builds a solution decision by decision, in an order of preference.

use crate::allocator::{
    budget::{Budget, Exhausted},
    problem::{NeedId, Pick},
    search::{Completion, Search},
    state::{Decision, State},
};

pub trait Preference {
    /// The best decision that is left in a propagated state, or `None` if every need is met.
    fn next(
        &self,
        state: &State,
        scope: &[NeedId],
        budget: &mut Budget,
    ) -> Result<Option<Decision>, Exhausted>;
}

/// The stock allocator's order: need by need, the first alternative and then its first devices.
pub struct Rank;

/// As [`Rank`], but with the alternatives of all needs settled before any device.
pub struct AlternativesFirst;

impl Preference for Rank {
    fn next(&self, state: &State, scope: &[NeedId], _: &mut Budget) -> Result<Option<Decision>, Exhausted> {
        let Some(&need) = scope.iter().find(|&&need| !state.is_met(need)) else { return Ok(None) };
        Ok(match state.decided(need) {
            Some((ask, open)) => open.offers.minimum().map(|offer| Decision::Pick(Pick { ask, offer })),
            None => state.asks(need).next().map(|(ask, _)| Decision::Ask(ask)),
        })
    }
}

impl Preference for AlternativesFirst {
    fn next(
        &self,
        state: &State,
        scope: &[NeedId],
        budget: &mut Budget,
    ) -> Result<Option<Decision>, Exhausted> {
        let undecided = scope.iter().position(|&need| state.decided(need).is_none());
        Rank.next(state, &scope[undecided.unwrap_or(0)..], budget)
    }
}

/// Takes the best decision each time without looking ahead, which is enough for most claims.
/// `None` says only that this came to a dead end.
pub fn dive(
    mut state: State,
    scope: &[NeedId],
    preference: &impl Preference,
    budget: &mut Budget,
) -> Result<Option<Vec<Pick>>, Exhausted> {
    let weight = state.weight();
    while state.propagate(scope) {
        budget.spend(weight)?;
        match preference.next(&state, scope, budget)? {
            Some(decision) => state.commit(decision),
            None => return Ok(Some(state.picks)),
        }
    }
    Ok(None)
}

/// Any solution with the earliest alternatives that allow one.
pub fn satisfy(state: &State, scope: &[NeedId], search: &mut Search) -> Result<Completion, Exhausted> {
    match dive(state.clone(), scope, &AlternativesFirst, &mut search.budget)? {
        None => search.solve(state.clone(), scope),
        found => Ok(found),
    }
}

/// The solution that takes the best decision that leads to one, each time. If the budget runs out
/// after a solution is found, the result has the best decisions as far as it lasted.
pub fn prefer(
    state: &State,
    scope: &[NeedId],
    preference: &impl Preference,
    search: &mut Search,
) -> Result<Completion, Exhausted> {
    if let Some(picks) = dive(state.clone(), scope, preference, &mut search.budget)? {
        return Ok(Some(picks));
    }
    let Some(mut solution) = search.solve(state.clone(), scope)? else { return Ok(None) };
    let (Ok(()) | Err(Exhausted)) = steer(state.clone(), scope, preference, search, &mut solution);
    Ok(Some(solution))
}

/// Keeps `solution` valid, and in agreement with every decision so far.
fn steer(
    mut state: State,
    scope: &[NeedId],
    preference: &impl Preference,
    search: &mut Search,
    solution: &mut Vec<Pick>,
) -> Result<(), Exhausted> {
    while state.propagate(scope)
        && let Some(decision) = preference.next(&state, scope, &mut search.budget)?
    {
        search.budget.spend(state.weight())?;
        let agrees = |pick: &Pick| decision == Decision::Pick(*pick) || decision == Decision::Ask(pick.ask);
        if solution.iter().any(agrees) {
            state.commit(decision);
        } else if let Some(better) = adopt(&state.with(decision), scope, search, solution)? {
            state.commit(decision);
            *solution = better;
        } else {
            search.rule_out(&mut state, scope, decision)?;
        }
    }
    Ok(())
}

/// A whole solution that extends `state`. It is often enough to keep the picks of an earlier
/// solution that are still legal, and to find places for the few others.
fn adopt(
    state: &State,
    scope: &[NeedId],
    search: &mut Search,
    earlier: &[Pick],
) -> Result<Completion, Exhausted> {
    let mut patched = state.clone();
    search.budget.spend(earlier.len() * (4 + state.problem.matches.len()))?;
    for &pick in earlier {
        if patched.allows(pick) {
            patched.commit(Decision::Ask(pick.ask));
            patched.commit(Decision::Pick(pick));
        }
    }
    let unmet: Vec<_> = scope.iter().copied().filter(|&need| !patched.is_met(need)).collect();
    if let Some(picks) = dive(patched, &unmet, &Rank, &mut search.budget)? {
        return Ok(Some(picks));
    }
    Ok(search.solve(state.clone(), scope)?.map(|rest| [&state.picks[..], &rest].concat()))
}
