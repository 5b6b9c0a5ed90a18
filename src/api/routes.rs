//! The paths, and what every call goes through: access, limits and readiness.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, HttpBody},
    extract::Request,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};
use http_body_util::BodyExt;
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Api, access::CertificateRequired, extender, failure::Failure, v1, volcano};
use crate::{cluster::Leader, server::Certified};

const MAX_BODY_BYTES: usize = 64 << 20;
const MAX_BYTES_AT_ONCE: usize = 4 * MAX_BODY_BYTES;
const MAX_CALLS: usize = 512;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// JSON, with its status.
pub(super) struct Answer {
    pub status: StatusCode,
    pub json: Bytes,
}

impl Answer {
    pub fn new(status: StatusCode, body: &impl Serialize) -> Self {
        // Every map in an answer has strings for keys, so this cannot fail.
        Self { status, json: serde_json::to_vec(body).unwrap_or_default().into() }
    }

    pub fn ok(body: &impl Serialize) -> Self {
        Self::new(StatusCode::OK, body)
    }
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        (self.status, [(header::CONTENT_TYPE, "application/json")], self.json).into_response()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    Reads,
    Binds,
}

/// Room for calls, and for the bytes of their bodies.
#[derive(Clone)]
struct Limits {
    calls: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
}

struct Routes {
    router: Router,
    api: Api,
    limits: Limits,
}

pub(super) fn all(api: Api) -> Router {
    use Effect::*;
    let refuse =
        |status, reason, message| move || async move { v1::error(&Failure::new(status, reason, message)) };
    let document = async || Answer { status: StatusCode::OK, json: v1::OPENAPI.into() };
    Routes {
        router: Router::new().route("/v1/openapi.json", get(document)),
        api,
        limits: Limits::new(MAX_CALLS, MAX_BYTES_AT_ONCE),
    }
    .post("/v1/fit", Reads, v1::fit, v1::error)
    .post("/v1/bind", Binds, v1::bind, v1::error)
    .post("/extender/filter", Reads, extender::filter, extender::error_within)
    .post("/extender/prioritize", Reads, extender::prioritize, extender::error)
    .post("/extender/preempt", Reads, extender::preempt, extender::error)
    .post("/extender/bind", Binds, extender::bind, extender::error_within)
    .post("/volcano/predicate", Reads, volcano::predicate, volcano::predicate_error)
    .post("/volcano/prioritize", Reads, volcano::prioritize, volcano::prioritize_error)
    .router
    .fallback(refuse(StatusCode::NOT_FOUND, "NotFound", "There is no such call. See /v1/openapi.json."))
    .method_not_allowed_fallback(refuse(
        StatusCode::METHOD_NOT_ALLOWED,
        "MethodNotAllowed",
        "Calls are POST requests.",
    ))
}

impl Routes {
    fn post<F>(
        self,
        path: &str,
        effect: Effect,
        handler: fn(Api, Bytes) -> F,
        in_protocol: fn(&Failure) -> Answer,
    ) -> Self
    where
        F: Future<Output = Result<Answer, Failure>> + Send + 'static,
    {
        let (api, limits) = (self.api.clone(), self.limits.clone());
        let serve = move |request: Request| async move {
            let call = async {
                let allowed = authorize(&request, effect);
                // The body is read even so: a client that is cut off while sending misses the answer.
                let (body, _room) = limits.admit(request.into_body()).await?;
                allowed?;
                api.until_ready().await?;
                handler(api.clone(), body).await
            };
            let mut response = call.await.unwrap_or_else(|failure| in_protocol(&failure)).into_response();
            // The next connection may find the leader.
            if *api.handle.leader.borrow() != Leader::Us {
                response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            response
        };
        Self { router: self.router.route(path, post(serve)), ..self }
    }
}

fn authorize(request: &Request, effect: Effect) -> Result<(), Failure> {
    let forbidden = |message| Err(Failure::new(StatusCode::FORBIDDEN, "Forbidden", message));
    let marks = request.extensions();
    if effect == Effect::Reads || marks.get::<Certified>().is_some() {
        Ok(())
    } else if marks.get::<CertificateRequired>().is_some() {
        forbidden("Binding needs a client certificate.")
    } else if request.headers().contains_key(header::ORIGIN) {
        // Any web page can make a browser post to loopback.
        forbidden("Binding is not open to browsers.")
    } else {
        Ok(())
    }
}

impl Limits {
    fn new(calls: usize, bytes: usize) -> Self {
        Self { calls: Arc::new(Semaphore::new(calls)), bytes: Arc::new(Semaphore::new(bytes)) }
    }

    /// Reads a body. Bytes count as they arrive, so a client cannot take room by announcing them.
    async fn admit(&self, mut body: Body) -> Result<(Bytes, [OwnedSemaphorePermit; 2]), Failure> {
        let busy = |_| {
            Failure::new(
                StatusCode::TOO_MANY_REQUESTS,
                "TooManyRequests",
                "There are too many calls at once. Repeat this one.",
            )
        };
        let take = |room: &Arc<Semaphore>, count: usize| {
            room.clone().try_acquire_many_owned(count as u32).map_err(busy)
        };
        let (call, mut room, mut bytes) = (take(&self.calls, 1)?, take(&self.bytes, 0)?, Vec::new());
        let read = async {
            let too_large = || {
                Failure::new(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    "RequestTooLarge",
                    "The body is larger than 64 MiB.",
                )
            };
            let (mut size, announced) = (0usize, body.size_hint().lower());
            while let Some(frame) = body.frame().await {
                let frame =
                    frame.map_err(|error| Failure::malformed(format!("Cannot read the body: {error}")))?;
                let data = frame.into_data().unwrap_or_default();
                size += data.len();
                if size.max(announced as usize) <= MAX_BODY_BYTES {
                    room.merge(take(&self.bytes, data.len())?);
                    bytes.extend_from_slice(&data);
                } else if size.max(announced as usize) > 2 * MAX_BODY_BYTES {
                    return Err(too_large());
                }
            }
            // A body that is not far over is read out and dropped, so that its sender gets the answer.
            if size > MAX_BODY_BYTES { Err(too_large()) } else { Ok(()) }
        };
        let slow = |_| {
            Failure::new(
                StatusCode::REQUEST_TIMEOUT,
                "RequestTimeout",
                "The body did not arrive within 30 s.",
            )
        };
        tokio::time::timeout(BODY_TIMEOUT, read).await.map_err(slow)??;
        Ok((bytes.into(), [call, room]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn status(limits: &Limits, body: Body) -> u16 {
        limits.admit(body).await.map_or_else(|failure| failure.status.as_u16(), |_| 200)
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_holds_its_room_until_it_ends() {
        let limits = Limits::new(2, 10);
        let first = limits.admit("123456".into()).await.unwrap();
        assert_eq!(status(&limits, "123456".into()).await, 429);
        let second = limits.admit("1234".into()).await.unwrap();
        assert_eq!(status(&limits, Body::empty()).await, 429);
        drop((first, second));
        let silent = Body::from_stream(futures::stream::pending::<Result<Bytes, std::io::Error>>());
        assert_eq!(status(&limits, silent).await, 408);
        assert_eq!(status(&limits, "1234567890".into()).await, 200);
    }

    #[tokio::test]
    async fn a_body_without_end_is_refused() {
        let endless =
            futures::stream::repeat_with(|| Ok::<_, std::io::Error>(Bytes::from(vec![b' '; 1 << 20])));
        assert_eq!(status(&Limits::new(1, MAX_BYTES_AT_ONCE), Body::from_stream(endless)).await, 413);
    }
}
