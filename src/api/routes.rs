//! The paths, and what every call goes through: access, limits and readiness.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::Request,
    response::IntoResponse,
    routing::{get, post},
};
use http::{HeaderValue, StatusCode, header};
use tokio::sync::Semaphore;

use super::{
    Api,
    access::{AnonymousReads, CertificateRequired},
    call::{Answer, Call},
    extender,
    failure::Failure,
    v1, volcano,
    volcano_body::condense,
};
use crate::{
    cluster::Leader,
    server::{BodyError, Certified},
};

const MAX_BODY_BYTES: usize = 64 << 20;
const MAX_CALLS: usize = 512;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    Reads,
    /// Reads, with a body that is too large to keep whole.
    ReadsVolcanoNodes,
    Binds,
}

struct Routes {
    router: Router,
    api: Api,
    calls: Arc<Semaphore>,
}

/// The router for every call of the three protocols.
pub(super) fn all(api: Api) -> Router {
    use Effect::*;
    let refuse =
        |status, reason, message| move || async move { v1::error(&Failure::new(status, reason, message)) };
    let document = async || Answer { status: StatusCode::OK, json: v1::OPENAPI.into() };
    Routes {
        router: Router::new().route("/v1/openapi.json", get(document)),
        api,
        calls: Arc::new(Semaphore::new(MAX_CALLS)),
    }
    .post("/v1/fit", Reads, v1::fit, v1::error)
    .post("/v1/bind", Binds, v1::bind, v1::error)
    .post("/extender/filter", Reads, extender::filter, extender::error_within)
    .post("/extender/prioritize", Reads, extender::prioritize, extender::error)
    .post("/extender/preempt", Reads, extender::preempt, extender::error)
    .post("/extender/bind", Binds, extender::bind, extender::error_within)
    .post("/volcano/predicate", Reads, volcano::predicate, volcano::predicate_error)
    .post("/volcano/prioritize", ReadsVolcanoNodes, volcano::prioritize, volcano::prioritize_error)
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
        handler: fn(Api, Call) -> F,
        in_protocol: fn(&Failure) -> Answer,
    ) -> Self
    where
        F: Future<Output = Result<Answer, Failure>> + Send + 'static,
    {
        let api = self.api.clone();
        let calls = self.calls.clone();
        let serve = move |request: Request| async move {
            let call = async {
                let allowed = authorize(&request, effect);
                let marks = request.extensions();
                let anonymous = marks.get::<AnonymousReads>().is_some() && marks.get::<Certified>().is_none();
                let _call = calls.try_acquire().map_err(|_| BodyError::Busy)?;
                // The body is read even so: a client that is cut off while sending misses the answer.
                let body = match effect {
                    Effect::ReadsVolcanoNodes => api.memory.hold(
                        condense(request.into_body(), api.volcano_readers.clone(), BODY_TIMEOUT).await?,
                    )?,
                    _ => api.memory.read(request.into_body(), MAX_BODY_BYTES, BODY_TIMEOUT).await?,
                };
                allowed?;
                api.until_ready().await?;
                let answer = handler(api.clone(), Call { body, anonymous }).await?;
                // A bind has happened, so its answer must get through. It is small.
                let json =
                    if effect == Effect::Binds { answer.json } else { api.memory.hold(answer.json)? };
                Ok(Answer { json, ..answer })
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
    if effect != Effect::Binds || marks.get::<Certified>().is_some() {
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
