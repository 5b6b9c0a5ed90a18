//! Takes a snapshot for the next item of the queue, and plans from it without the lock.

use std::sync::Arc;

use super::{
    Clock, State, claim_creation::patience, contending::ContendingInput, may_allocate::may_be_in_allocation,
    placing::UnitInput,
};
use crate::{
    allocator::{Budget, Options},
    claims::{Grant, Needs, SpanningClaims, Target, fit_on_nodes},
    fragmentation::Mix,
    ledger::Earmarks,
    model::{Cause, ClaimKey, Moment, Name, ObjectKey, Phase, Pod, PodKey, Reason},
    reconcile::{
        Action, AttemptId, Goal, gated,
        members::Members,
        node_choice::Choice,
        nomination::{
            advance,
            advance::{Advance, Stage},
            awaited_by,
            choose::Chosen,
        },
        pinned, placed,
        queue::{Group, Work},
        release,
        sharers::Sharers,
        step::{Creator, PodInput, Progress, Step},
        unbound,
        unbound_input::PlacedInput,
        useful_pools::useful_pools,
    },
    selector::Selectors,
};

/// Must be planned and committed, or its work is never taken up again.
#[derive(Clone, Debug)]
pub struct Turn(Input);

#[derive(Clone, Debug)]
enum Input {
    /// One that needs no planning.
    Write(Work, Box<Action>),
    Pod(Box<PodInput>),
    Bind(AttemptId, BindInput),
    Unit(Box<UnitInput>),
    Contending(Box<ContendingInput>),
    Nomination(Box<advance::Input>),
}

/// The pods of a bind call, each with its node.
#[derive(Clone, Debug)]
struct BindInput {
    pods: Vec<Needs>,
    targets: Vec<Target>,
    options: Options<'static>,
    mix: Option<Arc<Mix>>,
}

/// Each pod's earmarks, or the pods that do not fit and why.
pub(super) type BindPlan = Result<Vec<(PodKey, Earmarks)>, (Vec<PodKey>, Cause)>;

impl BindInput {
    fn plan(&self, selectors: &Selectors) -> BindPlan {
        let options = Options { mix: self.mix.as_deref(), ..self.options };
        let key = |position: usize| self.pods[position].pod.key.clone();
        match fit_on_nodes(&self.pods, &self.targets, options, selectors) {
            Ok(grants) => Ok((0..self.pods.len())
                .map(key)
                .zip(grants.iter().map(|grants| Grant::earmarks(grants)))
                .collect()),
            Err((pods, misfit)) => Err((pods.into_iter().map(key).collect(), misfit.cause)),
        }
    }
}

#[derive(Debug)]
pub struct Decision(pub(super) Planned);

#[derive(Debug)]
pub(super) enum Planned {
    Write(Work, Action),
    Pod(Box<PodInput>, Step),
    Bind(AttemptId, BindPlan),
    Unit(Box<UnitInput>, Choice),
    Contending(Box<ContendingInput>, Chosen),
    Nomination(Box<advance::Input>, Advance),
}

impl Turn {
    /// Needs no lock, and takes as long as the budget allows.
    pub fn plan(self, selectors: &Selectors, budget: Budget) -> Decision {
        Decision(match self.0 {
            Input::Write(work, action) => Planned::Write(work, *action),
            Input::Bind(id, mut input) => {
                input.options.budget = budget;
                Planned::Bind(id, input.plan(selectors))
            }
            Input::Unit(input) => {
                let choice = input.plan(budget < Budget::FULL);
                Planned::Unit(input, choice)
            }
            Input::Contending(input) => {
                let chosen = input.plan();
                Planned::Contending(input, chosen)
            }
            Input::Nomination(mut input) => {
                input.quick = budget < Budget::FULL;
                let advance = input.next();
                Planned::Nomination(input, advance)
            }
            Input::Pod(mut snapshot) => {
                snapshot.options.budget = budget;
                let pod = &snapshot.needs.pod;
                let mut step = match (&pod.node, &snapshot.bind) {
                    _ if pod.phase == Phase::Finished => pinned::finish(&snapshot),
                    (Some(node), _) => pinned::next(&snapshot, node, selectors),
                    (None, Some(turn)) => unbound::bind(&snapshot, turn, selectors),
                    (None, None) if pod.mark.is_some() => unbound::unwind(&snapshot),
                    (None, None) => match (&snapshot.placed, &snapshot.held_back) {
                        (Some(placed), _) => placed::next(&snapshot, placed),
                        (None, Some(held_back)) => gated::next(&snapshot, held_back),
                        (None, None)
                            if snapshot.awaited.is_some() || pod.waits_with(Reason::WaitingForVictims) =>
                        {
                            unbound::await_victims(&snapshot)
                        }
                        (None, None) => snapshot
                            .was_attempted
                            .then(|| placed::adopt(&snapshot))
                            .flatten()
                            .unwrap_or_else(|| placed::after_expiry(&snapshot)),
                    },
                };
                if let (Progress::Waiting(_), Some(view)) = (&step.progress, snapshot.view()) {
                    step.useful_pools = useful_pools(&snapshot.needs, view, selectors);
                }
                Planned::Pod(snapshot, step)
            }
        })
    }

    /// The same turn once more if its search ran out of budget, so that a larger one can be tried.
    pub fn try_plan(self, selectors: &Selectors, budget: Budget) -> Result<Decision, Self> {
        if matches!(self.0, Input::Contending(_)) && budget < Budget::FULL {
            return Err(self);
        }
        let decision = self.clone().plan(selectors, budget);
        let cause = match &decision.0 {
            Planned::Pod(_, Step { progress: Progress::Waiting(cause), .. })
            | Planned::Nomination(_, Advance { stage: Stage::Ended(cause), .. })
            | Planned::Bind(_, Err((_, cause))) => cause,
            Planned::Unit(_, choice) if choice.is_undecided() => return Err(self),
            _ => return Ok(decision),
        };
        if cause.reason == Reason::SearchBudgetExceeded { Err(self) } else { Ok(decision) }
    }

    /// The pod, if the turn is that of a single one.
    pub fn pod(&self) -> Option<&Pod> {
        match &self.0 {
            Input::Pod(input) => Some(&input.needs.pod),
            _ => None,
        }
    }

    /// Whose work it is. For a bind call, that of its first pod.
    pub fn namespace(&self) -> Name {
        match &self.0 {
            Input::Write(_, action) => action.write.target().0.path().0.unwrap_or_default().into(),
            Input::Pod(input) => input.needs.pod.key.namespace.clone(),
            Input::Contending(input) => input.unit.namespace().clone(),
            Input::Nomination(input) => input.nomination.namespace.clone(),
            Input::Unit(input) => input.unit.namespace().clone(),
            Input::Bind(_, input) => {
                input.pods.first().map(|needs| needs.pod.key.namespace.clone()).unwrap_or_default()
            }
        }
    }
}

impl State {
    /// The next turn that has anything to decide. The caller may hold the lock throughout: at most
    /// one snapshot is taken, and `None` does not mean that the queue is empty.
    pub fn begin(&mut self, clock: Clock) -> Option<Turn> {
        let work = self.has_work(clock.now).then(|| self.backlog.queue.pop())??;
        let input = match &work {
            Work::Claim(key) if let Some((claim, nomination)) = self.ledger.nomination(key) => self
                .begin_nomination(claim.clone(), nomination.clone(), &work, clock)
                .map(Box::new)
                .map(Input::Nomination),
            Work::Claim(key) => self.begin_claim(key, &work, clock.now),
            Work::Group(Group::Contending(unit)) => {
                self.begin_contending(unit, &work, clock).map(Box::new).map(Input::Contending)
            }
            Work::Group(Group::BindCall(id)) => self.begin_bind(*id),
            Work::Group(Group::Unplaced(unit)) => {
                self.begin_unit(unit, clock.now).map(Box::new).map(Input::Unit)
            }
            Work::Group(Group::Single(key)) => {
                self.ledger.pod(key).cloned().and_then(|pod| self.begin_pod(&pod, &work, clock))
            }
        };
        if input.is_none() {
            self.backlog.queue.finish(&work);
        }
        self.propagate(clock.now);
        input.map(Turn)
    }

    fn begin_claim(&mut self, key: &ClaimKey, work: &Work, now: Moment) -> Option<Input> {
        if let Some(claim) = self
            .ledger
            .claim(key)
            .filter(|claim| self.ledger.own_placeholder(claim).is_some() && !claim.deleting)
        {
            return self.sweep_placeholder(claim).map(|action| Input::Write(work.clone(), action.into()));
        }
        if let Some(until) = self.finalizers.grace(key, now) {
            self.backlog.queue.retry_at(work, until);
            return None;
        }
        let claim = self.ledger.claim(key)?;
        let action = release::next(&self.ledger, claim, self.unreserved.contains(key))?;
        self.settings.serves_claim(claim, &self.ledger).then(|| Input::Write(work.clone(), action.into()))
    }

    pub(super) fn options(&self, binding: bool) -> Options<'static> {
        Options { placement: self.settings.placement, binding, ..Options::default() }
    }

    fn begin_bind(&mut self, id: AttemptId) -> Option<Input> {
        self.binds.requests(id).next()?;
        let mut input = BindInput {
            pods: Vec::new(),
            targets: Vec::new(),
            options: self.options(true),
            mix: self.mix.clone(),
        };
        for (request, mark) in self.binds.queued(id) {
            // A pod that is bound already, or that cannot be, finds out in its own turn.
            let pod = self.ledger.pod(&request.pod).filter(|pod| pod.node.is_none());
            let (Some(pod), Some(node)) = (pod, self.ledger.node(&request.node)) else { continue };
            input.pods.push(self.needs_to_bind(pod, mark));
            input.targets.push(Target { view: self.ledger.view(node), zone: request.zone });
        }
        let spanning = SpanningClaims::among(
            input.pods.iter().zip(input.targets.iter().map(|target| &target.view.node)),
        );
        input.pods.iter_mut().for_each(|needs| spanning.confine(needs));
        self.binds.note_spanning(id, spanning);
        Some(Input::Bind(id, input))
    }

    fn needs_to_bind(&self, pod: &Arc<Pod>, mark: &str) -> Needs {
        // What is reserved for a pod without our mark is some scheduler's doing.
        let mut needs = Needs { committed: pod.mark.is_none(), ..Needs::in_attempt(&self.ledger, pod, mark) };
        self.binds.confine(&mut needs);
        needs
    }

    fn begin_pod(&mut self, pod: &Arc<Pod>, work: &Work, clock: Clock) -> Option<Input> {
        let now = clock.now;
        // A write that keeps failing must not hold up the pod's other steps.
        if let Some(action) = self.track_again(pod) {
            match self.outstanding.backoff(&ObjectKey::Pod(pod.key.clone()), now) {
                Some((until, _)) => self.backlog.queue.retry_at(work, until),
                None => return Some(Input::Write(work.clone(), action.into())),
            }
        }
        if self.could_use_savings(pod) {
            self.contend(pod, now);
        }
        if let Some(Err(cause)) =
            self.binds.turn(&pod.key, now).map(|(request, _)| request.check(&self.ledger, &self.settings))
        {
            self.binds.end(&pod.key, Err(cause));
        }
        // Only now, so that no later turn takes the pod for one that is still gated.
        let is_ungated =
            pod.node.is_some() || (!pod.unbound().has_our_gate && pod.unbound().placed.is_some());
        if is_ungated
            && self.binds.request_for(&pod.key).is_some_and(|request| matches!(request.goal, Goal::Ungate(_)))
        {
            self.binds.end(&pod.key, Ok(()));
        }
        let bind = self.binds.turn(&pod.key, now).filter(|_| pod.node.is_none());
        let zone = bind.as_ref().and_then(|(request, _)| request.zone);
        let bind = bind.map(|(_, turn)| turn);
        let node = pod.node.clone().or_else(|| Some(bind.as_ref()?.node.clone()));
        let is_queued = bind.is_none() && pod.mark.is_none() && self.binds.has(&pod.key);
        let was_attempted = self.was_attempted(pod);
        let is_held_back = !is_queued
            && (was_attempted
                || pod.unbound().concerns_us()
                || pod.waits_with(Reason::NotBoundInTime)
                || pod.waits_with(Reason::WaitingForVictims)
                || self.ledger.nomination_for(pod).is_some());
        let has_step = !pod.deleting && (pod.mark.is_some() || pod.phase == Phase::Finished || is_held_back);
        if !node.as_ref().map_or(has_step, |node| self.settings.serves(node, &self.ledger)) {
            if !is_queued {
                self.set_aside(pod, now);
            }
            return None;
        }
        let needs = match &bind {
            Some(turn) => self.needs_to_bind(pod, &turn.mark),
            None => Needs::of(&self.ledger, pod),
        };
        let keys: Vec<_> = needs.keys().map(|key| ObjectKey::Claim(key.clone())).collect();
        // The end of a hold wakes the claim's pods by itself.
        let fence_failure = needs.keys().find_map(|key| self.fences().failure(key));
        if (fence_failure.is_none() && needs.keys().any(|key| self.ledger.hold(key).is_some()))
            || keys.iter().any(|key| self.outstanding.park(key, work))
        {
            return None;
        }
        let backoff = keys
            .iter()
            .filter_map(|key| self.outstanding.backoff(key, now))
            .find(|(_, cause)| cause.is_some());
        let setback = backoff.and_then(|(until, cause)| {
            self.backlog.queue.retry_at(work, until);
            cause.cloned()
        });

        if pod.node.is_some() {
            self.leave_unit(pod, now);
        }
        let held_back = node.is_none().then(|| self.held_back(&needs, now)).flatten();
        // From here on, so that a change during the search is not lost.
        self.backlog.records.subscribe(pod, node.as_ref());
        let record = self.backlog.records.entry(pod);
        let awaiting = record.awaiting_claim;
        let placed_by_scheduler = record.placed_by_scheduler;
        let no_victims = record.no_victims.clone();
        let creator = match needs.uncreated().next().is_some() {
            true => self.claim_creation.creator(self.settings.creation, awaiting, now),
            false => Creator::Us,
        };
        // What refused us refuses the stock controller too, so there is no point in waiting for it again.
        let has_tried =
            creator == Creator::StockFirst && keys.iter().any(|key| self.outstanding.has_failed(key));
        Some(Input::Pod(Box::new(PodInput {
            target: node
                .and_then(|node| self.ledger.node(&node))
                .map(|node| Target { view: self.ledger.view(node), zone }),
            sharers: Sharers::of(&needs, &self.ledger, &self.settings.node_selector),
            members: Members::of(&needs, &self.ledger),
            context: self.ledger.context(&pod.key).cloned(),
            options: self.options(bind.is_some()),
            mix: self.mix.clone(),
            held_back,
            awaited: awaited_by(pod, &self.ledger),
            no_victims,
            was_attempted,
            placed: PlacedInput::of(
                &needs,
                &self.ledger,
                &self.settings,
                self.permission.is_fenced(),
                clock.wall,
            ),
            placement_timeout: self.placement_timeout(),
            bind,
            creator: if has_tried { Creator::Us } else { creator },
            pod_write_failed: self.outstanding.has_failed(&ObjectKey::Pod(pod.key.clone())),
            patient: awaiting.is_none_or(|since| now < since + patience(self.settings.creation)),
            suspension: self.permission.suspension.clone(),
            fenced: fence_failure.is_none()
                && (self.permission.is_fenced() || !needs.claims().any(|claim| may_be_in_allocation(claim))),
            setback: fence_failure.or(setback),
            placed_by_scheduler,
            crowded: self.backlog.records.is_crowded(&pod.key),
            give_up_after: self.settings.give_up_after,
            now: clock.wall,
            entropy: clock.entropy,
            needs,
        })))
    }

    /// The pod is not ours to serve.
    fn set_aside(&mut self, pod: &Pod, now: Moment) {
        self.leave_unit(pod, now);
        self.backlog.records.subscribe(pod, None);
        self.backlog.records.entry(pod).reason = None;
        self.ledger.earmark(&pod.key, Vec::new());
    }
}
