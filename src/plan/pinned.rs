//! The next step for a pod that is on a node.

use std::time::Duration;

use super::{
    Action, Premise, Write, report,
    serve::serve,
    snapshot::{PodSnapshot, Progress, Step},
};
use crate::{ledger::ObjectKey, model::*, selector::Selectors};

pub(super) fn next(snapshot: &PodSnapshot, node: &NodeName, selectors: &Selectors) -> Step {
    let (needs, pod) = (&snapshot.needs, &snapshot.needs.pod);
    if pod.deleting {
        return Step::default();
    }
    if pod.entries.is_empty() && pod.extended_claim.is_none() {
        return Step::new(
            Progress::Served,
            report::unserved_extended(snapshot).and_then(|cause| report::tell(snapshot, cause)),
        );
    }
    let mut step = if needs.are_reserved() && (pod.is_reported(true) || snapshot.placed_by_scheduler) {
        // Whatever has changed since, on the node or in the devices' status, the pod has them.
        let told = pod.condition.as_ref().map(|_| report::served(snapshot));
        Step::new(
            Progress::Served,
            told.map_or_else(|| report::record(snapshot), |cause| report::tell(snapshot, cause)),
        )
    } else if pod.phase == Phase::Pending {
        told(snapshot, serve(snapshot, node, selectors))
    } else {
        // The kubelet's own resync can start a pod before we have told it anything.
        let waited = needs.are_reserved() && pod.is_reported(false);
        Step::new(
            Progress::Idle,
            if waited { report::tell(snapshot, report::served(snapshot)) } else { report::record(snapshot) },
        )
    };
    if step.actions.is_empty() {
        step.actions = tidy(snapshot, &step.progress);
    }
    step
}

/// Adds what the pod should hear of this step.
fn told(snapshot: &PodSnapshot, mut step: Step) -> Step {
    let write = match &step.progress {
        Progress::Served => report::tell(snapshot, report::served(snapshot)),
        Progress::Waiting(cause) if cause.reason == Reason::ClaimNotCreated && snapshot.patient => None,
        Progress::Waiting(cause) => match time_left(snapshot, cause) {
            Some(Duration::ZERO) => {
                Some(Write::GiveUp { pod: snapshot.needs.pod.clone(), cause: cause.clone() })
            }
            left => {
                step.revisit = left;
                report::tell(snapshot, cause.clone())
            }
        },
        Progress::Idle | Progress::Working => None,
    };
    step.actions.extend(write.map(Action::from));
    step
}

/// How much longer the pod may wait. The time runs from its condition, and so outlasts a restart.
fn time_left(snapshot: &PodSnapshot, cause: &Cause) -> Option<Duration> {
    let pod = &snapshot.needs.pod;
    // It is claimant's install that needs mending, so a replacement would fare no better.
    let is_spared = matches!(cause.reason, Reason::GuardMissing | Reason::NodeTaintMissing);
    let limit = snapshot.give_up_after.filter(|_| !pod.started && !is_spared)?;
    let since = pod.condition.as_ref().filter(|condition| !condition.status)?.since;
    // `since` was rounded down to a whole second.
    let waited = Duration::try_from(snapshot.now.duration_since(since)).unwrap_or_default();
    Some(limit.saturating_add(Duration::from_secs(1)).saturating_sub(waited))
}

/// Deletes duplicate claims and a context that has done its job.
fn tidy(snapshot: &PodSnapshot, progress: &Progress) -> Vec<Action> {
    let (needs, pod) = (&snapshot.needs, &snapshot.needs.pod);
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
    let context = snapshot
        .context
        .clone()
        .filter(|context| *progress == Progress::Served && context.owner.as_ref() == Some(&pod.uid));
    deletions.chain(context.map(|context| Write::DeleteContext(context).into())).collect()
}

/// The next step for a pod that has succeeded or failed. Its claims are released in their own turns.
pub(super) fn finish(snapshot: &PodSnapshot) -> Step {
    let (needs, pod) = (&snapshot.needs, &snapshot.needs.pod);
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
