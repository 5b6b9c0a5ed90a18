//! The next step for a pod without a node: one that an attempt is getting devices, or that a bind call left behind.
//!
//! kube-scheduler also reserves before it binds, so we mark a pod before reserving for it and
//! release only for marked pods. A Binding carries the pod's version: changing the mark on a
//! version that shows the pod unbound makes every Binding that is still under way fail.

use std::sync::Arc;

use super::{
    Action, extended_claim, placed, report,
    serve::serve,
    step::{BindTurn, Goal, PodInput, Progress, Step},
};
use crate::{
    claims::readiness,
    model::{Cause, Claim, Consumer, Name, Reason, Write},
    selector::Selectors,
};

/// The mark of a pod whose reservations are being released.
pub(super) const ABANDONED: &str = "abandoned";

pub(super) fn bind(input: &PodInput, turn: &BindTurn, selectors: &Selectors) -> Step {
    let step = advance(input, turn, selectors);
    match &step.progress {
        Progress::Waiting(cause) if turn.goal.is_our_own() && is_passing(cause) => report::told(input, step),
        _ => step,
    }
}

/// Waits that end by themselves, so an attempt sits them out.
pub(super) fn is_passing(cause: &Cause) -> bool {
    matches!(cause.reason, Reason::ClaimNotCreated | Reason::WaitingForDriver | Reason::DevicesNotReady)
}

/// The write that makes the pod's reservations ours to release, unless it has had it.
fn marking(input: &PodInput, turn: &BindTurn) -> Option<Write> {
    let pod = &input.needs.pod;
    match turn.goal {
        Goal::Bind => (pod.mark.as_ref() != Some(&turn.mark))
            .then(|| Write::Mark { pod: pod.clone(), mark: Some(turn.mark.clone()) }),
        Goal::Admit => (!placed::outlasts_a_binding(pod, &turn.node, input.now)).then(|| Write::Place {
            pod: pod.clone(),
            placed: placed::on(&turn.node, input.now, placed::FOR_A_BINDING),
        }),
        // Nobody else reserves for a gated or deferred pod, so a new leader goes on from what it finds.
        Goal::BindDeferred | Goal::Ungate(_) => None,
    }
}

fn last_write(input: &PodInput, turn: &BindTurn) -> Option<Write> {
    let pod = input.needs.pod.clone();
    let placed = placed::on(&turn.node, input.now, input.placement_timeout);
    match &turn.goal {
        Goal::Bind | Goal::BindDeferred => Some(Write::Bind { pod, node: turn.node.clone() }),
        Goal::Admit => None,
        Goal::Ungate(narrowing) if pod.unbound().has_our_gate => Some(Write::ungate(pod, placed, narrowing)),
        // Somebody else has lifted the gate meanwhile.
        Goal::Ungate(_) => Some(Write::Place { pod, placed }),
    }
}

fn advance(input: &PodInput, turn: &BindTurn, selectors: &Selectors) -> Step {
    let mut step = serve(input, &turn.node, selectors);
    if let Some(mark) = marking(input, turn).filter(|_| !matches!(step.progress, Progress::Waiting(_))) {
        // A reservation waits until the watch shows the mark. What prepares for it need not.
        step.actions
            .retain(|action| matches!(action.write, Write::CreateClaim { .. } | Write::AddFinalizer(_)));
        step.actions.insert(0, mark.into());
        return Step { progress: Progress::Working, ..step };
    }
    if step.progress != Progress::Served {
        return step;
    }
    if let Some(cause) = input.needs.claims().find_map(|claim| readiness(claim).err()) {
        return Step::waiting(cause);
    }
    let leftovers = extended_claim::discard(input, input.needs.surplus.iter());
    if !leftovers.is_empty() {
        return Step::working(leftovers);
    }
    match extended_claim::record(input).or_else(|| report::tell(input, report::served(input))) {
        Some(write) => Step::new(Progress::Working, [write]),
        None => Step::new(Progress::Served, last_write(input, turn).filter(|_| turn.go)),
    }
}

/// Undoes a bind that failed, that its caller gave up, or that a crash cut short.
pub(super) fn unwind(input: &PodInput) -> Step {
    let needs = &input.needs;
    let pod = &input.needs.pod;
    let mark = |mark: Option<&str>| Write::Mark { pod: pod.clone(), mark: mark.map(Name::from) };
    match &pod.mark {
        None => return Step::default(),
        Some(_) if !input.fenced => return Step::default(),
        Some(current) if current != ABANDONED => return Step::new(Progress::Idle, [mark(Some(ABANDONED))]),
        Some(_) => {}
    }
    let claims = || needs.claims().chain(&needs.surplus);
    let own = Consumer::pod(pod);
    let reserved = claims().filter(|claim| claim.reserved_for.contains(&own));
    let release = |claim: &Arc<Claim>| {
        Action::while_unchanged(pod, Write::Release { claim: claim.clone(), leaving: vec![own.clone()] })
    };
    let mut actions: Vec<_> = reserved.map(release).collect();
    if let Some(members) = input.members.as_ref().filter(|_| actions.is_empty()) {
        actions = needs.claims().filter_map(|claim| members.undo(claim)).collect();
    }
    if actions.is_empty() {
        actions = extended_claim::undo(input);
    }
    if actions.is_empty() {
        // A deferred pod's condition is what shows that we deferred it.
        let retract = report::retract(input).filter(|_| pod.unbound().deferred_to.is_none());
        actions.push(retract.unwrap_or_else(|| mark(None)).into());
    }
    Step { actions, ..Step::default() }
}

/// For a pod of a bind call that waits for its victims, or that did.
pub(super) fn await_victims(input: &PodInput) -> Step {
    match &input.awaited {
        Some(cause) => report::told(input, Step::waiting(cause.clone())),
        None => Step::new(Progress::Idle, report::retract(input)),
    }
}
