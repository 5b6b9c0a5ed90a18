//! The next step for a pod that is on a node.

use std::time::Duration;

use super::{
    Action, Premise, report,
    serve::serve,
    step::{PodInput, Progress, Step},
};
use crate::{
    model::{
        Cause, Claim, Entry, NodeName, ObjectKey, Phase, Pod, Purpose, Reason, Source, Write, named,
        whole_seconds,
    },
    selector::Selectors,
};

pub(super) fn next(input: &PodInput, node: &NodeName, selectors: &Selectors) -> Step {
    let needs = &input.needs;
    let pod = &input.needs.pod;
    if pod.deleting {
        return Step::default();
    }
    if pod.entries.is_empty() && pod.extended_claim.is_none() {
        return Step::new(
            Progress::Served,
            report::unserved_extended(input).and_then(|cause| report::tell(input, cause)),
        );
    }
    let mut step = if needs.are_reserved() && (pod.is_reported(true) || input.placed_by_scheduler) {
        // Whatever has changed since, on the node or in the devices' status, the pod has them.
        let told = pod.condition.as_ref().map(|_| report::served(input));
        Step::new(
            Progress::Served,
            told.map_or_else(|| report::record(input), |cause| report::tell(input, cause)),
        )
    } else if pod.phase == Phase::Pending {
        told(input, serve(input, node, selectors))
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

/// Adds what the pod should hear of this step.
fn told(input: &PodInput, mut step: Step) -> Step {
    let write = match &step.progress {
        Progress::Served => report::tell(input, report::served(input)),
        Progress::Waiting(cause) if cause.reason == Reason::ClaimNotCreated && input.patient => None,
        Progress::Waiting(cause) => match time_left(input, cause) {
            Some(Duration::ZERO) => Some(Write::GiveUp {
                pod: input.needs.pod.clone(),
                cause: cause.clone(),
                at: whole_seconds(input.now),
            }),
            left => {
                step.revisit = left;
                report::tell(input, cause.clone())
            }
        },
        Progress::Idle | Progress::Working => None,
    };
    step.actions.extend(write.map(Action::from));
    step
}

/// How much longer the pod may wait. The time runs from its condition, and so outlasts a restart.
fn time_left(input: &PodInput, cause: &Cause) -> Option<Duration> {
    let pod = &input.needs.pod;
    // It is claimant's install that needs mending, so a replacement would fare no better.
    let is_spared = matches!(cause.reason, Reason::GuardMissing | Reason::NodeTaintMissing);
    let limit = input.give_up_after.filter(|_| !pod.started && !is_spared)?;
    let since = pod.condition.as_ref().filter(|condition| !condition.status)?.since;
    // `since` was rounded down to a whole second.
    let waited = Duration::try_from(input.now.duration_since(since)).unwrap_or_default();
    Some(limit.saturating_add(Duration::from_secs(1)).saturating_sub(waited))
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
        Purpose::Standalone => false,
    };
    let duplicates = needs
        .surplus
        .iter()
        .filter(|claim| claim.reserved_for.is_empty() && !claim.deleting && is_replaced(claim));
    let premise = Premise::Unchanged(ObjectKey::Pod(pod.key.clone()), Some(pod.version));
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
