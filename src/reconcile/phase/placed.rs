//! The next step for a pod that has its devices, and that another scheduler is to bind.
//!
//! The pod keeps them until the deadline in `claimant/placed`. After that they are given back. What becomes of its
//! group then is for [`crate::reconcile::group`] to decide.

use std::{sync::Arc, time::Duration};

use crate::{
    model::{
        Cause, Claim, Node, NodeName, PlacedOn, Pod, Purpose, Reason, Timestamp, Write, after, time_between,
        whole_seconds,
    },
    reconcile::{
        pod_status,
        step::{PodInput, Progress, Step},
        undo::{self, LateBinding},
    },
};

/// How long a pod keeps its devices for a Binding that we have admitted.
pub(super) const FOR_A_BINDING: Duration = Duration::from_secs(20);
/// How much of that must be left as we admit one.
const LEFT_AT_ADMISSION: Duration = Duration::from_secs(12);
/// A deadline that is so much later than any that we would write is not ours, and counts as past.
const CLOCK_SKEW: Duration = Duration::from_secs(30);

/// A pod's placement, and what decides whether it still holds.
#[derive(Clone, Debug)]
pub struct Placed {
    pub on: PlacedOn,
    /// None if the node is gone.
    pub node: Option<Arc<Node>>,
    /// claimant chose the node, and has not merely admitted a Binding.
    pub is_our_choice: bool,
    /// Its node is gone, or it does not have its devices there. So there is nothing to wait for.
    pub is_void: bool,
    pub scheduler_knows_dra: bool,
    /// How long a scheduler has to bind a pod that we place.
    pub timeout: Duration,
    /// When to look again, if a volume that is being made extends the deadline.
    pub volume_wait: Option<Duration>,
}

impl Placed {
    /// Whether the claim's allocation belongs to this placement. A scheduler that knows DRA may have chosen again, and
    /// what it has allocated elsewhere is its own. Under any other, every allocation is ours, whichever node a tenant
    /// has written into the annotation.
    fn has(&self, claim: &Claim) -> bool {
        claim.allocation.as_ref().is_some_and(|allocation| {
            !self.scheduler_knows_dra || self.node.as_ref().is_none_or(|node| allocation.admits(node))
        })
    }
}

/// A placement on the node that lasts at least for `time`.
pub(super) fn on(node: &NodeName, now: Timestamp, time: Duration) -> Option<PlacedOn> {
    let until = after(now, time.saturating_add(Duration::from_secs(1)));
    Some(PlacedOn { node: node.clone(), until: whole_seconds(until) })
}

/// Whether the pod keeps its devices on the node until a Binding that is admitted now has landed.
pub fn outlasts_a_binding(pod: &Pod, node: &NodeName, now: Timestamp) -> bool {
    let placed = pod.unbound().placed.as_ref();
    placed.is_some_and(|placed| placed.node == *node && time_between(now, placed.until) >= LEFT_AT_ADMISSION)
}

/// Waits for the Binding, or gives the devices back and removes the placement.
pub(super) fn next(input: &PodInput, placed: &Placed) -> Step {
    let needs = &input.needs;
    let pod = &needs.pod;
    let is_gated = pod.unbound().is_gated();
    let left = time_between(input.now, placed.on.until);
    let longest = placed.timeout.max(FOR_A_BINDING).saturating_add(CLOCK_SKEW);
    let may_be_bound = !is_gated && !placed.is_void;
    if may_be_bound && !left.is_zero() && left <= longest {
        return Step { revisit: Some(left), ..Step::default() };
    }
    if may_be_bound && placed.volume_wait.is_some() {
        return Step { revisit: placed.volume_wait, ..Step::default() };
    }
    let scheduler = &pod.unbound().scheduler;
    let node = &placed.on.node;
    let message = match &placed.node {
        None if !node.is_empty() => {
            format!("Node {node} was deleted before scheduler {scheduler} bound the pod.")
        }
        _ if left.is_zero() => format!("Scheduler {scheduler} did not bind the pod to node {node} in time."),
        _ => format!("The pod lost its devices on node {node} before scheduler {scheduler} bound it."),
    };
    let cause = Cause::new(Reason::NotBoundInTime, message);
    if !input.fenced {
        return Step::default();
    }
    // A scheduler that made a claim of extended resources may still wait for its driver, and removes it by itself.
    let is_schedulers = |claim: &Claim| {
        placed.scheduler_knows_dra
            && claim.purpose == Purpose::ExtendedResources
            && needs.extended_key.as_ref() != Some(&claim.key)
    };
    let actions =
        undo::next(input, LateBinding::MayLand(&|claim| placed.has(claim) && !is_schedulers(claim)));
    if !actions.is_empty() {
        return Step::working(actions);
    }
    // A scheduler that has tried the pod keeps that field for itself.
    if pod.unbound().nominated.as_ref() == Some(node) && !pod.unschedulable {
        return Step::writing(Write::Nominate { pod: pod.clone(), node: None });
    }
    let told = match placed.is_our_choice && !is_gated {
        _ if !pod.is_reported(true) => None,
        true => pod_status::set_condition(
            input,
            Cause::new(cause.reason, format!("{} Its devices were given back.", cause.message)),
        ),
        false => pod_status::clear_condition(input),
    };
    Step::new(Progress::Idle, [told.unwrap_or_else(|| Write::Place { pod: pod.clone(), placed: None })])
}

/// The node that the claim is allocated for, if it is for one alone.
pub(super) fn sole_node(claim: &Claim) -> Option<NodeName> {
    claim.allocation.as_ref()?.node_selector.as_ref()?.sole_node().cloned().map(NodeName)
}
