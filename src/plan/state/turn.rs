//! The first two thirds of a turn: taking a snapshot, and planning from it.

use std::{collections::BTreeMap, sync::Arc};

use super::{AttemptId, State, gate::is_exposed, queue::Work, stock::patience};
use crate::{
    allocator::{Budget, Options},
    ledger::{Moment, ObjectKey},
    model::*,
    plan::{
        Action, Needs, Supply,
        group::{self, Party, Seating},
        pinned, release,
        snapshot::{PodSnapshot, Progress, Step},
        unbound,
    },
    selector::Selectors,
};

/// What a turn takes from the outside world.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub now: Moment,
    pub wall: Timestamp,
    pub entropy: u128,
}

/// Must be planned and committed, or its work is never taken up again.
#[derive(Clone, Debug)]
pub struct Turn(Subject);

#[derive(Clone, Debug)]
enum Subject {
    Claim(ClaimKey, Box<Action>),
    Pod(Box<PodSnapshot>),
    Bind(AttemptId, Vec<Party>),
}

#[derive(Debug)]
pub struct Decision(pub(super) Planned);

#[derive(Debug)]
pub(super) enum Planned {
    Claim(ClaimKey, Action),
    Pod(Box<PodSnapshot>, Step),
    Bind(AttemptId, Seating),
}

impl Turn {
    /// Needs no lock, and takes as long as the budget allows.
    pub fn plan(self, selectors: &Selectors, budget: Budget) -> Decision {
        Decision(match self.0 {
            Subject::Claim(key, action) => Planned::Claim(key, *action),
            Subject::Bind(id, mut parties) => {
                parties.iter_mut().for_each(|party| party.options.budget = budget);
                Planned::Bind(id, group::seat(&parties, selectors))
            }
            Subject::Pod(mut snapshot) => {
                snapshot.options.budget = budget;
                let pod = &snapshot.needs.pod;
                let step = match (&pod.node, &snapshot.bind) {
                    _ if pod.phase == Phase::Finished => pinned::finish(&snapshot),
                    (Some(node), _) => pinned::next(&snapshot, node, selectors),
                    (None, Some(turn)) => unbound::bind(&snapshot, turn, selectors),
                    (None, None) => unbound::unwind(&snapshot),
                };
                Planned::Pod(snapshot, step)
            }
        })
    }

    /// The same turn once more if its search ran out of budget, so that a larger one can be tried.
    pub fn plan_quickly(self, selectors: &Selectors) -> Result<Decision, Self> {
        let decision = self.clone().plan(selectors, Budget::QUICK);
        let cause = match &decision.0 {
            Planned::Pod(_, Step { progress: Progress::Waiting(cause), .. })
            | Planned::Bind(_, Err((_, cause))) => cause,
            _ => return Ok(decision),
        };
        if cause.reason == Reason::SearchBudgetExceeded { Err(self) } else { Ok(decision) }
    }
}

impl State {
    /// The next turn that has anything to decide. The caller may hold the lock throughout: at most
    /// one snapshot is taken, and `None` does not mean that the queue is empty.
    pub fn begin(&mut self, clock: Clock) -> Option<Turn> {
        let work = self.has_work(clock.now).then(|| self.queue.pop())??;
        let subject = match &work {
            Work::Claim(key) => self.begin_claim(key, &work, clock.now),
            Work::Bind(id) => self.begin_bind(*id),
            Work::Pod(key) => {
                self.ledger.pod(key).cloned().and_then(|pod| self.begin_pod(&pod, &work, clock))
            }
        };
        if subject.is_none() {
            self.queue.finish(&work);
        }
        self.propagate(clock.now);
        subject.map(Turn)
    }

    fn begin_claim(&mut self, key: &ClaimKey, work: &Work, now: Moment) -> Option<Subject> {
        if let Some(until) = self.finalizers.grace(key, now) {
            self.queue.retry_at(work, until);
            return None;
        }
        let claim = self.ledger.claim(key)?;
        let action = release::next(&self.ledger, claim)?;
        let allocated_for = claim.allocation.iter().filter_map(|a| a.node_selector.as_ref()?.sole_node());
        let pods_on = claim.pods().filter_map(|pod| Some(&self.ledger.pod(&pod)?.node.as_ref()?.0));
        let is_foreign = |node: &Name| self.ledger.node(node).is_some() && !self.serves(node);
        (!allocated_for.chain(pods_on).any(is_foreign)).then(|| Subject::Claim(key.clone(), action.into()))
    }

    fn options(&self, binding: bool, zone: Option<i64>) -> Options {
        Options { placement: self.settings.placement, binding, zone, ..Options::default() }
    }

    fn begin_bind(&self, id: AttemptId) -> Option<Subject> {
        self.binds.requests(id).next()?;
        let mut parties = BTreeMap::new();
        for (request, mark) in self.binds.unseated(id) {
            // A pod that is bound already, or that cannot be, finds out in its own turn.
            let pod = self.ledger.pod(&request.pod).filter(|pod| pod.node.is_none());
            let (Some(pod), Some(node)) = (pod, self.ledger.node(&request.node)) else { continue };
            let new = || Party {
                pods: Vec::new(),
                view: self.ledger.view(node),
                options: self.options(true, request.zone),
            };
            parties
                .entry((&request.node, request.zone))
                .or_insert_with(new)
                .pods
                .push(self.needs_to_bind(pod, mark));
        }
        Some(Subject::Bind(id, parties.into_values().collect()))
    }

    fn needs_to_bind(&self, pod: &Arc<Pod>, mark: &str) -> Needs {
        // What is reserved for a pod without our mark is some scheduler's doing.
        Needs { committed: pod.mark.is_none(), ..Needs::in_attempt(&self.ledger, pod, mark) }
    }

    fn begin_pod(&mut self, pod: &Arc<Pod>, work: &Work, clock: Clock) -> Option<Subject> {
        let now = clock.now;
        if let Some(Err(cause)) =
            self.binds.turn(&pod.key, now).map(|(request, _)| self.check_bindable(request))
        {
            self.end_bind(&pod.key, Err(cause));
        }
        let bind = self.binds.turn(&pod.key, now).filter(|_| pod.node.is_none());
        let (zone, bind) = (bind.as_ref().and_then(|(request, _)| request.zone), bind.map(|(_, turn)| turn));
        let node = pod.node.clone().or_else(|| Some(bind.as_ref()?.node.clone()));
        let needs_tidying = !pod.deleting && (pod.mark.is_some() || pod.phase == Phase::Finished);
        if !node.as_ref().map_or(needs_tidying, |node| self.serves(node)) {
            self.set_aside(pod);
            return None;
        }
        let needs = match &bind {
            Some(turn) => self.needs_to_bind(pod, &turn.mark),
            None => Needs::of(&self.ledger, pod),
        };
        let keys: Vec<_> = needs.keys().map(|key| ObjectKey::Claim(key.clone())).collect();
        // The end of a hold wakes the claim's pods by itself.
        let fence_failure = needs.keys().find_map(|key| self.fence_failure(key));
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
            self.queue.retry_at(work, until);
            cause.cloned()
        });

        // From here on, so that a change during the search is not lost.
        self.roster.subscribe(pod, node.as_ref());
        let record = self.roster.entry(pod);
        record.first_turn.get_or_insert(now);
        let (awaiting, placed_by_scheduler) = (record.awaiting_stock, record.placed_by_scheduler);
        let is_uncreated = needs.entries.iter().any(|need| matches!(need.supply, Supply::Template(_)));
        if awaiting.is_some_and(|since| is_uncreated && self.stock.note_wait(since, now)) {
            self.wake_every_pod();
        }
        Some(Subject::Pod(Box::new(PodSnapshot {
            view: node.and_then(|node| self.ledger.node(&node)).map(|node| self.ledger.view(node)),
            context: self.ledger.context(&pod.key).cloned(),
            options: self.options(bind.is_some(), zone),
            bind,
            may_create: self.stock.leaves_it_to_us(self.settings.creation),
            patient: awaiting.is_none_or(|since| now < since + patience(self.settings.creation)),
            embargo: self.gate.embargo.clone(),
            fenced: fence_failure.is_none()
                && (self.gate.is_fenced() || !needs.claims().any(|claim| is_exposed(claim))),
            setback: fence_failure.or(setback),
            placed_by_scheduler,
            crowded: self.roster.is_crowded(&pod.key),
            give_up_after: self.settings.give_up_after,
            now: clock.wall,
            entropy: clock.entropy,
            needs,
        })))
    }

    /// The pod is not ours to serve.
    fn set_aside(&mut self, pod: &Pod) {
        self.roster.subscribe(pod, None);
        self.roster.entry(pod).reason = None;
        self.drop_earmarks(&pod.key);
    }
}
