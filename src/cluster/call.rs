//! One request, and what its failure says about whether it took effect.

use std::{sync::LazyLock, time::Duration};

use bytes::Bytes;
use http::{Method, StatusCode, header};
use http_body_util::BodyExt;
use kube::{client::Body, core::Status};
use regex::Regex;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::Cluster;
use crate::{model::printable, wire::Request};

const READ_TIMEOUT: Duration = Duration::from_secs(15);
/// Leaves time for other people's admission webhooks.
const WRITE_TIMEOUT: Duration = Duration::from_secs(25);
/// For a second try: the API server itself gives up on a write after 34 s.
pub const SLOW_WRITE_TIMEOUT: Duration = Duration::from_secs(40);
/// As many as kubectl makes.
const MAX_THROTTLED_READS: usize = 10;
const MAX_PAUSE: Duration = Duration::from_secs(10);

/// The API server quotes a webhook's URL when it cannot call it, and we pass its errors on to pods.
static GUARD_SECRET: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("(/guard/[a-z]+)/[0-9a-f]{32}").expect("the pattern is valid"));

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// The object does not exist.
    #[error("{0}")]
    NotFound(String),
    /// A 404 that names no object: the API version is not served. Taking this for a deleted
    /// object would free devices that are in use.
    #[error("the API server does not serve {0}")]
    Unserved(String),
    /// The object has changed, or exists already.
    #[error("{0}")]
    Conflict(String),
    #[error("the API server is limiting our rate of requests")]
    Throttled,
    /// We lack a permission.
    #[error("{0}")]
    Forbidden(String),
    /// The object would not pass validation.
    #[error("{0}")]
    Invalid(String),
    /// Any other 4xx.
    #[error("{0}")]
    Refused(String),
    /// A timeout, a broken connection or a 5xx: a write may have landed, or may yet.
    #[error("{0}")]
    Unknown(String),
}

impl CallError {
    pub(super) fn from_status(code: u16, status: Status, path: &str) -> Self {
        let message = if status.message.is_empty() {
            format!("HTTP status {code}")
        } else {
            printable(&GUARD_SECRET.replace_all(&status.message, "$1"))
        };
        // A quota or a webhook can answer 409 too, and no change to the object then follows.
        let is_about_it = status.details.as_ref().is_some_and(|details| {
            details.kind != "resourcequotas"
                && !details.name.is_empty()
                && path.split(['/', '?']).any(|part| part == details.name)
        });
        match code {
            404 if status.details.is_some_and(|details| !details.name.is_empty()) => Self::NotFound(message),
            404 => Self::Unserved(path.split('?').next().unwrap_or(path).into()),
            409 if is_about_it || status.reason == "AlreadyExists" => Self::Conflict(message),
            422 => Self::Invalid(message),
            // It is about one pod, and not about our rate.
            429 if message.contains("disruption budget") => Self::Refused(message),
            429 => Self::Throttled,
            401 => Self::Forbidden(format!("the API server does not accept our credentials: {message}")),
            // A quota's refusal has the same code, reason and details as RBAC's. Only the text differs.
            403 if message.contains("\" cannot ") => Self::Forbidden(message),
            400..=407 | 409..=498 => Self::Refused(message),
            _ => Self::Unknown(message),
        }
    }
}

impl Cluster {
    /// Returns the body of a successful reply. A read that gets 429 is repeated when the server says.
    pub async fn call(&self, request: Request) -> Result<Bytes, CallError> {
        if request.method != Method::GET {
            return self.call_within(WRITE_TIMEOUT, request).await;
        }
        for _ in 0..MAX_THROTTLED_READS {
            match self.call_within(READ_TIMEOUT, request.clone()).await {
                Err(CallError::Throttled) => self.hold_off().await,
                result => return result,
            }
        }
        Err(CallError::Throttled)
    }

    pub async fn call_within(&self, limit: Duration, request: Request) -> Result<Bytes, CallError> {
        let resets = self.connection_resets();
        let exchange = async {
            let body = self.open(&request).await?.collect().await;
            Ok(body.map_err(|error| self.unreachable(&error))?.to_bytes())
        };
        tokio::time::timeout(limit, exchange).await.unwrap_or_else(|_| Err(self.silent(resets, limit)))
    }

    /// Like [`Self::call`], and decodes the reply.
    pub async fn fetch<T: DeserializeOwned>(&self, request: Request) -> Result<T, CallError> {
        decode(&self.call(request).await?)
    }

    pub async fn fetch_within<T: DeserializeOwned>(
        &self,
        limit: Duration,
        request: Request,
    ) -> Result<T, CallError> {
        decode(&self.call_within(limit, request).await?)
    }

    /// The object at this path, if it exists.
    pub async fn get<T: DeserializeOwned>(&self, path: String) -> Result<Option<T>, CallError> {
        match self.fetch(Request::get(path)).await {
            Err(CallError::NotFound(_)) => Ok(None),
            result => result.map(Some),
        }
    }

    /// Waits out the pause that the last 429 asked for. Fences and the Lease do not.
    pub async fn hold_off(&self) {
        let until = *self.shared.paused_until.lock();
        if until > Instant::now() {
            tokio::time::sleep_until(until).await;
        }
    }

    /// Sends the request, and leaves the body of a successful reply to be read.
    pub(super) async fn open(&self, request: &Request) -> Result<Body, CallError> {
        let mut reply = self.send(request).await?;
        if reply.status() == StatusCode::UNAUTHORIZED {
            self.renew_credentials();
            reply = self.send(request).await?;
        }
        let (head, body) = reply.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let body = body.collect().await.map_err(|error| self.unreachable(&error))?.to_bytes();
        let error = CallError::from_status(
            head.status.as_u16(),
            serde_json::from_slice(&body).unwrap_or_default(),
            &request.path,
        );
        if error == CallError::Throttled {
            let asked =
                head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            *self.shared.paused_until.lock() =
                Instant::now() + Duration::from_secs(asked.unwrap_or(1)).min(MAX_PAUSE);
        }
        Err(error)
    }

    async fn send(&self, request: &Request) -> Result<http::Response<Body>, CallError> {
        let built = http::Request::builder()
            .method(&request.method)
            .uri(&request.path)
            .header(header::ACCEPT, request.accept())
            .header(header::CONTENT_TYPE, request.content_type)
            .body(Body::from(request.body.clone()))
            .map_err(|error| CallError::Refused(format!("cannot form a request: {error}")))?;
        let client = self.client().map_err(|error| self.unreachable(&error))?;
        client.send(built).await.map_err(|error| self.unreachable(&error))
    }

    fn unreachable(&self, error: &(dyn std::error::Error + 'static)) -> CallError {
        let root = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        CallError::Unknown(format!("cannot reach the API server at {}: {root}", self.shared.server))
    }

    /// `resets` is the count from before the request that has gone silent.
    pub(super) fn silent(&self, resets: u64, waited: Duration) -> CallError {
        self.reset_connections(resets);
        CallError::Unknown(format!("no reply from the API server at {} in {waited:?}", self.shared.server))
    }
}

pub(super) fn decode<T: DeserializeOwned>(reply: &[u8]) -> Result<T, CallError> {
    serde_json::from_slice(reply)
        .map_err(|error| CallError::Unknown(format!("cannot read the API server's reply: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classify(code: u16, status: serde_json::Value) -> CallError {
        CallError::from_status(code, serde_json::from_value(status).unwrap(), "/apis/g/v1/things/a?x=y")
    }

    #[test]
    fn a_version_that_is_gone_is_not_a_deleted_object() {
        let deleted = serde_json::json!({"message": "gone", "details": {"name": "a"}});
        assert_eq!(classify(404, deleted), CallError::NotFound("gone".into()));
        let unserved = serde_json::json!({"message": "could not find", "reason": "NotFound", "details": {}});
        assert_eq!(classify(404, unserved), CallError::Unserved("/apis/g/v1/things/a".into()));
    }

    #[test]
    fn the_guards_secret_is_not_passed_on() {
        let message = format!(
            r#"Post "https://claimant.svc:443/guard/allocation/{}?timeout=5s": EOF"#,
            "a1".repeat(16)
        );
        let error = classify(500, serde_json::json!({"message": message}));
        assert_eq!(error.to_string(), r#"Post "https://claimant.svc:443/guard/allocation?timeout=5s": EOF"#);
    }

    /// How a call ends that gets this reply, and how long writes then pause on the test's clock.
    async fn pause_after(status: StatusCode, retry_after: Option<&'static str>) -> (CallError, Duration) {
        let header = retry_after.map(|value| [(header::RETRY_AFTER, value)]);
        let server = axum::Router::new().fallback(async move || (status, header, ()));
        let start = Instant::now();
        let cluster = Cluster::new("test", move || Ok(kube::Client::new(server.clone(), "default"))).unwrap();
        let error = cluster.call(Request::create("/api".into(), ().into())).await.unwrap_err();
        cluster.hold_off().await;
        (error, start.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_429_pauses_writes_for_as_long_as_it_asks_within_the_limit() {
        for (asked, seconds) in [(Some("3"), 3), (Some("3600"), 10), (Some("soon"), 1), (None, 1)] {
            let expected = (CallError::Throttled, Duration::from_secs(seconds));
            assert_eq!(pause_after(StatusCode::TOO_MANY_REQUESTS, asked).await, expected, "{asked:?}");
        }
        assert_eq!(pause_after(StatusCode::SERVICE_UNAVAILABLE, Some("3")).await.1, Duration::ZERO);
    }

    #[test]
    fn timeouts_and_server_errors_leave_the_outcome_open() {
        for code in [408, 499, 500, 502, 503, 504] {
            assert!(matches!(classify(code, serde_json::json!({})), CallError::Unknown(_)), "{code}");
        }
    }
}
