//! The next step for a pod that is on a node.

use super::{
    Action, Premise,
    placed::{self, sole_node},
    report,
    serve::serve,
    step::{PodInput, Progress, Step},
};
use crate::{
    model::{Claim, Entry, NodeName, Phase, Pod, Purpose, Source, Write, named},
    selector::Selectors,
};

pub(super) fn next(input: &PodInput, node: &NodeName, selectors: &Selectors) -> Step {
    let needs = &input.needs;
    let pod = &input.needs.pod;
    if let Some(step) = placed::reserve_again(input) {
        return step;
    }
    if pod.deleting {
        return Step::default();
    }
    if pod.entries.is_empty() && pod.extended_claim.is_none() {
        let write = match report::unserved_extended(input) {
            Some(cause) => report::tell(input, cause),
            None => pod.is_reported(false).then(|| report::retract(input)).flatten(),
        };
        return Step::new(Progress::Served, write);
    }
    // A Binding that skipped the check can name another node than the one that the pod has its devices on.
    let is_astray = pod.phase == Phase::Pending
        && needs.claims().any(|claim| sole_node(claim).is_some_and(|other| other != *node));
    let mut step =
        if needs.are_reserved() && !is_astray && (pod.is_reported(true) || input.placed_by_scheduler) {
            // Whatever has changed since, on the node or in the devices' status, the pod has them.
            let told = pod.condition.as_ref().map(|_| report::served(input));
            Step::new(
                Progress::Served,
                told.map_or_else(|| report::record(input), |cause| report::tell(input, cause)),
            )
        } else if pod.phase == Phase::Pending {
            report::told(input, serve(input, node, selectors))
        } else {
            // The kubelet's own resync can start a pod before we have told it anything.
            let waited = needs.are_reserved() && pod.is_reported(false);
            Step::new(
                Progress::Idle,
                if waited { report::tell(input, report::served(input)) } else { report::record(input) },
            )
        };
    if step.actions.is_empty() {
        step.actions = tidy(input, &step.progress);
    }
    step
}

/// Deletes duplicate claims and a context that has done its job.
fn tidy(input: &PodInput, progress: &Progress) -> Vec<Action> {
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
    let premise = Premise::pod_unchanged(pod);
    let deletions = duplicates
        .map(|claim| Action { write: Write::DeleteClaim(claim.clone()), premise: Some(premise.clone()) });
    let context = input
        .context
        .clone()
        .filter(|context| *progress == Progress::Served && context.owner.as_ref() == Some(&pod.uid));
    deletions.chain(context.map(|context| Write::DeleteContext(context).into())).collect()
}

/// The next step for a pod that has succeeded or failed. Its claims are released in their own turns.
pub(super) fn finish(input: &PodInput) -> Step {
    let needs = &input.needs;
    let pod = &input.needs.pod;
    let generated = || {
        pod.entries
            .iter()
            .filter(|entry| matches!(entry.source, Source::Template(_)))
            .map(|entry| &entry.name)
    };
    let owns_claims = needs.claims().chain(&needs.surplus).any(|claim| claim.is_owned_by(pod));
    let forget = (owns_claims && !has_forgotten(pod))
        .then(|| Write::ForgetClaims { pod: pod.clone(), entries: generated().cloned().collect() });
    Step::new(Progress::Idle, forget)
}

/// Whether the stock controller will leave it at that when the pod's claims are deleted.
pub(super) fn has_forgotten(pod: &Pod) -> bool {
    let forgotten = |entry: &Entry| {
        matches!(entry.source, Source::Claim(_)) || named(&pod.recorded, &entry.name) == Some(&None)
    };
    pod.deleting || pod.entries.iter().all(forgotten)
}
