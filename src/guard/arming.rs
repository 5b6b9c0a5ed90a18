//! Brings the guard into force, and lets the leader allocate only for as long as it stays so.
//!
//! ```text
//! probe rule ─> probe ─> every rule, new secret ─> probe ─> wait for other servers ─> take over ─> in force
//!      ^                                                                                            │
//!      └────────────────────── disarm, if it lasts <── stop allocating <── drift, or a failed probe ┘
//! ```

use std::{
    convert::Infallible,
    mem::{Discriminant, discriminant},
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::{
    Endpoint, Guard,
    account::Account,
    certificates,
    configuration::{Parameters, VALIDATING},
    disarming::disarm,
    narrowing::{self, Mends},
    probe::{self, ProbeError},
    registration::is_namespace_going,
    secret::Secret,
};
use crate::{
    cluster::CallError,
    controller::Stop,
    model::{Cause, Kind, Reason},
    reconcile::FenceScope,
    wire::{OWN_NAME, Source, WebhookConfiguration},
};

const TOPIC: &str = "webhooks";
/// How often the configuration is read, beside being watched.
const READ_EVERY: Duration = Duration::from_secs(1);
const PROBE_EVERY: Duration = Duration::from_secs(2);
/// A probe proves one API server. The others get this long to load the configuration.
const OTHER_SERVERS: Duration = Duration::from_secs(2);
/// How long the guard may be out of force before waiting pods are told.
const TELL_AFTER: Duration = Duration::from_secs(5);
/// How long the API server may fail to reach the guard before it is disarmed.
const DISARM_AFTER: Duration = Duration::from_secs(10);
/// How long the guard may lack what it judges by.
const UNABLE_FOR: Duration = Duration::from_secs(20);

/// Why the guard is not in force.
#[derive(Debug, thiserror::Error)]
enum Lapse {
    #[error(
        "ValidatingWebhookConfiguration {OWN_NAME} is gone. To restore it, apply claimant's manifests or upgrade its Helm release again"
    )]
    Missing,
    #[error("claimant's namespace is being deleted")]
    Uninstalling,
    #[error("ValidatingWebhookConfiguration {OWN_NAME} has changed")]
    Drift,
    #[error(
        "something keeps narrowing ValidatingWebhookConfiguration {OWN_NAME}. Stop it, and then remove what it has set. \
         The guard would not see what these leave out: {0}"
    )]
    Narrowed(String),
    #[error(transparent)]
    Probe(#[from] ProbeError),
    #[error("it cannot judge: {0}")]
    Unable(String),
    #[error("cannot register the webhooks: {0}")]
    Call(#[from] CallError),
}

/// What the leader remembers from one attempt at arming to the next.
#[derive(Default)]
struct History {
    has_taken_over: bool,
    mends: Mends,
    out_of_force_since: Option<Instant>,
    /// The kind of lapse that pods have been told of. Its details may vary with each attempt.
    told: Option<Discriminant<Lapse>>,
}

pub(super) fn keep(guard: Arc<Guard>) -> impl Future<Output = Stop> {
    // In a cluster the API server calls only ready pods, so readiness cannot wait for the webhooks.
    if let Endpoint::Url(_) = guard.endpoint {
        guard.handle.health.starting(TOPIC, "the webhooks are not registered yet");
    }
    async move {
        tokio::select! {
            () = guard.handle.until_leading() => {}
            never = guard.stand_by() => match never {},
        }
        let mut history = History::default();
        loop {
            let Err(lapse) = guard.enforce(&mut history).await;
            guard.respond_to(lapse, &mut history).await;
        }
    }
}

impl Guard {
    async fn stand_by(&self) -> Infallible {
        loop {
            if self.read().await.is_ok_and(|stored| stored.belongs_to(self.handle.cluster.namespace())) {
                self.handle.health.clear(TOPIC);
            }
            self.next_change().await;
        }
    }

    async fn next_change(&self) {
        timeout(READ_EVERY, self.configuration_changed.notified()).await.ok();
    }

    async fn read(&self) -> Result<WebhookConfiguration, CallError> {
        VALIDATING.read(&self.handle.cluster).await.inspect(|stored| self.take_note_of(stored))
    }

    fn take_note_of(&self, stored: &WebhookConfiguration) {
        self.secrets.write().published = stored.secret();
        self.unprotected_writes_noted.store(stored.has_unprotected_writes(), Ordering::Relaxed);
        self.handle.metrics.set_guard_armed(stored.is_armed());
    }

    /// Arms the guard, and returns when it is out of force.
    async fn enforce(&self, history: &mut History) -> Result<Infallible, Lapse> {
        let cluster = &self.handle.cluster;
        let mut stored = self.read().await?;
        let is_new_leader = !std::mem::replace(&mut history.has_taken_over, true);
        if is_new_leader {
            // At once, so that a guard that is armed already can judge again.
            let is_narrow = !stored.is_armed() || stored.rules_out_unprotected_writes();
            let scope = if is_narrow { FenceScope::WithFinalizer } else { FenceScope::EveryUnallocated };
            self.handle.update(|state, _| state.permission.take_over(scope));
        }
        let armed = self.plan_arming(&stored).await?;
        let mut narrowing =
            narrowing::describe(stored.webhooks(), &VALIDATING.wanted(stored.webhooks(), &armed));
        if let Some(narrowing) = narrowing.take_if(|narrowing| history.mends.is_futile(narrowing)) {
            return Err(Lapse::Narrowed(narrowing));
        }
        let is_inherited = is_new_leader && stored.was_in_force() && is_as_wanted(&stored, &armed);
        if !stored.is_armed() {
            let secret = stored.secret().unwrap_or_else(Secret::random);
            stored = self
                .write(stored, &Parameters { armed: false, secret: Some(secret), ..armed.clone() })
                .await?;
            probe::guard(cluster).await?;
        }
        // An error that quotes the old secret may have reached a pod's events.
        let armed = Parameters { secret: Some(Secret::random()), ..armed };
        let stored = self.write(stored, &armed).await?;
        if let Some(narrowing) = narrowing {
            warn!(narrowing, "mended the webhook configuration");
            history.mends.count(narrowing, Instant::now().into_std());
        }
        if !is_as_wanted(&stored, &armed) {
            return Err(Lapse::Drift);
        }
        tokio::select! {
            lapse = self.watch_for_drift(armed) => Err(lapse),
            lapse = self.hold_in_force(&stored, is_inherited, history) => lapse,
        }
    }

    /// The armed configuration, with the secret that it has now, if it can be armed at all.
    async fn plan_arming(&self, stored: &WebhookConfiguration) -> Result<Parameters<'_>, Lapse> {
        let cluster = &self.handle.cluster;
        if is_namespace_going(cluster).await {
            return Err(Lapse::Uninstalling);
        }
        if !stored.exists() && matches!(self.endpoint, Endpoint::Service { .. }) {
            return Err(Lapse::Missing);
        }
        self.account.get_or_try_init(|| Account::own(cluster)).await?;
        Ok(Parameters { secret: stored.secret(), ..self.parameters(self.until_able_to_judge().await?) })
    }

    /// Gives the authorities that the API server is to trust.
    async fn until_able_to_judge(&self) -> Result<String, Lapse> {
        loop {
            self.check_able_to_judge()?;
            let is_ready = self.tls.is_set() && self.handle.read(|state, _| state.listed.suffice_to_judge());
            match self.trust().filter(|_| is_ready) {
                Some(trust) => return Ok(trust.bundle),
                None => sleep(Duration::from_millis(20)).await,
            }
        }
    }

    fn check_able_to_judge(&self) -> Result<(), Lapse> {
        let mut topics =
            Kind::JUDGED_BY.iter().map(|kind| Source::of(*kind).plural).chain([certificates::TOPIC]);
        topics
            .find_map(|topic| self.handle.health.lasting(topic, UNABLE_FOR))
            .map_or(Ok(()), |problem| Err(Lapse::Unable(problem)))
    }

    async fn write(
        &self,
        stored: WebhookConfiguration,
        parameters: &Parameters<'_>,
    ) -> Result<WebhookConfiguration, CallError> {
        self.secrets.write().newest.clone_from(&parameters.secret);
        let webhooks = VALIDATING.wanted(stored.webhooks(), parameters);
        VALIDATING
            .write(&self.handle.cluster, stored, webhooks)
            .await
            .inspect(|stored| self.take_note_of(stored))
    }

    /// `is_inherited`: the guard has been in force under this configuration, but for the secret.
    async fn hold_in_force(
        &self,
        stored: &WebhookConfiguration,
        is_inherited: bool,
        history: &mut History,
    ) -> Result<Infallible, Lapse> {
        let cluster = &self.handle.cluster;
        probe::guard(cluster).await?;
        self.reachable.send_replace(true);
        if !is_inherited {
            sleep(OTHER_SERVERS).await;
            self.handle.update(|state, _| state.permission.take_over(FenceScope::EveryUnallocated));
        }
        self.handle.update(|state, _| state.permission.start_allocating());
        history.told = None;
        let announcing = async {
            self.handle.until(|state, now| state.permission.is_allocating(now)).await;
            info!("the guard is in force");
            history.out_of_force_since = None;
            if let Err(error) = VALIDATING.note_in_force(cluster, stored).await {
                warn!(%error, "cannot note that the guard is in force, so the next takeover will be slower");
            }
            VALIDATING.disown(cluster, stored).await;
            self.handle.health.clear(TOPIC);
            Ok(())
        };
        let (_, never) = tokio::try_join!(announcing, self.keep_probing())?;
        Ok(never)
    }

    async fn keep_probing(&self) -> Result<Infallible, Lapse> {
        loop {
            sleep(PROBE_EVERY).await;
            self.check_able_to_judge()?;
            if let Err(error @ ProbeError::Unreached(_)) = probe::guard(&self.handle.cluster).await {
                return Err(error.into());
            }
        }
    }

    /// A guard that is in force stays so through a failed look at its configuration.
    async fn watch_for_drift(&self, mut armed: Parameters<'_>) -> Lapse {
        loop {
            self.next_change().await;
            armed.bundle = self.trust().map_or(armed.bundle, |trust| trust.bundle);
            if self.read().await.is_ok_and(|stored| !is_as_wanted(&stored, &armed)) {
                return Lapse::Drift;
            }
            if is_namespace_going(&self.handle.cluster).await {
                return Lapse::Uninstalling;
            }
        }
    }

    async fn respond_to(&self, lapse: Lapse, history: &mut History) {
        let handle = &self.handle;
        handle.update(|state, _| state.permission.stop_allocating());
        let is_first = history.out_of_force_since.is_none();
        let lasted = history.out_of_force_since.get_or_insert_with(Instant::now).elapsed();
        let needs_mending =
            matches!(lapse, Lapse::Missing | Lapse::Uninstalling | Lapse::Narrowed(_) | Lapse::Unable(_));
        let message = format!("claimant allocates nothing while its guard is not in force: {lapse}");
        let is_news = history.told != Some(discriminant(&lapse));
        if is_first {
            warn!(%lapse, "the guard is not in force");
        }
        if is_news && (needs_mending || lasted >= TELL_AFTER) {
            history.told = Some(discriminant(&lapse));
            let cause = Cause::new(Reason::GuardMissing, &message);
            handle.update(|state, _| state.permission.set_suspension(Some(cause)));
            match (&lapse, &self.endpoint) {
                (Lapse::Call(_), Endpoint::Url(_)) => handle.health.set(TOPIC, message),
                _ => handle.health.degrade(TOPIC, message),
            }
        }
        let is_unreached = matches!(lapse, Lapse::Probe(_)) && lasted >= DISARM_AFTER;
        if is_unreached || (needs_mending && !matches!(lapse, Lapse::Missing)) {
            self.reachable.send_replace(false);
            if let Err(error) = disarm(handle, &lapse.to_string()).await {
                warn!(%error, "cannot disarm the guard");
            }
        }
        sleep(if is_first { READ_EVERY / 20 } else { READ_EVERY }).await;
    }
}

fn is_as_wanted(stored: &WebhookConfiguration, parameters: &Parameters) -> bool {
    stored.webhooks() == VALIDATING.wanted(stored.webhooks(), parameters)
}
