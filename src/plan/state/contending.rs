//! The turns in which a waiting pod or group gets a nomination.

use std::{sync::Arc, time::Duration};

use super::{BindResult, Clock, State, snapshots::LazySnapshot};
use crate::{
    model::{Cause, Kind, Means, Moment, ObjectKey, Placeholder, Pod, PodKey, Reason, Write, time_between},
    plan::{
        Action, VictimCall,
        nomination::{
            awaited_by,
            choose::{Chosen, Request, choose, place_in_line},
            is_lack_of_room, may_save,
        },
        queue::{Rank, Unit, Work},
    },
    preemption::Method,
};

const MAX_NOMINATIONS: usize = 256;
/// How often a pod for which nothing can be done looks whether that has changed. It costs no search.
const RECHECK: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub(super) struct ContendingInput {
    pub unit: Unit,
    request: Request,
    snapshot: LazySnapshot,
    begun: Moment,
}

impl ContendingInput {
    pub fn plan(&self) -> Chosen {
        choose(&self.request, self.snapshot.get())
    }
}

impl State {
    /// Without the budgets, we would choose victims that cannot all be evicted.
    pub(super) fn can_preempt(&self) -> bool {
        self.settings.preemption && self.listed.include(&Kind::FOR_PREEMPTING)
    }

    /// The pod waits for room.
    pub(super) fn contend(&mut self, pod: &Pod, now: Moment) {
        if self.settings.preemption || self.settings.saving.is_some() {
            let unit = Unit::of(pod, &self.ledger);
            let rank = Rank::of_pod(pod, self.backlog.records.entry(pod).arrival);
            let at = self.backlog.contenders.entry(&unit, rank).not_before;
            self.backlog.wake_at(Work::contending(unit), at, now);
        }
    }

    /// Starts on a bind call's victims, or takes up the same call again. [`Self::victims_result`] tells how it ends.
    pub fn name_victims(&mut self, call: VictimCall, now: Moment) {
        let Some(first) = call.pods.first().map(|binding| binding.pod.clone()) else { return };
        if let Some((claim, known)) = self.ledger.nomination_for(&first) {
            let is_known =
                |pod: &Arc<Pod>| pod.deleting || known.victims.iter().any(|victim| victim.uid == pod.uid);
            let is_same = (known.means == Means::Evict) == call.evict
                && call.pods.iter().all(|binding| known.node_of(&binding.pod) == Some(&binding.node))
                && call.victims.iter().all(is_known);
            self.backlog.contenders.watch(&claim.uid, now).is_superseded |= !is_same;
            self.backlog.wake([Work::Claim(claim.key.clone())]);
        }
        let unit = Unit::Pod(first.key.clone());
        let contender = self.backlog.contenders.entry(&unit, Rank::of_pod(&first, first.version));
        contender.call = Some(call);
        contender.result = None;
        self.backlog.wake([Work::contending(unit)]);
    }

    /// By the call's first pod: that its pods fit now, or why they will not.
    pub fn victims_result(&self, first: &PodKey) -> Option<&BindResult> {
        self.backlog.contenders.records.get(&Unit::Pod(first.clone()))?.result.as_ref()
    }

    /// The caller has stopped waiting. A nomination that was made goes on.
    pub fn end_victim_call(&mut self, first: &Pod) -> BindResult {
        let contender = self.backlog.contenders.records.remove(&Unit::Pod(first.key.clone()));
        contender.and_then(|contender| contender.result).unwrap_or_else(|| {
            let unplanned = || Cause::new(Reason::WaitingForVictims, "The victims are still being checked.");
            Err(awaited_by(first, &self.ledger).unwrap_or_else(unplanned))
        })
    }

    fn contending_pods(&self, unit: &Unit) -> Vec<Arc<Pod>> {
        let pinned = match unit {
            Unit::Pod(key) => {
                self.ledger.pod(key).filter(|pod| pod.node.is_some() && !pod.deleting && !pod.is_done())
            }
            Unit::Gang(_) => None,
        };
        let pods = pinned.map_or_else(|| self.members(unit), |pod| vec![pod.clone()]);
        let lacks_room = |pod: &Arc<Pod>| {
            let reason = self.backlog.records.get(&pod.key).and_then(|record| record.reason);
            reason.is_some_and(|reason| {
                is_lack_of_room(reason) || matches!(reason, Reason::SavingUp | Reason::WaitingForVictims)
            })
        };
        if pods.iter().any(lacks_room) && pods.iter().all(|pod| !self.binds.has(&pod.key)) {
            pods
        } else {
            Vec::new()
        }
    }

    pub(super) fn begin_contending(
        &mut self,
        unit: &Unit,
        work: &Work,
        clock: Clock,
    ) -> Option<ContendingInput> {
        let contenders = &mut self.backlog.contenders;
        if contenders.is_searching {
            contenders.line.insert((contenders.records.get(unit)?.rank, unit.clone()));
            return None;
        }
        if contenders
            .last_created
            .clone()
            .is_some_and(|key| self.outstanding.park(&ObjectKey::Claim(key), work))
        {
            return None;
        }
        let Some(request) = self.request_of(unit, work, clock) else {
            self.wake_next_contender();
            return None;
        };
        self.backlog.contenders.is_searching = true;
        Some(ContendingInput {
            unit: unit.clone(),
            request,
            snapshot: self.snapshots.of(&self.ledger, self.mix.as_ref()),
            begun: clock.now,
        })
    }

    pub(super) fn wake_next_contender(&mut self) {
        self.backlog.contenders.is_searching = false;
        let next = self.backlog.contenders.line.pop_first();
        self.backlog.wake(next.map(|(_, unit)| Work::contending(unit)));
    }

    /// None if no search could help now.
    fn request_of(&mut self, unit: &Unit, work: &Work, clock: Clock) -> Option<Request> {
        let contender = self.backlog.contenders.records.get(unit)?;
        let call = contender.call.clone();
        let saves_from = contender.saves_from;
        let not_before = contender.not_before;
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
        let waits = |pod: &Arc<Pod>| {
            self.ledger
                .any_pod(&pod.key)
                .is_some_and(|now| now.uid == pod.uid && !now.deleting && !now.is_done())
        };
        if call.is_some()
            && let Some(gone) = pods.iter().find(|pod| !waits(pod))
        {
            let message = format!("Pod {} has ended or is being deleted.", gone.key);
            self.backlog.contenders.records.get_mut(unit)?.result =
                Some(Err(Cause::new(Reason::PodNotBindable, message)));
            return None;
        }
        let ledger = &self.ledger;
        let is_starting =
            !self.permission.may_allocate(clock.now) || (self.settings.preemption && !self.can_preempt());
        let recheck = if is_starting { RECHECK / 20 } else { RECHECK };
        self.backlog
            .queue
            .retry_at(work, if not_before > clock.now { not_before } else { clock.now + recheck });
        let own = pods.iter().find_map(|pod| ledger.nomination_for(pod)).map(|(_, own)| own);
        if is_starting
            || (call.is_none() && clock.now < not_before)
            || own.is_some_and(|own| call.is_some() || !own.saves_up())
            || ledger.nominations().nth(MAX_NOMINATIONS - 1).is_some()
        {
            return None;
        }

        let place = place_in_line(&pods);
        let priority = place.0.0;
        let may_preempt = pods.iter().all(|pod| !pod.never_preempts);
        let method = if self.settings.preemption
            && may_preempt
            && ledger.lowest_priority().is_some_and(|lowest| lowest < priority)
        {
            Some(Method::Evict)
        } else {
            ledger.nominations().any(|(_, other)| other.priority < priority).then_some(Method::Await)
        };
        let since = pods
            .iter()
            .filter_map(|pod| pod.condition.as_ref().filter(|told| !told.status))
            .map(|told| told.since)
            .min();
        let waited = since.map(|since| time_between(since, clock.wall)).unwrap_or_default();
        let saving = self.settings.saving.filter(|_| own.is_none()).filter(|saving| {
            // `since` was rounded down to a whole second.
            let left = saving
                .after
                .saturating_add(Duration::from_secs(1))
                .saturating_sub(waited)
                .max(saves_from.saturating_sub(clock.now));
            if !left.is_zero() {
                self.backlog.queue.retry_at(work, clock.now.saturating_add(left));
            }
            left.is_zero()
                && may_save(place, &ledger.placeholder_key(&first.uid, None), 1, saving.limit, ledger)
        });
        (call.is_some() || method.is_some() || saving.is_some()).then(|| Request {
            method,
            saving,
            spared: self.backlog.contenders.refused.keys().cloned().collect(),
            dra_schedulers: self
                .settings
                .placing
                .as_ref()
                .map(|placing| placing.dra_schedulers.clone())
                .unwrap_or_default(),
            now: clock.wall,
            entropy: clock.entropy,
            pods,
            call,
        })
    }

    /// Returns the write that stores the nomination, if one was made.
    pub(super) fn commit_contending(
        &mut self,
        input: &ContendingInput,
        chosen: Chosen,
        now: Moment,
    ) -> Vec<Action> {
        let ContendingInput { unit, request, begun, .. } = input;
        let first = &request.pods[0];
        let work = Work::contending(unit.clone());
        if request.method == Some(Method::Evict) && request.call.is_none() {
            self.note_no_victims(&request.pods, chosen.as_ref().err());
        }
        let own = request
            .pods
            .iter()
            .find_map(|pod| self.ledger.nomination_for(pod))
            .map(|(claim, own)| (claim.clone(), own.saves_up()));
        let nomination = match (chosen, own) {
            (Ok(Some(nomination)), None) => nomination,
            // It has landed during the search, after a lost reply or from an earlier leader. Its victims may be going already.
            (Ok(Some(_)), Some((_, false))) => return Vec::new(),
            (Ok(Some(new)), Some(_)) if new.saves_up() => return Vec::new(),
            (Ok(Some(_)), Some((saving, true))) => {
                self.backlog.contenders.watch(&saving.uid, now).is_superseded = true;
                self.backlog.wake([Work::Claim(saving.key.clone())]);
                return Vec::new();
            }
            (outcome, _) => {
                if let Some(contender) =
                    self.backlog.contenders.records.get_mut(unit).filter(|_| request.call.is_some())
                {
                    contender.result = Some(outcome.map(drop));
                }
                let again = self.backlog.contenders.note_miss(unit, now.saturating_sub(*begun), now);
                again.into_iter().for_each(|at| self.backlog.queue.retry_at(&work, at));
                return Vec::new();
            }
        };
        let key = self.ledger.placeholder_key(&first.uid, None);
        if self.ledger.claim(&key).is_some() {
            self.backlog.queue.retry_at(&work, now + RECHECK / 20);
            return Vec::new();
        }
        self.backlog.contenders.last_created = Some(key.clone());
        let placeholder = Placeholder {
            uid: first.uid.clone(),
            pod: first.key.clone(),
            nomination: Some(Arc::new(nomination)),
        };
        vec![Write::CreatePlaceholder { key, placeholder }.into()]
    }

    /// For the pods' conditions.
    pub(super) fn note_no_victims(&mut self, pods: &[Arc<Pod>], why: Option<&Cause>) {
        for pod in
            pods.iter().filter(|pod| self.ledger.pod(&pod.key).is_some_and(|cached| cached.uid == pod.uid))
        {
            let record = self.backlog.records.entry(pod);
            if record.no_victims.as_ref() != why {
                record.no_victims = why.cloned();
                self.backlog.wake([Work::pod(pod.key.clone())]);
            }
        }
    }
}
