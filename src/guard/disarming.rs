//! Takes the guard out of the API server's way, without letting a device be given twice.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::{
    Guard,
    configuration::{MUTATING, VALIDATING},
    registration::is_namespace_going,
};
use crate::{
    cluster::{CallError, retry_delays},
    controller::{Handle, Leadership, Stop},
    reconcile::{FenceScope, REQUEST_LIFETIME},
};

/// How long other allocators' caches get to show our last allocation.
const CACHE_LAG: Duration = Duration::from_secs(1);
/// Within the 30 s that the kubelet gives a pod to stop.
const STOP_PATIENCE: Duration = Duration::from_secs(24);

/// Ends every hold, and then removes the rules. Only the holder of the Lease does, after a takeover.
pub(super) async fn disarm(handle: &Handle, why: &str) -> Result<(), CallError> {
    let cluster = &handle.cluster;
    let stored = VALIDATING.read(cluster).await?;
    if !stored.is_armed() {
        return remove_webhooks_if_uninstalled(handle).await;
    }
    handle.update(|state, _| state.permission.set_draining(true));
    // If the claims cannot even be listed, time alone shows that no write is under way.
    timeout(REQUEST_LIFETIME, handle.until(|state, now| state.permission.is_drained(&state.ledger, now)))
        .await
        .ok();
    sleep(CACHE_LAG).await;
    let outcome = remove_rules(handle).await;
    handle.update(|state, _| state.permission.set_draining(false));
    outcome?;
    warn!(why, "disarmed the guard, so that other allocators can go on");
    remove_webhooks_if_uninstalled(handle).await
}

async fn remove_rules(handle: &Handle) -> Result<(), CallError> {
    for configuration in [&VALIDATING, &MUTATING] {
        // The write is conditional on this version, which a later leader changes before it allocates.
        let stored = configuration.read(&handle.cluster).await?;
        ensure_leading(handle)?;
        configuration.remove_rules(&handle.cluster, stored).await?;
        handle.metrics.set_guard_armed(false);
    }
    Ok(())
}

fn ensure_leading(handle: &Handle) -> Result<(), CallError> {
    let leads = handle.read(|state, now| state.permission.leads(now));
    leads.then_some(()).ok_or_else(|| CallError::Refused("this replica no longer holds the Lease".into()))
}

async fn remove_webhooks_if_uninstalled(handle: &Handle) -> Result<(), CallError> {
    if is_namespace_going(&handle.cluster).await {
        for configuration in [&VALIDATING, &MUTATING] {
            configuration.delete(&handle.cluster).await?;
        }
    }
    Ok(())
}

/// Disarms, and leaves not even the probe's rule. Retries until that is done or is forbidden.
async fn disarm_for_good(handle: &Handle, why: &str) {
    for delay in retry_delays() {
        let disarming = async {
            disarm(handle, why).await?;
            remove_rules(handle).await
        };
        match disarming.await {
            Ok(()) => return,
            Err(error @ CallError::Forbidden(_)) => return warn!(%error, "cannot disarm the guard"),
            Err(error) => warn!(%error, "cannot disarm the guard; trying again"),
        }
        sleep(delay).await;
    }
}

/// For a replica without the guard: disarms what replicas with one have left, as when the install is
/// switched to the variant without webhooks. Nobody would answer those webhooks.
pub async fn disarm_leftover(handle: Handle) -> Stop {
    handle.until_leading().await;
    for delay in retry_delays() {
        match VALIDATING.read(&handle.cluster).await {
            Ok(stored) if stored.has_rules() && stored.belongs_to(handle.cluster.namespace()) => {
                disarm_for_good(&handle, "claimant now runs without it").await;
                break;
            }
            Ok(_) | Err(CallError::Forbidden(_)) => break,
            Err(_) => sleep(delay).await,
        }
    }
    std::future::pending().await
}

impl Guard {
    /// Hands the Lease to another replica. If there is none, disarms, since nobody will answer.
    pub async fn stop(&self, leadership: &Leadership) {
        self.stopping.cancel();
        self.handle.update(|state, _| state.permission.stop_allocating());
        if timeout(STOP_PATIENCE, self.hand_over_or_disarm(leadership)).await.is_err() {
            warn!("stopping without a successor, and the guard may still be armed");
        }
    }

    async fn hand_over_or_disarm(&self, leadership: &Leadership) {
        let handle = &self.handle;
        match VALIDATING.read(&handle.cluster).await {
            Ok(stored) if !stored.has_rules() => return,
            // The install is being removed.
            Err(CallError::Forbidden(_)) => return,
            _ => {}
        }
        // If we come to lead again, the ledger lacks what another leader may have admitted meanwhile.
        handle.update(|state, _| state.permission.set_draining(true));
        let has_no_successor = ensure_leading(handle).is_ok() && is_namespace_going(&handle.cluster).await;
        if has_no_successor || leadership.hand_over_or_take_back().await {
            info!("this is the last replica");
            handle.update(|state, _| state.permission.take_over(FenceScope::WithFinalizer));
            disarm_for_good(handle, "the last replica is stopping").await;
        }
    }
}
