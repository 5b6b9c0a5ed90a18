//! The turns of stored nominations, and of the placeholders that belong to them.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{Clock, State};
use crate::{
    ledger::Nodes,
    model::{
        Cause, Claim, Eviction, JobTracking, Loan, Means, Moment, Nomination, ObjectKey, Placeholder, Pod,
        Reason, Write, time_between,
    },
    reconcile::{
        Action, Reply,
        nomination::advance::{Advance, Leavers, NominationInput, PlanStage, SavingProgress},
        queue::{Unit, Work},
    },
    scheduler::{SOON, nominees},
};

/// How long a nomination lasts without progress.
const LAPSE: Duration = Duration::from_secs(60);
/// How long a plan of moves waits for a budget. A successor may have an image to pull and a model to load.
const BUDGET_WAIT: Duration = Duration::from_secs(900);
/// How long nothing is freed for a pod that had its room and did not start. It would only leave more devices idle.
const BARRED_FOR: Duration = Duration::from_secs(600);
/// How long a nomination outlasts doubts about its victims. It evicts nobody meanwhile.
const PATIENCE: Duration = Duration::from_secs(10);
/// Deadlines and budgets can end a nomination without any event that concerns it.
const RECHECK: Duration = Duration::from_secs(1);
/// A saver knows its deadlines. Only a pod that another scheduler puts on its nodes comes without an event.
const SAVERS_RECHECK: Duration = Duration::from_secs(120);
/// A saver's looks for sooner room take at most one part in so many of the time, once they take longer than an instant.
const PAUSE_FACTOR: u32 = 5;
const INSTANT: Duration = Duration::from_millis(20);

impl State {
    /// Deletes a placeholder that belongs to no nomination.
    pub(super) fn sweep_placeholder(&self, claim: &Arc<Claim>) -> Option<Action> {
        let placeholder = self.ledger.own_placeholder(claim)?;
        let is_orphan =
            self.ledger.nomination(&self.ledger.placeholder_key(&placeholder.uid, None)).is_none();
        is_orphan.then(|| Write::DeleteClaim(claim.clone()).into())
    }

    /// Has its Job count a pod again that was to be evicted, and has stayed or has finished by itself.
    pub(super) fn track_again(&self, pod: &Arc<Pod>) -> Option<Action> {
        let has_stayed = || pod.is_done() || self.ledger.plans_to_evict(pod).next().is_none();
        (pod.job_tracking == JobTracking::Suspended
            && !pod.deleting
            && self.permission.is_fenced()
            && has_stayed())
        .then(|| Write::Track(pod.clone()).into())
    }

    /// Copies out what a nomination's next step depends on. None while it must wait for the takeover or for an eviction.
    pub(super) fn begin_nomination(
        &mut self,
        claim: Arc<Claim>,
        nomination: Arc<Nomination>,
        work: &Work,
        clock: Clock,
    ) -> Option<NominationInput> {
        // An earlier leader may have stored the plan, and not yet its movers' places.
        if self.backlog.contenders.watch(&claim.uid, clock.now).fewest_steps_left.is_none() {
            self.keep_landings(&nomination);
        }
        let watched = self.backlog.contenders.watch(&claim.uid, clock.now);
        match watched.waits_for_ends && self.permission.is_fenced() {
            true => self.backlog.queue.recheck_at(work, clock.now + SAVERS_RECHECK),
            false => self.backlog.queue.retry_at(work, clock.now + RECHECK),
        }
        if watched.waits_for_ends {
            watched.progress_at = clock.now;
        }
        let has_lapsed = clock.now >= watched.progress_at + LAPSE;
        let changed = (nomination.saves_up() && clock.now >= watched.next_review)
            .then(|| watched.reviewed.map_or(Nodes::ALL, |cursor| self.ledger.changed_since(cursor)));
        let contenders = &self.backlog.contenders;
        let is_evicting = contenders.is_evicting(&nomination, &self.ledger, &mut self.outstanding, work);
        let lacks_budgets = (self.settings.preemption && !self.can_preempt())
            || (nomination.means == Means::Move
                && self.settings.moves
                && !(self.knows_budgets() && self.can_place()));
        if !self.permission.is_fenced() || ((lacks_budgets || is_evicting) && !has_lapsed) {
            return None;
        }
        let keys = || nomination.pods.iter().map(|nominee| nomination.key_of(nominee));
        let is_allocating =
            |key| self.ledger.claims_of(&key).any(|claim| self.ledger.hold(&claim.key).is_some());
        let is_being_served = keys().any(|key| self.binds.member(&key).is_some() || is_allocating(key));
        let is_unwritable =
            |key: &ObjectKey| self.outstanding.is_under_way(key) || self.outstanding.has_failed(key);
        let mut unwritable: BTreeSet<_> =
            keys().filter(|key| is_unwritable(&ObjectKey::Pod(key.clone()))).collect();
        for borrower in nomination.loans.iter().map(Loan::key) {
            let key = ObjectKey::Pod(borrower.clone());
            let backoff = self.outstanding.backoff(&key, clock.now).map(|(until, _)| until);
            backoff.iter().for_each(|until| self.backlog.queue.retry_at(work, *until));
            unwritable.extend((backoff.is_some() || self.outstanding.is_under_way(&key)).then_some(borrower));
        }
        let refused = contenders.refusals();
        let watched = self.backlog.contenders.watch(&claim.uid, clock.now);
        let lapse = || {
            let message = format!(
                "The plan has made no progress for {} s, so the devices are no longer saved.",
                LAPSE.as_secs()
            );
            Cause::new(Reason::DevicesInUse, message)
        };
        Some(NominationInput {
            is_superseded: watched.is_superseded,
            lapse: has_lapsed.then(lapse),
            unanswered: watched.unanswered.clone(),
            was_tried: watched.was_tried,
            is_out_of_patience: watched.in_doubt_since.is_some_and(|since| clock.now >= since + PATIENCE),
            cluster: self.scenario(clock),
            preempts: self.settings.preemption,
            moves: self.move_rules(),
            saving: self.settings.saving,
            quick: false,
            entropy: clock.entropy,
            begun: clock.now,
            changed,
            now: clock.wall,
            refused,
            is_being_served,
            unwritable,
            claim,
            nomination,
        })
    }

    /// Notes the nomination's progress, and returns those of its writes that are safe to send now.
    pub(super) fn commit_nomination(
        &mut self,
        input: &NominationInput,
        advance: Advance,
        now: Moment,
    ) -> Vec<Action> {
        let NominationInput { claim, nomination, .. } = input;
        let all = nominees(nomination, &self.ledger);
        let pods: Vec<_> =
            all.iter().map(|binding| binding.pod.clone()).filter(|pod| !pod.is_to_come).collect();
        let is_current =
            self.ledger.nomination(&claim.key).is_some_and(|(cached, _)| cached.uid == claim.uid);
        if !is_current {
            return Vec::new();
        }
        if let Some(Write::UpdatePlaceholder {
            placeholder: Placeholder { nomination: Some(next), .. }, ..
        }) = advance.writes.first()
            && !self.keep_rewritten(input, next)
        {
            self.backlog.wake([Work::Claim(claim.key.clone())]);
            return Vec::new();
        }
        self.note_advance(input, &advance, &pods, now);
        let Advance { mut writes, stage, .. } = advance;
        // While the guard is not in force, what is freed could go to anyone.
        let may_free = all.len() == nomination.pods.len() && self.permission.may_allocate(now);
        if !may_free && stage != PlanStage::FinishingGroups {
            writes
                .retain(|write| !matches!(write, Write::Evict { .. } | Write::Untrack(_) | Write::Kueue(_)));
        }
        if writes.iter().any(|write| matches!(write, Write::AllocatePlaceholder { .. })) {
            self.wake_contenders_above(nomination.priority, now);
        }
        if let Some(unit) = pods.first().map(|pod| Unit::of(pod, &self.ledger)) {
            self.tell_contender(&unit, input, stage, &pods, now);
        }
        writes.into_iter().map(Action::from).collect()
    }

    /// Keeps track of whether the plan makes progress. A retry is none.
    fn note_advance(&mut self, input: &NominationInput, advance: &Advance, pods: &[Arc<Pod>], now: Moment) {
        let watched = self.backlog.contenders.watch(&input.claim.uid, now);
        let is_new = watched.fewest_steps_left.is_none();
        let is_on_course = match advance.stage {
            PlanStage::Waiting(Leavers::Victims) | PlanStage::Saving(_) => true,
            PlanStage::Waiting(_) if input.nomination.saves_up() => true,
            // Those that the plan counted on have gone by then. Later ones are nothing to it.
            PlanStage::Waiting(Leavers::Others) => now < watched.since + SOON,
            PlanStage::AwaitingBudget => now < watched.stepped_at + BUDGET_WAIT,
            _ => false,
        };
        // A saver that has got a plan of moves starts afresh.
        if watched.waits_for_ends && input.nomination.means == Means::Move {
            watched.fewest_steps_left = None;
        }
        let is_further = watched.fewest_steps_left.is_none_or(|fewest| advance.steps_left < fewest);
        if is_further {
            watched.fewest_steps_left = Some(advance.steps_left);
            watched.stepped_at = now;
        }
        if is_on_course || is_further {
            watched.progress_at = now;
        }
        watched.waits_for_ends = matches!(advance.stage, PlanStage::Saving(_));
        watched.had_room |= advance.stage == PlanStage::Ready;
        watched.in_doubt_since =
            (advance.stage == PlanStage::InDoubt).then(|| watched.in_doubt_since.unwrap_or(now));
        let waits_until = input.victims().long_grace_ends();
        if std::mem::replace(&mut watched.waits_until, waits_until) != waits_until {
            self.backlog.wake(pods.iter().map(|pod| Work::Pod(pod.key.clone())));
        }
        if is_new {
            self.wake_contenders_above(input.nomination.priority, now);
        }
        match &advance.stage {
            PlanStage::Saving(progress) => self.note_saving(input, progress, now),
            _ => self.backlog.queue.retry_at(&Work::Claim(input.claim.key.clone()), now + RECHECK),
        }
    }

    /// Says when the saver's next turn is due, and has it look for a borrower if anything has changed on its nodes.
    fn note_saving(&mut self, input: &NominationInput, progress: &SavingProgress, now: Moment) {
        let key = &input.claim.key;
        let work = Work::Claim(key.clone());
        let watched = self.backlog.contenders.watch(&input.claim.uid, now);
        if progress.has_reviewed {
            let took = now.saturating_sub(input.begun);
            watched.reviewed = Some(input.cluster.ledger.cursor());
            watched.next_review = if took > INSTANT { now + took * PAUSE_FACTOR } else { now };
        } else {
            self.backlog.queue.retry_at(&work, watched.next_review.max(now + RECHECK));
        }
        if let Some(due) = progress.due {
            self.backlog.queue.retry_at(&work, input.begun.saturating_add(time_between(input.now, due)));
        }
        let is_touched =
            |changed: &Nodes| changed.all || input.nomination.nodes().any(|it| changed.named.contains(it));
        if input.nomination.room.is_some() && input.changed.as_ref().is_none_or(is_touched) {
            self.backlog.wake([Work::Lending(key.clone())]);
        }
        progress.lapsed.iter().for_each(|pod| self.bar_from_loans(pod, now));
    }

    /// Passes the plan's outcome on to whoever waits for it, and says when the pods may have another.
    fn tell_contender(
        &mut self,
        unit: &Unit,
        input: &NominationInput,
        stage: PlanStage,
        pods: &[Arc<Pod>],
        now: Moment,
    ) {
        let contenders = &mut self.backlog.contenders;
        let watched = contenders.watch(&input.claim.uid, now);
        let was_in_vain = input.lapse.is_some() && watched.had_room;
        if watched.is_superseded {
            return self.backlog.queue.retry_at(&Work::Contending(unit.clone()), now + RECHECK / 10);
        }
        let result = match stage {
            PlanStage::Waiting(_)
            | PlanStage::Saving(_)
            | PlanStage::AwaitingBudget
            | PlanStage::FinishingGroups
            | PlanStage::InDoubt => return,
            PlanStage::Ready | PlanStage::Served => Ok(()),
            PlanStage::Ended(cause) => Err(cause),
        };
        if let Some(contender) = contenders.records.get_mut(unit) {
            if let (Means::SaveUp { until, .. }, Some(saving)) = (input.nomination.means, input.saving)
                && until <= input.now
            {
                contender.saves_from = now.saturating_add(saving.after);
            }
            if contender.call.is_some() {
                contender.result = Some(result.clone());
            }
        }
        let Err(cause) = result else { return };
        if let Some(again) = contenders.note_miss(unit, Duration::ZERO, now) {
            self.backlog.queue.retry_at(&Work::Contending(unit.clone()), again);
        }
        let why = if was_in_vain {
            pods.iter().for_each(|pod| self.backlog.records.entry(pod).no_plan_until = now + BARRED_FOR);
            let message = format!(
                "It had room for {} s and did not start, so nothing is freed for it for {} minutes.",
                LAPSE.as_secs(),
                BARRED_FOR.as_secs() / 60
            );
            Some(Cause::new(Reason::DevicesInUse, message))
        } else {
            Some(cause).filter(|cause| cause.reason == Reason::EvictionRefused)
        };
        self.note_no_victims(pods, why.as_ref());
    }

    /// Takes in the reply to an eviction, or to a write that prepares one.
    pub(super) fn settle_eviction(&mut self, victim: &Pod, write: &Write, reply: &Reply, now: Moment) {
        if let (Write::Evict { why: Eviction::TakeDown(purpose), dry_run: false, .. }, Reply::Written(_)) =
            (write, reply)
        {
            self.note_taken_down(victim, *purpose, now);
        }
        if let (
            Write::Evict { why: Eviction::Move { .. }, dry_run: false, .. },
            Reply::Written(_) | Reply::Unknown(_),
        ) = (write, reply)
        {
            self.note_moved(victim, now);
        }
        let contenders = &mut self.backlog.contenders;
        let is_eviction = matches!(write, Write::Evict { dry_run: false, .. });
        match reply {
            Reply::Refused(answer) => contenders.note_refusal(&victim.key, answer, now),
            Reply::Written(_) if is_eviction => {
                _ = contenders.evicted.insert((victim.key.clone(), victim.uid.clone()))
            }
            _ => {}
        }
        let plans: Vec<_> = self.ledger.nominations_naming(&victim.key).cloned().collect();
        for (claim, _) in plans.iter().filter_map(|key| self.ledger.nomination(key)) {
            let watched = contenders.watch(&claim.uid, now);
            watched.was_tried |= !write.is_dry_run() && matches!(reply, Reply::Written(_));
            if is_eviction && matches!(reply, Reply::Unknown(_)) {
                watched.unanswered.insert(victim.key.clone());
            }
        }
        if matches!(reply, Reply::Refused(_)) {
            self.backlog.wake(plans.into_iter().map(Work::Claim));
        }
    }

    /// Forgets refusals that have run out, victims that have left, and nominations that have ended.
    pub(super) fn prune_nominations(&mut self, now: Moment) {
        let contenders = &mut self.backlog.contenders;
        contenders.barred_from_loans.retain(|_, until| now < *until);
        contenders.resting.retain(|_, until| now < *until);
        contenders.on_own_nodes.retain(|unit| contenders.records.contains_key(unit));
        contenders.refused.retain(|_, (until, _)| now < *until);
        contenders.evicted.retain(|(key, uid)| {
            self.ledger.any_pod(key).is_some_and(|pod| pod.uid == *uid && !pod.deleting)
        });
        contenders.watched.retain(|uid, _| self.ledger.nominations().any(|(claim, _)| claim.uid == *uid));
    }
}
