//! Answers admission reviews. Any pod can send one, so a review is never more than a question.

use std::{pin::pin, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::{Body, to_bytes},
    extract::State,
    response::{IntoResponse, Response},
    routing::post,
};
use bytes::Bytes;
use http::{HeaderMap, StatusCode, header::CONTENT_LENGTH};
use serde_json::Value;
use tokio::time::{Instant, timeout, timeout_at};
use tracing::info;

use super::{Guard, certificates::Trust, configuration::Webhook, forward::FORWARDED, probe};
use crate::{
    cluster::{Addresses, Leader, Raw},
    ledger::{Kind, Object},
    model::{Consumer, NodeName, printable},
    plan::Admission,
    wire::{self, Review, ReviewError, Source, Update},
};

/// Twice the largest object that etcd stores, with room to spare.
const MAX_BODY: usize = 4 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a review waits for the watch to catch up, or for a takeover to finish.
const PATIENCE: Duration = Duration::from_secs(2);

enum Verdict {
    Admitted(Value),
    Denied(String),
    Forwarded(Value),
}

pub(super) fn routes(guard: Arc<Guard>) -> Router {
    // The API server calls the path of --guard-url, followed by the webhook's own.
    let base = match &guard.endpoint {
        super::Endpoint::Url(url) => url.path().trim_end_matches('/').to_owned(),
        super::Endpoint::Service { .. } => String::new(),
    };
    let mut router = Router::new().without_v07_checks();
    for webhook in Webhook::ALL {
        let handler = post(async move |State(guard): State<Arc<Guard>>, headers: HeaderMap, body: Body| {
            guard.answer(webhook, &headers, body).await
        });
        if !base.is_empty() {
            router = router.route(&format!("{base}{}", webhook.path()), handler.clone());
        }
        router = router.route(&webhook.path(), handler);
    }
    router.with_state(guard)
}

async fn read(headers: &HeaderMap, body: Body) -> Result<Bytes, (StatusCode, String)> {
    let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, format!("a review is at most {MAX_BODY} bytes"));
    if headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok()) > Some(MAX_BODY) {
        return Err(too_large());
    }
    let too_slow = |_| (StatusCode::REQUEST_TIMEOUT, "the review did not arrive in time".into());
    timeout(BODY_TIMEOUT, to_bytes(body, MAX_BODY)).await.map_err(too_slow)?.map_err(|_| too_large())
}

impl Guard {
    async fn answer(&self, webhook: Webhook, headers: &HeaderMap, body: Body) -> Response {
        let answer = match read(headers, body).await {
            Ok(body) => self
                .review(webhook, &body, headers.contains_key(FORWARDED))
                .await
                .map_err(|error| (StatusCode::BAD_REQUEST, error.to_string())),
            Err(refusal) => Err(refusal),
        };
        self.handle
            .metrics
            .reviewed(webhook.label(), answer.as_ref().map_or("malformed", |(verdict, _)| verdict));
        answer.map(|(_, reply)| Json(reply)).into_response()
    }

    async fn review(
        &self,
        webhook: Webhook,
        body: &Bytes,
        forwarded: bool,
    ) -> Result<(&'static str, Value), ReviewError> {
        let review = Review::parse(body)?;
        let verdict = match webhook {
            Webhook::Name => Verdict::Admitted(
                review.fixed_name()?.map_or_else(|| review.admit(), |name| review.admit_as(&name)),
            ),
            Webhook::Reservation => match self.reservation(&review.update()?).await {
                Some(message) => Verdict::Denied(message),
                None => Verdict::Admitted(review.admit()),
            },
            Webhook::Allocation => self.allocation(&review, body, forwarded).await?,
        };
        Ok(match verdict {
            Verdict::Admitted(reply) => ("admitted", reply),
            Verdict::Forwarded(reply) => ("forwarded", reply),
            Verdict::Denied(message) => ("denied", review.deny(&message)),
        })
    }

    async fn allocation(
        &self,
        review: &Review<'_>,
        body: &Bytes,
        forwarded: bool,
    ) -> Result<Verdict, ReviewError> {
        let update = review.update()?;
        let allocation = update
            .new
            .allocation
            .as_ref()
            .filter(|_| update.old.allocation.is_none() && !update.new.is_classic());
        let Some(allocation) = allocation else { return Ok(Verdict::Admitted(review.admit())) };
        if update.dry_run && probe::is_probe(allocation) {
            return Ok(Verdict::Denied(probe::ANSWER.into()));
        }
        let deadline = Instant::now() + PATIENCE;
        if let Leader::Other(Addresses { guard: Some(leader), .. }) = self.handle.known_leader(PATIENCE).await
            && let Some(Trust { forwarder, .. }) = self.trust().filter(|_| !forwarded)
        {
            return Ok(match forwarder.ask(leader, &Webhook::Allocation.path(), body.clone()).await {
                Ok(reply) => Verdict::Forwarded(reply),
                Err(error) => Verdict::Denied(format!("claimant's leader does not answer: {error}")),
            });
        }
        let mut denial = self.wrong_node(&update, false).await;
        while denial.is_none() {
            let mut changed = pin!(self.handle.changed.notified());
            changed.as_mut().enable();
            denial = match self.handle.review(&update.old, allocation, update.dry_run) {
                Admission::Admit => return Ok(Verdict::Admitted(review.admit())),
                Admission::Deny(message) => Some(message),
                Admission::NotYet(message) => (Instant::now() >= deadline
                    || timeout_at(deadline, changed).await.is_err())
                .then(|| message.into()),
            };
        }
        let message = printable(&denial.unwrap_or_default());
        info!(claim = printable(&update.old.key.to_string()), detail = message, "denied an allocation");
        Ok(Verdict::Denied(message))
    }

    /// The stock controller also reserves for finished pods, again each time that one is released.
    async fn reservation(&self, update: &Update) -> Option<String> {
        let Update { old, new, .. } = update;
        let mut added = new.reserved_for.iter().filter(|c| c.is_pod() && !old.reserved_for.contains(c));
        let finished = self.handle.read(|state, _| {
            added.find(|consumer| {
                let pod = state.ledger().pod(&new.pod_key(&consumer.name));
                pod.is_some_and(|pod| pod.uid == consumer.uid && pod.is_done())
            })
        });
        match finished {
            Some(consumer) => Some(format!("pod {} has finished", consumer.name)),
            None => self.wrong_node(update, true).await,
        }
    }

    /// Why a new consumer must not have the claim: the kubelet would run it with another node's devices.
    async fn wrong_node(&self, update: &Update, read_live: bool) -> Option<String> {
        let Update { old, new, .. } = update;
        let allocation = new.allocation.as_ref()?;
        // Reservations come one at a time; the bound keeps a forged review from causing many reads.
        for consumer in
            new.reserved_for.iter().filter(|c| c.is_pod() && !old.reserved_for.contains(c)).take(8)
        {
            let Some(name) = self.node_of(update, consumer, read_live).await else { continue };
            if self
                .handle
                .read(|state, _| state.ledger().node(&name).is_some_and(|node| !allocation.admits(node)))
            {
                return Some(format!(
                    "pod {} is on node {name}, which the claim's allocation does not admit",
                    consumer.name
                ));
            }
        }
        None
    }

    async fn node_of(&self, update: &Update, consumer: &Consumer, read_live: bool) -> Option<NodeName> {
        let key = update.new.pod_key(&consumer.name);
        let cached = self
            .handle
            .read(|state, _| state.ledger().pod(&key).filter(|pod| pod.uid == consumer.uid)?.node.clone());
        if cached.is_some() || !read_live {
            return cached;
        }
        // The stock controller reserves within milliseconds of a pod getting its node.
        let path = Source::of(Kind::Pod).stable().object(Some(&key.namespace), &key.name);
        let raw: Raw = timeout(PATIENCE, self.handle.cluster.get(path)).await.ok()?.ok()??;
        match wire::decode(Kind::Pod, raw.json()) {
            Ok(Object::Pod(pod)) if pod.uid == consumer.uid => pod.node,
            _ => None,
        }
    }
}
