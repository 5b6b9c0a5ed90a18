//! The ledger arranged by node, for the turns that choose nodes.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;

use crate::{
    fragmentation::Mix,
    ledger::Ledger,
    scheduler::{Scorer, Snapshot},
};

/// The newest that any turn has taken. The next has only to catch up with what has changed since.
#[derive(Clone)]
pub(super) struct Snapshots(Arc<Mutex<Snapshot>>);

/// A snapshot of the ledger as it was when a turn began. It is made on first use, without the state's lock.
#[derive(Clone)]
pub(super) struct LazySnapshot {
    newest: Snapshots,
    ledger: Ledger,
    mix: Option<Arc<Mix>>,
    made: Arc<OnceLock<Snapshot>>,
}

impl Snapshots {
    pub fn new(scorer: Scorer) -> Self {
        Self(Arc::new(Mutex::new(Snapshot::new(scorer))))
    }

    pub fn of(&self, ledger: &Ledger, mix: Option<&Arc<Mix>>) -> LazySnapshot {
        LazySnapshot { newest: self.clone(), ledger: ledger.clone(), mix: mix.cloned(), made: Arc::default() }
    }
}

impl LazySnapshot {
    pub fn get(&self) -> &Snapshot {
        self.made.get_or_init(|| {
            let mut newest = self.newest.0.lock();
            newest.update(self.ledger.clone());
            self.mix.iter().for_each(|mix| newest.set_mix(mix));
            newest.clone()
        })
    }
}

impl fmt::Debug for Snapshots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Snapshots").finish_non_exhaustive()
    }
}

impl fmt::Debug for LazySnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LazySnapshot").finish_non_exhaustive()
    }
}
