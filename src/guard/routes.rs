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
use http::{HeaderMap, StatusCode};
use strum::IntoEnumIterator;
use tokio::{sync::Semaphore, time::Instant};

use super::{
    Endpoint, Guard,
    bindings::MAX_CHECKS,
    call::{Limits, ReviewCall, ReviewReply},
    configuration::Webhook,
    forward::FORWARDED,
    probe,
    secret::Secret,
    verdicts::{PATIENCE, WriteDenial},
};
use crate::{
    cluster::{Addresses, Leader},
    model::printable,
    wire::{ReviewError, ReviewId},
};

const BODY_TIMEOUT: Duration = Duration::from_secs(5);
/// A review holds the claim twice. The API server stores up to 2 MiB, and JSON may take six bytes for one.
const MAX_BODY: usize = 25 << 20;
const MAX_UNAUTHENTICATED_BODY: usize = 4 << 20;
/// The API server takes a request of up to 3 MiB.
const MAX_POD_BODY: usize = 4 << 20;
/// A Binding's annotations may have 256 KiB.
const MAX_BINDING_BODY: usize = 2 << 20;

struct Server {
    guard: Arc<Guard>,
    authenticated: Limits,
    unauthenticated: Limits,
    /// The pod webhooks have shares of their own, so that they take nothing from the guard.
    new_pods: Limits,
    bindings: Limits,
    binding_checks: Semaphore,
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
        new_pods: Limits::new(MAX_POD_BODY, 4),
        bindings: Limits::new(MAX_BINDING_BODY, 2),
        binding_checks: Semaphore::new(MAX_CHECKS),
    });
    let mut router = Router::new().without_v07_checks();
    // claimant's own allocations come by the same path as all others.
    for webhook in
        Webhook::iter().filter(|it| *it != Webhook::OwnAllocation && it.is_on(&server.guard.options))
    {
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

impl Server {
    async fn answer(
        &self,
        webhook: Webhook,
        secret: Option<String>,
        forwarded: bool,
        body: Body,
    ) -> Response {
        let secret = secret.as_deref();
        let limits = match webhook {
            Webhook::Gate | Webhook::Defer => &self.new_pods,
            _ if !self.guard.accepts(secret) => &self.unauthenticated,
            Webhook::Binding => &self.bindings,
            _ => &self.authenticated,
        };
        let verdict = match limits.memory.read(body, limits.max_body, BODY_TIMEOUT).await {
            Ok(body) => {
                let call = ReviewCall { webhook, secret, forwarded, body, limits };
                let verdict = match webhook {
                    Webhook::Gate | Webhook::Defer => self.guard.change_new_pod(&call).await,
                    Webhook::Binding => self.guard.check_binding(&call, &self.binding_checks).await,
                    _ => self.guard.judge(call).await,
                };
                verdict.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))
            }
            Err(error) => Err((error.status(), error.to_string())),
        };
        let (label, response) = match verdict {
            Ok(ReviewReply::Admitted(reply)) => ("admitted", Json(reply).into_response()),
            Ok(ReviewReply::Denied(reply)) => ("denied", Json(reply).into_response()),
            Ok(ReviewReply::Forwarded(reply)) => ("forwarded", Json(reply).into_response()),
            Ok(ReviewReply::Unauthenticated(reply)) => ("unauthenticated", Json(reply).into_response()),
            Ok(ReviewReply::Unchecked(reply)) => ("unchecked", Json(reply).into_response()),
            Err(refusal) => ("malformed", refusal.into_response()),
        };
        if webhook != Webhook::Probe {
            self.guard.handle.metrics.reviewed(webhook.label(), label);
        }
        response
    }
}

impl Guard {
    async fn judge(&self, call: ReviewCall<'_>) -> Result<ReviewReply, ReviewError> {
        let verdict = |id: ReviewId, denial: Option<WriteDenial>| match denial {
            Some(objection) => ReviewReply::Denied(id.deny(&printable(&objection.to_string()))),
            None => ReviewReply::Admitted(id.admit()),
        };
        if call.webhook == Webhook::Name {
            let (id, claim) = call.decode(|review| review.generated_claim()).await?;
            return Ok(match claim? {
                Some(claim) if self.handle.read(|state, _| state.postpones(&claim)) => {
                    verdict(id, Some(WriteDenial::Postponed))
                }
                Some(claim) => {
                    let with_finalizer = self.handle.read(|state, _| state.will_allocate(&claim));
                    ReviewReply::Admitted(id.admit_as(&claim, with_finalizer))
                }
                None => ReviewReply::Admitted(id.admit()),
            });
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
            return Ok(ReviewReply::Unauthenticated(
                id.deny("the review lacks the guard's current secret; try again"),
            ));
        }
        if call.webhook == Webhook::Probe {
            let (id, ()) = call.decode(|_| ()).await?;
            let is_newest = call.secret.is_some_and(|secret| self.secrets.read().is_newest(secret));
            let answer = if is_newest { probe::ANSWER } else { "it has an earlier configuration" };
            return Ok(ReviewReply::Denied(id.deny(answer)));
        }
        Ok(match call.decode(|review| review.update()).await? {
            (id, Ok(update)) => verdict(id, self.allocation(&update, deadline).await),
            (id, Err(error)) => verdict(id, Some(WriteDenial::Malformed(error))),
        })
    }

    /// None if the review is ours to judge.
    async fn ask_leader(&self, call: &ReviewCall<'_>) -> Result<Option<ReviewReply>, ReviewError> {
        let Leader::Other(Addresses { guard: Some(leader), .. }) = self.handle.known_leader(PATIENCE).await
        else {
            return Ok(None);
        };
        let Some(trust) = self.trust().filter(|_| !call.forwarded) else { return Ok(None) };
        let (id, ()) = call.decode(|_| ()).await?;
        let secret = call.secret.and_then(Secret::parse);
        let path = call.webhook.path(secret.as_ref().map(Secret::as_str));
        Ok(Some(match trust.forwarder.ask(leader, &path, call.body.clone(), PATIENCE).await {
            Ok(reply) => ReviewReply::Forwarded(reply),
            Err(error) => {
                ReviewReply::Denied(id.deny(&format!("claimant's leader does not answer: {error}")))
            }
        }))
    }
}
