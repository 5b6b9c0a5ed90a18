//! One admission review on its way through a replica, and the limits that it counts against.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::configuration::Webhook;
use crate::{
    server::{MemoryBudget, SMALL_BODY},
    wire::{Review, ReviewError, ReviewId},
};

/// What one kind of caller may take at once.
pub(super) struct Limits {
    pub max_body: usize,
    pub memory: MemoryBudget,
    decoder: Arc<Semaphore>,
}

pub(super) struct ReviewCall<'a> {
    pub webhook: Webhook,
    pub secret: Option<&'a str>,
    /// The standby has passed it on.
    pub forwarded: bool,
    pub body: Bytes,
    pub limits: &'a Limits,
}

/// The reply to a review, by how it came about.
pub(super) enum ReviewReply {
    Admitted(Value),
    Denied(Value),
    /// The leader gave it.
    Forwarded(Value),
    /// The review lacked the secret, and so was not judged.
    Unauthenticated(Value),
    /// Admitted, because nobody could judge it.
    Unchecked(Value),
}

impl Limits {
    /// With memory for `at_once` bodies of the largest size.
    pub fn new(max_body: usize, at_once: usize) -> Self {
        Self { max_body, memory: MemoryBudget::new(max_body * at_once), decoder: Arc::new(Semaphore::new(1)) }
    }
}

impl ReviewCall<'_> {
    /// Reads what `part` wants of the review. A large one is read on another thread, one at a time.
    pub async fn decode<T: Send + 'static>(
        &self,
        part: fn(&Review) -> T,
    ) -> Result<(ReviewId, T), ReviewError> {
        let body = self.body.clone();
        let decode = move || Review::parse(&body).map(|review| (review.id(), part(&review)));
        if self.body.len() <= SMALL_BODY {
            return decode();
        }
        let turn = self.limits.decoder.clone().acquire_owned().await;
        tokio::task::spawn_blocking(move || (decode(), turn).0).await.map_err(ReviewError::of)?
    }
}
