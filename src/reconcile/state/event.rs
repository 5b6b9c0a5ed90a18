//! What the watches report, and which of them have shown a whole list.

use std::collections::BTreeSet;

use crate::{
    ledger::Ledger,
    model::{Kind, Object, ObjectKey, Version},
};

/// A change that a watch reports.
#[derive(Clone, Debug)]
pub enum Event {
    /// An object is new or has changed.
    Applied(Box<Object>),
    /// With the version at which the object was deleted.
    Deleted(ObjectKey, Version),
    /// A list is about to be asked for.
    Listing(Kind),
    /// A list has ended. What it has changed is applied at one stroke, unless it was reported before.
    Listed { kind: Kind, changed: Vec<Object>, gone: Vec<ObjectKey> },
    /// The watch has broken off.
    Interrupted(Kind),
    /// It goes on from where it was.
    Resumed(Kind),
    /// What it has shown is wrong, as after a restore of etcd. A list follows.
    Distrusted(Kind),
}

impl Event {
    /// A whole list, as its difference from a copy of the ledger. That leaves little to do under the lock.
    pub fn listed(kind: Kind, mut objects: Vec<Object>, ledger: &Ledger) -> Self {
        let gone = ledger.missing_from(kind, &objects.iter().map(Object::key).collect());
        objects.retain(|object| !ledger.has_unchanged(object));
        Self::Listed { kind, changed: objects, gone }
    }
}

/// The kinds whose first list has ended. One that the cluster does not serve is listed as empty.
#[derive(Debug, Default)]
pub struct ListedKinds(pub(super) BTreeSet<Kind>);

impl ListedKinds {
    /// Whether all of these kinds are listed.
    pub fn include(&self, kinds: &[Kind]) -> bool {
        kinds.iter().all(|kind| self.0.contains(kind))
    }

    /// Whether enough is listed to serve pods.
    pub fn suffice_to_serve(&self) -> bool {
        self.include(&Kind::FOR_SERVING)
    }

    /// Whether enough is listed for the guard to judge a write.
    pub fn suffice_to_judge(&self) -> bool {
        self.include(&Kind::JUDGED_BY)
    }
}
