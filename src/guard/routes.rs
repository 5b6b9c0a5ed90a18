//! Takes in admission reviews. Any pod can send one, so only those with the secret can get a hold, and
//! the others have a small share of memory that is apart from the API server's.

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::Body,
    extract::Path,
    response::{IntoResponse, Response},
    routing::post,
};
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use serde_json::Value;
use tokio::{sync::Semaphore, time::Instant};

use super::{
    Endpoint, Guard,
    configuration::Webhook,
    forward::FORWARDED,
    probe,
    secret::Secret,
    verdicts::{Objection, PATIENCE},
};
use crate::{
    cluster::{Addresses, Leader},
    model::printable,
    server::{MemoryBudget, SMALL_BODY},
    wire::{Review, ReviewError, ReviewId},
};

const BODY_TIMEOUT: Duration = Duration::from_secs(5);
/// A review holds the claim twice. The API server stores up to 2 MiB, and JSON may take six bytes for one.
const MAX_BODY: usize = 25 << 20;
const MAX_UNAUTHENTICATED_BODY: usize = 4 << 20;

/// What one kind of caller may take at once.
struct Limits {
    max_body: usize,
    memory: MemoryBudget,
    decoder: Arc<Semaphore>,
}

struct Server {
    guard: Arc<Guard>,
    authenticated: Limits,
    unauthenticated: Limits,
}

struct Call<'a> {
    webhook: Webhook,
    secret: Option<&'a str>,
    /// The standby has passed it on.
    forwarded: bool,
    body: Bytes,
    limits: &'a Limits,
}

enum Verdict {
    Admitted(Value),
    Denied(Value),
    Forwarded(Value),
    Unauthenticated(Value),
}

pub(super) fn all(guard: Arc<Guard>) -> Router {
    // The API server calls the path of --guard-url, followed by the webhook's own.
    let mut bases = vec![String::new()];
    if let Endpoint::Url(url) = &guard.endpoint {
        bases.push(url.path().trim_end_matches('/').into());
        bases.dedup();
    }
    let server = Arc::new(Server {
        guard,
        authenticated: Limits::new(MAX_BODY, 2),
        unauthenticated: Limits::new(MAX_UNAUTHENTICATED_BODY, 4),
    });
    let mut router = Router::new().without_v07_checks();
    for webhook in [Webhook::Allocation, Webhook::Reservation, Webhook::Probe, Webhook::Name] {
        let server = server.clone();
        let handler = post(async move |secret: Option<Path<String>>, headers: HeaderMap, body: Body| {
            server.answer(webhook, secret.map(|secret| secret.0), headers.contains_key(FORWARDED), body).await
        });
        for base in &bases {
            for secret in [None, Some("{secret}")] {
                router = router.route(&format!("{base}{}", webhook.path(secret)), handler.clone());
            }
        }
    }
    router
}

impl Limits {
    fn new(max_body: usize, at_once: usize) -> Self {
        Self { max_body, memory: MemoryBudget::new(max_body * at_once), decoder: Arc::new(Semaphore::new(1)) }
    }
}

impl Server {
    async fn answer(
        &self,
        webhook: Webhook,
        secret: Option<String>,
        forwarded: bool,
        body: Body,
    ) -> Response {
        let secret = secret.as_deref();
        let limits = if self.guard.accepts(secret) { &self.authenticated } else { &self.unauthenticated };
        let verdict = match limits.memory.read(body, limits.max_body, BODY_TIMEOUT).await {
            Ok(body) => {
                let verdict = self.guard.judge(Call { webhook, secret, forwarded, body, limits }).await;
                verdict.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))
            }
            Err(error) => Err((error.status(), error.to_string())),
        };
        let (label, response) = match verdict {
            Ok(Verdict::Admitted(reply)) => ("admitted", Json(reply).into_response()),
            Ok(Verdict::Denied(reply)) => ("denied", Json(reply).into_response()),
            Ok(Verdict::Forwarded(reply)) => ("forwarded", Json(reply).into_response()),
            Ok(Verdict::Unauthenticated(reply)) => ("unauthenticated", Json(reply).into_response()),
            Err(refusal) => ("malformed", refusal.into_response()),
        };
        if webhook != Webhook::Probe {
            self.guard.handle.metrics.reviewed(webhook.label(), label);
        }
        response
    }
}

impl Call<'_> {
    /// Reads what `part` wants of the review. A large one is read on another thread, one at a time.
    async fn decode<T: Send + 'static>(&self, part: fn(&Review) -> T) -> Result<(ReviewId, T), ReviewError> {
        let body = self.body.clone();
        let decode = move || Review::parse(&body).map(|review| (review.id(), part(&review)));
        if self.body.len() <= SMALL_BODY {
            return decode();
        }
        let turn = self.limits.decoder.clone().acquire_owned().await;
        tokio::task::spawn_blocking(move || (decode(), turn).0).await.map_err(ReviewError::of)?
    }
}

impl Guard {
    fn accepts(&self, secret: Option<&str>) -> bool {
        secret.is_some_and(|secret| self.secrets.read().accepts(secret))
    }

    async fn judge(&self, call: Call<'_>) -> Result<Verdict, ReviewError> {
        let verdict = |id: ReviewId, denial: Option<Objection>| match denial {
            Some(objection) => Verdict::Denied(id.deny(&printable(&objection.to_string()))),
            None => Verdict::Admitted(id.admit()),
        };
        if call.webhook == Webhook::Name {
            let (id, name) = call.decode(|review| review.fixed_name()).await?;
            return Ok(Verdict::Admitted(name?.map_or_else(|| id.admit(), |name| id.admit_as(&name))));
        }
        if call.webhook == Webhook::Reservation {
            let (id, update) = call.decode(|review| review.update()).await?;
            return Ok(verdict(id, self.reservation(&update?).await));
        }
        // From here on, whatever is wrong gets a denial. An error would admit where the webhook fails open.
        let deadline = Instant::now() + PATIENCE;
        if let Some(verdict) = self.ask_leader(&call).await? {
            return Ok(verdict);
        }
        if !self.accepts(call.secret) {
            let (id, ()) = call.decode(|_| ()).await?;
            return Ok(Verdict::Unauthenticated(
                id.deny("the review lacks the guard's current secret; try again"),
            ));
        }
        if call.webhook == Webhook::Probe {
            let (id, ()) = call.decode(|_| ()).await?;
            let is_newest = call.secret.is_some_and(|secret| self.secrets.read().is_newest(secret));
            return Ok(Verdict::Denied(id.deny(if is_newest {
                probe::ANSWER
            } else {
                "it has an earlier configuration"
            })));
        }
        Ok(match call.decode(|review| review.update()).await? {
            (id, Ok(update)) => verdict(id, self.allocation(&update, deadline).await),
            (id, Err(error)) => verdict(id, Some(Objection::Malformed(error))),
        })
    }

    /// None if the review is ours to judge.
    async fn ask_leader(&self, call: &Call<'_>) -> Result<Option<Verdict>, ReviewError> {
        let Leader::Other(Addresses { guard: Some(leader), .. }) = self.handle.known_leader(PATIENCE).await
        else {
            return Ok(None);
        };
        let Some(trust) = self.trust().filter(|_| !call.forwarded) else { return Ok(None) };
        let (id, ()) = call.decode(|_| ()).await?;
        let secret = call.secret.and_then(Secret::parse);
        let path = call.webhook.path(secret.as_ref().map(Secret::as_str));
        Ok(Some(match trust.forwarder.ask(leader, &path, call.body.clone()).await {
            Ok(reply) => Verdict::Forwarded(reply),
            Err(error) => Verdict::Denied(id.deny(&format!("claimant's leader does not answer: {error}"))),
        }))
    }
}
