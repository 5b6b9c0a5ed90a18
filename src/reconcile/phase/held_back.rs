//! The next step for a gated or deferred pod that is not getting its devices: it waits, or it is let go.
//!
//! Its node is looked for in its unit's turn, not here. No gate is lifted while something is still reserved for the pod.

use std::time::Duration;

use super::abandoned::ABANDONED;
use crate::{
    claims::{Misfit, Verdict},
    model::{Cause, HandOver, OptIn, PlacedOn, Reason, Write},
    reconcile::{
        Action, Premise, pod_status,
        step::{NodeHint, NotPlaced, PodInput, Progress, Step},
        treatment::Treatment,
    },
};

/// What is to be done with a gated or deferred pod, and how far that has come.
#[derive(Clone, Debug)]
pub struct HeldBack {
    pub treatment: Treatment,
    /// None until a node has been looked for.
    pub outcome: Option<NotPlaced>,
    /// Only a missing label frees the pod. Our cache may be behind on that, so the namespace is read live first.
    pub is_freed_by_label: bool,
    /// None for a member of a group, which its scheduler would spread over domains or start in part.
    pub ungate_after: Option<Duration>,
}

/// Tells the pod why it waits, or lets it go once nothing is reserved for it.
pub(super) fn next(input: &PodInput, held_back: &HeldBack) -> Step {
    let pod = &input.needs.pod;
    let HeldBack { treatment, outcome, is_freed_by_label, ungate_after } = held_back;
    let free = |opt_in, write| {
        let premise = (*is_freed_by_label
            && pod.unbound().deferred_to.is_some() == (opt_in == OptIn::DeferPinned))
            .then(|| Premise::OptedOut(pod.key.namespace.clone(), opt_in));
        Step { actions: vec![Action { write, premise }], ..Step::default() }
    };
    let has_reservation = input.all_claims().any(|claim| {
        claim.lists(pod) || input.members.as_ref().is_some_and(|members| members.undo(claim).is_some())
    });
    match (treatment, outcome) {
        // What a failed attempt or an earlier leader reserved stays with the pod if it can be placed there.
        (Treatment::Place | Treatment::Defer(_), None) => Step::working(Vec::new()),
        // As a placement that has expired, so that it is given back in the same way. No earlier write can lift the gate then.
        (Treatment::Place | Treatment::Ungate, _) if has_reservation => {
            Step::writing(Write::Place { pod: pod.clone(), placed: Some(PlacedOn::default()) })
        }
        // The new token makes any Binding of ours that is still under way fail.
        (Treatment::Defer(_), _) if has_reservation => {
            Step::writing(Write::SetBindToken { pod: pod.clone(), bind_token: Some(ABANDONED.into()) })
        }
        // An earlier leader's write could still reserve for the pod, and nothing would show whose that is.
        (Treatment::Ungate, _) | (_, Some(NotPlaced::LeftToScheduler(..))) if !input.fenced => {
            Step::default()
        }
        (Treatment::Bind(node), _) => {
            free(OptIn::DeferPinned, Write::Bind { pod: pod.clone(), node: node.clone() })
        }
        (Treatment::Ungate, _) => match pod_status::clear_condition(input) {
            Some(retract) => free(OptIn::Place, retract),
            None => free(OptIn::Place, Write::ungate(pod.clone(), None, &HandOver::default())),
        },
        (_, Some(NotPlaced::LeftToScheduler(hint, cause))) => leave(input, hint, cause.clone()),
        (_, Some(NotPlaced::Waits(cause) | NotPlaced::WantsNode(cause))) => wait(
            input,
            cause,
            ungate_after.filter(|_| {
                *treatment == Treatment::Place && input.wait.awaited.is_none() && fits_nowhere(cause)
            }),
        ),
    }
}

/// Whether another node could help.
fn fits_nowhere(cause: &Cause) -> bool {
    Misfit::from(cause.clone()).verdict != Verdict::Error
        && !matches!(
            cause.reason,
            Reason::GroupIncomplete
                | Reason::GroupBackOff
                | Reason::GuardMissing
                | Reason::WaitingForVolume
                | Reason::QuotaExceeded
        )
}

fn wait(input: &PodInput, cause: &Cause, ungate_after: Option<Duration>) -> Step {
    match ungate_after.and_then(|limit| pod_status::time_left_of(limit, input)) {
        Some(Duration::ZERO) => {
            let message = format!(
                "The gate is lifted, because the pod has waited for --ungate-after. {}",
                cause.message
            );
            leave(input, &NodeHint::default(), Cause::new(Reason::LeftToScheduler, message))
        }
        left => {
            let mut step = pod_status::with_wait_reported(input, Step::waiting(cause.clone()));
            let pod = &input.needs.pod;
            // The hint would hide the pod from autoscalers, and one without its claims stops cluster-autoscaler.
            let keeps_hint = input.wait.has_victims() && input.needs.has_all_claims();
            if step.actions.is_empty() && !keeps_hint && pod.unbound().nominated.is_some() {
                step.actions.push(Write::Nominate { pod: pod.clone(), node: None }.into());
            }
            Step { revisit: step.revisit.or(left), ..step }
        }
    }
}

fn leave(input: &PodInput, hint: &NodeHint, cause: Cause) -> Step {
    let write = pod_status::set_condition_and_nominate(input, cause, hint.nominated.as_ref())
        .unwrap_or_else(|| Write::ungate(input.needs.pod.clone(), None, &hint.hand_over));
    Step::new(Progress::Idle, [write])
}
