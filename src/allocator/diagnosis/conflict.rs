//! Narrows a misfit down to the requests, constraints and limits that cause it.

use super::{Conflict, ConstraintReport, Limit, request_id};
use crate::allocator::{
    budget::{Budget, Exhausted},
    preference::satisfy,
    problem::{Dimension, DimensionId, MatchId, NeedId, Problem},
    search::{Search, scarce},
    state::State,
};

/// What the narrowing may spend in all, and on one question.
const NARROWING: Budget = Budget::steps(500_000);
const QUESTION: Budget = Budget::steps(200_000);

/// Something that can be left out of the problem.
#[derive(Clone, Copy)]
enum Suspect {
    Need(NeedId),
    Match(MatchId),
    Dimension(DimensionId),
}

/// Leaves out each suspect in turn, for good if the rest still does not fit.
pub fn narrow(problem: &Problem, search: &mut Search) -> Conflict {
    let mut state = State::new(problem);
    let mut scope = problem.all_needs();
    let mut conflict = Conflict { minimal: true, ..Conflict::default() };
    search.within(NARROWING, |search| {
        for suspect in suspects(problem) {
            if matches!(suspect, Suspect::Dimension(of) if !could_run_out(&state, &scope, of)) {
                continue;
            }
            let mut without = state.clone();
            let mut needs = scope.clone();
            match suspect {
                Suspect::Need(need) => needs.retain(|other| *other != need),
                Suspect::Match(of) => without.waive(of),
                Suspect::Dimension(of) => without.remaining.lift(&problem.resources, of),
            }
            let answer = search.within(QUESTION, |search| satisfy(&without, &needs, search));
            conflict.minimal &= answer != Err(Exhausted);
            match answer {
                Ok(None) => (state, scope) = (without, needs),
                Ok(Some(_)) | Err(Exhausted) => conflict.blame(problem, suspect),
            }
        }
    });
    let least = |&need: &NeedId| state.fewest(need) as u64;
    let mut devices: Vec<_> =
        state.offers_of(&scope).ones().map(|offer| problem.offers[offer].device).collect();
    devices.dedup();
    let requests = scope.iter().map(|&need| request_id(problem, need)).collect();
    Conflict { requests, wanted: scope.iter().map(least).sum(), available: devices.len(), ..conflict }
}

/// What cannot run out is never blamed, even when no budget is left to clear it.
fn could_run_out(state: &State, scope: &[NeedId], dimension: DimensionId) -> bool {
    let resources = &state.problem.resources;
    resources.dimensions[dimension] == Dimension::Group
        || scarce(state, scope, &state.offers_of(scope))
            .ones()
            .any(|r| resources.dimension_of[r] == dimension)
}

/// Whatever is left out first is least likely to be blamed. Constraints go first, so that a plain
/// shortage is told as one. Broad requests go before narrow ones, which makes for a small set, and
/// counters that few offers draw on before those that all do.
fn suspects(problem: &Problem) -> Vec<Suspect> {
    let resources = &problem.resources;
    let mut uses = vec![0; resources.dimensions.len()];
    for offer in &problem.offers {
        let charges = offer.charges.iter().chain(resources.remaining.unpaid(offer));
        charges.for_each(|charge| uses[resources.dimension_of[charge.resource]] += 1);
    }
    let dimensions = 0..resources.dimensions.len();
    let distinct =
        dimensions.clone().filter(|&of| matches!(resources.dimensions[of], Dimension::Distinct(_)));
    let mut limits: Vec<_> = dimensions.filter(|&of| limit(resources.dimensions[of]).is_some()).collect();
    limits.sort_by_key(|&of| uses[of]);
    let mut needs = problem.all_needs();
    let spare = |need: &NeedId| {
        let asks = problem.asks[problem.needs[*need].asks.clone()].iter();
        asks.map(|ask| ask.offers.len().saturating_sub(ask.count)).sum::<usize>()
    };
    needs.sort_by_key(spare);
    let constraints = (0..problem.matches.len()).map(Suspect::Match).chain(distinct.map(Suspect::Dimension));
    let needs = needs.into_iter().rev().map(Suspect::Need);
    constraints.chain(needs).chain(limits.into_iter().map(Suspect::Dimension)).collect()
}

fn limit(dimension: Dimension) -> Option<Limit> {
    match dimension {
        Dimension::Capacity(name) => Some(Limit::Capacity { capacity: name.clone() }),
        Dimension::Counter(name) => Some(Limit::Counter { counter: name.clone() }),
        Dimension::Group => Some(Limit::CompatibilityGroups),
        Dimension::ClaimSize => Some(Limit::ClaimSize),
        Dimension::Device | Dimension::Admin(_) | Dimension::Undrawn | Dimension::Distinct(_) => None,
    }
}

impl Conflict {
    fn blame(&mut self, problem: &Problem, suspect: Suspect) {
        let report = |id: usize| {
            let (claim, constraint) = problem.constraints[id];
            let claim = problem.claims[claim].demand.claim.clone();
            ConstraintReport { claim, kind: constraint.kind, attribute: constraint.attribute.clone() }
        };
        match suspect {
            Suspect::Need(_) => {}
            Suspect::Match(of) => self.constraints.push(report(problem.matches[of].constraint)),
            Suspect::Dimension(of) => match problem.resources.dimensions[of] {
                Dimension::Distinct(id) => self.constraints.push(report(id)),
                dimension => self.limits.extend(limit(dimension)),
            },
        }
    }
}
