//! The next step for a pod that is getting its devices before it is bound.
//!
//! kube-scheduler also reserves before it binds. So before we reserve for a pod that a scheduler could take, we annotate
//! it with a bind token or a placement, and we give back only what such pods have.

use std::time::Duration;

use super::placed;
use crate::{
    claims::{extended, readiness},
    ledger::NodeView,
    model::{Cause, Name, NodeName, Reason, Write},
    reconcile::{
        pod_status,
        serve::{ServeInput, serve},
        step::{Goal, PodInput, Progress, Step},
        undo,
    },
    selector::Selectors,
};

/// A pod's part in an attempt.
#[derive(Clone, Debug)]
pub struct AttemptTurn {
    /// Tells this attempt from others for the same pod.
    pub bind_token: Name,
    /// Every other pod of the attempt has its devices, and the caller is waiting.
    pub may_finish: bool,
    /// Some pod must be bound before its scheduler would take this one. A nomination would only be in that pod's way.
    pub awaits_prerequisite: bool,
    pub goal: Goal,
    /// How long a scheduler has to bind the pod once its gate is lifted.
    pub placement_timeout: Duration,
}

/// Annotates the pod, gets it its devices, says so in its status, and then makes the write that the goal asks for.
pub(super) fn next(
    input: &PodInput,
    turn: &AttemptTurn,
    on_node: &ServeInput,
    selectors: &Selectors,
) -> Step {
    let step = advance(input, turn, on_node, selectors);
    match &step.progress {
        Progress::Waiting(cause) if turn.goal.is_our_own() && ends_by_itself(cause) => {
            pod_status::with_wait_reported(input, step)
        }
        _ => step,
    }
}

/// Whether a wait for this cause ends by itself, so that an attempt does not fail for it.
pub fn ends_by_itself(cause: &Cause) -> bool {
    matches!(cause.reason, Reason::ClaimNotCreated | Reason::WaitingForDriver | Reason::DevicesNotReady)
}

/// The write that makes the pod's reservations ours to release, unless it has had it.
fn first_write(input: &PodInput, turn: &AttemptTurn, node: &NodeName) -> Option<Write> {
    let pod = &input.needs.pod;
    match turn.goal {
        Goal::Bind => (pod.bind_token.as_ref() != Some(&turn.bind_token))
            .then(|| Write::SetBindToken { pod: pod.clone(), bind_token: Some(turn.bind_token.clone()) }),
        Goal::Admit => (!placed::outlasts_a_binding(pod, node, input.now)).then(|| Write::Place {
            pod: pod.clone(),
            placed: placed::on(node, input.now, placed::FOR_A_BINDING),
        }),
        // Nobody else reserves for a gated or deferred pod, so a new leader goes on from what it finds.
        Goal::BindDeferred | Goal::Ungate(_) => None,
    }
}

fn last_write(input: &PodInput, turn: &AttemptTurn, node: &NodeName) -> Option<Write> {
    let pod = input.needs.pod.clone();
    let placed = placed::on(node, input.now, turn.placement_timeout);
    match &turn.goal {
        Goal::Bind | Goal::BindDeferred => Some(Write::Bind { pod, node: node.clone() }),
        Goal::Admit => None,
        Goal::Ungate(hand_over) if pod.unbound().has_our_gate => Some(Write::ungate(pod, placed, hand_over)),
        // Somebody else has lifted the gate meanwhile.
        Goal::Ungate(_) => Some(Write::Place { pod, placed }),
    }
}

fn advance(input: &PodInput, turn: &AttemptTurn, on_node: &ServeInput, selectors: &Selectors) -> Step {
    let mut step = serve(input, on_node, selectors);
    if let Some(annotate) =
        first_write(input, turn, &on_node.node).filter(|_| !matches!(step.progress, Progress::Waiting(_)))
    {
        // A reservation waits until the watch shows the annotation. What prepares for it need not.
        step.actions
            .retain(|action| matches!(action.write, Write::CreateClaim { .. } | Write::AddFinalizer(_)));
        step.actions.insert(0, annotate.into());
        return Step { progress: Progress::Working, ..step };
    }
    if step.progress != Progress::Served {
        return step;
    }
    if let Some(cause) = input.needs.claims().find_map(|claim| readiness(claim).err()) {
        return Step::waiting(cause);
    }
    let leftovers = undo::discard_extended(input, input.needs.surplus.iter());
    if !leftovers.is_empty() {
        return Step::working(leftovers);
    }
    let record = on_node.view().and_then(|view| record_extended(input, view));
    // It leads the scheduler to the node, and has it keep the pod's room there while the rest of the group is served.
    let nominated =
        (matches!(turn.goal, Goal::Ungate(_)) && !turn.awaits_prerequisite).then_some(&on_node.node);
    let report =
        || pod_status::set_condition_and_nominate(input, pod_status::allocated(input, None), nominated);
    match record.or_else(report) {
        Some(write) => Step::writing(write),
        None => Step::new(
            Progress::Served,
            last_write(input, turn, &on_node.node).filter(|_| turn.may_finish && !turn.awaits_prerequisite),
        ),
    }
}

/// The write that names the claim of the pod's extended resources in its status, unless that is up to date.
fn record_extended(input: &PodInput, view: &NodeView) -> Option<Write> {
    let pod = &input.needs.pod;
    let name = input.needs.entries.iter().find(|need| need.entry.is_none()).map(|need| &need.key.name);
    let claim = name.map(|name| (name.clone(), extended::requests(pod, view).1));
    (name != pod.extended_claim.as_ref()).then(|| Write::RecordExtended { pod: pod.clone(), claim })
}
