//! What keeps claimant from working, for the log and for `/readyz`.
//!
//! A replica that is not ready leaves the guard's Service. So with the guard on, only a problem that
//! the guard has makes it unready, and any other leaves it *degraded*.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tracing::{info, warn};

/// The present problems, one for each topic.
pub struct Readiness {
    guarded: bool,
    problems: Mutex<BTreeMap<&'static str, HealthProblem>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Severity {
    Starting,
    Unready,
    Degraded,
}

struct HealthProblem {
    message: String,
    severity: Severity,
    since: Instant,
    until: Option<Instant>,
}

/// The messages of the problems that there are.
#[derive(Default)]
pub(super) struct Problems {
    pub unready: BTreeSet<String>,
    pub degraded: BTreeSet<String>,
}

impl Readiness {
    pub(super) fn new(guarded: bool) -> Self {
        Self { guarded, problems: Mutex::default() }
    }

    /// For what every start goes through, and so is not worth a warning.
    pub fn starting(&self, topic: &'static str, message: &str) {
        self.insert(topic, message.into(), Severity::Starting, None);
    }

    /// Like [`Self::starting`], for something that the guard does not wait for.
    pub(super) fn starting_beside_the_guard(&self, topic: &'static str, message: &str) {
        if !self.guarded {
            self.starting(topic, message);
        }
    }

    /// Reports a problem that the guard cannot work with, until it is cleared.
    pub fn set(&self, topic: &'static str, message: String) {
        self.insert(topic, message, Severity::Unready, None);
    }

    /// Reports a problem that does not concern the guard.
    pub fn degrade(&self, topic: &'static str, message: String) {
        self.insert(topic, message, self.beside_the_guard(), None);
    }

    /// Reports the loss of something that most pods can do without. The replica stays ready.
    pub(super) fn degrade_slightly(&self, topic: &'static str, message: String) {
        self.insert(topic, message, Severity::Degraded, None);
    }

    /// Like [`Self::degrade`], for a problem whose end we may not learn of.
    pub(super) fn degrade_for(&self, topic: &'static str, message: String, time: Duration) {
        self.insert(topic, message, self.beside_the_guard(), Some(Instant::now() + time));
    }

    fn beside_the_guard(&self) -> Severity {
        if self.guarded { Severity::Degraded } else { Severity::Unready }
    }

    /// A problem is logged when it is new.
    fn insert(&self, topic: &'static str, message: String, severity: Severity, until: Option<Instant>) {
        let mut problems = self.problems.lock();
        match severity {
            _ if problems.values().any(|known| known.message == message) => {}
            Severity::Starting => {}
            Severity::Unready => warn!(problem = message, "not ready"),
            Severity::Degraded => warn!(problem = message, "degraded"),
        }
        let since = problems.get(topic).map_or_else(Instant::now, |known| known.since);
        problems.insert(topic, HealthProblem { message, severity, since, until });
    }

    /// Ends the topic's problem, if it has one.
    pub fn clear(&self, topic: &'static str) {
        if self.problems.lock().remove(topic).is_some_and(|problem| problem.severity != Severity::Starting) {
            info!(topic, "in order");
        }
    }

    /// The topic's problem, if it has lasted this long.
    pub fn lasting(&self, topic: &str, time: Duration) -> Option<String> {
        let problems = self.problems.lock();
        problems
            .get(topic)
            .filter(|problem| problem.since.elapsed() >= time)
            .map(|problem| problem.message.clone())
    }

    pub(super) fn problems(&self) -> Problems {
        let mut known = self.problems.lock();
        known.retain(|_, problem| problem.until.is_none_or(|until| Instant::now() < until));
        let mut problems = Problems::default();
        for HealthProblem { message, severity, .. } in known.values() {
            let list =
                if *severity == Severity::Degraded { &mut problems.degraded } else { &mut problems.unready };
            list.insert(message.clone());
        }
        problems
    }
}
