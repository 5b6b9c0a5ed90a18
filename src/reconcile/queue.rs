//! The work queue. An item is in it at most once, and is never planned twice at the same time.

use std::{cmp::Reverse, collections::BTreeMap};

use super::wait_list::WaitList;
use crate::{
    ledger::Ledger,
    model::{ClaimKey, GroupKey, Moment, Name, Pod, PodKey, Timestamp, Version},
    scheduler::gang_of,
};

/// One bind call, with its repeats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct AttemptId(pub(super) u64);

/// What a turn is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Work {
    /// Releasing a claim, or advancing the nomination that it stores.
    Claim(ClaimKey),
    /// Earmarking devices for all the pods of an attempt.
    Attempt(AttemptId),
    /// The next step of one pod.
    Pod(PodKey),
    /// Choosing nodes.
    Unplaced(Unit),
    /// The search for victims, or for devices to save up. Its unit may also be a pinned pod, or the first of a bind call.
    Contending(Unit),
}

/// Gated or deferred pods whose nodes are chosen together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unit {
    Pod(PodKey),
    Gang(GroupKey),
}

impl Unit {
    pub fn of(pod: &Pod, ledger: &Ledger) -> Self {
        let gang = gang_of(pod, ledger).filter(|_| pod.unbound().has_our_gate);
        gang.map_or_else(|| Self::Pod(pod.key.clone()), Self::Gang)
    }

    pub fn namespace(&self) -> &Name {
        match self {
            Self::Pod(key) => &key.namespace,
            Self::Gang(key) => &key.namespace,
        }
    }
}

/// The order of turns. The least goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// May free devices.
    Freeing,
    /// By priority, then age. Creation times are whole seconds, so the version first seen breaks ties.
    Serving(Reverse<i32>, Option<(Timestamp, Version)>),
    /// Nobody is waiting for it.
    #[default]
    Tidying,
}

impl Rank {
    /// A pod from a file may have no creation time. It is yet to be created, and so the youngest.
    pub fn of_pod(pod: &Pod, arrival: Version, ledger: &Ledger) -> Self {
        let created = if pod.created == Timestamp::default() { Timestamp::MAX } else { pod.created };
        Self::Serving(Reverse(ledger.priority_of(pod)), Some((created, arrival)))
    }

    /// Zero for work that serves no pod.
    pub fn priority(self) -> i32 {
        if let Self::Serving(Reverse(priority), _) = self { priority } else { 0 }
    }

    /// A group has its lowest priority, and the age of its oldest pod.
    pub fn joined(self, other: Self) -> Self {
        match (self, other) {
            (Self::Serving(a, a_age), Self::Serving(b, b_age)) => Self::Serving(a.max(b), a_age.min(b_age)),
            _ => self.min(other),
        }
    }
}

/// The work that is ready, by rank, and the work that is to be retried, by time.
#[derive(Debug, Default)]
pub(super) struct Queue {
    ready: WaitList<(), Rank, Work>,
    timers: WaitList<(), Moment, Work>,
    /// Turns being planned, each with its rank if it was woken meanwhile.
    running: BTreeMap<Work, Option<Rank>>,
}

impl Queue {
    pub fn push(&mut self, work: Work, rank: Rank) {
        match self.running.get_mut(&work) {
            Some(again) => *again = Some(rank),
            None => self.ready.insert((), rank, work),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.ready.first(&()).is_none()
    }

    /// The work is running until [`Self::finish`].
    pub fn pop(&mut self) -> Option<Work> {
        let work = self.ready.pop(&())?;
        self.timers.remove(&work);
        self.running.insert(work.clone(), None);
        Some(work)
    }

    pub fn finish(&mut self, work: &Work) {
        if let Some((work, Some(rank))) = self.running.remove_entry(work) {
            self.ready.insert((), rank, work);
        }
    }

    pub fn forget(&mut self, work: &Work) {
        self.ready.remove(work);
        self.timers.remove(work);
    }

    /// Of several times, the earliest counts.
    pub fn retry_at(&mut self, work: &Work, at: Moment) {
        let at = self.timers.place(work).map_or(at, |(_, set)| at.min(*set));
        self.timers.insert((), at, work.clone());
    }

    pub fn next_due(&self) -> Option<Moment> {
        self.timers.first(&()).map(|(at, _)| *at)
    }

    pub fn take_due(&mut self, now: Moment) -> Vec<Work> {
        std::iter::from_fn(|| self.next_due().filter(|at| *at <= now).and_then(|_| self.timers.pop(&())))
            .collect()
    }
}
