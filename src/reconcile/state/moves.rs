//! The turns that look for moves and keep the movers' new places, and what bounds how often pods are moved.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{Clock, State, contending::ContendingInput};
use crate::{
    model::{Claim, GroupKey, Maker, Moment, Name, Nomination, Pod, Uid},
    reconcile::{
        Action,
        moves::{
            landing::{LandingInput, LandingStep},
            plan::MoveRequest,
            round::MoveRound,
        },
        queue::{Unit, Work},
    },
    scheduler::victims::MoveRules,
};

/// How long no pod of a workload moves, once one has.
const REST: Duration = Duration::from_secs(30 * 60);
/// Between rounds, which also take at most one part in so many of the time.
const PAUSE: Duration = Duration::from_secs(1);
const PAUSE_FACTOR: u32 = 10;
/// No event says that a pod has come to allow a move, or that a budget has.
const RECHECK_ROUND: Duration = Duration::from_secs(15);
const RECHECK_LANDING: Duration = Duration::from_secs(1);
/// A round looks at so many units, each of which stands for all that ask for the same.
const MAX_UNITS: usize = 64;

fn workload_of(pod: &Pod) -> Option<(Name, Maker)> {
    Some((pod.key.namespace.clone(), Maker { uid: Uid::default(), ..pod.maker()?.clone() }))
}

impl State {
    /// What is asked of a mover. None without `--moves`.
    pub(super) fn move_rules(&self) -> Option<MoveRules> {
        let placing = self.settings.placing.as_ref().filter(|_| self.settings.moves)?;
        Some(MoveRules::new(!placing.is_replay))
    }

    /// None unless some pod may move now.
    pub(super) fn move_request(&self, is_due: bool, now: Moment) -> Option<MoveRequest> {
        let ledger = &self.ledger;
        let rules = self.move_rules().filter(|_| self.can_place() && self.knows_budgets())?;
        let landings = ledger.reservations().filter(|it| it.landing.is_some());
        let under_way: BTreeSet<_> = landings.flat_map(|it| &it.places).map(|place| &place.uid).collect();
        let most = rules.most.checked_sub(under_way.len()).filter(|most| *most > 0)?;
        ledger.movable_pods().next()?;
        let contenders = &self.backlog.contenders;
        let mut spared: BTreeSet<_> = contenders.refused.keys().cloned().collect();
        let plans = ledger.nominations().flat_map(|(_, nomination)| &nomination.victims);
        spared.extend(plans.map(|victim| victim.key()));
        let namespaces: BTreeSet<_> = contenders.resting.keys().map(|(namespace, _)| namespace).collect();
        let rests = |pod: &&Arc<Pod>| {
            workload_of(pod).and_then(|key| contenders.resting.get(&key)).is_some_and(|until| now < *until)
        };
        let movable = ledger.movable_pods().filter(|pod| namespaces.contains(&pod.key.namespace));
        spared.extend(movable.filter(rests).map(|pod| pod.key.clone()));
        Some(MoveRequest { rules: MoveRules { most, ..rules }, is_due, spared: Arc::new(spared) })
    }

    /// Copies out the units that have waited long enough. None if there are none, or no pod may move.
    pub(super) fn begin_move_round(&mut self, clock: Clock) -> Option<MoveRound> {
        let now = clock.now;
        let contenders = &self.backlog.contenders;
        let waiting = self.backlog.units.first_of_each_line().chain(&contenders.on_own_nodes);
        let mut ranked: Vec<_> =
            waiting.filter_map(|unit| Some((contenders.records.get(unit)?.rank, unit.clone()))).collect();
        if ranked.is_empty() {
            return None;
        }
        self.backlog.queue.recheck_at(&Work::Moves, now + RECHECK_ROUND);
        let moving = self.move_request(true, now).filter(|_| self.permission.may_allocate(now))?;
        ranked.sort_unstable();
        let mut units = Vec::new();
        for (_, unit) in ranked {
            let pods = self.contending_pods(&unit);
            let own = pods.iter().find_map(|pod| self.ledger.nomination_for(pod));
            let is_barred =
                |pod: &Arc<Pod>| self.backlog.records.get(&pod.key).is_some_and(|it| now < it.no_plan_until);
            if pods.is_empty()
                || own.is_some_and(|(_, own)| !own.saves_up())
                || pods.iter().any(|pod| is_barred(pod) || self.could_use_savings(pod))
            {
                continue;
            }
            match self.time_until_saving(&pods, clock.wall).filter(|left| own.is_none() && !left.is_zero()) {
                Some(left) => self.backlog.queue.recheck_at(&Work::Moves, now.saturating_add(left)),
                None => units.push((unit, pods)),
            }
            if units.len() == MAX_UNITS {
                break;
            }
        }
        (!units.is_empty()).then(|| MoveRound {
            units,
            moving,
            cluster: self.scenario(clock),
            begun: now,
            now: clock.wall,
        })
    }

    /// Has the unit that was found make its plan, in line with all other searches.
    pub(super) fn commit_move_round(&mut self, round: &MoveRound, found: Option<Unit>, now: Moment) {
        let contenders = &mut self.backlog.contenders;
        contenders.next_move_round = now + PAUSE.max(now.saturating_sub(round.begun) * PAUSE_FACTOR);
        if let Some((contender, unit)) =
            found.and_then(|unit| Some((contenders.records.get_mut(&unit)?, unit)))
        {
            contender.may_move = true;
            contender.not_before = now;
            self.backlog.wake([Work::Contending(unit)]);
            self.backlog.wake_move_round(now);
        }
    }

    /// Notes that the unit has got its plan.
    pub(super) fn begin_moves(&mut self, unit: &Unit, plan: &Nomination) {
        self.backlog.contenders.records.get_mut(unit).into_iter().for_each(|it| it.may_move = false);
        self.keep_landings(plan);
    }

    /// Keeps the places of the plan's movers from now on, unless they have left. Each is stored in its own turn.
    pub(super) fn keep_landings(&mut self, plan: &Nomination) {
        for landing in &plan.landings {
            let has_begun = landing.places.iter().any(|place| self.ledger.has_left(landing, place));
            if !has_begun && self.ledger.stored_reservation(&landing.group_key()).is_none() {
                self.backlog.wake([Work::Landing(landing.group_key())]);
                self.ledger.keep_places(landing.clone());
            }
        }
    }

    /// Puts a plan of moves in the place of a saver's nomination, so that what was saved is never free in between.
    pub(super) fn move_in_place_of_saving(
        &mut self,
        input: &ContendingInput,
        saver: &Arc<Claim>,
        plan: Nomination,
    ) {
        let is_current = input.cluster.ledger.claim(&saver.key).is_some_and(|seen| Arc::ptr_eq(seen, saver))
            && self.ledger.unstored_nomination(&saver.key).is_none();
        if is_current {
            self.begin_moves(&input.unit, &plan);
            self.ledger.rewrite_nomination(saver, plan.into());
            self.backlog.wake([Work::Claim(saver.key.clone())]);
        }
    }

    /// Copies out what a reservation's next step depends on. None while its plan is being stored.
    pub(super) fn begin_landing(
        &mut self,
        key: &GroupKey,
        work: &Work,
        clock: Clock,
    ) -> Option<LandingInput> {
        // A successor that was made while no replica ran has no gate, and so is in no unit.
        let known = self.ledger.reservation(key)?;
        if known.places.iter().any(|place| place.successor.is_none() && self.ledger.has_left(&known, place)) {
            let is_ungated = |pod: &&Arc<Pod>| !pod.unbound().is_gated() && pod.unbound().placed.is_none();
            let ungated: Vec<_> =
                self.ledger.unbound_pods_in(&key.namespace).filter(is_ungated).cloned().collect();
            self.ledger.assign_landings(&ungated);
        }
        self.backlog.queue.recheck_at(work, clock.now + RECHECK_LANDING);
        let plan = self.backlog.contenders.last_created.clone();
        let is_stored = self.ledger.stored_reservation(key).is_some();
        let awaits_plan = !is_stored && plan.is_some_and(|plan| self.outstanding.park(&plan, work));
        (!awaits_plan && self.can_place() && self.permission.is_fenced()).then_some(())?;
        Some(LandingInput {
            key: key.clone(),
            ledger: self.ledger.clone(),
            timeout: self.settings.placing.as_ref()?.repair_timeout,
            now: clock.wall,
        })
    }

    /// Makes the ledger keep what the step keeps, and returns the step's writes.
    pub(super) fn commit_landing(
        &mut self,
        input: &LandingInput,
        step: LandingStep,
        now: Moment,
    ) -> Vec<Action> {
        let key = &input.key;
        // A successor that has come during the turn must keep its place.
        let is_current = input.ledger.reservation(key) == self.ledger.reservation(key);
        if !(is_current && self.keep_reviewed(key, &input.ledger, step.reservation, now)) {
            self.backlog.wake([Work::Landing(key.clone())]);
            return Vec::new();
        }
        step.writes.into_iter().map(Action::from).collect()
    }

    /// Lets the workload of a pod that has been evicted to move rest.
    pub(super) fn note_moved(&mut self, pod: &Pod, now: Moment) {
        self.backlog.contenders.resting.extend(workload_of(pod).map(|workload| (workload, now + REST)));
    }
}
