//! The ledger arranged by node, for the turns that choose nodes.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;

use crate::{
    fragmentation::Mix,
    ledger::Ledger,
    model::Timestamp,
    scheduler::{ExpectedPod, Scenario, Scorer, Snapshot},
};

/// The newest that any turn has taken. The next has only to catch up with what has changed since.
#[derive(Clone)]
pub(super) struct Snapshots(Arc<Mutex<Snapshot>>);

/// The cluster as it was when a turn began. It is arranged by node on first use, without the state's lock.
#[derive(Clone)]
pub struct LazyScenario {
    newest: Snapshots,
    pub ledger: Ledger,
    now: Timestamp,
    mix: Option<Arc<Mix>>,
    pub expected: Arc<[ExpectedPod]>,
    made: Arc<OnceLock<Scenario>>,
}

impl Snapshots {
    pub fn new(scorer: Scorer) -> Self {
        Self(Arc::new(Mutex::new(Snapshot::new(scorer))))
    }

    pub fn of(
        &self,
        ledger: &Ledger,
        mix: Option<&Arc<Mix>>,
        expected: Arc<[ExpectedPod]>,
        now: Timestamp,
    ) -> LazyScenario {
        LazyScenario {
            now,
            newest: self.clone(),
            ledger: ledger.clone(),
            mix: mix.cloned(),
            expected,
            made: Arc::default(),
        }
    }
}

impl LazyScenario {
    pub fn get(&self) -> &Scenario {
        self.made.get_or_init(|| {
            let mut newest = self.newest.0.lock();
            newest.update(self.ledger.clone());
            newest.now = self.now;
            self.mix.iter().for_each(|mix| newest.set_mix(mix));
            Scenario::new(&newest, true).expecting(self.expected.clone())
        })
    }
}

impl fmt::Debug for Snapshots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Snapshots").finish_non_exhaustive()
    }
}

impl fmt::Debug for LazyScenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LazyScenario").finish_non_exhaustive()
    }
}
