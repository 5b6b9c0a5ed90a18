//! Tells the holders of a device that it is tainted or gone.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::time::sleep;
use tracing::warn;

use super::{Stop, handle::Handle, writer};
use crate::{
    claims::{BrokenDevice, DeviceHealth, Problem},
    ledger::Ledger,
    model::{Claim, ObjectKey, Pod, Uid, Write, printable},
    reconcile::{Reply, State},
};

const INTERVAL: Duration = Duration::from_secs(2);
/// Each look goes through every claim. On a large cluster the pause grows to this multiple of its time.
const PAUSE_FACTOR: u32 = 200;

/// Who has been told of what: a claim or a pod, by its UID.
type Told = HashSet<(Uid, BrokenDevice)>;

pub(super) async fn run(handle: Handle) -> Stop {
    let mut told = Told::new();
    let mut seen = None;
    let mut pause = INTERVAL;
    loop {
        sleep(pause).await;
        let is_due = |state: &State, now| {
            state.permission.leads(now)
                && state.listed.suffice_to_serve()
                && seen != Some(state.ledger.cursor())
        };
        if !handle.read(is_due) {
            continue;
        }
        let ledger = handle.ledger();
        seen = Some(ledger.cursor());
        let started = Instant::now();
        let scanner = handle.clone();
        let found =
            tokio::task::spawn_blocking(move || broken_claims(&scanner, &ledger)).await.unwrap_or_default();
        pause = INTERVAL.max(started.elapsed() * PAUSE_FACTOR).min(15 * INTERVAL);
        told = tell(&handle, &found, &told);
        for (claim, broken) in found {
            // Nobody may join such a claim, so nobody would ever leave it and so release it.
            let is_stuck = claim.reserved_for.is_empty()
                && claim.has_finalizer()
                && claim.unreadable.is_none()
                && handle.read(|state, _| state.ledger.pods_given(&claim.key).next().is_none());
            if is_stuck && broken.iter().any(BrokenDevice::is_unusable) && !release(&handle, claim).await {
                seen = None;
            }
        }
    }
}

fn broken_claims(handle: &Handle, ledger: &Ledger) -> Vec<(Arc<Claim>, Vec<BrokenDevice>)> {
    let settings = handle.read(|state, _| state.settings.clone());
    let health = DeviceHealth::new(ledger, &handle.selectors);
    let served = health
        .broken_claims()
        .filter(|(claim, _)| ledger.own_placeholder(claim).is_none() && settings.serves_claim(claim, ledger));
    served.map(|(claim, broken)| (claim.clone(), broken)).collect()
}

/// Gives an event to each claim and consumer that has not had it. Returns all who have by now.
fn tell(handle: &Handle, found: &[(Arc<Claim>, Vec<BrokenDevice>)], before: &Told) -> Told {
    let ledger = handle.ledger();
    let mut told = Told::new();
    for (claim, devices) in found {
        let pods = claim.reserved_for.iter().filter(|consumer| consumer.is_pod());
        let pods = pods.map(|pod| (ObjectKey::Pod(claim.pod_key(&pod.name)), &pod.uid));
        let is_member = |pod: &&Arc<Pod>| {
            pod.node.is_some() && !pod.is_done() && !claim.lists(pod) && claim.is_reserved_for(pod)
        };
        let members = ledger.pods_naming(&claim.key).filter(is_member);
        let members = members.map(|pod| (ObjectKey::Pod(pod.key.clone()), &pod.uid));
        for (object, uid) in pods.chain(members).chain([(ObjectKey::Claim(claim.key.clone()), &claim.uid)]) {
            for broken in devices {
                let news = (uid.clone(), broken.clone());
                if !before.contains(&news) && !told.contains(&news) {
                    let reason = if broken.problem == Problem::Gone { "DeviceGone" } else { "DeviceTainted" };
                    let message = format!("In ResourceClaim {}, {broken}.", claim.key.name);
                    warn!(%object, detail = printable(&message), "a device in use is broken");
                    handle.emit(object.clone(), uid, true, reason, &message);
                }
                told.insert(news);
            }
        }
    }
    told
}

/// Returns false if it is to be tried again.
async fn release(handle: &Handle, claim: Arc<Claim>) -> bool {
    let write = Write::Release { claim, leaving: Vec::new() };
    let is_written = matches!(writer::send(handle, &write).await, Reply::Written(_));
    if is_written {
        handle.announce(&write);
    }
    is_written
}
