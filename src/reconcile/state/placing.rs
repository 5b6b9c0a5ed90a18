//! Begins and commits the turns in which gated and deferred pods get a node.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    Clock, State,
    pod_records::SchedulingInputs,
    unit_input::{SMALL_GROUP, UnitInput, has_devices_set_aside},
    units::Line,
};
use crate::{
    claims::Needs,
    ledger::Nodes,
    model::{Claim, Kind, Moment, ObjectKey, Pod, PodKey, Reason, Write, time_between},
    reconcile::{
        Action,
        group::places::reservation_of,
        node_choice::{ChoiceRules, NodeChoice},
        precedence::nodes_taken_from,
        queue::{Rank, Unit, Work},
        snapshots::LazyScenario,
        step::NotPlaced,
        treatment::Treatment,
    },
    scheduler::{ExpectedPod, LONE_LEADER, fingerprint, run_of},
};

/// A group that is not small pauses for so long for each member between searches.
const PAUSE_PER_MEMBER: Duration = Duration::from_millis(1);
/// After a search that ran out of budget, and between tries of a pod that waits for another to be near.
const LONG_PAUSE: Duration = Duration::from_secs(10);
/// Between looks at whether a group's placeholders, or its ProvisioningRequest, have gone.
const HAND_OVER_PAUSE: Duration = Duration::from_millis(50);
/// A group's pods are told that it is incomplete once none has joined for so long.
const TIME_TO_COME: Duration = Duration::from_secs(2);
/// While more keep joining, they are told after this long.
const MAX_TIME_UNTOLD: Duration = Duration::from_secs(60);

/// Pods that were left to their scheduler. Until it binds them, or until the time given, they count where they would fit,
/// so that the next group is not sent to the same room.
pub(super) type Expected = BTreeMap<PodKey, (ExpectedPod, Moment)>;

impl State {
    /// The cluster as it is now, with the pods that their scheduler is still expected to bind.
    pub(super) fn scenario(&mut self, Clock { now, wall, .. }: Clock) -> LazyScenario {
        self.expected.retain(|key, (expected, until)| {
            let is_to_come = |pod: &Arc<Pod>| {
                pod.uid == expected.pod.uid
                    && pod.node.is_none()
                    && !pod.is_done()
                    && pod.unbound().placed.is_none()
            };
            now < *until && self.ledger.any_pod(key).is_some_and(is_to_come)
        });
        let expected = self.expected.values().map(|(expected, _)| expected.clone()).collect();
        self.snapshots.of(&self.ledger, self.mix.as_ref(), expected, wall)
    }

    /// Whether placing is on and its watches have listed. Without the namespaces and volumes, we would take a pod for one
    /// that is to be freed, or narrow it wrongly.
    pub(super) fn can_place(&self) -> bool {
        self.settings.placing.is_some()
            && self.listed.include(&Kind::FOR_SCORING)
            && self.listed.include(&Kind::FOR_VOLUMES)
            && self.listed.include(&Kind::FOR_QUEUEING)
            && self.listed.include(&Kind::FOR_GROUPS)
    }

    /// What to do with the pod under our flags, if it is gated or deferred.
    pub(super) fn treatment(&self, pod: &Pod) -> Option<Treatment> {
        let is_on = self.settings.placing.is_some();
        match Treatment::of(pod, &self.ledger, is_on).filter(|_| !is_on || self.can_place())? {
            Treatment::Defer(node)
                if self.ledger.node(&node).is_some() && !self.settings.serves(&node, &self.ledger) =>
            {
                Some(Treatment::Bind(node))
            }
            treatment => Some(treatment),
        }
    }

    /// How many gated or deferred pods we ought to free, and cannot write to.
    pub fn pods_not_freed(&self) -> usize {
        let is_stuck = |pod: &&Arc<Pod>| {
            pod.unbound().concerns_us()
                && self.outstanding.has_failed(&ObjectKey::Pod(pod.key.clone()))
                && self.treatment(pod).is_some_and(|treatment| treatment.frees_the_pod())
        };
        self.ledger.unbound_pods().filter(is_stuck).count()
    }

    /// Whether the pod waits for claimant to find it room.
    pub(super) fn awaits_node(&self, pod: &Pod) -> bool {
        self.treatment(pod).is_some_and(|treatment| !treatment.frees_the_pod())
    }

    /// Puts an unbound pod that is in no attempt into its unit, or into none. The unit is tried if the pod has changed.
    pub(super) fn join_unit(&mut self, needs: &Needs, now: Moment) {
        let pod = &needs.pod;
        let unit = (is_settled(pod) && self.awaits_node(pod)).then(|| Unit::of(pod, &self.ledger));
        let inputs = unit.as_ref().map(|_| SchedulingInputs {
            spec_hash: fingerprint(needs),
            suspended: self.permission.suspension.is_some(),
            nominated: self.ledger.nomination_for(pod).is_some(),
            has_loan: self.ledger.loan_to(pod).is_some(),
        });
        let record = self.backlog.records.entry(pod);
        let has_changed = std::mem::replace(&mut record.last_tried, inputs) != inputs;
        let former = std::mem::replace(&mut record.unit, unit.clone());
        let has_moved = former != unit;
        if has_moved {
            record.joined_at = now;
        }
        if let Some(former) = former.filter(|_| has_moved) {
            self.backlog.units.wake(&former, now);
        }
        if let Some(unit) =
            unit.filter(|unit| has_changed || has_moved || self.backlog.units.rank(unit).is_none())
        {
            let mut rank = self.backlog.records.rank(pod, &self.ledger);
            if self.backlog.units.rank(&unit).is_none() {
                rank = rank.in_group(std::slice::from_ref(pod), &self.ledger);
            }
            self.backlog.units.enqueue(&unit, rank, now);
        }
    }

    /// Takes the pod out of its unit, which is then tried without it.
    pub(super) fn leave_unit(&mut self, pod: &Pod, now: Moment) {
        let record = self.backlog.records.entry(pod);
        record.outcome = None;
        if let Some(unit) = record.unit.take() {
            self.backlog.units.wake(&unit, now);
        }
    }

    /// The pods that wait in the unit, in the order in which a group needs them.
    pub(super) fn members(&self, unit: &Unit) -> Vec<Arc<Pod>> {
        let candidates: Vec<_> = match unit {
            Unit::Pod(key) => self.ledger.pod(key).into_iter().collect(),
            Unit::Gang(key) => self.ledger.members_of(key).collect(),
        };
        let waits = |pod: &&Arc<Pod>| self.awaits_node(pod) && Unit::of(pod, &self.ledger) == *unit;
        let mut pods: Vec<_> = candidates.into_iter().filter(waits).collect();
        pods.sort_by_cached_key(|pod| {
            let run = run_of(pod, &self.ledger).cloned();
            let started = run
                .as_ref()
                .and_then(|_| pod.workloads().find_map(|key| self.ledger.workload(&key)?.started));
            (started, run, pod.scheduling().rank(), pod.created)
        });
        pods.into_iter().cloned().collect()
    }

    /// Whether something is under way for the pod, whose end wakes its unit.
    fn is_busy(&self, pod: &Pod) -> bool {
        let outcome = self.backlog.records.get(&pod.key).and_then(|record| record.outcome.as_ref());
        self.binds.has(&pod.key)
            || !is_settled(pod)
            || matches!(outcome, Some(NotPlaced::LeftToScheduler(..)))
    }

    /// Copies out what the search for a unit's nodes needs. None if it has no pods, or one of them is busy.
    pub(super) fn begin_unit(&mut self, unit: &Unit, clock: Clock) -> Option<UnitInput> {
        let now = clock.now;
        let pods = self.members(unit);
        if pods.is_empty() {
            self.withdraw_request(unit, now);
            self.backlog.units.forget(unit, now);
            if matches!(unit, Unit::Gang(_)) {
                self.backlog.contenders.forget_if_idle(unit);
            }
            return None;
        }
        if pods.iter().any(|pod| self.is_busy(pod)) {
            self.backlog.units.remove_and_wake_next(unit, now);
            return None;
        }
        let landings = self.ledger.assign_landings(&pods);
        self.backlog.wake(landings.into_iter().map(Work::Landing));
        let ledger = &self.ledger;
        let ranks = pods.iter().map(|pod| self.backlog.records.rank(pod, ledger));
        if let Some(rank) = ranks.reduce(Rank::joined) {
            self.backlog.units.set_rank(unit, rank.in_group(&pods, ledger), now);
        }
        if pods.len() > SMALL_GROUP {
            self.backlog.units.keep_place(unit);
        }
        let ahead = self.backlog.units.must_look_ahead(unit).then(|| {
            let untried = self.backlog.units.untried_ahead(unit, &Nodes::ALL);
            untried.into_iter().map(|other| (other.clone(), self.members(&other))).collect()
        });
        let backoff = if let Unit::Gang(group) = unit { self.group_backoff(group, now) } else { None };
        backoff.iter().for_each(|(_, until)| self.backlog.units.wake(unit, *until));
        Some(UnitInput {
            now: clock.wall,
            unit: unit.clone(),
            pods,
            cluster: self.scenario(clock),
            rules: ChoiceRules {
                dra_schedulers: self.settings.placing.as_ref()?.dra_schedulers.clone(),
                preempts: self.settings.preemption,
                first_choice: None,
                is_replay: self.settings.placing.as_ref()?.is_replay,
                waiting_claims: self.claim_creation.waiting_claims(self.settings.creation),
            },
            suspension: self.permission.suspension.clone().or(backoff.map(|(cause, _)| cause)),
            capacity_generation: self.backlog.units.capacity_generation,
            kind: self.backlog.units.kind(unit),
            ahead,
        })
    }

    /// Acts on the choice, and returns the writes that delete or create claims under a quota.
    pub(super) fn commit_unit(
        &mut self,
        input: &UnitInput,
        mut choice: NodeChoice,
        now: Moment,
    ) -> Vec<Action> {
        self.ask_for_nodes(&input.unit, &mut choice, now);
        let creations = self.create_claims_to_ask(&input.unit, &mut choice, now);
        match &input.unit {
            // The turn is repeated once the placeholders have let the devices go, and the reservation keeps them till then.
            unit if choice.placed.is_empty() && choice.waiting.is_empty() => {
                if let Unit::Gang(group) = unit {
                    self.note_hand_over(group, now);
                }
                self.backlog.units.keep_place(&input.unit);
                self.backlog.units.wake(&input.unit, now + HAND_OVER_PAUSE);
            }
            _ => self.start_or_wait(input, &choice, now),
        }
        let still_waits =
            |claim: &Arc<Claim>| !claim.deleting && claim.pods().all(|pod| !self.binds.has(&pod));
        choice
            .claims_to_delete
            .into_iter()
            .filter(still_waits)
            .map(|claim| Write::DeleteClaim(claim).into())
            .chain(creations)
            .collect()
    }

    /// Starts an attempt for the pods that fit, and puts a unit that does not fit in its line.
    fn start_or_wait(&mut self, input: &UnitInput, choice: &NodeChoice, now: Moment) {
        let unit = &input.unit;
        let is_current = |pod: &Arc<Pod>| {
            self.ledger.latest_taking_turns(pod).is_some_and(|cached| {
                !cached.is_done()
                    && cached.scheduling == pod.scheduling
                    && cached.unbound() == pod.unbound()
                    && !self.is_busy(cached)
                    && self.ledger.loan_to(pod) == input.cluster.ledger.loan_to(pod)
            })
        };
        // No hold would refuse a saver's CPU, or its devices from a plugin.
        let newly_saved = self.saved_since(&input.cluster.ledger);
        if !input.pods.iter().all(is_current) || choice.placed.iter().any(|it| newly_saved.contains(&it.node))
        {
            return self.backlog.units.wake(unit, now);
        }
        if choice.passes_over.is_some() || (input.ahead.is_none() && self.may_pass_over(input, choice)) {
            return self.backlog.units.give_way(unit, choice.passes_over.as_ref(), now);
        }
        if !choice.placed.is_empty() && !self.withdraw_request(unit, now) {
            self.backlog.units.keep_place(unit);
            return self.backlog.units.wake(unit, now + HAND_OVER_PAUSE);
        }
        if !self.start_attempt(choice, now) {
            return self.backlog.units.wake(unit, now);
        }
        let keep_for = |pod: &Arc<Pod>| reservation_of(pod, choice.places_to_keep.clone(), &self.ledger);
        if let Some(kept) = input.pods.first().and_then(keep_for)
            && (!kept.is_empty() || self.backlog.units.rank(unit).is_some_and(Rank::is_of_replacement))
        {
            self.backlog.wake([Work::Group(kept.group_key())]);
            self.ledger.keep_places(kept);
        }
        match self.being_made_until(choice).filter(|until| now < *until) {
            Some(until) => self.backlog.units.wake(unit, until),
            None => choice.outcomes().for_each(|(pod, outcome)| self.set_outcome(pod, outcome)),
        }
        let Some((pod, cause)) = choice.waiting.first().filter(|_| choice.placed.is_empty()) else {
            return self.backlog.units.remove_and_wake_next(unit, now);
        };
        let pause = match input.pods.len() {
            _ if choice.is_undecided() => LONG_PAUSE,
            ..=SMALL_GROUP => Duration::ZERO,
            members => PAUSE_PER_MEMBER * members as u32,
        };
        let line = match pod.unbound().deferred_to.clone() {
            Some(node) => Line::Node(node),
            None => choice.kind.map_or_else(|| Line::Alone(unit.clone()), Line::Kind),
        };
        self.backlog.units.wait(unit, line, cause.reason, input.capacity_generation, pause, now);
        if let [leader] = &input.pods[..]
            && let Some(left) = LONE_LEADER.checked_sub(time_between(leader.created, input.now))
            && cause.reason == Reason::GroupIncomplete
        {
            self.backlog.units.wake(unit, now + left);
        }
        let namespace = unit.namespace();
        if input.cluster.ledger.quotas_in(namespace).ne(self.ledger.quotas_in(namespace))
            && cause.reason == Reason::QuotaExceeded
        {
            self.backlog.units.wake(unit, now);
        }
        // Nothing is freed when a pod arrives that another must be near.
        if input.pods.iter().any(|pod| !pod.scheduling().affinity.is_empty()) {
            self.backlog.units.wake(unit, now + LONG_PAUSE);
        }
        if let Some(until) =
            input.cluster.expected.first().and(self.expected.values().map(|(_, until)| *until).min())
        {
            self.backlog.units.wake(unit, until);
        }
    }

    /// For an incomplete group: until when its workload is taken to be making its pods, so that a write to each would be wasted.
    fn being_made_until(&self, choice: &NodeChoice) -> Option<Moment> {
        let is_incomplete = choice.waiting.iter().all(|(_, cause)| cause.reason == Reason::GroupIncomplete);
        let waiting = (is_incomplete && choice.placed.is_empty()).then_some(&choice.waiting)?;
        let records = waiting.iter().filter_map(|(pod, _)| self.backlog.records.get(&pod.key));
        let untold = records.filter(|record| record.outcome.is_none()).map(|record| record.joined_at);
        Some((untold.clone().max()? + TIME_TO_COME).min(untold.min()? + MAX_TIME_UNTOLD))
    }

    /// Whether some unit ahead has yet to be offered the chosen nodes. What is saved for a pod is offered to no other.
    fn may_pass_over(&self, input: &UnitInput, choice: &NodeChoice) -> bool {
        !choice.placed.is_empty()
            && !input.pods.iter().any(|pod| has_devices_set_aside(pod, &self.ledger))
            && input.further_reservation().is_none()
            && !self
                .backlog
                .units
                .untried_ahead(&input.unit, &nodes_taken_from(choice, &self.ledger))
                .is_empty()
    }

    pub(super) fn set_outcome(&mut self, pod: &Pod, outcome: NotPlaced) {
        let record = self.backlog.records.entry(pod);
        if record.outcome.replace(outcome.clone()) != Some(outcome) {
            self.backlog.wake([Work::Pod(pod.key.clone())]);
        }
    }

    /// Wakes a pod's group if the pod is new, ungated, bound or done. A member without devices takes no turns once it is
    /// with its scheduler, but its group may be waiting for it.
    pub(super) fn note_member(&mut self, pod: &Pod, now: Moment) {
        let standing = |pod: &Pod| (pod.node.is_some(), pod.unbound().is_gated(), pod.is_done());
        if let Some(group) = pod.group_key()
            && self.ledger.any_pod(&pod.key).is_none_or(|old| standing(old) != standing(pod))
        {
            self.backlog.units.wake(&Unit::Gang(group), now);
        }
    }
}

/// Nothing that was reserved for the pod is being given back.
fn is_settled(pod: &Pod) -> bool {
    pod.bind_token.is_none() && pod.unbound().placed.is_none()
}
