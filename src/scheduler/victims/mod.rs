//! Whose eviction would let some pods fit, or whose end would let them fit [soonest](soonest_room). Asking changes nothing.
//!
//! ```text
//! moves
//!   │
//! group ──> members ──> one_pod ──> on_node ──> search      over candidates, as eligibility admits them
//!   └─────────────────────────────────┴───────> situation   `schedule`, which every answer has passed
//! ```
//!
//! `docs/search.md` describes the method.

mod candidates;
mod cost;
mod device_bounds;
mod device_count;
mod eligibility;
mod enough;
mod forecast;
mod group;
mod known_bounds;
mod members;
mod movers;
mod moves;
mod occupancy;
mod on_node;
mod one_pod;
mod rules;
mod search;
mod situation;
mod soonest;
mod steps;
mod stock;

use std::sync::Arc;

use self::{
    candidates::pods_of,
    eligibility::{Eligibility, NEVER_PREEMPTS},
    one_pod::{Bounds, SearchTerms, VictimSet},
    situation::Situation,
    steps::StepBudget,
};
use super::{Explanation, GroupRules, NodeSet, Placed, Query, Scenario, group_rules};
use crate::{
    claims::Needs,
    model::{Cause, Pod, Reason},
};

pub use device_bounds::fewest_devices;
pub use device_count::could_have_devices;
pub use eligibility::{RunningGroup, check_victims};
pub use enough::choose_victims_for_enough;
pub use forecast::Forecast;
pub use known_bounds::KnownBounds;
pub use movers::{Immovable, MoveRules, devices_wanted, idle_devices};
pub use moves::{FreeableNodes, Move, Moves, NoMoves, can_land, choose_moves, freeable_nodes};
pub use rules::{Method, Rules};
pub use soonest::{Room, RoomTerms, soonest_room};
pub use stock::stock_preemption_helps;

/// Who must go, and where the pods then fit.
#[derive(Debug)]
pub struct Preemption {
    /// Among them may be pods that are terminating already, and are slow to stop.
    pub victims: Vec<Arc<Pod>>,
    /// The nodes and grants once they and the leaving pods have gone.
    pub placed: Placed,
    /// The pods do not fit until the victims, or else the pods that are ending, have gone.
    pub awaits_leaving: bool,
}

/// Has no victims if the pods fit as things are, or once the leaving pods have gone. The error says in one sentence why
/// no eviction helps, and names no other namespace's objects. Its reason is that for which the pods do not fit, or
/// `SearchBudgetExceeded`.
pub fn choose_victims(
    pods: &[Needs],
    scenario: &Scenario,
    query: Query,
    rules: &Rules,
) -> Result<Preemption, Cause> {
    let ledger = scenario.ledger();
    let mut situation = Situation { scenario: scenario.clone(), pods: pods.to_vec() };
    // The reason costs a look at every node, and is needed only if no eviction helps.
    let is_single = matches!(pods, [only] if only.pod.group_key().is_none()) && query.topology.is_none();
    let unexplained = if is_single { Query { explanation: Explanation::None, ..query } } else { query };
    let mut result = situation.place(unexplained);
    let awaits_leaving = result.is_err();
    if awaits_leaving {
        let after = rules.after_leaving(scenario, &[]);
        if after.ledger().cursor() != ledger.cursor() {
            situation = situation.moved_to(after);
            result = situation.place(unexplained);
        }
    }
    let mut why = match result {
        Ok(placed) => return Ok(Preemption { victims: Vec::new(), placed, awaits_leaving }),
        Err(why) => why,
    };
    if !why.is_lack_of_room() {
        why.hide_holders();
        return Err(why.cause());
    }
    let because = |message: &str| {
        let explained = is_single.then(|| situation.place(query).err()).flatten();
        Cause::new(explained.as_ref().unwrap_or(&why).refusal.reason.in_condition(), message)
    };
    match rules.method {
        Method::Await => return Err(because("What is free or being freed is not enough.")),
        Method::Evict if pods.iter().any(|needs| ledger.never_preempts(&needs.pod)) => {
            return Err(because(NEVER_PREEMPTS));
        }
        Method::Evict | Method::Move(_) | Method::WaitForExit => {}
    }

    let group = match query.nodes {
        NodeSet::OnePerPod(_) => GroupRules::default(),
        _ => group_rules(pods, situation.ledger(), query.topology)?,
    };
    let search = |eligibility: &Eligibility, takes_any: bool| {
        let steps = StepBudget::new(query, pods.len());
        match choose(&situation, SearchTerms { query, eligibility, steps: &steps, takes_any }, &group) {
            None if steps.is_inexact.get() => Err(undecided()),
            choice => Ok(choice),
        }
    };
    let mut eligibility = Eligibility::new(pods, scenario, *rules);
    if let Some(choice) = search(&eligibility, false)? {
        let victims = pods_of(&choice.victims);
        let placed =
            situation.without(&victims).place(query.among(&choice.nodes)).map_err(|_| undecided())?;
        return Ok(Preemption { victims, placed, awaits_leaving });
    }

    if std::mem::take(&mut eligibility.heeds_budgets) && matches!(search(&eligibility, true), Ok(Some(_))) {
        return Err(because("The evictions that would help are more than a PodDisruptionBudget allows."));
    }
    if !std::mem::take(&mut eligibility.min_run_time).is_zero()
        && matches!(search(&eligibility, true), Ok(Some(_)))
    {
        return Err(because("The pods whose eviction would help have not run for --min-run-time yet."));
    }
    let anybody = Eligibility::new(pods, scenario, Rules { method: Method::WaitForExit, ..*rules });
    Err(match rules.method == Method::Evict && !matches!(search(&anybody, true), Ok(None)) {
        true => because("Evicting the pods of lower priority that may be evicted would not free enough."),
        false => {
            because("No eviction helps: there would be no fit even if every pod that can leave had gone.")
        }
    })
}

fn choose(situation: &Situation, terms: SearchTerms, rules: &GroupRules) -> Option<VictimSet> {
    if situation.pods.len() > 1 || rules.limits_nodes() {
        return group::choose(situation, terms, rules);
    }
    let choice = one_pod::choose(situation, terms, i64::MIN, &mut Bounds::default())?;
    // Some of the victims may be enough on a node that the search did not get to.
    if terms.steps.is_inexact.get() && choice.victims.len() > 1 && !terms.takes_any {
        return group::without_needless(situation, terms, choice);
    }
    Some(choice)
}

fn undecided() -> Cause {
    Cause::new(
        Reason::SearchBudgetExceeded,
        "The search for victims ran out of budget, so whether an eviction would help is not known.",
    )
}
