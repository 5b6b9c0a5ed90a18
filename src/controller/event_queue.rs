//! Events that wait to be written.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::model::{Name, ObjectKey, Timestamp, Uid};

#[derive(Default)]
pub(super) struct Events {
    pub queue: Mutex<VecDeque<QueuedEvent>>,
    pub queued: Notify,
    pub last_write: Mutex<Option<Instant>>,
}

pub(super) struct QueuedEvent {
    pub object: ObjectKey,
    pub uid: Uid,
    pub warning: bool,
    pub reason: Name,
    pub message: String,
    pub at: Timestamp,
    pub due: Instant,
}
