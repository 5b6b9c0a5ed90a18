//! What keeps claimant from working, for the log and for `/readyz`.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tracing::{info, warn};

#[derive(Default)]
pub struct Health(Mutex<BTreeMap<&'static str, Problem>>);

struct Problem {
    message: String,
    until: Option<Instant>,
}

impl Health {
    /// Reports a problem until it is cleared. It is logged when it is new.
    pub fn set(&self, topic: &'static str, message: String) {
        self.insert(topic, Problem { message, until: None });
    }

    /// For what every start goes through, and so is not worth a warning.
    pub fn starting(&self, topic: &'static str, message: &str) {
        self.0.lock().insert(topic, Problem { message: message.into(), until: None });
    }

    pub fn has(&self, topic: &'static str) -> bool {
        self.0.lock().contains_key(topic)
    }

    /// For a problem whose end we may not learn of.
    pub(super) fn set_for(&self, topic: &'static str, message: String, time: Duration) {
        self.insert(topic, Problem { message, until: Some(Instant::now() + time) });
    }

    fn insert(&self, topic: &'static str, problem: Problem) {
        let mut problems = self.0.lock();
        if problems.values().all(|known| known.message != problem.message) {
            warn!(problem = problem.message, "not ready");
        }
        problems.insert(topic, problem);
    }

    pub fn clear(&self, topic: &'static str) {
        if self.0.lock().remove(topic).is_some() {
            info!(topic, "in order");
        }
    }

    pub(super) fn problems(&self) -> BTreeSet<String> {
        let mut problems = self.0.lock();
        problems.retain(|_, problem| problem.until.is_none_or(|until| Instant::now() < until));
        problems.values().map(|problem| problem.message.clone()).collect()
    }
}
