//! The next step for a pod that has its devices, and that another scheduler is to bind.
//!
//! That scheduler's Binding cannot be fenced, and a kubelet keeps a device that is deallocated under it. So devices
//! are given back in two writes. The first removes only the reservation, after which no kubelet prepares the claim.
//! The second deallocates, if a live read shows the pod still unbound. A pod that was bound is reserved for again.

use std::{sync::Arc, time::Duration};

use super::{
    Action, Premise, extended_claim, report,
    step::{PodInput, Progress, Step},
    unbound_input::PlacedInput,
};
use crate::model::{
    Cause, Claim, Consumer, NodeName, PlacedOn, Pod, Reason, Timestamp, Write, time_between, whole_seconds,
};

/// How long a pod keeps its devices for a Binding that we have admitted.
pub(super) const FOR_A_BINDING: Duration = Duration::from_secs(20);
/// How much of that must be left as we admit one.
const LEFT_AT_ADMISSION: Duration = Duration::from_secs(12);
/// A deadline that is so much later than any that we would write is not ours, and counts as past.
const CLOCK_SKEW: Duration = Duration::from_secs(30);
/// How often a member that has outstayed its deadline looks whether its group is still on a node.
const RECHECK: Duration = Duration::from_secs(10);

pub(super) fn on(node: &NodeName, now: Timestamp, time: Duration) -> Option<PlacedOn> {
    let until = now.saturating_add(time.saturating_add(Duration::from_secs(1))).unwrap_or(Timestamp::MAX);
    Some(PlacedOn { node: node.clone(), until: whole_seconds(until) })
}

/// Whether the pod keeps its devices on the node until a Binding that is admitted now has landed.
pub(super) fn outlasts_a_binding(pod: &Pod, node: &NodeName, now: Timestamp) -> bool {
    let placed = pod.unbound().placed.as_ref();
    placed.is_some_and(|placed| placed.node == *node && time_between(now, placed.until) >= LEFT_AT_ADMISSION)
}

pub(super) fn next(input: &PodInput, placed: &PlacedInput) -> Step {
    let needs = &input.needs;
    let pod = &needs.pod;
    let is_gated = pod.unbound().is_gated();
    let left = time_between(input.now, placed.placed.until);
    let longest = input.placement_timeout.max(FOR_A_BINDING).saturating_add(CLOCK_SKEW);
    let may_be_bound = !is_gated && !placed.is_void;
    if may_be_bound && !left.is_zero() && left <= longest {
        return Step { revisit: Some(left), ..Step::default() };
    }
    let scheduler = &pod.unbound().scheduler;
    let node = &placed.placed.node;
    let message = match &placed.node {
        None if !node.is_empty() => {
            format!("Node {node} was deleted before scheduler {scheduler} bound the pod.")
        }
        _ if left.is_zero() => format!("Scheduler {scheduler} did not bind the pod to node {node} in time."),
        _ => format!("The pod lost its devices on node {node} before scheduler {scheduler} bound it."),
    };
    let cause = Cause::new(Reason::NotBoundInTime, message);
    if may_be_bound
        && placed.group_has_started
        && needs.are_reserved()
        && needs.claims().all(|claim| placed.has(claim))
    {
        let overdue = time_between(placed.placed.until, input.now);
        let gives_up = input.give_up_after.is_some_and(|limit| overdue >= limit);
        let give_up =
            || Write::GiveUp { pod: pod.clone(), cause: cause.clone(), at: whole_seconds(input.now) };
        let write = gives_up.then(give_up);
        return Step { revisit: Some(RECHECK), ..Step::new(Progress::Waiting(cause), write) };
    }
    if !input.fenced {
        return Step::default();
    }
    let actions = give_back(input, placed);
    if !actions.is_empty() {
        return Step::working(actions);
    }
    let told = match placed.is_our_choice && !is_gated {
        _ if !pod.is_reported(true) => None,
        true => report::tell(
            input,
            Cause::new(cause.reason, format!("{} Its devices were given back.", cause.message)),
        ),
        false => report::retract(input),
    };
    Step::new(Progress::Idle, [told.unwrap_or_else(|| Write::Place { pod: pod.clone(), placed: None })])
}

/// Nothing, once all is given back.
fn give_back(input: &PodInput, placed: &PlacedInput) -> Vec<Action> {
    let needs = &input.needs;
    let pod = &needs.pod;
    let all = || needs.claims().chain(&needs.surplus);
    let claims = || all().filter(|claim| placed.has(claim));
    let for_group = |claim: &Claim| input.members.as_ref().filter(|_| needs.group_for(&claim.key).is_some());
    let unreserve = |claim: &Arc<Claim>| {
        let write = |consumer| Write::Unreserve { claim: claim.clone(), consumer };
        if claim.lists(pod) {
            return Some(write(Consumer::pod(pod)).into());
        }
        let members = for_group(claim).filter(|members| members.is_only(pod))?;
        Some(members.unless_advanced(write(members.reservation_in(claim)?.clone()), None))
    };
    let deallocate = |claim: &Arc<Claim>| {
        let write = Write::Release { claim: claim.clone(), leaving: Vec::new() };
        match for_group(claim) {
            Some(members) => {
                let unchanged = Premise::pod_unchanged(pod);
                members.is_only(pod).then(|| members.unless_advanced(write, Some(unchanged)))
            }
            None => Some(Action::while_unchanged(pod, write)),
        }
    };
    let mut actions: Vec<_> = claims().filter_map(unreserve).collect();
    if actions.is_empty() {
        // Another pod that was given the claim may have been bound too. The last to give it back deallocates.
        let is_ours_alone = |claim: &&Arc<Claim>| {
            claim.reserved_for.is_empty()
                && !claim.deallocation_requested
                && (claim.has_finalizer() || claim.is_classic())
                && needs.entries.iter().all(|need| need.key != claim.key || need.next_user.is_none())
        };
        actions = claims().filter(is_ours_alone).filter_map(deallocate).collect();
    }
    if actions.is_empty() && all().all(|claim| !claim.lists(pod)) {
        actions = extended_claim::undo(input);
    }
    actions
}

/// For a pod that was bound just before its reservations were removed. Its kubelet may have prepared the claims.
pub(super) fn reserve_again(input: &PodInput) -> Option<Step> {
    let needs = &input.needs;
    let pod = &needs.pod;
    let node = &input.view().filter(|_| pod.has_started() || (pod.deleting && pod.is_reported(true)))?.node;
    let has_lost = |claim: &&Arc<Claim>| {
        claim.allocation.as_ref().is_some_and(|allocation| allocation.admits(node))
            && !needs.has_reservation(claim)
            && !claim.deleting
            && claim.reserved_for.len() < needs.features.max_consumers
    };
    let reserve = |claim: &Arc<Claim>| Write::Reserve {
        claim: claim.clone(),
        consumers: vec![needs.consumer(&claim.key)],
    };
    let writes: Vec<_> = needs.claims().filter(has_lost).map(reserve).collect();
    (!writes.is_empty()).then(|| Step::new(Progress::Working, writes))
}

/// The node that the claim is allocated for, if it is for one alone.
pub(super) fn sole_node(claim: &Claim) -> Option<NodeName> {
    claim.allocation.as_ref()?.node_selector.as_ref()?.sole_node().cloned().map(NodeName)
}

/// For a pod that has neither our gate nor a placement, though we may have reserved for it: the gate was lifted
/// behind our back, or a write landed late. It gets a deadline, so that its devices are given back as any others.
pub(super) fn adopt(input: &PodInput) -> Option<Step> {
    let needs = &input.needs;
    let pod = &needs.pod;
    let write = match needs.claims().find(|claim| claim.lists(pod)) {
        Some(claim) => {
            let placed = on(&sole_node(claim).unwrap_or_default(), input.now, FOR_A_BINDING);
            Write::Place { pod: pod.clone(), placed }
        }
        None => report::retract(input).filter(|_| pod.is_reported(true))?,
    };
    Some(Step::new(Progress::Idle, [write]))
}

/// For a pod that was not bound in time, and that may be narrowed to a node where it never will be.
pub(super) fn after_expiry(input: &PodInput) -> Step {
    let step = |cause| report::told(input, Step::waiting(cause));
    expiry_of(&input.needs.pod).map(step).unwrap_or_default()
}

fn expiry_of(pod: &Pod) -> Option<Cause> {
    let condition =
        pod.condition.as_ref().filter(|condition| condition.reason == Reason::NotBoundInTime.as_str())?;
    Some(Cause::new(Reason::NotBoundInTime, &condition.message))
}
