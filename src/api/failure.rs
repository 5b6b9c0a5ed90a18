//! Why a call fails, in terms that each protocol can put in its own words.

use http::StatusCode;
use serde::Deserialize;

use crate::{
    cluster::CallError,
    model::{Cause, PodKey, Reason, printable},
    wire::DecodeError,
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}: {message}")]
pub(super) struct Failure {
    /// What `/v1` answers with.
    pub status: StatusCode,
    pub reason: &'static str,
    pub message: String,
}

impl Failure {
    pub fn new(status: StatusCode, reason: &'static str, message: impl AsRef<str>) -> Self {
        let text = message.as_ref();
        Self { status, reason, message: printable(&text[..text.floor_char_boundary(2 * Cause::MAX_BYTES)]) }
    }

    pub fn malformed(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "MalformedRequest", message)
    }

    pub fn unavailable(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "Unavailable", message)
    }

    /// The status in a protocol that carries errors in the body of a success. A call that was not
    /// let in at all still says so in HTTP.
    pub fn status_within_protocol(&self) -> StatusCode {
        let turned_away = matches!(self.status.as_u16(), 403 | 408 | 413 | 429);
        if turned_away { self.status } else { StatusCode::OK }
    }

    pub fn no_such_pod(pod: &PodKey) -> Self {
        Self::new(StatusCode::NOT_FOUND, "PodNotFound", format!("Pod {pod} does not exist."))
    }

    pub fn unbindable(message: impl AsRef<str>) -> Self {
        Cause::new(Reason::PodNotBindable, message).into()
    }
}

impl From<Cause> for Failure {
    fn from(Cause { reason, message }: Cause) -> Self {
        let status = match reason {
            Reason::NodeNotFound => StatusCode::NOT_FOUND,
            Reason::DevicesNotReady | Reason::ClaimNotCreated | Reason::WaitingForDriver => {
                StatusCode::GATEWAY_TIMEOUT
            }
            _ => StatusCode::CONFLICT,
        };
        Self { status, reason: reason.as_str(), message }
    }
}

impl From<DecodeError> for Failure {
    fn from(error: DecodeError) -> Self {
        Self::malformed(error.to_string())
    }
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Unknown(_) | CallError::Throttled => Self::unavailable(error.to_string()),
            refused => Cause::new(Reason::WriteRefused, refused.to_string()).into(),
        }
    }
}

/// Reads a body. Tracking the path is slow, so only a second reading does it.
pub(super) fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Failure> {
    serde_json::from_slice(body).map_err(|error| {
        let tracked =
            serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(body));
        let cause = tracked.err().map_or_else(|| error.to_string(), |error| error.to_string());
        Failure::malformed(format!("Cannot read the request: {cause}"))
    })
}

/// The API server stores no larger object, and decoding one takes many times its size.
pub(super) fn within_pod_limit(json: &str) -> Result<&str, Failure> {
    if json.len() <= 3 << 20 { Ok(json) } else { Err(Failure::malformed("The pod is larger than 3 MiB.")) }
}

pub(super) fn check_nodes(count: usize) -> Result<(), Failure> {
    if count <= 100_000 { Ok(()) } else { Err(Failure::malformed("The call names more than 100,000 nodes.")) }
}
