//! Tells of each decision once its write has landed: a line in the log, and events for kubectl.

use std::time::Duration;

use backon::Retryable;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tracing::{debug, info, warn};

use super::{Handle, Stop, event_queue::QueuedEvent};
use crate::{
    cluster::{CallError, retry_delays},
    ledger::{Ledger, Overdraft},
    model::{
        Cause, Claim, ClaimKey, Condition, Ending, Eviction, Nomination, ObjectKey, Placeholder, Pod, Reason,
        Report, Reservation, Timestamp, Uid, Write, printable, whole_seconds,
    },
    wire::{EVENTS, Request},
};

/// Past this many, the oldest are dropped: conditions say the same, and do not expire.
const MAX_QUEUED: usize = 10_000;
/// After a failure that may pass.
const RETRIES: usize = 3;
/// How long an event gives way to real writes.
const PATIENCE: Duration = Duration::from_secs(10);
/// Writes have paused once there has been none for this long. A busy scheduler leaves shorter gaps.
const LULL: Duration = Duration::from_millis(100);

impl Handle {
    pub(super) fn emit(&self, object: ObjectKey, uid: &Uid, warning: bool, reason: &str, message: &str) {
        let message = printable(message);
        let mut queue = self.events.queue.lock();
        if queue.len() >= MAX_QUEUED {
            queue.pop_front();
        }
        queue.push_back(QueuedEvent {
            object,
            uid: uid.clone(),
            warning,
            reason: reason.into(),
            message,
            at: Timestamp::now(),
            due: Instant::now() + PATIENCE,
        });
        self.events.queued.notify_one();
    }

    pub(super) fn announce(&self, write: &Write) {
        *self.events.last_write.lock() = Some(Instant::now());
        let object = write.target().0;
        match write {
            Write::Report { pod, report: Report { condition: Some(condition), .. } }
                if pod.condition.as_deref() != Some(condition) =>
            {
                self.announce_condition(pod, condition);
            }
            // The scheduler's own event follows, and the pod's condition names the devices.
            Write::Allocate { claim, .. } if self.is_of_gated_pod(claim) => {}
            Write::Allocate { claim, allocation, consumer } => {
                let devices: Vec<_> =
                    allocation.results().iter().map(|result| result.device_id().to_string()).collect();
                let devices = if devices.is_empty() { "no device".into() } else { devices.join(", ") };
                let kind = if consumer.is_pod_group() { "PodGroup" } else { "pod" };
                let cause = Cause::new(
                    Reason::Allocated,
                    format!("Allocated {devices} for {kind} {}.", consumer.name),
                );
                self.emit(object, &claim.uid, false, cause.reason.as_str(), &cause.message);
            }
            Write::Release { claim, leaving } => {
                let ending = Ending::of(claim, leaving);
                info!(claim = %claim.key, consumers = leaving.len(), ?ending, "released");
                let message = match ending {
                    Ending::Keep => return,
                    // Such a claim goes with its pod, so nobody would read the event.
                    _ if claim.owner.is_some() => return,
                    Ending::Deallocate => "Released its devices.",
                    Ending::AskDriver => "Asked the driver to deallocate.",
                };
                self.emit(object, &claim.uid, false, "Released", message);
            }
            Write::GiveUp { pod, cause, .. } => {
                warn!(pod = %pod.key, reason = %cause.reason, detail = cause.message, "gave up");
                self.emit(object, &pod.uid, true, "GaveUp", &cause.message);
            }
            Write::Ungate { pod, placed: Some(placed), .. } => {
                info!(pod = %pod.key, node = %placed.node, "placed")
            }
            Write::Ungate { pod, .. } => info!(pod = %pod.key, "ungated"),
            Write::CreatePlaceholder { placeholder, .. } | Write::UpdatePlaceholder { placeholder, .. }
                if let Some(reservation) =
                    placeholder.nomination.as_ref().and_then(|it| it.reservation.as_ref()) =>
            {
                let Reservation { namespace, group, places, take_down, .. } = &**reservation;
                let group = printable(&group.to_string());
                let take_down = take_down.as_ref().map(|take_down| take_down.purpose);
                info!(%namespace, group, places = places.len(), ?take_down, "reserved");
            }
            Write::Evict { pod, why: Eviction::TakeDown(purpose), dry_run: false } => {
                info!(pod = %pod.key, ?purpose, "taken down");
                self.metrics.take_downs.inc();
                self.emit(object, &pod.uid, true, "GroupRestarted", purpose.message());
            }
            Write::Evict { pod, why: Eviction::Move { to, beneficiary }, dry_run: false } => {
                info!(pod = %pod.key, %to, %beneficiary, "moved");
                self.metrics.moves.inc();
                let whom = match beneficiary.namespace == pod.key.namespace {
                    true => format!("pod {}", beneficiary.name),
                    false => "a pod in another namespace".into(),
                };
                let message = format!(
                    "Evicted to make room for {whom}. A place on node {to} is kept for the pod that replaces it."
                );
                self.emit(object, &pod.uid, false, "Moved", &message);
            }
            Write::CreatePlaceholder {
                placeholder: Placeholder { pod, nomination: Some(nomination), .. },
                ..
            } => {
                let Nomination { means, pods, victims, .. } = &**nomination;
                info!(%pod, ?means, pods = pods.len(), victims = victims.len(), "nominated");
            }
            Write::Evict { pod, why: Eviction::Preemption(preemptor), dry_run: false } => {
                info!(pod = %pod.key, %preemptor, "evicted");
                self.metrics.evictions.inc();
                let whom = match preemptor.namespace == pod.key.namespace {
                    true => format!("pod {}, which has a higher priority", preemptor.name),
                    false => "a pod of higher priority in another namespace".into(),
                };
                self.emit(object, &pod.uid, true, "Preempted", &format!("Evicted to make room for {whom}."));
            }
            Write::UpdatePlaceholder {
                claim,
                placeholder: Placeholder { pod, nomination: Some(new), .. },
            } => {
                let known =
                    claim.placeholder().and_then(|it| it.nomination.as_ref()).map_or(&[][..], |it| &it.loans);
                for loan in new.loans.iter().filter(|loan| !known.contains(loan)) {
                    info!(pod = %loan.key(), saver = %pod, node = %loan.node, until = %loan.until, "lent");
                    self.metrics.loans.inc();
                    let message = format!(
                        "It may use devices on node {} that are saved for another pod, and must be gone by {}.",
                        loan.node, loan.until
                    );
                    self.emit(ObjectKey::Pod(loan.key()), &loan.uid, false, "Backfilled", &message);
                }
            }
            Write::EndLoan { pod, dry_run: false } => {
                info!(pod = %pod.key, "loan ended");
                let message = "Deleted, since it has borrowed devices that are saved for another pod, and its time is up.";
                self.emit(object, &pod.uid, true, "LoanEnded", message);
            }
            Write::Bind { pod, node } => info!(pod = %pod.key, %node, "bound"),
            Write::Kueue(write) => self.announce_to_kueue(write),
            _ => debug!(operation = write.operation(), %object, "written"),
        }
    }

    fn is_of_gated_pod(&self, claim: &Claim) -> bool {
        self.read(|state, _| state.ledger.owner_of(claim).is_some_and(|pod| pod.unbound().has_our_gate))
    }

    fn announce_condition(&self, pod: &Pod, condition: &Condition) {
        let Condition { status, reason, message, .. } = condition;
        let node = pod.node.as_deref().unwrap_or_default();
        info!(pod = %pod.key, node, %reason, detail = message, "{}", if *status { "served" } else { "waiting" });
        if *status
            && let Some(waited) =
                self.read(|state, now| Some(now.saturating_sub(state.backlog.serving_since(&pod.key)?)))
        {
            self.metrics.time_to_serve.observe(waited.as_secs_f64());
        }
        let never_waited = *status && pod.condition.is_none() && pod.unbound().has_our_gate;
        if never_waited || pod.condition.as_ref().is_some_and(|old| old.reason == *reason) {
            return;
        }
        if let Some((workload, uid)) = workload_that_shares(pod, reason) {
            let message = if *status { "Its group has its devices." } else { message };
            if self.events.is_news(uid, reason) {
                self.emit(workload, uid, !status, reason, message);
            }
            return;
        }
        let emit = |warning, reason: &str| {
            self.emit(ObjectKey::Pod(pod.key.clone()), &pod.uid, warning, reason, message)
        };
        emit(!status && reason != Reason::LeftToScheduler.as_str(), reason);
        // The stock controller's name for these, which users' alerts may know.
        if [Reason::TemplateNotFound, Reason::ClaimCreationFailed]
            .iter()
            .any(|known| known.as_str() == reason)
        {
            emit(true, "FailedResourceClaimCreation");
        }
    }

    pub(super) fn report_failed_fence(&self, claim: &Claim, error: &str) {
        let message =
            format!("Devices are kept back for this claim, because claimant cannot annotate it: {error}");
        let cause = Cause::new(Reason::WriteRefused, message);
        self.emit(ObjectKey::Claim(claim.key.clone()), &claim.uid, true, "FenceFailed", &cause.message);
    }

    /// Reports, and no more: the pods may be running on the device.
    pub(super) fn report_overlap(&self, overlap: &Overdraft, ledger: &Ledger) {
        let holders: Vec<_> = overlap.holders.iter().map(ClaimKey::to_string).collect();
        warn!(%overlap, claims = holders.join(", "), "overlap");
        let message = format!("Among {} claims, {overlap}. Delete the pods of one of them.", holders.len());
        for claim in overlap.holders.iter().filter_map(|key| ledger.claim(key)) {
            self.emit(ObjectKey::Claim(claim.key.clone()), &claim.uid, true, "DeviceOverlap", &message);
        }
    }
}

/// The workload of a gated member of a group, if the reason is one that all members have and that is no fault.
fn workload_that_shares<'a>(pod: &'a Pod, reason: &str) -> Option<(ObjectKey, &'a Uid)> {
    use Reason::*;
    let of_room = [DevicesInUse, InsufficientResources, QuotaExceeded, SavingUp, WaitingForVictims];
    let mut shared = of_room.into_iter().chain([Allocated, GroupBackOff, GroupIncomplete]);
    let is_shared =
        pod.unbound().has_our_gate && pod.membership().is_some() && shared.any(|it| it.as_str() == reason);
    let maker = pod.maker().filter(|maker| is_shared && !maker.uid.is_empty())?;
    Some((ObjectKey::Workload(maker.workload(&pod.key.namespace)?), &maker.uid))
}

pub(super) async fn run(handle: Handle) -> Stop {
    loop {
        let Some(event) = handle.events.queue.lock().pop_front() else {
            handle.events.queued.notified().await;
            continue;
        };
        while is_writing(&handle) && Instant::now() < event.due {
            sleep(LULL).await;
        }
        let record = async || {
            handle.cluster.hold_off().await;
            handle.cluster.call(creation(&handle, &event)).await
        };
        // Its name is fixed, so a repeat of one that has landed is a conflict.
        let may_pass = |error: &CallError| matches!(error, CallError::Throttled | CallError::Unknown(_));
        if let Err(error) = record.retry(retry_delays().take(RETRIES)).when(may_pass).await
            && !matches!(error, CallError::Conflict(_))
        {
            warn!(object = %event.object, %error, "cannot record an event");
        }
    }
}

fn is_writing(handle: &Handle) -> bool {
    handle.write_slots.available_permits() < handle.max_writes as usize
        || handle.events.last_write.lock().is_some_and(|at| at.elapsed() < LULL)
}

fn creation(handle: &Handle, event: &QueuedEvent) -> Request {
    let (namespace, name) = event.object.path();
    let resource = handle.apis.read().of(event.object.kind());
    let at = whole_seconds(event.at);
    let body = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": format!("{}.{:x}", &name[..name.floor_char_boundary(200)], event.at.as_nanosecond())},
        "involvedObject": {
            "apiVersion": resource.api_version(), "kind": resource.source.kind, "namespace": namespace, "name": name, "uid": event.uid,
        },
        "type": if event.warning { "Warning" } else { "Normal" },
        "reason": event.reason,
        "message": event.message,
        "source": {"component": "claimant"},
        "firstTimestamp": at,
        "lastTimestamp": at,
        "count": 1,
    });
    Request::create(EVENTS.stable().collection(namespace), body)
}
