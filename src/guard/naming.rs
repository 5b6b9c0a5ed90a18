//! Keeps the mutating webhooks registered, and tells the planner whether the naming one works.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout};
use tracing::warn;

use super::{
    Endpoint, Guard,
    configuration::MUTATING,
    narrowing::{self, Mends},
    probe,
};
use crate::{cluster::CallError, controller::Stop, wire::OWN_NAME};

const READ_EVERY: Duration = Duration::from_secs(1);
/// How long a naming webhook that does not work is left alone.
const PROBE_AGAIN: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Found {
    Right,
    Mended,
    Unusable,
}

pub(super) async fn keep(guard: Arc<Guard>) -> Stop {
    let handle = &guard.handle;
    let mut reachable = guard.reachable.subscribe();
    let mut mends = Mends::default();
    // None while it is known to work.
    let mut probe_at = Some(Instant::now());
    handle.until_leading().await;
    loop {
        // Though it fails open, a webhook that cannot be reached would slow every claim's creation.
        let is_reachable = *reachable.borrow_and_update();
        let found = if is_reachable { register(&guard, &mut mends).await } else { Ok(Found::Unusable) };
        match found {
            Ok(Found::Right) => {}
            Ok(_) => {
                handle.update(|state, _| state.claim_creation.set_names_fixed(false));
                probe_at = Some(Instant::now());
            }
            Err(ref error) => warn!(%error, "cannot register the mutating webhooks"),
        }
        if guard.options.pod_webhooks && is_reachable {
            report_on_pod_webhooks(&guard, &found);
        }
        if matches!(found, Ok(Found::Right | Found::Mended))
            && probe_at.is_some_and(|at| at <= Instant::now())
        {
            let works = probe::naming(handle).await;
            handle.update(|state, _| state.claim_creation.set_names_fixed(works));
            probe_at = (!works).then(|| Instant::now() + PROBE_AGAIN);
        }
        timeout(READ_EVERY, reachable.changed()).await.ok();
    }
}

/// They fail open, so nothing else would show that they are missing.
fn report_on_pod_webhooks(guard: &Guard, found: &Result<Found, CallError>) {
    const TOPIC: &str = "pod webhooks";
    let cause = match found {
        Ok(Found::Right | Found::Mended) => return guard.handle.health.clear(TOPIC),
        Ok(Found::Unusable) => "it is gone, or something keeps narrowing it".into(),
        Err(error) => error.to_string(),
    };
    let problem =
        format!("new pods may not be gated or deferred: MutatingWebhookConfiguration {OWN_NAME}: {cause}");
    guard.handle.health.degrade(TOPIC, problem);
}

async fn register(guard: &Guard, mends: &mut Mends) -> Result<Found, CallError> {
    let cluster = &guard.handle.cluster;
    let stored = MUTATING.read(cluster).await?;
    let may_write = stored.exists() || matches!(guard.endpoint, Endpoint::Url(_));
    let Some(trust) = guard.trust().filter(|_| may_write) else { return Ok(Found::Unusable) };
    let wanted = MUTATING.wanted(stored.webhooks(), &guard.parameters(trust.bundle));
    if stored.webhooks() == wanted {
        return Ok(Found::Right);
    }
    let narrowing = narrowing::describe(stored.webhooks(), &wanted);
    if !*guard.reachable.borrow() || narrowing.as_ref().is_some_and(|narrowing| mends.is_futile(narrowing)) {
        return Ok(Found::Unusable);
    }
    let stored = MUTATING.write(cluster, stored, wanted).await?;
    if let Some(narrowing) = narrowing {
        mends.count(narrowing, Instant::now().into_std());
    }
    MUTATING.disown(cluster, &stored).await;
    Ok(Found::Mended)
}
