//! The work queue. An item is in it at most once, and is never planned twice at the same time.
//!
//! An item that is woken during its own turn is queued again when that ends, so no change is lost.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use super::wait_list::WaitList;
use crate::{
    ledger::Ledger,
    model::{ClaimKey, GroupKey, KueueKey, Moment, Name, Pod, PodKey, Timestamp, Version},
    scheduler::{gang_of, group_age, is_replacement},
};

/// Identifies an attempt. A bind call that is repeated keeps its id.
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
    /// Keeping a group's places, or taking it down.
    Group(GroupKey),
    /// Answering for one of Kueue's objects.
    Kueue(KueueKey),
    /// Finding places for the Workloads that wait.
    KueueRound,
    /// Choosing nodes.
    Unplaced(Unit),
    /// The search for victims, or for devices to save up. Its unit may also be a pinned pod, or the first of a bind call.
    Contending(Unit),
    /// Lending what is idle of the devices of the saver whose nomination this claim stores.
    Lending(ClaimKey),
    /// Looking for a unit that moves would let start.
    Moves,
    /// Keeping the places of the pods that move under this name.
    Landing(GroupKey),
}

/// Gated or deferred pods whose nodes are chosen together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    Pod(PodKey),
    Gang(GroupKey),
}

impl Unit {
    /// The unit that the pod waits in: its group if it is gated, and otherwise itself.
    pub fn of(pod: &Pod, ledger: &Ledger) -> Self {
        let gang = gang_of(pod, ledger).filter(|_| pod.unbound().has_our_gate);
        gang.map_or_else(|| Self::Pod(pod.key.clone()), Self::Gang)
    }

    /// The namespace of the unit's pods.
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
    /// By priority, then seniority.
    Serving(Reverse<i32>, Option<Seniority>),
    /// Hands out only what no pod could have by itself.
    Lending,
    /// Nobody is waiting for it.
    #[default]
    Tidying,
}

/// The order within one priority. The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Seniority {
    /// False for the replacement that a running group waits for.
    is_new_work: bool,
    since: Timestamp,
    /// Times are whole seconds, so the version first seen breaks ties.
    arrival: Version,
}

impl Rank {
    /// The rank of a pod that was first seen at `arrival`. One from a file may have no creation time, and is the youngest.
    pub fn of_pod(pod: &Pod, arrival: Version, ledger: &Ledger) -> Self {
        let created = if pod.created == Timestamp::default() { Timestamp::MAX } else { pod.created };
        Self::Serving(
            Reverse(ledger.priority_of(pod)),
            Some(Seniority { is_new_work: true, since: created, arrival }),
        )
    }

    /// For the waiting members of a group, which are as old as their workload. Other pods keep their rank.
    pub fn in_group(self, pods: &[Arc<Pod>], ledger: &Ledger) -> Self {
        match self {
            Self::Serving(priority, Some(own)) if pods.iter().all(|pod| gang_of(pod, ledger).is_some()) => {
                let since = group_age(pods, ledger).unwrap_or(own.since);
                Self::Serving(
                    priority,
                    Some(Seniority { is_new_work: !is_replacement(pods, ledger), since, ..own }),
                )
            }
            _ => self,
        }
    }

    /// Whether it is that of a replacement which a running group waits for.
    pub fn is_of_replacement(self) -> bool {
        matches!(self, Self::Serving(_, Some(Seniority { is_new_work: false, .. })))
    }

    /// The priority, which is zero for work that serves no pod.
    pub fn priority(self) -> i32 {
        if let Self::Serving(Reverse(priority), _) = self { priority } else { 0 }
    }

    /// The rank of two together: the lower priority, and the greater age.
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
    /// Timers at which nothing is known to be due.
    rechecks: WaitList<(), Moment, Work>,
    /// Turns being planned, each with its rank if it was woken meanwhile.
    running: BTreeMap<Work, Option<Rank>>,
}

impl Queue {
    /// Queues the work, or gives it a new rank if it is queued already.
    pub fn push(&mut self, work: Work, rank: Rank) {
        match self.running.get_mut(&work) {
            Some(again) => *again = Some(rank),
            None => self.ready.insert((), rank, work),
        }
    }

    /// Whether no work is ready.
    pub fn is_empty(&self) -> bool {
        self.ready.first(&()).is_none()
    }

    /// Takes the work that ranks first, and cancels its timer. It is running until [`Self::finish`].
    pub fn pop(&mut self) -> Option<Work> {
        let work = self.ready.pop(&())?;
        self.cancel_timer(&work);
        self.running.insert(work.clone(), None);
        Some(work)
    }

    /// Ends the work's turn, and queues it again if it was woken meanwhile.
    pub fn finish(&mut self, work: &Work) {
        if let Some((work, Some(rank))) = self.running.remove_entry(work) {
            self.ready.insert((), rank, work);
        }
    }

    /// Drops work whose object is gone.
    pub fn forget(&mut self, work: &Work) {
        self.ready.remove(work);
        self.cancel_timer(work);
    }

    /// Takes back [`Self::retry_at`] and [`Self::recheck_at`].
    pub fn cancel_timer(&mut self, work: &Work) {
        self.timers.remove(work);
        self.cancel_recheck(work);
    }

    /// Takes back [`Self::recheck_at`].
    pub fn cancel_recheck(&mut self, work: &Work) {
        self.rechecks.remove(work);
    }

    /// Sets a timer for the work. Of several times, the earliest counts.
    pub fn retry_at(&mut self, work: &Work, at: Moment) {
        set_timer(&mut self.timers, work, at);
    }

    /// The same, for work that only looks whether anything has changed. A replay puts that off while nothing does.
    pub fn recheck_at(&mut self, work: &Work, at: Moment) {
        set_timer(&mut self.rechecks, work, at);
    }

    /// When the first timer is due, and when the first recheck is.
    pub fn next_due(&self) -> [Option<Moment>; 2] {
        [&self.timers, &self.rechecks].map(|timers| timers.first(&()).map(|(at, _)| *at))
    }

    /// Takes the work whose timers or rechecks are due.
    pub fn take_due(&mut self, now: Moment) -> Vec<Work> {
        let mut due = Vec::new();
        for timers in [&mut self.timers, &mut self.rechecks] {
            while timers.first(&()).is_some_and(|(at, _)| *at <= now) {
                due.extend(timers.pop(&()));
            }
        }
        due
    }
}

fn set_timer(timers: &mut WaitList<(), Moment, Work>, work: &Work, at: Moment) {
    let at = timers.place(work).map_or(at, |(_, set)| at.min(*set));
    timers.insert((), at, work.clone());
}
