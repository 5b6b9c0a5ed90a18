//! Which movers of a stored plan are evicted next. One party goes at a time, and only while it has its place.

use std::{collections::BTreeMap, sync::Arc};

use super::victims;
use crate::{
    ledger::Ledger,
    model::{Cause, Eviction, JobTracking, Nomination, Pod, PodKey, Reason, Write},
    scheduler::{
        Scenario,
        victims::{MoveRules, can_land},
    },
};

/// What is next for a plan's victims.
pub(super) enum Departure {
    /// Nobody is due.
    Done,
    /// A PodDisruptionBudget allows no party just now.
    AwaitsBudget,
    /// Something is not as the plan has it. That may only be a write that has yet to show.
    InDoubt(Cause),
    /// The `party` goes now. It is among the victims that their budgets have `allowed` to go.
    Due { party: Vec<Arc<Pod>>, allowed: Vec<Arc<Pod>> },
}

/// The next step. An error ends the plan.
pub(super) fn next(
    nomination: &Nomination,
    cluster: &Scenario,
    rules: MoveRules,
) -> Result<Departure, Cause> {
    let ledger = cluster.ledger();
    let mut parties = BTreeMap::<_, Vec<_>>::new();
    for (position, victim) in nomination.victims.iter().enumerate() {
        let staying = ledger.victim(victim).filter(|pod| !pod.deleting);
        staying
            .into_iter()
            .for_each(|pod| parties.entry(victim.group.ok_or(position)).or_default().push(pod));
    }
    let refuse =
        |problem: &str| Cause::new(Reason::DevicesInUse, format!("A pod that was to move {problem}."));
    for pod in parties.values().flatten() {
        rules.check(pod, ledger).map_err(|why| refuse(&why.to_string()))?;
    }
    if parties.values().flatten().any(|pod| ledger.landing_of(pod).is_none()) {
        return Ok(Departure::InDoubt(refuse("has lost its new place")));
    }
    let allowed: Vec<_> = parties.values().filter(|party| budgets_allow(party, ledger)).collect();
    let Some(party) = allowed.first() else {
        return Ok(if parties.is_empty() { Departure::Done } else { Departure::AwaitsBudget });
    };
    if !has_its_places(party, cluster, rules) {
        return Ok(Departure::InDoubt(refuse("no longer fits its new place")));
    }
    Ok(Departure::Due {
        party: party.iter().copied().cloned().collect(),
        allowed: allowed.iter().copied().flatten().copied().cloned().collect(),
    })
}

/// Dry runs for `tried`, and then the eviction of `due`. No Job counts a mover, whatever its failure policy says.
pub(super) fn evictions(
    tried: &[Arc<Pod>],
    due: &[Arc<Pod>],
    beneficiary: &PodKey,
    ledger: &Ledger,
) -> Vec<Write> {
    let why = |pod: &Pod| {
        let place = ledger.landing_of(pod).and_then(|it| it.places.iter().find(|place| place.uid == pod.uid));
        Eviction::Move {
            to: place.map(|it| it.node.clone()).unwrap_or_default(),
            beneficiary: beneficiary.clone(),
        }
    };
    victims::evictions(tried, due, why, |pod| matches!(pod.job_tracking, JobTracking::By(_)))
}

fn budgets_allow(party: &[&Arc<Pod>], ledger: &Ledger) -> bool {
    ledger.budget_against(party.iter().map(|pod| &***pod)).is_none()
}

fn has_its_places(party: &[&Arc<Pod>], cluster: &Scenario, rules: MoveRules) -> bool {
    let Some(landing) = party.first().and_then(|pod| cluster.ledger().landing_of(pod)) else { return false };
    let with_node = |pod: &&Arc<Pod>| {
        Some((Arc::clone(pod), landing.places.iter().find(|place| place.uid == pod.uid)?.node.clone()))
    };
    let scenario = cluster.imagining(|ledger| ledger.drop_reservation(&landing.group_key()));
    party
        .iter()
        .map(with_node)
        .collect::<Option<Vec<_>>>()
        .is_some_and(|pods| can_land(&pods, &scenario, rules))
}
