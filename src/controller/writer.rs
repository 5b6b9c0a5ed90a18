//! Carries out a step's actions, and settles each with what came of it.

use std::time::Duration;

use tracing::{debug, warn};

use super::Handle;
use crate::{
    cluster::{CallError, Raw, SLOW_WRITE_TIMEOUT},
    model::{Kind, Object, PodGroupKey, Write},
    reconcile::{Action, Reply},
    wire::{self, Detail, ProtobufWrite, Request},
};

/// How long `/readyz` names a missing permission after the last write that lacked it.
const FORBIDDEN_FOR: Duration = Duration::from_secs(30);

pub(super) async fn carry_out(handle: &Handle, actions: Vec<Action>) {
    let mut failed = false;
    for action in actions {
        handle.cluster.hold_off().await;
        let reply = match failed || !handle.read(|state, now| state.permission.leads(now)) {
            true => Reply::Skipped,
            false => attempt(handle, &action).await,
        };
        failed = !matches!(reply, Reply::Written(_));
        handle.update(|state, now| state.settle(&action.write, &reply, now));
    }
}

async fn attempt(handle: &Handle, action: &Action) -> Reply {
    let write = match read_live(handle, action).await.map(|live| action.confirmed(&live)) {
        Ok(Some(write)) => write,
        Ok(None) => return Reply::Skipped,
        Err(error) => {
            // The write itself was never sent.
            note_failure(handle, &action.write, &error);
            return Reply::Refused(error.to_string());
        }
    };
    let reply = send(handle, &write).await;
    if let Reply::Written(_) = reply {
        handle.announce(&write);
    }
    reply
}

async fn read_live(handle: &Handle, action: &Action) -> Result<Vec<Object>, CallError> {
    let mut live = Vec::new();
    for key in action.reads() {
        let path = handle.apis.read().path(&key);
        if let Some(raw) = handle.cluster.get::<Raw>(path).await? {
            let unreadable = |error| CallError::Unknown(format!("cannot decode {key}: {error}"));
            live.push(wire::decode(key.kind(), raw.json(), Detail::Serving).map_err(unreadable)?);
        }
    }
    if let Some(group) = action.reads_members_of() {
        live.extend(read_members(handle, group).await?);
    }
    Ok(live)
}

/// No selector picks a PodGroup's members, so this lists the pods of its namespace.
async fn read_members(handle: &Handle, group: &PodGroupKey) -> Result<Vec<Object>, CallError> {
    let pods = handle.apis.read().of(Kind::Pod);
    let mut members = Vec::new();
    let take = |raw: &Raw| match wire::decode_pod(raw.json(), Detail::Serving) {
        Ok(pod) if pod.group.as_ref() != Some(&group.name) => {}
        pod => members.push(pod.map(Object::Pod)),
    };
    handle.cluster.list(pods, Some(&group.namespace), take).await?;
    let unreadable = |error| CallError::Unknown(format!("cannot decode {error}"));
    members.into_iter().map(|member| member.map_err(unreadable)).collect()
}

pub(super) async fn send(handle: &Handle, write: &Write) -> Reply {
    let creates = matches!(
        write,
        Write::CreateClaim { .. } | Write::CreatePlaceholder { .. } | Write::SelectNode { context: None, .. }
    );
    // No reply can have an older version than one that was seen before its request was sent.
    let oldest_possible = match write {
        Write::CreateClaim { .. } => *handle.newest_claim.lock(),
        _ => write.target().1,
    };
    let result = exchange(handle, write).await;
    if result.as_ref().is_ok_and(|raw| raw.version().is_some_and(|version| version < oldest_possible)) {
        handle.cluster.start_over("the reply to a write shows that versions have gone backwards");
    }
    let reply = match &result {
        Ok(raw) => Reply::Written(raw.version()),
        Err(CallError::Conflict(_)) => Reply::Conflict,
        Err(CallError::NotFound(_)) if !creates => Reply::Conflict,
        Err(CallError::Throttled) => Reply::Skipped,
        Err(CallError::Unknown(error)) => Reply::Unknown(error.clone()),
        Err(error) => Reply::Refused(error.to_string()),
    };
    handle.metrics.wrote(write.operation(), &reply);
    match (&result, &reply) {
        (Ok(_), _) => handle.health.clear(write.operation()),
        (Err(error), Reply::Conflict) => {
            debug!(operation = write.operation(), object = %write.target().0, %error, "conflict")
        }
        (Err(error), _) => note_failure(handle, write, error),
    }
    reply
}

async fn exchange(handle: &Handle, write: &Write) -> Result<Raw, CallError> {
    // The first try must soon notice a dead connection, and a later one must outlast a slow webhook.
    let is_retry = handle.read(|state, _| state.outstanding.has_failed(&write.target().0));
    let send = async |request: Request| match is_retry {
        true => handle.cluster.fetch_within(SLOW_WRITE_TIMEOUT, request).await,
        false => handle.cluster.fetch(request).await,
    };
    let request = wire::encode(write, &handle.apis.read());
    let result = send(request).await;
    let Err(CallError::Invalid(_)) = result else { return result };
    let Some(in_protobuf) = ProtobufWrite::of(write, &handle.apis.read()) else { return result };
    let stored = handle.cluster.call(in_protobuf.read()).await?;
    send(in_protobuf.replace(&stored).map_err(|error| CallError::Refused(error.to_string()))?).await
}

fn note_failure(handle: &Handle, write: &Write, error: &CallError) {
    warn!(operation = write.operation(), object = %write.target().0, %error, "write failed");
    if let CallError::Forbidden(message) = error {
        handle.health.degrade_for(
            write.operation(),
            format!("a permission is missing: {message}"),
            FORBIDDEN_FOR,
        );
    }
}
