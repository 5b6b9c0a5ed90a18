//! The turns in which a waiting pod or group gets a nomination.

use std::{sync::Arc, time::Duration};

use super::{BindResult, Clock, Settings, State, contenders::SavingRequest};
use crate::{
    claims::Needs,
    model::{
        Cause, Claim, Kind, Means, Moment, Nomination, ObjectKey, Placeholder, Pod, PodKey, Reason,
        Timestamp, Write, time_between,
    },
    reconcile::{
        Action, SavingSettings, VictimCall,
        moves::plan::{MoveRequest, choose_or_move},
        nomination::{
            Savers, awaited_by,
            choose::{ChosenPlan, PlanRequest, enough_of, pinned_to, place_in_line},
            may_save,
            victims::Victims,
        },
        queue::{Rank, Unit, Work},
        snapshots::LazyScenario,
    },
    scheduler::{
        is_lack_of_room,
        victims::{Method, fewest_devices},
    },
};

/// The most plans of a pod's own priority or higher, beside which it gets one.
const MAX_NOMINATIONS: usize = 256;
/// How often a pod for which nothing can be done looks whether that has changed. It costs no search.
const RECHECK: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub(super) struct ContendingInput {
    pub unit: Unit,
    request: PlanRequest,
    moving: Option<MoveRequest>,
    pub cluster: LazyScenario,
    begun: Moment,
}

impl ContendingInput {
    pub fn plan(&self) -> ChosenPlan {
        choose_or_move(&self.request, self.moving.as_ref(), self.cluster.get())
    }
}

impl State {
    /// Whether preemption is on and its watches have listed. Without the budgets, we would choose victims that cannot go.
    pub(super) fn can_preempt(&self) -> bool {
        self.settings.preemption && self.knows_budgets()
    }

    /// Whether the budgets and the Jobs have been listed.
    pub(super) fn knows_budgets(&self) -> bool {
        self.listed.include(&Kind::FOR_PREEMPTING) && self.listed.include(&Kind::FOR_EVICTING)
    }

    /// Queues a search for victims or for devices to save, for a pod that waits for room.
    pub(super) fn contend(&mut self, pod: &Pod, now: Moment) {
        let priority = self.ledger.priority_of(pod);
        let could_take_over = self.ledger.nominations().any(|(_, other)| other.priority < priority);
        let Settings { preemption, moves, saving, .. } = self.settings;
        if preemption || moves || saving.is_some() || could_take_over {
            let unit = Unit::of(pod, &self.ledger);
            let rank = self.backlog.records.rank(pod, &self.ledger);
            let contenders = &mut self.backlog.contenders;
            let at = contenders.entry(&unit, rank).not_before;
            contenders.on_own_nodes.extend(pinned_to(pod).filter(|_| moves).map(|_| unit.clone()));
            self.backlog.wake_at(Work::Contending(unit), at, now);
            self.backlog.wake_move_round(now);
        }
    }

    /// Whether another scheduler is to place the pod, and devices are kept for a lower priority than its own.
    pub(super) fn could_use_savings(&self, pod: &Arc<Pod>) -> bool {
        let ledger = &self.ledger;
        let is_with_scheduler = pod.node.is_none()
            && pod.bind_token.is_none()
            && !(pod.unbound().is_gated() || pod.unbound().concerns_us() || pod.is_done());
        is_with_scheduler
            && pod.may_need_devices()
            && ledger.nominations().any(|(_, other)| other.priority < ledger.priority_of(pod))
            && (pod.entries.is_empty() || !Needs::of(ledger, pod).are_reserved())
    }

    /// Devices have been saved for this priority, so the pods above it look whether they would fit on them.
    pub(super) fn wake_contenders_above(&mut self, priority: i32, now: Moment) {
        let ledger = &self.ledger;
        let foreign = ledger
            .unbound_pods()
            .filter(|pod| ledger.priority_of(pod) > priority && self.could_use_savings(pod));
        let waiting = self.backlog.records.waiting().filter(|(_, reason)| is_lack_of_room(*reason));
        let waiting =
            waiting.filter_map(|(pod, _)| ledger.pod(pod)).filter(|pod| ledger.priority_of(pod) > priority);
        Vec::from_iter(foreign.chain(waiting).cloned()).iter().for_each(|pod| self.contend(pod, now));
        for (unit, at) in self.backlog.contenders.hasten_above(priority) {
            self.backlog.wake_at(Work::Contending(unit), at, now);
        }
    }

    /// Starts on a bind call's victims, or takes up the same call again. [`Self::victims_result`] tells how it ends.
    pub fn name_victims(&mut self, call: VictimCall, now: Moment) {
        let Some(first) = call.pods.first().map(|binding| binding.pod.clone()) else { return };
        for (claim, known) in call.pods.iter().filter_map(|binding| self.ledger.nomination_for(&binding.pod))
        {
            let is_known =
                |pod: &Arc<Pod>| pod.deleting || known.victims.iter().any(|victim| victim.uid == pod.uid);
            let is_same = (known.means == Means::Evict) == call.evict
                && call.pods.iter().all(|binding| known.node_of(&binding.pod) == Some(&binding.node))
                && call.victims.iter().all(is_known);
            self.backlog.contenders.watch(&claim.uid, now).is_superseded |= !is_same;
            self.backlog.wake([Work::Claim(claim.key.clone())]);
        }
        let unit = Unit::Pod(first.key.clone());
        let contender =
            self.backlog.contenders.entry(&unit, Rank::of_pod(&first, first.version, &self.ledger));
        contender.call = Some(call);
        contender.result = None;
        self.backlog.wake([Work::Contending(unit)]);
    }

    /// For the call with this first pod: that its pods fit now, or why they will not.
    pub fn victims_result(&self, first: &PodKey) -> Option<&BindResult> {
        self.backlog.contenders.records.get(&Unit::Pod(first.clone()))?.result.as_ref()
    }

    /// Ends a call whose caller has stopped waiting, and returns its result. A nomination that was made goes on.
    pub fn end_victim_call(&mut self, first: &Pod) -> BindResult {
        let contender = self.backlog.contenders.records.remove(&Unit::Pod(first.key.clone()));
        contender.and_then(|contender| contender.result).unwrap_or_else(|| {
            let unplanned = || Cause::new(Reason::WaitingForVictims, "The victims are still being checked.");
            Err(awaited_by(first, &self.ledger).unwrap_or_else(unplanned))
        })
    }

    /// Those of the unit's pods for which room is sought. Empty if they no longer lack any.
    pub(super) fn contending_pods(&self, unit: &Unit) -> Vec<Arc<Pod>> {
        let single = match unit {
            Unit::Pod(key) => self.ledger.pod(key).filter(|pod| pod.is_live()),
            Unit::Gang(_) => None,
        };
        let pods = match single {
            Some(pod) if self.could_use_savings(pod) && !self.binds.has(&pod.key) => {
                return vec![pod.clone()];
            }
            Some(pod) if pod.node.is_some() => vec![pod.clone()],
            _ => self.members(unit),
        };
        let lacks_room = |pod: &Arc<Pod>| {
            let reason = self.backlog.records.get(&pod.key).and_then(|record| record.reason);
            reason.is_some_and(|reason| {
                is_lack_of_room(reason) || matches!(reason, Reason::SavingUp | Reason::WaitingForVictims)
            })
        };
        let contends = pods.iter().any(lacks_room) && pods.iter().all(|pod| !self.binds.has(&pod.key));
        if contends { pods } else { Vec::new() }
    }

    /// Begins the unit's search, unless it must wait for another or none could help.
    pub(super) fn begin_contending(
        &mut self,
        unit: &Unit,
        work: &Work,
        clock: Clock,
    ) -> Option<ContendingInput> {
        let contenders = &mut self.backlog.contenders;
        contenders.line.remove(unit);
        contenders.idle.remove(unit);
        contenders.over_limit.remove(unit);
        if contenders.is_searching {
            contenders.line.insert((), contenders.records.get(unit)?.rank, unit.clone());
            return None;
        }
        if contenders.last_created.clone().is_some_and(|key| self.outstanding.park(&key, work)) {
            return None;
        }
        let Some((request, moving)) = self.request_of(unit, work, clock) else {
            self.wake_next_contender();
            if !self.backlog.contenders.over_limit.contains_key(unit) {
                self.wake_next_saver();
            }
            return None;
        };
        self.backlog.contenders.is_searching = true;
        Some(ContendingInput {
            unit: unit.clone(),
            request,
            moving,
            cluster: self.scenario(clock),
            begun: clock.now,
        })
    }

    /// Ends the search under way, and wakes the first unit that waits for one.
    pub(super) fn wake_next_contender(&mut self) {
        self.backlog.contenders.is_searching = false;
        let next = self.backlog.contenders.line.pop(&());
        self.backlog.wake(next.map(Work::Contending));
    }

    /// Wakes the first unit that `--save-up-limit` no longer keeps from saving up.
    pub(super) fn wake_next_saver(&mut self) {
        let Some(saving) = self.settings.saving else { return };
        let contenders = &self.backlog.contenders;
        let savers = Savers::of(&self.ledger);
        let is_allowed = |it: &SavingRequest| savers.allow(it.place, &it.key, it.devices, saving.limit);
        let allowed = contenders.over_limit.iter().filter(|(_, request)| is_allowed(request));
        let next = allowed.min_by_key(|(_, request)| request.place).map(|(unit, _)| unit.clone());
        next.iter().for_each(|unit| _ = self.backlog.contenders.over_limit.remove(unit));
        self.backlog.wake(next.map(Work::Contending));
    }

    /// Wakes the idle units for which a pod of lower priority has turned up.
    pub(super) fn wake_preemptors(&mut self) {
        let has_victims =
            |rank: &Rank| self.settings.preemption && self.ledger.may_have_priority_below(rank.priority());
        while self.backlog.contenders.idle.first(&()).is_some_and(|(rank, _)| has_victims(rank)) {
            let next = self.backlog.contenders.idle.pop(&());
            self.backlog.wake(next.map(Work::Contending));
        }
    }

    /// None if no search could help now.
    fn request_of(
        &mut self,
        unit: &Unit,
        work: &Work,
        clock: Clock,
    ) -> Option<(PlanRequest, Option<MoveRequest>)> {
        let contender = self.backlog.contenders.records.get(unit)?;
        let call = contender.call.clone();
        let not_before = contender.not_before;
        let rank = contender.rank;
        let may_move = contender.may_move;
        let pods = match &call {
            Some(_) if contender.result.is_some() => return None,
            Some(call) => call.pods.iter().map(|binding| binding.pod.clone()).collect(),
            None => self.contending_pods(unit),
        };
        let Some(first) = pods.first() else {
            self.backlog.contenders.records.remove(unit);
            return None;
        };
        // Its nomination would end at once, with no pod left to tell, and be made again.
        let waits = |pod: &Pod| self.ledger.latest(pod).is_some_and(|now| now.is_live());
        if call.is_some()
            && let Some(gone) = pods.iter().find(|pod| !waits(pod))
        {
            let message = format!("Pod {} has ended or is being deleted.", gone.key);
            self.backlog.contenders.records.get_mut(unit)?.result =
                Some(Err(Cause::new(Reason::PodNotBindable, message)));
            return None;
        }
        let is_starting =
            !self.permission.may_allocate(clock.now) || (self.settings.preemption && !self.can_preempt());
        let recheck = if is_starting { RECHECK / 20 } else { RECHECK };
        let barred_until = pods.iter().filter_map(|pod| self.backlog.records.get(&pod.key));
        let not_before = barred_until.map(|record| record.no_plan_until).fold(not_before, Moment::max);
        self.backlog
            .queue
            .recheck_at(work, if not_before > clock.now { not_before } else { clock.now + recheck });
        if is_starting
            || (call.is_none() && clock.now < not_before)
            || self.awaits_stock_controller(unit, clock.now)
        {
            return None;
        }
        let ledger = &self.ledger;
        let own = pods.iter().find_map(|pod| ledger.nomination_for(pod)).map(|(_, own)| own);
        let priority = place_in_line(&pods, ledger).0.0;
        let is_foreign = call.is_none() && self.could_use_savings(first);
        if own.is_some_and(|own| call.is_some() || is_foreign || !self.is_slow(own, clock.wall))
            || ledger
                .nominations()
                .filter(|(_, other)| other.priority >= priority && other.reservation.is_none())
                .nth(MAX_NOMINATIONS - 1)
                .is_some()
        {
            return None;
        }
        let may_preempt =
            self.settings.preemption && !is_foreign && !pods.iter().any(|pod| ledger.never_preempts(pod));
        let method = if may_preempt && ledger.may_have_priority_below(priority) {
            Some(Method::Evict)
        } else {
            ledger.nominations().any(|(_, other)| other.priority < priority).then_some(Method::Await)
        };
        let may_have_victims = self.settings.preemption && ledger.may_have_priority_below(priority);
        let is_open_to_moves = call.is_none() && !is_foreign && own.is_none_or(|own| own.saves_up());
        let moving = (is_open_to_moves && (may_move || method == Some(Method::Evict)))
            .then(|| self.move_request(may_move, clock.now))
            .flatten();
        let saving = (own.is_none() && !is_foreign).then(|| self.saving_for(unit, &pods, clock)).flatten();
        let could_help = call.is_some() || method.is_some() || saving.is_some() || moving.is_some();
        if !could_help && !may_have_victims {
            self.backlog.queue.cancel_recheck(work);
            self.backlog.contenders.idle.insert((), rank, unit.clone());
        }
        let spared = could_help.then(|| self.backlog.contenders.refused.keys().cloned().collect())?;
        let request = PlanRequest::new(pods, clock.wall, clock.entropy);
        Some((PlanRequest { call, is_foreign, method, saving, spared, ..request }, moving))
    }

    /// Whether the plan may take more than minutes, so that a quicker one is worth looking for.
    fn is_slow(&self, nomination: &Nomination, now: Timestamp) -> bool {
        nomination.saves_up() || Victims { nomination, ledger: &self.ledger }.are_slow(now)
    }

    /// What is left of `--save-up-after` for the pods. None without that flag.
    pub(super) fn time_until_saving(&self, pods: &[Arc<Pod>], now: Timestamp) -> Option<Duration> {
        let told = pods.iter().filter_map(|pod| pod.condition.as_ref().filter(|told| !told.status));
        let waited = told.map(|told| time_between(told.since, now)).max().unwrap_or_default();
        // The condition's time was rounded down to a whole second.
        Some(self.settings.saving?.after.saturating_add(Duration::from_secs(1)).saturating_sub(waited))
    }

    /// None unless the pods may save up now.
    fn saving_for(&mut self, unit: &Unit, pods: &[Arc<Pod>], clock: Clock) -> Option<SavingSettings> {
        let saving = self.settings.saving?;
        let ledger = &self.ledger;
        let place = place_in_line(pods, ledger);
        let mut left = self.time_until_saving(pods, clock.wall)?;
        left = left.max(self.backlog.contenders.records.get(unit)?.saves_from.saturating_sub(clock.now));
        // The scheduler of a pod that has taken over saved devices needs a moment, and may choose other ones.
        let is_taking_over = |other: &Nomination| {
            other.means == Means::Await && !other.displaces.is_empty() && other.priority > place.0.0
        };
        if ledger.nominations().any(|(_, other)| is_taking_over(other)) {
            left = left.max(RECHECK / 10);
        }
        if !left.is_zero() {
            self.backlog.queue.retry_at(&Work::Contending(unit.clone()), clock.now.saturating_add(left));
            return None;
        }
        let key = ledger.placeholder_key(&pods.first()?.uid, None);
        let devices = fewest_devices(&Needs::of_all(ledger, pods)[..enough_of(pods, ledger)]);
        if may_save(place, &key, devices, saving.limit, ledger) {
            return Some(saving);
        }
        self.backlog.contenders.over_limit.insert(unit.clone(), SavingRequest { place, key, devices });
        None
    }

    /// Returns the writes that store the nomination or prepare for that, if one was made.
    pub(super) fn commit_contending(
        &mut self,
        input: &ContendingInput,
        chosen: ChosenPlan,
        now: Moment,
    ) -> Vec<Action> {
        let ContendingInput { unit, request, begun, .. } = input;
        let first = &request.pods[0];
        let work = Work::Contending(unit.clone());
        let took = now.saturating_sub(*begun);
        let own = request.pods.iter().find_map(|pod| self.ledger.nomination_for(pod));
        let own = own.map(|(claim, own)| (claim.clone(), self.is_slow(own, request.now)));
        let nomination = match (chosen, own) {
            (Ok(Some(nomination)), None) => nomination,
            // It has landed during the search, after a lost reply or from an earlier leader. Its victims may be going already.
            (Ok(Some(_)), Some((_, false))) => return Vec::new(),
            (Ok(Some(new)), Some((saver, true))) if new.means == Means::Move => {
                self.move_in_place_of_saving(input, &saver, new);
                return Vec::new();
            }
            (Ok(Some(new)), Some((slow, true))) if self.is_better(&new, &slow, request.now) => {
                self.backlog.contenders.watch(&slow.uid, now).is_superseded = true;
                self.backlog.wake([Work::Claim(slow.key.clone())]);
                return Vec::new();
            }
            (outcome, _) => {
                if request.method == Some(Method::Evict) && request.call.is_none() {
                    self.note_no_victims(&request.pods, outcome.as_ref().err());
                }
                // A call that has come during the search is not what was searched for.
                let has_call = self.backlog.contenders.records.get(unit).is_some_and(|it| it.call.is_some());
                if has_call == request.call.is_some() {
                    self.note_no_plan(unit, outcome.map(drop), took, now);
                }
                return Vec::new();
            }
        };
        if let Some(actions) = self.create_claims_first(unit, &nomination, now) {
            return actions;
        }
        self.note_no_victims(&request.pods, None);
        let key = self.ledger.placeholder_key(&first.uid, None);
        if self.ledger.claim(&key).is_some() {
            self.backlog.queue.retry_at(&work, now + RECHECK / 20);
            return Vec::new();
        }
        self.backlog.contenders.last_created = Some(ObjectKey::Claim(key.clone()));
        self.begin_moves(unit, &nomination);
        let mut actions = self.try_extended_claims(&nomination);
        let placeholder = Placeholder {
            uid: first.uid.clone(),
            pod: nomination
                .pods
                .first()
                .map_or_else(|| first.key.clone(), |nominee| nomination.key_of(nominee)),
            nomination: Some(Arc::new(nomination)),
        };
        actions.push(Write::CreatePlaceholder { key, placeholder }.into());
        actions
    }

    /// Evicting is better than saving up, and a quick plan better than any other.
    fn is_better(&self, new: &Nomination, slow: &Claim, now: Timestamp) -> bool {
        let saves_up = self.ledger.nomination(&slow.key).is_some_and(|(_, old)| old.saves_up());
        !self.is_slow(new, now) || (saves_up && !new.saves_up())
    }

    /// A search that `took` so long has led to no new plan. A bind call gets the `outcome`.
    pub(super) fn note_no_plan(&mut self, unit: &Unit, outcome: BindResult, took: Duration, now: Moment) {
        let contenders = &mut self.backlog.contenders;
        if let Some(contender) = contenders.records.get_mut(unit).filter(|contender| contender.call.is_some())
        {
            contender.result = Some(outcome);
        }
        if let Some(again) = contenders.note_miss(unit, took, now) {
            self.backlog.queue.recheck_at(&Work::Contending(unit.clone()), again);
        }
        self.wake_next_saver();
    }

    /// Sets why no eviction would help these pods, and wakes those whose condition must change.
    pub(super) fn note_no_victims(&mut self, pods: &[Arc<Pod>], why: Option<&Cause>) {
        for pod in pods.iter().filter(|pod| self.ledger.latest_taking_turns(pod).is_some()) {
            let record = self.backlog.records.entry(pod);
            if record.no_victims.as_ref() != why {
                record.no_victims = why.cloned();
                self.backlog.wake([Work::Pod(pod.key.clone())]);
            }
        }
    }
}
