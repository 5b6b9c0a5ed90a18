//! Writes that the watch has yet to show, and writes that wait to be tried again.
//!
//! An object takes one write at a time, and the next only once the cache shows the last. So we never
//! repeat a write because our own cache is behind, and pods that share a claim do not conflict.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::backoff::Backoff;
use crate::{
    model::{Cause, Kind, Moment, ObjectKey, Version, Write},
    reconcile::{Reply, queue::Work},
};

const BACKOFF: Backoff =
    Backoff { first: Duration::from_millis(50), factor: 4, max: Duration::from_secs(10) };

/// The last write to each object, until the watch shows it or its failure is forgotten.
#[derive(Debug, Default)]
pub struct Outstanding(BTreeMap<ObjectKey, LastWrite>);

#[derive(Debug, Default)]
struct LastWrite {
    status: WriteStatus,
    /// The latest version that the watch has shown.
    seen: Version,
    failures: u32,
    parked: BTreeSet<Work>,
}

#[derive(Debug, Default)]
enum WriteStatus {
    /// It has had no reply yet.
    #[default]
    InFlight,
    /// The watch has yet to show this version.
    Awaiting(Version),
    /// No write to the object is tried until then.
    Failed { until: Moment, cause: Option<Cause> },
}

impl Outstanding {
    /// If a write to the object is under way, has the work woken when it is through.
    pub(super) fn park(&mut self, key: &ObjectKey, work: &Work) -> bool {
        let under_way =
            self.0.get_mut(key).filter(|entry| !matches!(entry.status, WriteStatus::Failed { .. }));
        under_way.map(|entry| entry.parked.insert(work.clone())).is_some()
    }

    /// Whether a write to the object has been sent, and has neither failed nor been shown.
    pub(super) fn is_under_way(&self, key: &ObjectKey) -> bool {
        self.0.get(key).is_some_and(|entry| !matches!(entry.status, WriteStatus::Failed { .. }))
    }

    /// Until when the object is not to be written to, and the cause if that is worth telling.
    pub(super) fn backoff(&self, key: &ObjectKey, now: Moment) -> Option<(Moment, Option<&Cause>)> {
        match &self.0.get(key)?.status {
            WriteStatus::Failed { until, cause } if now < *until => Some((*until, cause.as_ref())),
            _ => None,
        }
    }

    /// Whether the last write to the object failed.
    pub fn has_failed(&self, key: &ObjectKey) -> bool {
        self.0.get(key).is_some_and(|entry| entry.failures > 0)
    }

    /// Notes that a write is sent. The work is woken when it is through.
    pub(super) fn send(&mut self, write: &Write, work: &Work) {
        let (key, version) = write.target();
        let entry = self.0.entry(key).or_default();
        entry.status = WriteStatus::InFlight;
        entry.seen = version;
        entry.parked.insert(work.clone());
    }

    /// Takes in the reply to a write. Returns the work to wake.
    pub(super) fn settle(&mut self, write: &Write, reply: &Reply, now: Moment) -> BTreeSet<Work> {
        let (key, before) = write.target();
        let Some(entry) = self.0.get_mut(&key) else { return BTreeSet::new() };
        let awaited = match reply {
            // Trying again at once would change nothing either.
            Reply::Written(Some(after)) if *after == before && !write.may_delete() => {
                Err(Some("the API server ignored it"))
            }
            Reply::Written(Some(after)) if *after > before => Ok(*after),
            Reply::Written(_) | Reply::Conflict => Ok(Version(before.0.saturating_add(1))),
            Reply::Refused(error) | Reply::Unknown(error) => Err(Some(error.as_str())),
            Reply::Skipped => Err(None),
        };
        match awaited {
            Ok(version) => {
                entry.status = WriteStatus::Awaiting(version);
                self.seen(&key, Version::default())
            }
            Err(error) => {
                let until = now + BACKOFF.delay(entry.failures);
                // A single failure is no news: the next try mostly succeeds.
                let cause = error.filter(|_| entry.failures > 0).map(|error| write.failure(error));
                entry.status = WriteStatus::Failed { until, cause };
                entry.failures += 1;
                std::mem::take(&mut entry.parked)
            }
        }
    }

    /// The watch has shown this version. Returns the work to wake.
    pub(super) fn seen(&mut self, key: &ObjectKey, version: Version) -> BTreeSet<Work> {
        let Some(entry) = self.0.get_mut(key) else { return BTreeSet::new() };
        entry.seen = entry.seen.max(version);
        match entry.status {
            WriteStatus::Awaiting(awaited) if awaited <= entry.seen => {
                self.0.remove(key).map(|e| e.parked).unwrap_or_default()
            }
            _ => BTreeSet::new(),
        }
    }

    /// Ends the backoff of an object that is gone, so that a new one of its name does not inherit it.
    pub(super) fn forget_failures(&mut self, key: &ObjectKey) {
        if self.0.get(key).is_some_and(|entry| matches!(entry.status, WriteStatus::Failed { .. })) {
            self.0.remove(key);
        }
    }

    /// Stops waiting for versions of this kind, since a list skips versions and deletions. Returns the work to wake.
    pub(super) fn relisted(&mut self, kind: Kind) -> Vec<Work> {
        let keys: Vec<_> = self.0.keys().filter(|key| key.kind() == kind).cloned().collect();
        keys.iter().flat_map(|key| self.seen(key, Version(u64::MAX))).collect()
    }

    /// Stops waiting for any version. Returns the work to wake.
    pub(super) fn stop_awaiting(&mut self) -> Vec<Work> {
        self.0
            .extract_if(.., |_, entry| matches!(entry.status, WriteStatus::Awaiting(_)))
            .flat_map(|(_, e)| e.parked)
            .collect()
    }

    /// Forgets failures that nobody has come back to.
    pub(super) fn prune(&mut self, now: Moment) {
        self.0.retain(
            |_, entry| !matches!(entry.status, WriteStatus::Failed { until, .. } if until + BACKOFF.max < now),
        );
    }
}
