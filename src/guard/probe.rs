//! Dry runs that show whether the API server really calls the webhooks. They store nothing.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::configuration::{PROBE_LABEL, Webhook};
use crate::{
    cluster::Cluster,
    controller::Handle,
    model::{ENTRY_ANNOTATION, Kind, Uid, generated_claim_name},
    wire::{EVENTS, Request},
};

/// How the leader denies a probe that came by the path that it wrote last.
pub(super) const ANSWER: &str = "the probe has reached claimant's leader";
/// The API server takes a moment to act on a configuration, so a probe is repeated for this long.
const PATIENCE: Duration = Duration::from_millis(1500);

#[derive(Debug, thiserror::Error)]
pub(super) enum ProbeError {
    #[error("the API server does not reach the guard: {0}")]
    Unreached(String),
    /// It failed before the webhook's turn, which says nothing of the guard.
    #[error("cannot probe the guard: {0}")]
    Inconclusive(String),
}

async fn repeat<E, F: Future<Output = Result<(), E>>>(probe: impl Fn() -> F) -> Result<(), E> {
    let started = Instant::now();
    loop {
        match probe().await {
            Err(_) if started.elapsed() < PATIENCE => {
                sleep(started.elapsed().max(Duration::from_millis(25))).await
            }
            outcome => return outcome,
        }
    }
}

/// Whether the API server has the configuration that we wrote last, and reaches the leader with it.
pub(super) async fn guard(cluster: &Cluster) -> Result<(), ProbeError> {
    let events = EVENTS.stable().collection(Some(cluster.namespace()));
    let event = json!({
        "apiVersion": "v1", "kind": "Event", "reason": "GuardProbe",
        "metadata": {"name": "claimant-guard-probe", "labels": {PROBE_LABEL: "true"}},
        "involvedObject": {"namespace": cluster.namespace()},
    });
    let request = Request::create(events, event).dry_run();
    repeat(|| async {
        match cluster.call(request.clone()).await.map_err(|error| error.to_string()) {
            Err(error) if error.contains(ANSWER) => Ok(()),
            Err(error) if error.contains(&Webhook::Probe.name()) => Err(ProbeError::Unreached(error)),
            Err(error) => Err(ProbeError::Inconclusive(error)),
            Ok(_) => Err(ProbeError::Unreached("it admits a probe without calling the webhook".into())),
        }
    })
    .await
}

/// Whether a claim made as the stock controller makes them gets its fixed name.
pub(super) async fn naming(handle: &Handle) -> bool {
    const POD: &str = "claimant";
    const ENTRY: &str = "probe";
    let claims = handle.apis.read().of(Kind::Claim);
    let uid = Uid::from("probe");
    let metadata = json!({
        "generateName": format!("{POD}-{ENTRY}-"),
        "annotations": {ENTRY_ANNOTATION: ENTRY},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": POD, "uid": uid, "controller": true}],
    });
    let claim = json!({"apiVersion": claims.api_version(), "kind": claims.source.kind, "metadata": metadata, "spec": {}});
    let request = Request::create(claims.collection(Some(handle.cluster.namespace())), claim).dry_run();
    let fixed = generated_claim_name(POD, ENTRY, &uid);
    let probe = || async {
        match handle.cluster.fetch::<Value>(request.clone()).await {
            Ok(claim) if claim["metadata"]["name"] == fixed.as_str() => Ok(()),
            _ => Err(()),
        }
    };
    repeat(probe).await.is_ok()
}
