//! A model of the API server: versioned pods and claims, conditional writes, and a log to watch.

use std::collections::BTreeMap;

use super::written::{created_claim, written_claim, written_pod};
use crate::{
    model::{Claim, ClaimKey, Kind, Object, ObjectKey, Pod, PodKey, Timestamp, Uid, Version, Write},
    reconcile::{Event, Reply},
};

/// The objects that claimant writes. Of other kinds it has only the events.
#[derive(Default)]
pub struct ApiServer {
    pub pods: BTreeMap<PodKey, Pod>,
    pub claims: BTreeMap<ClaimKey, Claim>,
    /// The changes that have not been taken, each with its kind. Each has the next version.
    pub log: Vec<(Kind, Event)>,
    /// The version before the first of them.
    taken: u64,
    /// When a pod that is deleted now was deleted.
    pub now: Timestamp,
}

impl ApiServer {
    /// One that gives higher versions than this.
    pub fn after(newest: Version) -> Self {
        // No real server gets near this, and a file that does must not make the versions wrap.
        Self { taken: newest.0.min(u64::MAX / 2), ..Self::default() }
    }

    /// Empties the log.
    pub fn take_log(&mut self) -> Vec<(Kind, Event)> {
        self.taken += self.log.len() as u64;
        std::mem::take(&mut self.log)
    }

    /// The version of the next change.
    pub fn next_version(&self) -> Version {
        Version(self.taken + self.log.len() as u64 + 1)
    }

    /// One that no object has had.
    pub fn new_uid(&self) -> Uid {
        Uid(format!("uid-{}", self.next_version()).into())
    }

    /// Logs that an object has been created or changed.
    pub fn log_change(&mut self, object: Object) {
        self.log.push((object.key().kind(), Event::Applied(object.into())));
    }

    /// Logs that one has been deleted.
    pub fn log_deletion(&mut self, key: ObjectKey) {
        self.log.push((key.kind(), Event::Deleted(key, self.next_version())));
    }

    /// Creates or replaces a pod, whatever its version.
    pub fn put_pod(&mut self, mut pod: Pod) -> Version {
        pod.version = self.next_version();
        self.log_change(Object::Pod(pod.clone()));
        self.pods.entry(pod.key.clone()).insert_entry(pod).get().version
    }

    /// Removes a pod at once.
    pub fn delete_pod(&mut self, key: &PodKey) {
        self.pods.remove(key);
        self.log_deletion(ObjectKey::Pod(key.clone()));
    }

    /// Creates or replaces a claim. One that is being deleted goes with its last finalizer.
    pub fn put_claim(&mut self, mut claim: Claim) -> Version {
        let version = self.next_version();
        claim.version = version;
        if claim.deleting && claim.finalizers.is_empty() {
            self.claims.remove(&claim.key);
            self.log_deletion(ObjectKey::Claim(claim.key));
        } else {
            self.log_change(Object::Claim(claim.clone()));
            self.claims.insert(claim.key.clone(), claim);
        }
        version
    }

    /// The pod or claim.
    pub fn get(&self, key: &ObjectKey) -> Option<Object> {
        match key {
            ObjectKey::Pod(key) => self.pods.get(key).cloned().map(Object::Pod),
            ObjectKey::Claim(key) => self.claims.get(key).cloned().map(Object::Claim),
            _ => None,
        }
    }

    /// Whether the object is still what the write is conditional on.
    pub fn precondition_holds(&self, write: &Write) -> bool {
        match (write, write.target()) {
            (Write::Report { pod, report }, _) if report.marked.is_none() => self.has(pod),
            (Write::Nominate { pod, .. } | Write::Evict { pod, .. } | Write::EndLoan { pod, .. }, _) => {
                self.has(pod)
            }
            (_, (ObjectKey::Pod(key), version)) => {
                self.pods.get(&key).is_some_and(|pod| pod.version == version)
            }
            (_, (ObjectKey::Claim(key), version)) => {
                self.claims.get(&key).map(|claim| claim.version).unwrap_or_default() == version
            }
            _ => true,
        }
    }

    fn has(&self, pod: &Pod) -> bool {
        self.pods.get(&pod.key).is_some_and(|stored| stored.uid == pod.uid)
    }

    /// Makes the write if its precondition holds and a real server would take it.
    pub fn commit(&mut self, write: &Write) -> Reply {
        if !self.precondition_holds(write) {
            return Reply::Conflict;
        }
        if write.is_dry_run() {
            return Reply::Written(None);
        }
        let version = match write.target().0 {
            ObjectKey::Pod(key) if let Some(pod) = self.pods.get(&key) => {
                let version = pod.version;
                let written = written_pod(pod.clone(), write, self.now);
                // The API server stores no new version for a patch that changes nothing.
                let is_patch = matches!(write, Write::Place { .. } | Write::SetBindToken { .. });
                let is_same = is_patch && written.as_ref() == Ok(pod);
                written.map(|pod| if is_same { version } else { self.put_pod(pod) })
            }
            ObjectKey::Claim(key) => match self.claims.get(&key) {
                Some(claim) => written_claim(claim.clone(), write).map(|claim| self.put_claim(claim)),
                None => created_claim(self.new_uid(), write).map(|claim| self.put_claim(claim)),
            },
            _ => Err("the model has no such object"),
        };
        version.map_or_else(|why| Reply::Refused(why.into()), |version| Reply::Written(Some(version)))
    }
}
