//! Events that wait to be written.

use std::{collections::VecDeque, num::NonZeroUsize, time::Duration};

use lru::LruCache;
use parking_lot::Mutex;
use smart_default::SmartDefault;
use tokio::{sync::Notify, time::Instant};

use crate::model::{Name, ObjectKey, Timestamp, Uid};

const KNOWN_WORKLOADS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// After so long, the same reason is news again.
const REPEAT_AFTER: Duration = Duration::from_secs(600);

#[derive(SmartDefault)]
pub(super) struct Events {
    pub queue: Mutex<VecDeque<QueuedEvent>>,
    pub queued: Notify,
    pub last_write: Mutex<Option<Instant>>,
    /// The last event of each workload.
    #[default(Mutex::new(LruCache::sparse(KNOWN_WORKLOADS)))]
    told: Mutex<LruCache<Uid, (Name, Instant)>>,
}

impl Events {
    /// Whether the workload is to get an event for this reason, which each of its pods comes to have.
    pub fn is_news(&self, workload: &Uid, reason: &Name) -> bool {
        let mut told = self.told.lock();
        let is_known =
            told.get(workload).is_some_and(|(last, at)| last == reason && at.elapsed() < REPEAT_AFTER);
        if !is_known {
            told.put(workload.clone(), (reason.clone(), Instant::now()));
        }
        !is_known
    }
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
