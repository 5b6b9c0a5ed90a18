//! Ends holds whose write may have been lost, by changing the claim that it was conditional on.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, interval};
use tracing::{info, warn};

use super::{Handle, Stop, writer};
use crate::{
    cluster::Raw,
    model::{Claim, ClaimKey, Kind, Version, Write},
    reconcile::Reply,
};

const INTERVAL: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// Beside the write slots, which may all be waiting on the very fault that calls for a fence.
const CONCURRENCY: usize = 32;

pub(super) async fn run(handle: Handle) -> Stop {
    // The fences that have been taken up, each with when to try it again if it has failed.
    let mut taken = BTreeMap::<(ClaimKey, Version), Option<Instant>>::new();
    let mut waiting = Vec::new();
    let mut under_way = FuturesUnordered::new();
    let mut ticks = interval(INTERVAL);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        while under_way.len() < CONCURRENCY
            && let Some(claim) = waiting.pop()
        {
            under_way.push(fence(&handle, claim));
        }
        tokio::select! {
            Some((claim, done)) = under_way.next() => {
                taken.insert(id(&claim), (!done).then(|| Instant::now() + RETRY_AFTER));
                continue;
            }
            _ = ticks.tick() => {}
            () = handle.claims_listed.notified() => {}
        }
        let due: BTreeMap<_, _> = handle
            .update(|state, now| state.fences().due(now))
            .into_iter()
            .map(|claim| (id(&claim), claim))
            .collect();
        taken.retain(|id, retry_at| due.contains_key(id) && retry_at.is_none_or(|at| Instant::now() < at));
        waiting.retain(|claim| due.contains_key(&id(claim)));
        for (id, claim) in due {
            taken.entry(id).or_insert_with(|| {
                waiting.push(claim);
                None
            });
        }
    }
}

fn id(claim: &Claim) -> (ClaimKey, Version) {
    (claim.key.clone(), claim.version)
}

/// Gives the claim back, with whether the fence has done its part and waits only for the watch.
async fn fence(handle: &Handle, claim: Arc<Claim>) -> (Arc<Claim>, bool) {
    let done = match writer::send(handle, &Write::Fence(claim.clone())).await {
        Reply::Written(_) | Reply::Conflict => {
            info!(claim = %claim.key, version = %claim.version, "fenced");
            true
        }
        Reply::Skipped => false,
        Reply::Refused(error) | Reply::Unknown(error) => {
            do_without_fence(handle, &claim, &error).await;
            false
        }
    };
    (claim, done)
}

async fn do_without_fence(handle: &Handle, claim: &Arc<Claim>, error: &str) {
    let mut devices = None;
    if let Some(unfenced) = handle.update(|state, _| state.fences().unfenced_claim(claim)) {
        let handle = handle.clone();
        devices = tokio::task::spawn_blocking(move || unfenced.devices(&handle.selectors)).await.ok();
    }
    let is_news = handle.update(|state, _| {
        if let Some(devices) = devices {
            state.fences().keep_back(claim, devices);
        }
        state.fences().note_failure(claim, error)
    });
    if is_news {
        warn!(claim = %claim.key, error, "cannot fence; its devices are kept back until its writes have ended");
        handle.report_failed_fence(claim, error);
    }
    let outlived =
        handle.update(|state, now| state.fences().has_outlived_its_writes(&claim.key, now).then_some(now));
    let Some(read_at) = outlived else { return };
    let path = handle.apis.read().of(Kind::Claim).object(Some(&claim.key.namespace), &claim.key.name);
    if let Ok(Some(live)) = handle.cluster.get::<Raw>(path).await
        && live.version() == Some(claim.version)
    {
        info!(claim = %claim.key, "no write under the hold has landed, and none can any more");
        handle.update(|state, _| state.fences().end_outlived_hold(claim, read_at));
    }
}
