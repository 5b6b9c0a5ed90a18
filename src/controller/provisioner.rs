//! Creates the ProvisioningRequests that are asked for, and deletes all others of ours.
//!
//! It lists them instead of watching. They are few, an autoscaler takes seconds to answer, and a list shows all that was
//! written before it, so no request is made twice because a cache is behind.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::{Handle, Stop};
use crate::{
    cluster::CallError,
    model::{NewProvisioning, ProvisioningKey, Timestamp},
    reconcile::Clock,
    wire::{self, POD_TEMPLATES, PROVISIONING_REQUESTS},
};

/// Between looks at the state. A group that fits waits for this, since its request goes first.
const TICK: Duration = Duration::from_millis(50);
/// Between lists while somebody asks for nodes.
const POLL: Duration = Duration::from_secs(1);
/// Between searches for what a crash or an earlier leader has left.
const SWEEP: Duration = Duration::from_secs(60);
const TOPIC: &str = PROVISIONING_REQUESTS.plural;

pub(super) async fn run(handle: Handle) -> Stop {
    let mut next_poll = Instant::now();
    let mut next_sweep = Instant::now();
    let mut is_failing = false;
    loop {
        sleep(TICK).await;
        if !handle.read(|state, now| state.may_request_nodes(now)) {
            continue;
        }
        for key in handle.read(|state, now| state.node_requests.to_delete(now)) {
            let result = delete(&handle, &key).await;
            note_outcome(&handle, &key, result);
        }
        let sweeps = Instant::now() >= next_sweep;
        let has_work = is_failing || !handle.read(|state, _| state.node_requests.is_idle());
        if !sweeps && (!has_work || Instant::now() < next_poll) {
            continue;
        }
        if sweeps {
            next_sweep = Instant::now() + SWEEP;
            find_leftovers(&handle).await;
        }
        is_failing = !list(&handle).await;
        let has_created = !is_failing && create_next(&handle).await;
        next_poll = Instant::now() + if has_created { Duration::ZERO } else { POLL };
    }
}

/// A template is the first part of a request to be created, and the last to be deleted.
async fn find_leftovers(handle: &Handle) {
    match handle.cluster.list_provisioning(POD_TEMPLATES, None).await {
        Ok(found) => {
            handle.health.clear(POD_TEMPLATES.plural);
            handle
                .update(|state, now| state.node_requests.note_found(found.into_iter().map(|it| it.key), now));
        }
        Err(error) => {
            handle.health.degrade_slightly(POD_TEMPLATES.plural, format!("cannot list podtemplates: {error}"))
        }
    }
}

/// Returns whether it has worked. The CRD may be installed at any time.
async fn list(handle: &Handle) -> bool {
    let list = handle
        .cluster
        .list_provisioning(PROVISIONING_REQUESTS, None)
        .await
        .map_err(|error| error.to_string());
    match &list {
        Ok(_) => handle.health.clear(TOPIC),
        Err(error) => handle
            .health
            .degrade_slightly(TOPIC, format!("cannot list {TOPIC}, so groups cannot ask for nodes: {error}")),
    }
    let has_worked = list.is_ok();
    handle.update(|state, now| state.note_requests(list, now));
    has_worked
}

/// Creates one request, so that no deletion waits for long. Returns false if none is due.
async fn create_next(handle: &Handle) -> bool {
    let inputs =
        handle.update(|state, now| state.begin_requests(Clock { now, wall: Timestamp::now(), entropy: 0 }));
    let plan = move || inputs.iter().find_map(|input| input.plan(Timestamp::now()));
    let Ok(Some(new)) = tokio::task::spawn_blocking(plan).await else { return false };
    let result = replace(handle, &new).await;
    note_outcome(handle, &new.key, result);
    true
}

async fn replace(handle: &Handle, new: &NewProvisioning) -> Result<(), CallError> {
    delete(handle, &new.key).await?;
    let creations = wire::create_provisioning(new, &handle.apis.read());
    for creation in creations {
        handle.cluster.hold_off().await;
        if !handle
            .update(|state, now| state.permission.leads(now) && state.node_requests.begin_creating(&new.key))
        {
            return Ok(());
        }
        handle.cluster.call(creation).await?;
    }
    let domain = new.attempt.domain.as_deref();
    info!(namespace = %new.key.namespace, request = %new.name, owner = %new.owner.name, domain, "asked for nodes");
    Ok(())
}

async fn delete(handle: &Handle, key: &ProvisioningKey) -> Result<(), CallError> {
    let deletions = wire::delete_provisioning(key, &handle.apis.read());
    handle.cluster.delete_all(deletions).await?;
    handle.update(|state, _| state.node_requests.note_deleted(key));
    Ok(())
}

fn note_outcome(handle: &Handle, key: &ProvisioningKey, result: Result<(), CallError>) {
    if let Err(error) = &result {
        warn!(namespace = %key.namespace, id = %key.id, %error, "cannot write a ProvisioningRequest");
    }
    if let Err(CallError::Forbidden(message)) = &result {
        handle.health.degrade_for("provision", format!("a permission is missing: {message}"), SWEEP);
    }
    handle.update(|state, now| {
        state.note_request_failure(key, result.err().map(|error| error.to_string()), now)
    });
}
