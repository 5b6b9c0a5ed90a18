//! Whose eviction would let some pods fit. Asking changes nothing.
//!
//! ```text
//! leaving ──> group ──> one_pod ──> on_node ──> search      over candidates, as eligibility admits them
//!               └─────────────────────┴───────> situation   the real placement, which every answer has passed
//! ```
//!
//! `docs/search.md` describes the method.

mod candidates;
mod cost;
mod device_count;
mod eligibility;
mod group;
mod leaving;
mod on_node;
mod one_pod;
mod rules;
mod search;
mod situation;
mod steps;

use std::sync::Arc;

use self::{
    candidates::pods_of,
    eligibility::{Eligibility, NEVER_PREEMPTS},
    one_pod::{Bounds, Choice, Terms},
    situation::Situation,
    steps::Steps,
};
use crate::{
    claims::{Needs, Verdict},
    model::{Cause, Pod, Reason},
    scheduler::{GroupRules, Obstacle, Placed, Snapshot, group_rules},
};

pub use eligibility::{RunningGroup, check_victims};
pub use leaving::{SOON, after_evicting, after_leaving, is_slow, is_stuck};
pub use rules::{Method, Nodes, Rules};

#[derive(Debug)]
pub struct Preemption {
    /// Among them may be pods that are terminating already, and are slow to stop.
    pub victims: Vec<Arc<Pod>>,
    /// The nodes and grants once they and the leaving pods have gone.
    pub placed: Placed,
}

/// Has no victims if the pods fit as things are, or once the leaving pods have gone. The error says in one sentence why
/// no eviction helps, and names no other namespace's objects. Its reason is that for which the pods do not fit, or
/// `SearchBudgetExceeded`.
pub fn choose_victims(
    pods: &[Needs],
    snapshot: &Snapshot,
    nodes: Nodes,
    rules: &Rules,
) -> Result<Preemption, Cause> {
    let ledger = snapshot.ledger();
    let mut situation =
        Situation { snapshot: snapshot.clone(), pods: pods.to_vec(), knows_every_pod: rules.knows_every_pod };
    let mut result = situation.place(nodes);
    if result.is_err() {
        let after = after_leaving(ledger, &[], rules);
        if after.cursor() != ledger.cursor() {
            situation = situation.with_ledger(after);
            result = situation.place(nodes);
        }
    }
    let mut obstacle = match result {
        Ok(placed) => return Ok(Preemption { victims: Vec::new(), placed }),
        Err(obstacle) => obstacle,
    };
    let refusal = obstacle.hide_holders();
    if refusal.reason.verdict() != Verdict::Unallocatable || matches!(obstacle, Obstacle::Group { .. }) {
        return Err(refusal.cause());
    }
    let because = |message: &str| Cause::new(refusal.cause().reason, message);
    match rules.method {
        Method::Await => return Err(because("What is free or being freed is not enough.")),
        Method::Evict if pods.iter().any(|needs| ledger.never_preempts(&needs.pod)) => {
            return Err(because(NEVER_PREEMPTS));
        }
        Method::Evict | Method::Outlast => {}
    }

    let group = match nodes {
        Nodes::Best(query) => {
            group_rules(pods, situation.ledger(), query.topology).map_err(|(_, cause)| cause)?
        }
        Nodes::Given(_) => GroupRules::default(),
    };
    let search = |eligibility: &Eligibility, takes_any: bool| {
        let steps = Steps::new(nodes, pods.len());
        match choose(&situation, Terms { nodes, eligibility, steps: &steps, takes_any }, &group) {
            None if steps.is_inexact.get() => Err(undecided()),
            choice => Ok(choice),
        }
    };
    let mut eligibility = Eligibility::new(pods, ledger, *rules);
    if let Some(choice) = search(&eligibility, false)? {
        let victims = pods_of(&choice.victims);
        let placed =
            situation.without(&victims).place(nodes.among(&choice.nodes)).map_err(|_| undecided())?;
        return Ok(Preemption { victims, placed });
    }

    if std::mem::take(&mut eligibility.heeds_budgets) && matches!(search(&eligibility, true), Ok(Some(_))) {
        return Err(because("The evictions that would help are more than a PodDisruptionBudget allows."));
    }
    let anybody = Eligibility::new(pods, ledger, Rules { method: Method::Outlast, ..*rules });
    Err(match rules.method == Method::Evict && !matches!(search(&anybody, true), Ok(None)) {
        true => because("Evicting the pods of lower priority that may be evicted would not free enough."),
        false => {
            because("No eviction helps: there would be no fit even if every pod that can leave had gone.")
        }
    })
}

fn choose(situation: &Situation, terms: Terms, rules: &GroupRules) -> Option<Choice> {
    if situation.pods.len() > 1 || rules.topology.labels().next().is_some() {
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
