//! Checks a decision against the state as it is by now, and takes its holds.

use super::{
    Decision, State,
    binds::AttemptStage,
    claim_creation::{HEAD_START, patience},
    turn::{BindPlan, Planned},
};
use crate::{
    ledger::NodeView,
    model::{Moment, ObjectKey, Pod, Reason, Write},
    reconcile::{
        Action, AttemptId, Reply,
        phase::PodPhase,
        queue::Work,
        serve::ServeInput,
        step::{Progress, Step},
    },
    scheduler::is_lack_of_room,
};

/// Why a step's actions are not sent.
enum Withheld {
    /// The snapshot is out of date.
    Stale,
    /// Something will wake the work when they can be.
    Later,
}

impl State {
    /// Returns the actions to carry out, in order. Each must be [settled](Self::settle).
    pub fn commit(&mut self, Decision(work, planned): Decision, now: Moment) -> Vec<Action> {
        self.backlog.queue.finish(&work);
        if let Planned::Contending(..) = planned {
            self.wake_next_contender();
        }
        let sent = self.commit_planned(&work, planned, now);
        if let Err(Withheld::Stale) = sent {
            self.backlog.wake([work]);
        }
        self.propagate(now);
        sent.unwrap_or_default()
    }

    fn commit_planned(
        &mut self,
        work: &Work,
        planned: Planned,
        now: Moment,
    ) -> Result<Vec<Action>, Withheld> {
        let mut actions = Vec::new();
        match planned {
            _ if !self.permission.leads(now) => return Err(Withheld::Stale),
            Planned::Workload(Err(_), _) | Planned::Round(None, _) => return Err(Withheld::Stale),
            Planned::Pod(step, input, phase) => {
                return self.commit_step(work, &input.needs.pod, &phase, step, now);
            }
            Planned::Write(action) => actions.push(action),
            Planned::Bind(id, plan) => self.commit_bind(id, plan),
            Planned::Unit(choice, input) => actions = self.commit_unit(&input, choice, now),
            Planned::Contending(chosen, input) => actions = self.commit_contending(&input, chosen, now),
            Planned::Nomination(advance, input) => actions = self.commit_nomination(&input, advance, now),
            Planned::Lending(writes, input) => actions = self.commit_lending(&input, writes, now),
            Planned::Moves(found, round) => self.commit_move_round(&round, found, now),
            Planned::Landing(step, input) => actions = self.commit_landing(&input, *step, now),
            Planned::Group(step, input) => actions = self.commit_group(&input, *step, now),
            Planned::Workload(Ok(step), input) => actions = self.commit_workload(&input, *step, now),
            Planned::Round(Some(findings), round) => self.commit_round(&round, findings, now),
        }
        self.dispatch(work, actions, None, now)
    }

    fn commit_bind(&mut self, id: AttemptId, plan: BindPlan) {
        if self.binds.requests(id).next().is_none() {
            return;
        }
        match plan {
            Ok(pods) => {
                pods.into_iter().for_each(|(pod, earmarks)| self.ledger.earmark(&pod, earmarks));
                self.binds.enter(id, AttemptStage::Earmarked);
            }
            Err((pods, cause)) => pods.iter().for_each(|pod| self.binds.end(pod, Err(cause.clone()))),
        }
    }

    fn commit_step(
        &mut self,
        work: &Work,
        pod: &Pod,
        phase: &PodPhase,
        step: Step,
        now: Moment,
    ) -> Result<Vec<Action>, Withheld> {
        let Step { mut actions, mut earmarks, progress, revisit, useful_pools } = step;
        let token = self.binds.member(&pod.key).map(|member| &member.bind_token);
        let planned_for =
            if let PodPhase::InAttempt(turn, _) = phase { Some(&turn.bind_token) } else { None };
        if (pod.node.is_none() && token != planned_for) || !self.ledger.has_version_of(pod) {
            return Err(Withheld::Stale);
        }
        let in_attempt = token.is_some();
        // An attempt was queued meanwhile. Its search may take long, and its end wakes the pod.
        if !in_attempt && pod.node.is_none() && pod.bind_token.is_none() && self.binds.has(&pod.key) {
            return Err(Withheld::Later);
        }
        if actions.iter().any(|action| matches!(action.write, Write::Ungate { .. }))
            && let Some((member, cause)) = self.binds.member_without_room(&pod.key, &self.ledger)
        {
            self.binds.end(&member, Err(cause));
            return Err(Withheld::Stale);
        }
        self.note_progress(work, pod, &progress, now);
        if !in_attempt && matches!(&progress, Progress::Waiting(cause) if is_lack_of_room(cause.reason)) {
            self.contend(pod, now);
        }
        self.backlog.records.entry(pod).useful_pools = useful_pools;
        if let Some(at) = revisit.and_then(|delay| now.checked_add(delay)) {
            self.backlog.queue.retry_at(work, at);
        }
        if is_rewording(&actions)
            && let Err(at) = self.backlog.records.reword(pod, now)
        {
            self.backlog.queue.retry_at(work, at);
            actions.clear();
        }
        // A pod whose writes fail must not keep devices from others while it tries again.
        if !in_attempt && actions.iter().any(|action| self.outstanding.has_failed(&action.write.target().0)) {
            earmarks.clear();
        }
        let sent = self.dispatch(work, actions, phase.on_node().and_then(ServeInput::view), now);
        let writes = || sent.iter().flatten().map(|action| &action.write);
        if writes().any(|write| matches!(write, Write::Allocate { .. })) {
            earmarks.clear();
        }
        self.ledger.earmark(&pod.key, earmarks);
        if in_attempt {
            self.binds.note_progress(pod, &progress, now);
        }
        if writes().any(|write| matches!(write, Write::Bind { .. } | Write::Ungate { .. })) {
            self.binds.note_binding(&pod.key);
        }
        sent
    }

    fn note_progress(&mut self, work: &Work, pod: &Pod, progress: &Progress, now: Moment) {
        let record = self.backlog.records.entry(pod);
        match progress {
            Progress::Working => {}
            Progress::Waiting(cause) => record.reason = Some(cause.reason),
            Progress::Idle | Progress::Served => record.reason = None,
        }
        let awaits_claim = record.reason == Some(Reason::ClaimNotCreated) && *progress != Progress::Working;
        record.awaiting_claim = awaits_claim.then(|| record.awaiting_claim.unwrap_or(now));
        if let Some(since) = record.awaiting_claim {
            let times = [
                since + HEAD_START,
                self.claim_creation.deadline(since),
                since + patience(self.settings.creation),
            ];
            times.into_iter().filter(|at| *at > now).for_each(|at| self.backlog.queue.retry_at(work, at));
        }
        if matches!(progress, Progress::Idle | Progress::Served) && !pod.entries.is_empty() {
            self.backlog.records.subscribe(pod, None);
        }
    }

    fn dispatch(
        &mut self,
        work: &Work,
        actions: Vec<Action>,
        view: Option<&NodeView>,
        now: Moment,
    ) -> Result<Vec<Action>, Withheld> {
        for (key, version) in actions.iter().map(|action| action.write.target()) {
            if self.outstanding.park(&key, work) {
                return Err(Withheld::Later);
            }
            if let Some((until, _)) = self.outstanding.backoff(&key, now) {
                self.backlog.queue.retry_at(work, until);
                return Err(Withheld::Later);
            }
            if self.ledger.version(&key).unwrap_or_default() != version {
                return Err(Withheld::Stale);
            }
        }
        let wanted: Vec<_> = actions.iter().filter_map(|action| action.write.allocation()).collect();
        if !wanted.is_empty() {
            if !self.permission.may_allocate(now) {
                self.permission.held_up.insert(work.clone());
                return Err(Withheld::Later);
            }
            // A placeholder has no view: it keeps whatever its nomination names.
            let offered = view
                .is_none_or(|view| wanted.iter().all(|(_, chosen)| self.ledger.still_offers(view, chosen)));
            if !offered || self.ledger.take_holds(&wanted, now).is_err() {
                return Err(Withheld::Stale);
            }
        }
        for write in actions.iter().map(|action| &action.write).filter(|write| !write.is_dry_run()) {
            self.outstanding.send(write, work);
            self.note_annotating(write);
        }
        Ok(actions)
    }

    /// Takes in what came of a write.
    pub fn settle(&mut self, write: &Write, reply: &Reply, now: Moment) {
        match (write, reply, write.target().0) {
            _ if let Some((claim, _)) = write.allocation() => self.fences().settle_hold(claim, reply, now),
            (Write::Evict { pod, .. } | Write::Untrack(pod), ..) => {
                self.settle_eviction(pod, write, reply, now)
            }
            (Write::EndLoan { pod, .. }, ..) => self.settle_loan(pod, reply, now),
            (Write::CreateClaim { .. }, Reply::Refused(error), _) => {
                self.note_claim_refused(write, error, now)
            }
            // No attempt depends on these.
            (Write::Nominate { .. } | Write::Track(_), ..) => {}
            (
                Write::Place { pod, .. } | Write::SetBindToken { pod, .. },
                Reply::Written(Some(version)),
                _,
            ) if *version == pod.version => self.accept_annotation(write),
            (Write::Bind { pod, .. }, Reply::Written(_), _) => self.binds.end(&pod.key, Ok(())),
            (_, Reply::Refused(error), ObjectKey::Pod(pod)) => {
                self.binds.end(&pod, Err(write.failure(error)))
            }
            _ => {}
        }
        if !write.is_dry_run() {
            let parked = self.outstanding.settle(write, reply, now);
            self.backlog.wake(parked);
        }
        self.propagate(now);
    }
}

/// Whether all that the actions do is give a waiting pod a new message for the same reason.
fn is_rewording(actions: &[Action]) -> bool {
    let [Action { write: Write::Report { pod, report }, .. }] = actions else { return false };
    matches!((&pod.condition, &report.condition), (Some(old), Some(new)) if !new.status && old.reason == new.reason)
        && report.marked.is_none()
}
