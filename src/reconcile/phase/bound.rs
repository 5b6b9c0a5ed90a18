//! The next step for a pod that is on a node: serving it while it is pending, and tidying up afterwards.

use std::sync::Arc;

use super::placed::sole_node;
use crate::{
    ledger::NodeView,
    model::{Claim, Phase, Purpose, SchedulingContext, Write, named},
    reconcile::{
        Action, pod_status,
        serve::{ServeInput, serve},
        step::{PodInput, Progress, Step},
    },
    selector::Selectors,
};

/// What is known of how the pod came to its node.
#[derive(Clone, Debug)]
pub struct Bound {
    /// We watched it being bound with its claims already reserved.
    pub placed_by_scheduler: bool,
}

/// Gets the pod its devices, and keeps its status true.
pub(super) fn next(input: &PodInput, bound: &Bound, on_node: &ServeInput, selectors: &Selectors) -> Step {
    let needs = &input.needs;
    let pod = &input.needs.pod;
    if let Some(step) = on_node.view().and_then(|view| reserve_again(input, view)) {
        return step;
    }
    if pod.deleting {
        return Step::default();
    }
    if pod.entries.is_empty() && pod.extended_claim.is_none() {
        let write = match pod_status::unserved_extended(pod, on_node.view()) {
            Some(cause) => pod_status::set_condition(input, cause),
            None => pod.is_reported(false).then(|| pod_status::clear_condition(input)).flatten(),
        };
        return Step::new(Progress::Served, write);
    }
    // A Binding that skipped the check can name another node than the one that the pod has its devices on.
    let is_astray = pod.phase == Phase::Pending
        && needs.claims().any(|claim| sole_node(claim).is_some_and(|other| other != on_node.node));
    let tell_served = || pod_status::set_condition(input, pod_status::allocated(input, on_node.view()));
    let mut step =
        if needs.are_reserved() && !is_astray && (pod.is_reported(true) || bound.placed_by_scheduler) {
            // Whatever has changed since, on the node or in the devices' status, the pod has them.
            Step::new(
                Progress::Served,
                if pod.condition.is_some() { tell_served() } else { pod_status::record_claims(input) },
            )
        } else if pod.phase == Phase::Pending {
            match serve(input, on_node, selectors) {
                Step { progress: Progress::Served, .. } => Step::new(Progress::Served, tell_served()),
                step => pod_status::with_wait_reported(input, step),
            }
        } else {
            // The kubelet's own resync can start a pod before we have told it anything.
            let waited = needs.are_reserved() && pod.is_reported(false);
            Step::new(Progress::Idle, if waited { tell_served() } else { pod_status::record_claims(input) })
        };
    if step.actions.is_empty() {
        step.actions = tidy(input, on_node.context.as_ref().filter(|_| step.progress == Progress::Served));
    }
    step
}

/// Deletes duplicate claims and a context that has done its job.
fn tidy(input: &PodInput, context: Option<&Arc<SchedulingContext>>) -> Vec<Action> {
    let needs = &input.needs;
    let pod = &input.needs.pod;
    let is_replaced = |claim: &Claim| match &claim.purpose {
        Purpose::Entry(entry) => {
            named(&pod.recorded, entry).is_some_and(|name| name.as_ref() != Some(&claim.key.name))
        }
        Purpose::ExtendedResources => true,
        Purpose::Standalone | Purpose::Placeholder(_) => false,
    };
    let duplicates = needs
        .surplus
        .iter()
        .filter(|claim| claim.reserved_for.is_empty() && !claim.deleting && is_replaced(claim));
    let deletions = duplicates.map(|claim| Action::while_unchanged(pod, Write::DeleteClaim(claim.clone())));
    let context = context.filter(|context| context.owner.as_ref() == Some(&pod.uid));
    deletions.chain(context.map(|context| Write::DeleteContext(context.clone()).into())).collect()
}

/// For a pod that was bound just before its reservations were removed. Its kubelet may have prepared the claims.
fn reserve_again(input: &PodInput, view: &NodeView) -> Option<Step> {
    let needs = &input.needs;
    let pod = &needs.pod;
    let may_have_prepared = pod.has_started() || (pod.deleting && pod.is_reported(true));
    let has_lost = |claim: &&Arc<Claim>| {
        claim.allocation.as_ref().is_some_and(|allocation| allocation.admits(&view.node))
            && !needs.has_reservation(claim)
            && !claim.deleting
            && claim.reserved_for.len() < needs.features.max_consumers
    };
    let reserve = |claim: &Arc<Claim>| Write::Reserve {
        claim: claim.clone(),
        consumers: vec![needs.consumer(&claim.key)],
    };
    let writes: Vec<_> =
        needs.claims().filter(|claim| may_have_prepared && has_lost(claim)).map(reserve).collect();
    (!writes.is_empty()).then(|| Step::new(Progress::Working, writes))
}
