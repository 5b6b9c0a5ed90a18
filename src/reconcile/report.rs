//! Builds the write that updates a pod's condition and claim statuses, if they need one.

use std::time::Duration;

use super::{
    Action,
    nomination::is_lack_of_room,
    step::{PodInput, Progress, Step},
};
use crate::{
    claims::extended,
    model::{
        Cause, Claim, Condition, Name, Reason, Report, Write, abridged, digest, time_between, whole_seconds,
    },
};

/// The write that makes the pod's status say this, unless it already does.
pub(super) fn tell(input: &PodInput, cause: Cause) -> Option<Write> {
    let pod = &input.needs.pod;
    let status = cause.reason == Reason::Allocated;
    let unchanged = pod.condition.as_ref().filter(|condition| condition.status == status);
    let since = unchanged.map_or_else(|| whole_seconds(input.now), |condition| condition.since);
    // The value changes whenever the pod has been given something else, and wakes the kubelet again.
    let claims = input.needs.claims().map(|claim| &*claim.uid);
    let wake = status.then(|| digest(claims.chain([cause.message.as_str()])));
    let condition = Condition { status, reason: cause.reason.as_str().into(), message: cause.message, since };
    update(input, Some(condition), wake)
}

/// The write that corrects the names of the pod's claims, and nothing else.
pub(super) fn record(input: &PodInput) -> Option<Write> {
    let pod = &input.needs.pod;
    update(input, pod.condition.as_deref().cloned(), pod.wake.clone())
}

/// The write that takes back what the pod was told.
pub(super) fn retract(input: &PodInput) -> Option<Write> {
    input.needs.pod.condition.as_ref().and_then(|_| update(input, None, None))
}

fn update(input: &PodInput, condition: Option<Condition>, wake: Option<Name>) -> Option<Write> {
    let pod = &input.needs.pod;
    let recorded = input.needs.records();
    // An annotation that woke the pod's scheduler is not ours to take back by applying, so its absence is no goal.
    let must_wake = wake.is_some() && wake != pod.wake;
    (!input.needs.are_recorded() || condition.as_ref() != pod.condition.as_deref() || must_wake)
        .then(|| Write::Report { pod: pod.clone(), report: Report { condition, recorded, wake } })
}

/// Names each claim with its devices.
pub(super) fn served(input: &PodInput) -> Cause {
    let describe = |claim: &std::sync::Arc<Claim>| {
        let results = claim.allocation.iter().flat_map(|allocation| allocation.results());
        let devices: Vec<_> = results.map(|result| result.device_id().to_string()).collect();
        match &devices[..] {
            [] => format!("ResourceClaim {} is reserved.", claim.key.name),
            _ => format!("ResourceClaim {} has {}.", claim.key.name, devices.join(", ")),
        }
    };
    let mut sentences: Vec<_> = input.needs.claims().map(describe).collect();
    if sentences.is_empty() {
        sentences.push("The pod needs no claim.".into());
    }
    sentences.extend(unserved_extended(input).map(|cause| cause.message));
    Cause::new(Reason::Allocated, sentences.join(" "))
}

/// The kubelet starts such a pod at once, so allocating for it would only waste a device.
pub(super) fn unserved_extended(input: &PodInput) -> Option<Cause> {
    let pod = &input.needs.pod;
    let resource = extended::first_backed(pod, input.view()?)
        .filter(|_| pod.node.is_some() && pod.extended_claim.is_none())?;
    let message = format!(
        "The pod starts without {resource}: DRA can back an extended resource only before the pod is on a node. \
         Use a ResourceClaim, or bind the pod through claimant."
    );
    Some(Cause::new(Reason::ExtendedResourceUnserved, message))
}

/// Adds what the pod should hear of this step.
pub(super) fn told(input: &PodInput, mut step: Step) -> Step {
    if let Progress::Waiting(cause) = &mut step.progress
        && is_lack_of_room(cause.reason)
    {
        let with_why = |why: &Cause| {
            Cause::new(
                cause.reason,
                format!("{} {}", abridged(&cause.message, Cause::MAX_BYTES * 2 / 3), why.message),
            )
        };
        *cause = input
            .awaited
            .clone()
            .or_else(|| input.no_victims.as_ref().map(with_why))
            .unwrap_or_else(|| cause.clone());
    }
    let write = match &step.progress {
        Progress::Served => tell(input, served(input)),
        Progress::Waiting(cause) if cause.reason == Reason::ClaimNotCreated && input.patient => None,
        Progress::Waiting(cause) => match time_left(input, cause) {
            Some(Duration::ZERO) => Some(Write::GiveUp {
                pod: input.needs.pod.clone(),
                cause: cause.clone(),
                at: whole_seconds(input.now),
            }),
            left => {
                step.revisit = left;
                tell(input, cause.clone())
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
    // It is claimant's install that needs mending, so a replacement would fare no better. A nominee would lose its devices.
    let is_spared =
        matches!(cause.reason, Reason::GuardMissing | Reason::NodeTaintMissing) || input.awaited.is_some();
    let limit = input.give_up_after.filter(|_| !pod.started && !pod.unbound().is_gated() && !is_spared)?;
    time_left_of(limit, input)
}

/// What is left of `limit`, since the pod was first told that it waits.
pub(super) fn time_left_of(limit: Duration, input: &PodInput) -> Option<Duration> {
    let pod = &input.needs.pod;
    let since = pod.condition.as_ref().filter(|condition| !condition.status)?.since;
    // `since` was rounded down to a whole second.
    let waited = time_between(since, input.now);
    Some(limit.saturating_add(Duration::from_secs(1)).saturating_sub(waited))
}
