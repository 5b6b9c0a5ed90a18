//! The turns of Kueue's objects, and the rounds in which places are found for its Workloads.

use std::{sync::Arc, time::Duration};

use super::{Clock, State};
use crate::{
    ledger::Nodes,
    model::{
        AdmissionCheck, CheckState, Kind, KueueKey, KueueWrite, Moment, ObjectKey, ProvisioningAnswer,
        ProvisioningKey, Reservation, Write,
    },
    reconcile::{
        Action,
        kueue::{
            nodes::{NodeOutlook, NodeWish, request_key},
            round::{Finding, RoundInput},
            turn::{WorkloadInput, WorkloadStep},
        },
        queue::Work,
    },
};

/// Deadlines and nodes can change what is due without any event that concerns the Workload.
const RECHECK: Duration = Duration::from_secs(1);
/// How long it holds that a Workload does not fit, while nothing is freed.
const MISFIT_HOLDS: Duration = Duration::from_secs(10);
/// Rounds take at most one part in so many of the time.
const PAUSE_FACTOR: u32 = 4;
/// After a round whose findings could not be used.
const SHORT_PAUSE: Duration = Duration::from_millis(100);

/// A round, with what its commit checks it against.
#[derive(Clone, Debug)]
pub(super) struct Round {
    pub input: RoundInput,
    generation: u64,
    begun: Moment,
}

impl State {
    /// Whether `--kueue` is on.
    pub fn answers_kueue(&self) -> bool {
        self.settings.placing.as_ref().is_some_and(|placing| placing.kueue)
    }

    /// Whether enough is known to tell Kueue anything.
    fn can_answer(&self) -> bool {
        self.can_place() && self.listed.include(&Kind::FOR_KUEUE) && self.permission.is_fenced()
    }

    /// The write that lets a check's ClusterQueues admit, if it is ours and needs one.
    pub(super) fn activation(&self, check: &Arc<AdmissionCheck>, clock: Clock) -> Option<Action> {
        let write = || Write::Kueue(KueueWrite::Activate { check: check.clone(), at: clock.wall }).into();
        (check.is_ours && !check.is_active).then(write)
    }

    /// Copies out what a Workload's next step depends on. The Workload may be gone, and have left a reservation.
    pub(super) fn begin_workload(
        &mut self,
        key: &KueueKey,
        work: &Work,
        clock: Clock,
    ) -> Option<WorkloadInput> {
        let now = clock.now;
        let timeout = self.settings.placing.as_ref().filter(|placing| placing.kueue)?.repair_timeout;
        self.backlog.queue.retry_at(work, now + RECHECK);
        if !self.can_answer() {
            return None;
        }
        let group = key.group_key();
        let placeholder = ObjectKey::Claim(self.ledger.reservation_key(&group));
        let failure = self.outstanding.backoff(&placeholder, now).and_then(|(_, cause)| cause.cloned());
        let stored = self.ledger.stored_reservation(&group);
        let watched = stored.and_then(|(claim, _)| self.backlog.contenders.watched.get(&claim.uid));
        let (outlook, request) = self.least_hopeful_request(key)?;
        Some(WorkloadInput {
            outlook,
            request_progress: self.node_requests.progress(&request),
            key: key.clone(),
            misfit: self.backlog.kueue.waiting.get(key).and_then(|waiting| waiting.misfit.clone()),
            obstacle: self.permission.suspension.clone().or(failure),
            is_fresh: watched.is_none_or(|watched| now < watched.since + RECHECK),
            timeout,
            preempts: self.settings.preemption,
            saving: self.settings.saving,
            quick: false,
            now: clock.wall,
            cluster: self.scenario(clock),
        })
    }

    /// Makes the ledger keep what the step keeps, puts the Workload in line or takes it out, and returns the step's writes.
    pub(super) fn commit_workload(
        &mut self,
        input: &WorkloadInput,
        step: WorkloadStep,
        now: Moment,
    ) -> Vec<Action> {
        let key = &input.key;
        let work = Work::Kueue(key.clone());
        let group = key.group_key();
        let seen = &input.cluster.ledger;
        let had_places = seen.has_reservation_for(&group);
        let is_dropped = had_places && step.reservation.is_none() && step.waits_as.is_some();
        if had_places != self.ledger.has_reservation_for(&group)
            || !self.keep_reviewed(&group, seen, step.reservation, now)
        {
            self.backlog.wake([work]);
            return Vec::new();
        }
        if !step.needs_watching {
            self.backlog.queue.cancel_timer(&work);
        }
        let line = &mut self.backlog.kueue;
        if is_dropped {
            line.pause(SHORT_PAUSE, now);
        }
        match step.waits_as {
            Some(rank) => {
                let waiting = line.waiting.entry(key.clone()).or_default();
                let demand = self.ledger.kueue_workload(key).map(|workload| workload.demand());
                waiting.rank = rank;
                waiting.misfit.take_if(|misfit| Some(&misfit.demand) != demand.as_ref());
                if waiting.misfit.is_none() {
                    self.backlog.wake_kueue_line(now);
                }
            }
            None => _ = line.waiting.remove(key),
        }
        let may_admit = self.pass_on_wish(key, step.nodes, now);
        if !may_admit {
            self.backlog.queue.retry_at(&work, now + SHORT_PAUSE);
        }
        // While the guard is not in force, what is freed could go to anyone.
        let may_free = self.permission.may_allocate(now);
        let may_send = |write: &Write| match write {
            Write::Kueue(write) if write.object().key() != key => may_free,
            Write::Kueue(KueueWrite::Answer { state: CheckState::Ready, .. }) => may_admit,
            _ => true,
        };
        step.writes.into_iter().filter(may_send).map(Action::from).collect()
    }

    /// The keys of the Workload's ProvisioningRequests. The first is among them whether or not it is known.
    fn request_keys(&self, workload: &KueueKey) -> Vec<ProvisioningKey> {
        let further =
            (1..).map(|part| request_key(workload, part)).take_while(|key| self.node_requests.has(key));
        [request_key(workload, 0)].into_iter().chain(further).collect()
    }

    fn least_hopeful_request(&self, workload: &KueueKey) -> Option<(NodeOutlook, ProvisioningKey)> {
        let outlook = |key: &ProvisioningKey| match self.node_requests.answer(key) {
            _ if self.node_requests.is_in_vain(key) => NodeOutlook::None,
            Some(ProvisioningAnswer::Provisioned) => NodeOutlook::Granted,
            _ => NodeOutlook::Unanswered,
        };
        self.request_keys(workload).into_iter().map(|key| (outlook(&key), key)).min()
    }

    /// Returns false while a request that is withdrawn may still exist. It would buy nodes again once the pods have started.
    fn pass_on_wish(&mut self, workload: &KueueKey, wish: NodeWish, now: Moment) -> bool {
        let asks = match wish {
            NodeWish::Ask(asks) => asks,
            NodeWish::Keep => return true,
            NodeWish::Withdraw => Vec::new(),
        };
        let unwanted = self.request_keys(workload).into_iter().skip(asks.len());
        let remaining = unwanted.filter(|key| !self.node_requests.withdraw(key, now)).count();
        for (part, ask) in asks.into_iter().enumerate() {
            self.node_requests.ask(&request_key(workload, part), ask, now);
        }
        remaining == 0
    }

    /// Begins a round, if any Workload is due.
    pub(super) fn begin_round(&mut self, clock: Clock) -> Option<Round> {
        let now = clock.now;
        let line = &self.backlog.kueue;
        let generation = self.backlog.units.capacity_generation;
        let is_starting = !self.can_answer()
            || !self.permission.may_allocate(now)
            || (self.settings.preemption && !self.can_preempt());
        let due = line.due(generation, now);
        let again = match () {
            () if due.is_empty() => line.next_stale()?,
            () if is_starting => now + SHORT_PAUSE,
            () if now < line.not_before => line.not_before,
            () => {
                let input = RoundInput {
                    due,
                    asks_for_nodes: self.node_requests.is_on(),
                    preempts: self.settings.preemption,
                    saving: self.settings.saving,
                    waiting_claims: self.claim_creation.waiting_claims(self.settings.creation),
                    now: clock.wall,
                    cluster: self.scenario(clock),
                };
                return Some(Round { input, generation, begun: now });
            }
        };
        self.backlog.queue.retry_at(&Work::KueueRound, again);
        None
    }

    /// Keeps the places that were found, and wakes each Workload that has news.
    pub(super) fn commit_round(&mut self, round: &Round, findings: Vec<(KueueKey, Finding)>, now: Moment) {
        let holds_for = self
            .settings
            .saving
            .map_or(MISFIT_HOLDS, |it| MISFIT_HOLDS.min(it.after.saturating_add(RECHECK)));
        self.backlog.kueue.pause(now.saturating_sub(round.begun) * PAUSE_FACTOR, now);
        for (key, finding) in findings {
            // The later findings rest on this one.
            if matches!(&finding, Finding::Places(places) if self.must_give_way(&key, places, now)) {
                self.backlog.kueue.pause(SHORT_PAUSE, now);
                break;
            }
            let line = &mut self.backlog.kueue;
            let Some(waiting) = line.waiting.get_mut(&key) else { continue };
            match finding {
                Finding::Misfit(misfit) => {
                    waiting.generation = round.generation;
                    waiting.stale_at = now + holds_for;
                    if waiting.misfit.replace(misfit.clone()) == Some(misfit) {
                        continue;
                    }
                }
                Finding::Places(reservation) => {
                    line.waiting.remove(&key);
                    self.ledger.keep_places(*reservation);
                }
                Finding::NothingToDo => _ = line.waiting.remove(&key),
            }
            self.backlog.wake([Work::Kueue(key)]);
        }
        self.backlog.wake_kueue_line(now);
    }

    /// Whether gated pods that rank ahead of the Workload have yet to be offered these nodes. They are woken then.
    fn must_give_way(&mut self, key: &KueueKey, places: &Reservation, now: Moment) -> bool {
        let Some(waiting) = self.backlog.kueue.waiting.get(key) else { return false };
        let nodes =
            Nodes { all: false, named: places.places.iter().map(|place| place.node.clone()).collect() };
        let ahead = self.backlog.units.untried_ahead_of(waiting.rank, &nodes);
        ahead.iter().for_each(|unit| self.backlog.units.wake(unit, now));
        !ahead.is_empty()
    }
}
