//! Takes a snapshot for the next item of the queue, and plans from it without the lock.

use std::sync::Arc;

use derive_more::From;

use super::{Clock, State, contending::ContendingInput, kueue::Round, unit_input::UnitInput};
use crate::{
    allocator::{Budget, Options},
    claims::{Grant, Needs, SpanningClaims, Target, fit_on_nodes},
    fragmentation::Mix,
    ledger::Earmarks,
    model::{
        Cause, ClaimKey, KueueKey, KueueKind, KueueObject, Moment, Name, ObjectKey, Pod, PodKey, Reason,
        Write,
    },
    reconcile::{
        Action, AttemptId,
        group::turn::{GroupInput, GroupStep},
        kueue::{
            round::Finding,
            turn::{Undecided, WorkloadInput, WorkloadStep},
        },
        moves::{
            landing::{LandingInput, LandingStep},
            round::MoveRound,
        },
        node_choice::NodeChoice,
        nomination::{
            advance::{self, Advance, PlanStage},
            choose::ChosenPlan,
            lending::LendingInput,
        },
        phase::PodPhase,
        queue::{Unit, Work},
        release,
        step::{PodInput, Progress, Step},
    },
    selector::Selectors,
};

/// One item of the queue, with all that planning it reads. It must be planned and committed, or its work is never
/// taken up again.
#[derive(Clone, Debug)]
pub struct Turn(Work, Input);

#[derive(Clone, Debug, From)]
enum Input {
    /// One that needs no planning.
    Write(Box<Action>),
    Pod(Box<PodInput>, Box<PodPhase>),
    Bind(AttemptId, Box<BindInput>),
    Unit(Box<UnitInput>),
    Contending(Box<ContendingInput>),
    Nomination(Box<advance::NominationInput>),
    Lending(Box<LendingInput>),
    Moves(Box<MoveRound>),
    Landing(Box<LandingInput>),
    Group(Box<GroupInput>),
    Workload(Box<WorkloadInput>),
    Round(Box<Round>),
}

impl Input {
    fn of<T>(input: T) -> Self
    where
        Self: From<Box<T>>,
    {
        Box::new(input).into()
    }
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
    fn plan(&self, selectors: &Selectors, budget: Budget) -> BindPlan {
        let options = Options { mix: self.mix.as_deref(), budget, ..self.options };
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

/// A planned turn, which has no effect until it is committed.
#[derive(Debug)]
pub struct Decision(pub(super) Work, pub(super) Planned);

/// The plan for each kind of work, with what the commit checks it against.
#[derive(Debug)]
pub(super) enum Planned {
    Write(Action),
    Pod(Step, Box<PodInput>, Box<PodPhase>),
    Bind(AttemptId, BindPlan),
    Unit(NodeChoice, Box<UnitInput>),
    Contending(ChosenPlan, Box<ContendingInput>),
    Moves(Option<Unit>, Box<MoveRound>),
    Landing(Box<LandingStep>, Box<LandingInput>),
    Nomination(Advance, Box<advance::NominationInput>),
    Lending(Vec<Write>, Box<LendingInput>),
    Group(Box<GroupStep>, Box<GroupInput>),
    Workload(Result<Box<WorkloadStep>, Undecided>, Box<WorkloadInput>),
    /// Without findings if it was too long for a quick turn.
    Round(Option<Vec<(KueueKey, Finding)>>, Box<Round>),
}

impl Turn {
    /// Plans the turn. It needs no lock, and takes as long as the budget allows.
    pub fn plan(self, selectors: &Selectors, budget: Budget) -> Decision {
        let quick = budget < Budget::FULL;
        let Self(work, input) = self;
        let planned = match input {
            Input::Write(action) => Planned::Write(*action),
            Input::Bind(id, input) => Planned::Bind(id, input.plan(selectors, budget)),
            Input::Unit(input) => Planned::Unit(input.plan(quick), input),
            Input::Contending(input) => Planned::Contending(input.plan(), input),
            Input::Nomination(mut input) => {
                input.quick = quick;
                Planned::Nomination(input.next(), input)
            }
            Input::Lending(input) => Planned::Lending(input.next(), input),
            Input::Moves(round) => Planned::Moves(round.plan(), round),
            Input::Landing(input) => Planned::Landing(input.next().into(), input),
            Input::Group(mut input) => {
                input.quick = quick;
                Planned::Group(input.next().into(), input)
            }
            Input::Workload(mut input) => {
                input.quick = quick;
                Planned::Workload(input.next().map(Box::new), input)
            }
            Input::Round(round) => Planned::Round(round.input.plan(quick), round),
            Input::Pod(mut input, phase) => {
                input.options.budget = budget;
                Planned::Pod(phase.plan(&input, selectors), input, phase)
            }
        };
        Decision(work, planned)
    }

    /// The same turn once more if its search ran out of budget, so that a larger one can be tried.
    pub fn try_plan(self, selectors: &Selectors, budget: Budget) -> Result<Decision, Self> {
        if matches!(self.1, Input::Contending(_) | Input::Moves(_)) && budget < Budget::FULL {
            return Err(self);
        }
        let decision = self.clone().plan(selectors, budget);
        let cause = match &decision.1 {
            Planned::Pod(Step { progress: Progress::Waiting(cause), .. }, ..)
            | Planned::Nomination(Advance { stage: PlanStage::Ended(cause), .. }, _)
            | Planned::Bind(_, Err((_, cause))) => cause,
            Planned::Unit(choice, _) if choice.is_undecided() => return Err(self),
            Planned::Group(step, _) if step.is_undecided() => return Err(self),
            Planned::Workload(Err(Undecided), _) | Planned::Round(None, _) => return Err(self),
            _ => return Ok(decision),
        };
        if cause.reason == Reason::SearchBudgetExceeded { Err(self) } else { Ok(decision) }
    }

    /// The pod, if the turn is that of a single one.
    pub fn pod(&self) -> Option<&Pod> {
        match &self.1 {
            Input::Pod(input, _) => Some(&input.needs.pod),
            _ => None,
        }
    }

    /// Whose work it is. For a bind call, that of its first pod.
    pub fn namespace(&self) -> Name {
        match &self.1 {
            Input::Write(action) => action.write.target().0.path().0.unwrap_or_default().into(),
            Input::Pod(input, _) => input.needs.pod.key.namespace.clone(),
            Input::Contending(input) => input.unit.namespace().clone(),
            Input::Nomination(input) => input.nomination.namespace.clone(),
            Input::Lending(input) => input.nomination.namespace.clone(),
            Input::Group(input) => input.key.namespace.clone(),
            Input::Workload(input) => input.key.namespace.clone(),
            Input::Landing(input) => input.key.namespace.clone(),
            Input::Round(_) | Input::Moves(_) => Name::default(),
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
            Work::Group(key) => self.begin_group(key, &work, clock).map(Input::of),
            Work::Claim(key)
                if let Some(reservation) =
                    self.ledger.nomination(key).and_then(|(_, it)| it.reservation.as_ref()) =>
            {
                let group = reservation.group_key();
                // Without its flag, no pod would be led to its place.
                let (owner, is_on) = match KueueKey::reserved_as(&group) {
                    Some(workload) => (Work::Kueue(workload), self.answers_kueue()),
                    None if reservation.landing.is_some() => {
                        (Work::Landing(group), self.settings.placing.is_some())
                    }
                    None => (Work::Group(group), self.settings.placing.is_some()),
                };
                self.backlog.wake([owner]);
                let unused = self.ledger.claim(key).filter(|_| !is_on);
                unused.map(|claim| Input::of(Action::from(Write::DeleteClaim(claim.clone()))))
            }
            Work::Claim(key) if let Some((claim, nomination)) = self.ledger.nomination(key) => {
                self.begin_nomination(claim.clone(), nomination.clone(), &work, clock).map(Input::of)
            }
            Work::Claim(key) => self.begin_claim(key, &work, clock.now),
            Work::Contending(unit) => self.begin_contending(unit, &work, clock).map(Input::of),
            Work::Lending(key) => self.begin_lending(key, &work, clock).map(Input::of),
            Work::Moves => self.begin_move_round(clock).map(Input::of),
            Work::Landing(key) => self.begin_landing(key, &work, clock).map(Input::of),
            Work::Attempt(id) => self.begin_bind(*id),
            Work::Kueue(key)
                if let Some(KueueObject::AdmissionCheck(check)) = self.ledger.kueue_object(key) =>
            {
                self.activation(check, clock).map(Input::of)
            }
            Work::Kueue(key) if key.kind != KueueKind::Workload => None,
            Work::Kueue(key) => self.begin_workload(key, &work, clock).map(Input::of),
            Work::KueueRound => self.begin_round(clock).map(Input::of),
            Work::Unplaced(unit) => self.begin_unit(unit, clock).map(Input::of),
            Work::Pod(key) => self.begin_single(key, &work, clock),
        };
        if input.is_none() {
            self.backlog.queue.finish(&work);
        }
        self.propagate(clock.now);
        Some(Turn(work, input?))
    }

    fn begin_claim(&mut self, key: &ClaimKey, work: &Work, now: Moment) -> Option<Input> {
        let claim = self.ledger.claim(key)?;
        if self.ledger.own_placeholder(claim).is_some() && !claim.deleting {
            return self.sweep_placeholder(claim).map(Input::of);
        }
        if let Some(until) = self.finalizers.grace(key, now) {
            self.backlog.queue.retry_at(work, until);
            return None;
        }
        let action = release::next(&self.ledger, claim)?;
        self.settings.serves_claim(claim, &self.ledger).then(|| Input::of(action))
    }

    /// The allocator's options for a turn. `binding` says that the pod is not on its node yet.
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
        for (request, bind_token) in self.binds.queued(id) {
            // A pod that is bound already, or that cannot be, finds out in its own turn.
            let pod = self.ledger.pod(&request.pod).filter(|pod| pod.node.is_none());
            let (Some(pod), Some(node)) = (pod, self.ledger.node(&request.node)) else { continue };
            input.pods.push(self.needs_to_bind(pod, bind_token));
            input.targets.push(Target { view: self.ledger.view(node), zone: request.zone });
        }
        let spanning = SpanningClaims::among(
            input.pods.iter().zip(input.targets.iter().map(|target| &target.view.node)),
        );
        input.pods.iter_mut().for_each(|needs| spanning.confine(needs));
        self.binds.note_spanning(id, spanning);
        Some(Input::Bind(id, input.into()))
    }

    fn begin_single(&mut self, key: &PodKey, work: &Work, clock: Clock) -> Option<Input> {
        let pod = self.ledger.pod(key)?.clone();
        // A write that keeps failing must not hold up the pod's other steps.
        if let Some(action) = self.track_again(&pod) {
            match self.outstanding.backoff(&ObjectKey::Pod(key.clone()), clock.now) {
                Some((until, _)) => self.backlog.queue.retry_at(work, until),
                None => return Some(Input::of(action)),
            }
        }
        self.begin_pod(&pod, work, clock).map(|(input, phase)| Input::Pod(input.into(), phase.into()))
    }
}
