//! Keeps the webhooks registered, and lets the leader allocate only while the guard is in force.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{info, warn};

use super::{
    Endpoint, Guard,
    configuration::{Configuration, MUTATING, NAME, VALIDATING},
    probe,
};
use crate::{
    cluster::{CallError, Leader},
    controller::{Handle, Stop},
    model::{Cause, Reason},
    wire::{Request, Source},
};

const TOPIC: &str = "webhooks";
const INTERVAL: Duration = Duration::from_secs(1);
/// The API server takes a moment to act on a configuration, so a probe gets several tries.
const PROBE_DELAYS: [Duration; 4] =
    [Duration::ZERO, Duration::from_millis(50), Duration::from_millis(150), Duration::from_millis(400)];
/// How long the guard may be out of force before waiting pods are told.
const GRACE: Duration = Duration::from_secs(5);
/// How long a naming webhook that does not work is left alone.
const NAMING_RETRY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Found {
    Right,
    Mended,
    Missing,
}

struct Keeper {
    guard: Arc<Guard>,
    handle: Handle,
    in_force: bool,
    failing_since: Option<Instant>,
    /// When to probe the naming webhook, unless it is known to work.
    naming_due: Option<Instant>,
}

pub(super) fn keep(guard: Arc<Guard>) -> impl Future<Output = Stop> {
    let handle = guard.handle.clone();
    handle.metrics.set_guard_in_force(false);
    // In a cluster the API server calls only ready pods, so readiness cannot wait for the webhooks.
    if let Endpoint::Url(_) = guard.endpoint {
        handle.health.starting(TOPIC, "the webhooks are not registered yet");
    }
    Keeper { guard, handle, in_force: false, failing_since: None, naming_due: Some(Instant::now()) }.run()
}

impl Keeper {
    async fn run(mut self) -> Stop {
        let mut leader = self.handle.leader.subscribe();
        loop {
            let (role, next) = (*leader.borrow_and_update(), Instant::now() + INTERVAL);
            let Some(trust) = self.guard.trust().filter(|_| self.handle.read(|state, _| state.is_synced()))
            else {
                sleep(INTERVAL / 20).await;
                continue;
            };
            match role {
                Leader::Us => self.lead(&trust.bundle, next).await,
                Leader::Other(_) => self.stand_by().await,
                Leader::Nobody => {}
            }
            timeout_at(next, leader.changed()).await.ok();
        }
    }

    async fn stand_by(&self) {
        if self.handle.health.has(TOPIC)
            && let Ok(Some(configuration)) = self.handle.cluster.get::<Value>(VALIDATING.path()).await
            && configuration["webhooks"][0]["rules"].is_array()
        {
            self.handle.health.clear(TOPIC);
        }
    }

    async fn lead(&mut self, bundle: &str, until: Instant) {
        let naming = self.register(&MUTATING, bundle).await;
        match self.register(&VALIDATING, bundle).await {
            Ok(Found::Right) => {}
            // Not before the write has landed, or pods would stop being told what is wrong.
            Ok(Found::Mended) => self.shut(None),
            Ok(Found::Missing) => {
                self.check_naming(naming).await;
                return self.shut(Some(format!(
                    "ValidatingWebhookConfiguration {NAME} is gone, so devices cannot be allocated safely. \
                     To restore it, apply claimant's manifests or upgrade its Helm release again."
                )));
            }
            Err(error) => {
                let problem = format!("cannot register the webhooks: {error}");
                self.handle.health.set(TOPIC, problem.clone());
                return self.fail(&problem);
            }
        }
        self.check_naming(naming).await;
        self.handle.health.clear(TOPIC);
        while !self.in_force && Instant::now() < until {
            match probe::subject(&self.handle) {
                Some(_) => return self.prove().await,
                None => {
                    self.failing_since = None;
                    timeout_at(until, self.handle.changed.notified()).await.ok();
                    sleep(Duration::from_millis(5)).await;
                }
            }
        }
    }

    async fn prove(&mut self) {
        let mut failure = String::new();
        for delay in PROBE_DELAYS {
            sleep(delay).await;
            let Some(claim) = probe::subject(&self.handle) else { return };
            if let Err(error) = probe::allocation(&self.handle, &claim).await {
                failure = error;
                continue;
            }
            info!("the guard is in force");
            (self.in_force, self.failing_since) = (true, None);
            self.handle.metrics.set_guard_in_force(true);
            return self.handle.update(|state, _| state.open_gate());
        }
        warn!(error = failure, "the guard is not in force");
        self.fail(&failure);
    }

    /// A guard that is in force stays so through a failed look at its configuration.
    fn fail(&mut self, error: &str) {
        if !self.in_force && self.failing_since.get_or_insert_with(Instant::now).elapsed() >= GRACE {
            self.shut(Some(format!("claimant allocates nothing while its guard is not in force: {error}")));
        }
    }

    fn shut(&mut self, why: Option<String>) {
        if std::mem::take(&mut self.in_force) {
            warn!(why, "the guard is no longer in force");
        }
        self.handle.metrics.set_guard_in_force(false);
        self.handle
            .update(|state, _| state.shut_gate(why.map(|message| Cause::new(Reason::GuardMissing, message))));
    }

    async fn check_naming(&mut self, found: Result<Found, CallError>) {
        match found {
            Ok(Found::Right) => {}
            Ok(found) => {
                self.handle.update(|state, _| state.set_names_fixed(false));
                self.naming_due = (found == Found::Mended).then(Instant::now);
            }
            Err(error) => return warn!(%error, "cannot register the naming webhook"),
        }
        if self.naming_due.is_none_or(|due| Instant::now() < due) {
            return;
        }
        for delay in PROBE_DELAYS {
            sleep(delay).await;
            if probe::naming(&self.handle).await {
                self.naming_due = None;
                return self.handle.update(|state, _| state.set_names_fixed(true));
            }
        }
        self.naming_due = Some(Instant::now() + NAMING_RETRY);
    }

    async fn register(&mut self, configuration: &Configuration, bundle: &str) -> Result<Found, CallError> {
        let guard = self.guard.clone();
        let (cluster, endpoint) = (&guard.handle.cluster, &guard.endpoint);
        let current = match (cluster.get::<Value>(configuration.path()).await?, endpoint) {
            (None, Endpoint::Service { .. }) => return Ok(Found::Missing),
            (current, _) => current.unwrap_or_default(),
        };
        let correction = configuration.correction(&current, endpoint, bundle);
        let found = if correction.is_some() { Found::Mended } else { Found::Right };
        if found == Found::Right && current["metadata"]["ownerReferences"].is_array() {
            return Ok(found);
        }
        // Before the write, which may fail: a configuration that is wrong guards nothing.
        if found == Found::Mended && configuration.source.kind == VALIDATING.source.kind && self.in_force {
            self.shut(None);
        }
        let metadata = json!({"name": NAME, "resourceVersion": current["metadata"]["resourceVersion"], "ownerReferences": [self.owner().await?]});
        let resource = configuration.source.stable();
        let object = json!({
            "apiVersion": resource.api_version(),
            "kind": resource.source.kind,
            "metadata": metadata,
            "webhooks": correction.as_ref().unwrap_or(&current["webhooks"]),
        });
        let request = match current {
            Value::Null => Request::create(resource.collection(None), object),
            _ => Request::merge(configuration.path(), object),
        };
        cluster.call(request).await?;
        info!(kind = resource.source.kind, "registered the webhooks");
        Ok(found)
    }

    /// Deleting our namespace then takes the configurations with it, and leaves nothing that blocks.
    async fn owner(&self) -> Result<Value, CallError> {
        let (cluster, namespaces) = (&self.handle.cluster, Source::core("namespaces", "Namespace").stable());
        let namespace: Value =
            cluster.fetch(Request::get(namespaces.object(None, cluster.namespace()))).await?;
        Ok(
            json!({"apiVersion": "v1", "kind": "Namespace", "name": cluster.namespace(), "uid": namespace["metadata"]["uid"]}),
        )
    }
}
