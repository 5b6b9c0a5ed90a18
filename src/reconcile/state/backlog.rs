//! The pods, claims and attempts that are to be looked at, and what wakes them.
//!
//! Work is ranked only when the change that woke it is complete, so its rank never comes from half of a change.

use std::{cmp::Reverse, collections::BTreeSet};

use super::{
    binds::Binds, contenders::Contenders, kueue_line::KueueLine, pod_records::PodRecords, units::Units,
};
use crate::{
    ledger::{Effects, Ledger, Nodes},
    model::{Moment, Pod, PodKey, Reason},
    reconcile::queue::{Queue, Rank, Unit, Work},
};

/// The queue, and all that waits to join it.
#[derive(Debug, Default)]
pub struct Backlog {
    pub(super) queue: Queue,
    pub(super) records: PodRecords,
    pub(super) units: Units,
    pub(super) contenders: Contenders,
    pub(super) kueue: KueueLine,
    /// `--moves`.
    pub(super) looks_for_moves: bool,
    /// To be queued once the change that is under way is complete.
    woken: Vec<Work>,
}

impl Backlog {
    /// Has the work queued by the next [`Self::enqueue`].
    pub(super) fn wake(&mut self, works: impl IntoIterator<Item = Work>) {
        self.woken.extend(works);
    }

    /// Wakes the work at this time, or now if that has passed.
    pub(super) fn wake_at(&mut self, work: Work, at: Moment, now: Moment) {
        if at <= now { self.woken.push(work) } else { self.queue.retry_at(&work, at) }
    }

    /// Has the Workloads that wait for room looked at, as soon as the pace allows.
    pub(super) fn wake_kueue_line(&mut self, now: Moment) {
        if !self.kueue.waiting.is_empty() {
            self.wake_at(Work::KueueRound, self.kueue.not_before, now);
        }
    }

    /// Has the pods that wait for room looked at for moves, as soon as the pace allows.
    pub(super) fn wake_move_round(&mut self, now: Moment) {
        if self.looks_for_moves && !self.contenders.records.is_empty() {
            self.wake_at(Work::Moves, self.contenders.next_move_round, now);
        }
    }

    /// Wakes every pod that takes turns.
    pub(super) fn wake_every_pod(&mut self, ledger: &Ledger) {
        self.wake(ledger.pods().map(|pod| Work::Pod(pod.key.clone())));
    }

    /// Wakes what changes to the ledger concern. A freed device wakes only the pods that it could help.
    pub(super) fn wake_for(&mut self, effects: &Effects, ledger: &Ledger, now: Moment) {
        let mut helped = self.records.waiting_on(&effects.changed_nodes);
        let mut roomier = effects.vacated_nodes.clone();
        roomier.merge(effects.changed_nodes.clone());
        for pool in &effects.freed_pools {
            let reached = ledger.nodes_reached_by(pool);
            helped.extend(self.records.waiting_for(pool, &reached));
            roomier.merge(reached);
            self.wake(ledger.nominations_in(pool).cloned().map(Work::Claim));
        }
        self.units.note_capacity(
            &roomier,
            !effects.changed_nodes.is_empty() || effects.vacated_nodes.all,
            now,
        );
        for unit in effects.gated_pods.iter().filter_map(|pod| self.records.get(pod)?.unit.as_ref()) {
            self.units.wake(unit, now);
        }
        for namespace in &effects.changed_quotas {
            self.units.wake_waiting(namespace, Reason::QuotaExceeded, now);
        }
        for namespace in BTreeSet::from_iter(effects.workloads.iter().map(|key| &key.namespace)) {
            self.units.wake_waiting(namespace, Reason::GroupIncomplete, now);
            self.units.wake_waiting(namespace, Reason::InvalidGroup, now);
        }
        // Fewer or smaller members to come may fit, and no pod shows that.
        for key in
            effects.workloads.iter().filter(|key| ledger.workload(key).is_some_and(|it| it.spec.is_some()))
        {
            let own =
                ledger.unbound_pods_in(&key.namespace).filter(|pod| pod.workloads().any(|it| it == *key));
            for unit in own.filter_map(|pod| self.records.get(&pod.key)?.unit.as_ref()) {
                self.units.wake(unit, now);
            }
        }
        for pod in effects.pods.iter().filter_map(|key| ledger.pod(key)).filter(|pod| pod.node.is_some()) {
            self.records.entry(pod).queued_at.get_or_insert(now);
        }
        self.wake(effects.pods.iter().cloned().chain(helped).map(Work::Pod));
        self.wake(effects.claims.iter().cloned().map(Work::Claim));
        self.wake(effects.kueue.iter().cloned().map(Work::Kueue));
        if !roomier.is_empty() {
            self.wake_kueue_line(now);
            self.wake_move_round(now);
        }
        if !roomier.is_empty() || effects.may_lend || effects.savers_changed {
            self.wake_savers(effects, &roomier, ledger);
        }
    }

    /// Where pods have limits, room on any node may be sooner than a saver's own. The first in line looks at once, and the
    /// others with their next turn.
    fn wake_savers(&mut self, effects: &Effects, roomier: &Nodes, ledger: &Ledger) {
        let first = ledger.savers().map(|(_, saver)| saver.place_in_line()).min();
        let may_be_sooner = ledger.has_time_limits() && !roomier.is_empty();
        for (claim, saver) in ledger.savers().filter(|(_, saver)| saver.reservation.is_none()) {
            let is_on = |nodes: &Nodes| nodes.all || saver.nodes().any(|node| nodes.named.contains(node));
            if let Some(watched) =
                self.contenders.watched.get_mut(&claim.uid).filter(|_| is_on(&effects.changed_nodes))
            {
                watched.reviewed = None;
            }
            let is_first = first == Some(saver.place_in_line());
            if effects.savers_changed || is_on(roomier) || (is_first && may_be_sooner) {
                self.woken.push(Work::Claim(claim.key.clone()));
            }
            if effects.may_lend && saver.room.is_some() {
                self.woken.push(Work::Lending(claim.key.clone()));
            }
        }
    }

    /// Queues what was woken. Returns the pods among it that are gone.
    pub(super) fn enqueue(&mut self, ledger: &Ledger, binds: &Binds, now: Moment) -> Vec<PodKey> {
        for (unit, at) in self.units.take_due(now) {
            self.wake_at(Work::Unplaced(unit), at, now);
        }
        let mut gone = Vec::new();
        for work in std::mem::take(&mut self.woken) {
            match self.rank(&work, ledger, binds, now) {
                Some(rank) => self.queue.push(work, rank),
                None => {
                    self.queue.forget(&work);
                    if let Work::Pod(pod) = work {
                        self.contenders.forget_if_idle(&Unit::Pod(pod.clone()));
                        self.records.forget(&pod).iter().for_each(|unit| self.units.wake(unit, now));
                        gone.push(pod);
                    }
                }
            }
        }
        gone
    }

    fn rank(&mut self, work: &Work, ledger: &Ledger, binds: &Binds, now: Moment) -> Option<Rank> {
        Some(match work {
            Work::Claim(key)
                if ledger.claim(key)?.allocation.is_some() || ledger.nomination(key).is_some() =>
            {
                Rank::Freeing
            }
            Work::Group(_) | Work::Kueue(_) | Work::Landing(_) => Rank::Freeing,
            Work::Moves => Rank::Lending,
            Work::Claim(_) => Rank::Tidying,
            Work::Lending(key) => ledger.nomination(key).map(|_| Rank::Lending)?,
            Work::KueueRound => self.kueue.rank()?,
            Work::Pod(key) => match ledger.pod(key)? {
                pod if pod.is_done() => Rank::Tidying,
                // Its group may rank far ahead of it, but has no place in line until the pod has joined it.
                pod if self.has_yet_to_join_its_group(pod) => {
                    Rank::Serving(Reverse(ledger.priority_of(pod)), None)
                }
                pod => self.records.rank(pod, ledger),
            },
            Work::Unplaced(unit) => self.units.rank(unit)?,
            Work::Contending(unit) => self.contenders.records.get(unit)?.rank,
            // Ahead of pods of its priority, as schedulers go on choosing until it has earmarked.
            Work::Attempt(id) => {
                let pods = || binds.requests(*id).filter_map(|request| ledger.pod(&request.pod));
                pods().for_each(|pod| _ = self.records.entry(pod).queued_at.get_or_insert(now));
                let priority = pods().map(|pod| ledger.priority_of(pod)).min();
                Rank::Serving(Reverse(priority.unwrap_or_default()), None)
            }
        })
    }

    fn has_yet_to_join_its_group(&mut self, pod: &Pod) -> bool {
        pod.unbound().has_our_gate && pod.group_key().is_some() && self.records.entry(pod).unit.is_none()
    }

    /// When a retry is next due.
    pub fn next_retry(&self) -> Option<Moment> {
        self.next_deadline().into_iter().chain(self.next_recheck()).min()
    }

    /// When something is next known to be due.
    pub fn next_deadline(&self) -> Option<Moment> {
        let [timer, _] = self.queue.next_due();
        timer.into_iter().chain(self.units.next_round()).min()
    }

    /// When some work next looks whether anything has changed.
    pub fn next_recheck(&self) -> Option<Moment> {
        let [_, recheck] = self.queue.next_due();
        recheck
    }

    /// The reason of each pod that waits.
    pub fn waiting(&self) -> impl Iterator<Item = Reason> {
        self.records.waiting().map(|(_, reason)| reason)
    }

    /// The pods that wait.
    pub fn waiting_pods(&self) -> impl Iterator<Item = &PodKey> {
        self.records.waiting().map(|(pod, _)| pod)
    }

    /// When the pod first joined the queue with a node to be served on.
    pub fn serving_since(&self, pod: &PodKey) -> Option<Moment> {
        self.records.get(pod)?.queued_at
    }
}
