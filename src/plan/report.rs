//! Builds the write that updates a pod's condition and claim statuses, if they need one.

use super::step::PodInput;
use crate::{
    fit::extended,
    model::{Cause, Claim, Condition, Name, Reason, Report, Write, digest, whole_seconds},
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
    let is_recorded = recorded.iter().all(|record| pod.recorded.contains(record));
    // An annotation that woke the pod's scheduler is not ours to take back by applying, so its absence is no goal.
    let must_wake = wake.is_some() && wake != pod.wake;
    (!is_recorded || condition.as_ref() != pod.condition.as_deref() || must_wake)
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
