//! Why a call fails, in terms that each protocol can put in its own words, and the limits that every call is checked against.

use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::call::Answer;
use crate::{
    cluster::CallError,
    model::{Cause, NodeName, PodKey, Reason, printable},
    server::BodyError,
    wire::{AtMost, DecodeError, decoded_size},
};

/// A failed call, or one failed pod of it. `/v1` writes it as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{reason}: {message}")]
pub(super) struct Failure {
    /// What `/v1` answers with.
    #[serde(skip)]
    pub status: StatusCode,
    pub reason: &'static str,
    pub message: String,
}

impl Failure {
    /// Shortens the message and makes it printable, since it may quote the caller.
    pub fn new(status: StatusCode, reason: &'static str, message: impl AsRef<str>) -> Self {
        let text = message.as_ref();
        Self { status, reason, message: printable(&text[..text.floor_char_boundary(2 * Cause::MAX_BYTES)]) }
    }

    /// The request is wrong, so repeating it cannot help.
    pub fn malformed(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "MalformedRequest", message)
    }

    /// The call may succeed if it is repeated.
    pub fn unavailable(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "Unavailable", message)
    }

    /// The answer in a protocol that carries errors in the body of a success. A call that was not let in at all still
    /// says so in HTTP.
    pub fn within_protocol(&self, body: impl FnOnce(String) -> Value) -> Answer {
        let turned_away = matches!(self.status.as_u16(), 403 | 408 | 413 | 429);
        Answer::new(
            if turned_away { self.status } else { StatusCode::OK },
            &body(format!("claimant: {self}")),
        )
    }

    /// Whether the pod has failed only because another of its group has.
    pub fn is_secondary(&self) -> bool {
        self.reason == Reason::GroupFailed.as_str()
    }

    /// The pod does not exist.
    pub fn no_such_pod(pod: &PodKey) -> Self {
        Self::new(StatusCode::NOT_FOUND, "PodNotFound", format!("Pod {pod} does not exist."))
    }

    /// The pod exists, but its state rules out the bind.
    pub fn unbindable(message: impl AsRef<str>) -> Self {
        Cause::unbindable(message).into()
    }
}

impl From<Cause> for Failure {
    fn from(Cause { reason, message }: Cause) -> Self {
        let status = match reason {
            Reason::NodeNotFound => StatusCode::NOT_FOUND,
            Reason::WaitingForVictims
            | Reason::DevicesNotReady
            | Reason::ClaimNotCreated
            | Reason::WaitingForDriver => StatusCode::GATEWAY_TIMEOUT,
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

impl From<BodyError> for Failure {
    fn from(error: BodyError) -> Self {
        let reason = match error {
            BodyError::TooLarge(_) => "RequestTooLarge",
            BodyError::Busy => "TooManyRequests",
            BodyError::Slow(_) => "RequestTimeout",
            BodyError::Broken(_) => "MalformedRequest",
        };
        Self::new(error.status(), reason, error.to_string())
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

/// The API server stores no larger object.
const MAX_POD_BYTES: usize = 3 << 20;
/// The ranking cache keeps what it decodes of 32 pods.
const MAX_DECODED_POD_BYTES: usize = 2 << 20;
const MAX_NAME_BYTES: usize = 253;
/// The most nodes that one call may name.
pub(super) const MAX_NODES: usize = 100_000;
/// The most bytes that the names of those nodes may have in all.
pub(super) const MAX_NODE_NAME_BYTES: usize = 8 << 20;

/// A list that fails to decode beyond [`MAX_NODES`] entries.
pub(super) type NodeList<T> = AtMost<T, MAX_NODES>;

/// What the pod will take once it is decoded, if that is within the limits.
pub(super) fn pod_size(json: &str) -> Result<usize, Failure> {
    if json.len() > MAX_POD_BYTES {
        return Err(Failure::malformed("The pod is larger than 3 MiB."));
    }
    match decoded_size(json) {
        Ok(size) if size <= MAX_DECODED_POD_BYTES => Ok(size),
        Ok(_) => Err(Failure::malformed("The pod would take more than 2 MiB once decoded.")),
        Err(error) => Err(Failure::malformed(format!("Cannot read the pod: {error}"))),
    }
}

/// Refuses a name that is too long, since names are copied into answers and caches.
pub(super) fn check_name(what: &str, name: &str) -> Result<(), Failure> {
    match name.len() {
        ..=MAX_NAME_BYTES => Ok(()),
        _ => Err(Failure::malformed(format!("The name of a {what} is longer than {MAX_NAME_BYTES} bytes."))),
    }
}

/// Checks a pod's namespace and name.
pub(super) fn check_pod_key(key: &PodKey) -> Result<(), Failure> {
    check_name("namespace", &key.namespace).and(check_name("pod", &key.name))
}

/// Checks each node's name, and their total size.
pub(super) fn check_nodes(names: Vec<NodeName>) -> Result<Vec<NodeName>, Failure> {
    if names.iter().map(|name| name.len()).sum::<usize>() > MAX_NODE_NAME_BYTES {
        return Err(Failure::malformed("The names of the nodes have more than 8 MiB in all."));
    }
    names.iter().try_for_each(|name| check_name("node", name)).map(|()| names)
}
