//! Ends holds whose write may have been lost, by changing the claim that it was conditional on.

use std::{collections::BTreeSet, time::Duration};

use futures::{StreamExt, stream};
use tracing::info;

use super::{Handle, Stop, writer};
use crate::plan::{Reply, Write};

const INTERVAL: Duration = Duration::from_millis(500);
/// Beside the write slots, which may all be waiting on the very fault that calls for a fence.
const CONCURRENCY: usize = 8;

pub(super) async fn run(handle: Handle) -> Stop {
    // Fences that have done their part, and wait only for the watch.
    let mut done = BTreeSet::new();
    loop {
        tokio::time::timeout(INTERVAL, handle.claims_listed.notified()).await.ok();
        let due: Vec<_> =
            handle.read(|state, now| state.fences_due(now)).into_iter().map(Write::Fence).collect();
        let targets: BTreeSet<_> = due.iter().map(Write::target).collect();
        done.retain(|target| targets.contains(target));
        let open: Vec<_> = due.into_iter().filter(|fence| !done.contains(&fence.target())).collect();
        let sent = stream::iter(open)
            .map(|fence| async { (writer::send(&handle, &fence).await, { fence }.target()) });
        let mut failed = false;
        for (reply, target) in sent.buffer_unordered(CONCURRENCY).collect::<Vec<_>>().await {
            match reply {
                Reply::Written(_) | Reply::Conflict => {
                    info!(object = %target.0, version = %target.1, "fenced");
                    done.insert(target);
                }
                _ => failed = true,
            }
        }
        if failed {
            tokio::time::sleep(3 * INTERVAL).await;
        }
    }
}
