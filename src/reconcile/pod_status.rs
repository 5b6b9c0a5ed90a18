//! Builds the writes to a pod's status: our condition, the mark for autoscalers, and the names of its generated claims.
//!
//! Each function returns a write only if the status differs, so a pod whose status is right costs none.

use std::time::Duration;

use super::{
    Action,
    group::{
        to_come::{was_told_of_lapse, with_lapse},
        turn::NOT_RESTARTED,
    },
    step::{PodInput, Progress, Step},
};
use crate::{
    claims::extended,
    ledger::NodeView,
    model::{
        Cause, Claim, Condition, Name, NodeName, Pod, Reason, Report, Write, abridged, digest, time_between,
        whole_seconds,
    },
    scheduler::is_lack_of_room,
};

/// The write that makes the pod's status say this, unless it already does.
pub(super) fn set_condition(input: &PodInput, cause: Cause) -> Option<Write> {
    set_condition_and_nominate(input, cause, None)
}

/// The same, and it also names the node in `status.nominatedNodeName`. That waits until the pod's claims exist, since
/// cluster-autoscaler stops at a nominated pod whose claims it cannot find.
pub(super) fn set_condition_and_nominate(
    input: &PodInput,
    cause: Cause,
    node: Option<&NodeName>,
) -> Option<Write> {
    let pod = &input.needs.pod;
    let status = cause.reason == Reason::Allocated;
    let unchanged = pod.condition.as_ref().filter(|condition| condition.status == status);
    let since = unchanged.map_or_else(|| whole_seconds(input.now), |condition| condition.since);
    // The value changes whenever the pod has been given something else, and wakes the kubelet again.
    let claims = input.needs.claims().map(|claim| &*claim.uid);
    let wake = status.then(|| digest(claims.chain([cause.message.as_str()])));
    let condition = Condition { status, reason: cause.reason.as_str().into(), message: cause.message, since };
    let nominated = node.filter(|_| pod.unbound().has_our_gate && input.needs.has_all_claims());
    update(input, Some(condition), wake, nominated)
}

/// The write that corrects the names of the pod's claims, and nothing else.
pub(super) fn record_claims(input: &PodInput) -> Option<Write> {
    let pod = &input.needs.pod;
    update(input, pod.condition.as_deref().cloned(), pod.wake.clone(), None)
}

/// The write that takes back what the pod was told.
pub(super) fn clear_condition(input: &PodInput) -> Option<Write> {
    input.needs.pod.condition.as_ref().and_then(|_| update(input, None, None, None))
}

fn update(
    input: &PodInput,
    condition: Option<Condition>,
    wake: Option<Name>,
    nominated: Option<&NodeName>,
) -> Option<Write> {
    let pod = &input.needs.pod;
    let recorded = input.needs.records();
    // An annotation that woke the pod's scheduler is not ours to take back by applying, so its absence is no goal.
    let must_wake = wake.is_some() && wake != pod.wake;
    let must_nominate = nominated.is_some_and(|node| pod.unbound().nominated.as_ref() != Some(node));
    let differs = !input.needs.are_recorded() || condition.as_ref() != pod.condition.as_deref();
    let marked = change_of_mark(input, condition.as_ref());
    let is_due = differs || must_wake || must_nominate || marked.is_some();
    // The names of several claims are applied, and the mark is patched, so it has to follow in a write of its own.
    let marked = marked.filter(|_| pod.templates().count() < 2 || !differs);
    let report = Report { condition, recorded, wake, nominated: nominated.cloned(), marked };
    is_due.then(|| Write::Report { pod: pod.clone(), report })
}

/// Whether the pod is to be marked unschedulable beside this condition, unless it is as it should be. Once our gate is
/// gone, `PodScheduled` is its scheduler's.
fn change_of_mark(input: &PodInput, condition: Option<&Condition>) -> Option<bool> {
    let pod = &input.needs.pod;
    let waits = condition.is_some_and(|it| !it.status && it.reason != Reason::LeftToScheduler.as_str());
    let is_wanted = waits && input.wait.wants_node && !input.wait.has_victims();
    (pod.unbound().has_our_gate && is_wanted != pod.is_marked).then_some(is_wanted)
}

/// What to tell a pod that has its devices: each claim, with the devices in it.
pub(super) fn allocated(input: &PodInput, view: Option<&NodeView>) -> Cause {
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
        let is_counted = !input.needs.pod.containers.is_empty() && input.needs.pod.node.is_none();
        sentences.push(
            if is_counted {
                "The node has room for the pod's extended resources."
            } else {
                "The pod needs no claim."
            }
            .into(),
        );
    }
    sentences.extend(unserved_extended(&input.needs.pod, view).map(|cause| cause.message));
    let message = sentences.join(" ");
    let keeps_lapse = input.needs.pod.is_reported(true) && was_told_of_lapse(&input.needs.pod);
    Cause::new(Reason::Allocated, if keeps_lapse { with_lapse(&message) } else { message })
}

/// What to tell a bound pod that has no claim for an extended resource. The kubelet starts such a pod at once, so
/// allocating for it would only waste a device.
pub(super) fn unserved_extended(pod: &Pod, view: Option<&NodeView>) -> Option<Cause> {
    let resource =
        extended::first_backed(pod, view?).filter(|_| pod.node.is_some() && pod.extended_claim.is_none())?;
    let message = format!(
        "The pod starts without {resource}: DRA can back an extended resource only before the pod is on a node. \
         Use a ResourceClaim, or bind the pod through claimant."
    );
    Some(Cause::new(Reason::ExtendedResourceUnserved, message))
}

/// If the step leaves the pod waiting, adds the write that says why, or that fails the pod once it has waited too long.
pub(super) fn with_wait_reported(input: &PodInput, mut step: Step) -> Step {
    let Progress::Waiting(cause) = &mut step.progress else { return step };
    match (&input.wait.awaited, &input.wait.no_victims) {
        _ if cause.reason == Reason::ClaimNotCreated && input.wait.is_brief => return step,
        _ if !is_lack_of_room(cause.reason) => {}
        (Some(awaited), _) => *cause = awaited.clone(),
        (None, Some(why)) => {
            let own = abridged(&cause.message, Cause::MAX_BYTES * 2 / 3);
            *cause = Cause::new(cause.reason, format!("{own} {}", why.message));
        }
        (None, None) => {}
    }
    let has_no_place = is_lack_of_room(cause.reason) || cause.reason == Reason::NotBoundInTime;
    if let Some(why) =
        input.wait.not_restarted.as_ref().filter(|why| has_no_place && !cause.message.contains(&why.message))
    {
        let own = cause.message.split(NOT_RESTARTED).next().unwrap_or_default().trim_end();
        *cause = Cause::new(
            cause.reason,
            format!(
                "{} {}",
                abridged(own, Cause::MAX_BYTES / 2),
                abridged(&why.message, Cause::MAX_BYTES / 2 - 8)
            ),
        );
    }
    let write = match time_left(input, cause) {
        Some(Duration::ZERO) => Some(give_up(input, cause)),
        left => {
            step.revisit = left;
            set_condition(input, cause.clone())
        }
    };
    step.actions.extend(write.map(Action::from));
    step
}

/// The write that marks the pod as failed.
pub(super) fn give_up(input: &PodInput, cause: &Cause) -> Write {
    Write::GiveUp { pod: input.needs.pod.clone(), cause: cause.clone(), at: whole_seconds(input.now) }
}

/// How much longer the pod may wait. The time runs from its condition, and so outlasts a restart.
fn time_left(input: &PodInput, cause: &Cause) -> Option<Duration> {
    let pod = &input.needs.pod;
    // It is claimant's install that needs mending, so a replacement would fare no better. A nominee would lose its devices.
    let is_spared = matches!(cause.reason, Reason::GuardMissing | Reason::NodeTaintMissing)
        || input.wait.awaited.is_some();
    let limit =
        input.wait.give_up_after.filter(|_| !pod.started && !pod.unbound().is_gated() && !is_spared)?;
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
