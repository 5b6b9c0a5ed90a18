//! The Workloads that wait for room, and when each is tried again.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    model::{KueueKey, Moment, Reason},
    reconcile::{kueue::round::Misfit, queue::Rank},
};

/// What is remembered of a Workload that waits. None of it is stored: a new leader tries them all.
#[derive(Debug, Default)]
pub(super) struct WaitingWorkload {
    pub rank: Rank,
    pub misfit: Option<Misfit>,
    /// The capacity generation at which its last search began.
    pub generation: u64,
    /// When it is tried again though nothing was freed: a template, a quota or a budget may have changed.
    pub stale_at: Moment,
}

/// Every Workload that waits, and the pace of the rounds.
#[derive(Debug, Default)]
pub(super) struct KueueLine {
    pub waiting: BTreeMap<KueueKey, WaitingWorkload>,
    pub not_before: Moment,
}

impl KueueLine {
    /// A round ranks as the first of its Workloads would among pods.
    pub fn rank(&self) -> Option<Rank> {
        self.waiting.values().map(|workload| workload.rank).min()
    }

    /// Those that might fit by now. A search that was too hard is not repeated for each freed device.
    pub fn due(&self, generation: u64, now: Moment) -> Vec<KueueKey> {
        let is_due = |it: &WaitingWorkload| match &it.misfit {
            Some(misfit) if now < it.stale_at => {
                it.generation < generation && misfit.cause.reason != Reason::SearchBudgetExceeded
            }
            _ => true,
        };
        self.waiting.iter().filter(|(_, it)| is_due(it)).map(|(key, _)| key.clone()).collect()
    }

    /// When the first is due, if nothing is freed.
    pub fn next_stale(&self) -> Option<Moment> {
        self.waiting.values().map(|workload| workload.stale_at.max(self.not_before)).min()
    }

    /// Puts off the next round.
    pub fn pause(&mut self, pause: Duration, now: Moment) {
        self.not_before = self.not_before.max(now + pause);
    }
}
