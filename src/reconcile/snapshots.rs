//! The ledger arranged by node, for the turns and the calls that choose nodes.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::{
    fragmentation::Mix,
    ledger::Ledger,
    model::Timestamp,
    scheduler::{ExpectedPod, Scenario, Scorer, Snapshot},
};

/// The newest that any turn or any call of the scheduler API has taken. The next has only to catch up with what has changed
/// since.
#[derive(Clone, derive_more::Debug, Default)]
#[debug("Snapshots")]
pub(super) struct Snapshots(Arc<Mutex<Snapshot>>);

/// The cluster as it was when a turn began. It is arranged by node on first use, without the state's lock.
#[derive(Clone, derive_more::Debug)]
#[debug("LazyScenario")]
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
            let mut earlier = (self.ledger.cursor() < newest.ledger().cursor()).then(|| newest.clone());
            let snapshot = earlier.as_mut().unwrap_or(&mut newest);
            snapshot.move_to(self.ledger.clone());
            snapshot.now = self.now;
            self.mix.iter().for_each(|mix| snapshot.set_mix(mix));
            Scenario::new(snapshot, true).expecting(self.expected.clone())
        })
    }
}
