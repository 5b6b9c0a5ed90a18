//! The next step for an unbound pod that is up to its scheduler. claimant only keeps the pod's condition true, and makes
//! sure that nothing stays reserved for it by mistake.

use super::placed::{self, FOR_A_BINDING, sole_node};
use crate::{
    model::{Cause, Reason, Write},
    reconcile::{
        pod_status,
        step::{PodInput, Progress, Step},
    },
};

/// A pod that was not bound in time goes on waiting, since it may be narrowed to a node where it never will be.
pub(super) fn next(input: &PodInput, was_attempted: bool) -> Step {
    let pod = &input.needs.pod;
    match &pod.condition {
        _ if was_attempted && let Some(write) = adopt(input) => Step::new(Progress::Idle, [write]),
        Some(condition) if pod.waits_with(Reason::NotBoundInTime) => pod_status::with_wait_reported(
            input,
            Step::waiting(Cause::new(Reason::NotBoundInTime, &condition.message)),
        ),
        _ => Step::default(),
    }
}

/// For a pod that has neither our gate nor a placement, though we may have reserved for it: the gate was lifted
/// behind our back, or a write landed late. It gets a deadline, so that its devices are given back as any others.
fn adopt(input: &PodInput) -> Option<Write> {
    let pod = &input.needs.pod;
    let Some(claim) = input.needs.claims().find(|claim| claim.lists(pod)) else {
        return pod_status::clear_condition(input).filter(|_| pod.is_reported(true));
    };
    let placed = placed::on(&sole_node(claim).unwrap_or_default(), input.now, FOR_A_BINDING);
    Some(Write::Place { pod: pod.clone(), placed })
}

/// Tells the pod what its nomination waits for, and clears that once the nomination has ended.
pub(super) fn await_victims(input: &PodInput) -> Step {
    match &input.wait.awaited {
        Some(cause) => pod_status::with_wait_reported(input, Step::waiting(cause.clone())),
        None => Step::new(Progress::Idle, pod_status::clear_condition(input)),
    }
}
