//! What a handler is given, and what it gives back.

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{StatusCode, header};
use serde::Serialize;

/// A call that has been let in.
pub(super) struct Call {
    pub body: Bytes,
    /// The caller has no certificate, so its answer names nobody else's claim or pod.
    pub anonymous: bool,
}

/// JSON, with its status.
pub(super) struct Answer {
    pub status: StatusCode,
    pub json: Bytes,
}

impl Answer {
    /// Encodes the body as JSON.
    pub fn new(status: StatusCode, body: &impl Serialize) -> Self {
        // Every map in an answer has strings for keys, so this cannot fail.
        Self { status, json: serde_json::to_vec(body).unwrap_or_default().into() }
    }

    /// An answer with status 200.
    pub fn ok(body: &impl Serialize) -> Self {
        Self::new(StatusCode::OK, body)
    }
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        (self.status, [(header::CONTENT_TYPE, "application/json")], self.json).into_response()
    }
}
