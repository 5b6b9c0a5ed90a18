//! Begins the turn of a single pod: works out its phase, and copies out what the planner of that phase reads.

use std::sync::Arc;

use super::{Clock, State, claim_creation::patience};
use crate::{
    claims::{Needs, Target},
    model::{Moment, NodeName, ObjectKey, OptIn, Phase, PlacedOn, Pod, Reason, Timestamp},
    reconcile::{
        Goal,
        members::Members,
        nomination::awaited_by,
        phase::{PodPhase, attempt::AttemptTurn, bound::Bound, held_back::HeldBack, placed::Placed},
        queue::Work,
        serve::ServeInput,
        sharers::Sharers,
        step::{Creator, NotPlaced, PodInput, WaitInput},
        treatment::Treatment,
        volume_wait::volume_wait,
    },
    scheduler::gang_of,
};

impl State {
    /// The one place that decides a pod's phase. The first arm that applies wins. None if there is nothing to plan.
    fn phase_of(&self, needs: &Needs, clock: Clock) -> Option<PodPhase> {
        let pod = &needs.pod;
        let record = self.backlog.records.get(&pod.key)?;
        // Under a scheduler that knows nothing of DRA, only an earlier leader can have reserved for the pod.
        let was_reserved_for = || {
            !self.settings.scheduler_knows_dra(pod)
                && self.ledger.has_opted_in(&pod.key.namespace, OptIn::Place)
                && self.ledger.has_reservation(pod)
        };
        let was_attempted = pod.node.is_none()
            && self.settings.placing.is_some()
            && (record.was_attempted || pod.is_reported(true) || was_reserved_for());
        Some(match (&pod.node, self.binds.member(&pod.key)) {
            (Some(node), _) if !self.settings.serves(node, &self.ledger) => return None,
            (None, _) if pod.deleting => return None,
            _ if pod.phase == Phase::Finished => PodPhase::Finished,
            (Some(node), _) => PodPhase::Bound(
                Bound { placed_by_scheduler: record.placed_by_scheduler },
                self.serve_input(needs, node, None, clock),
            ),
            (None, Some(member)) => {
                let turn = AttemptTurn {
                    bind_token: member.bind_token.clone(),
                    may_finish: self.binds.may_finish(&pod.key, clock.now),
                    awaits_prerequisite: member.awaits_prerequisite(&self.ledger),
                    goal: member.request.goal.clone(),
                    placement_timeout: self.placement_timeout(),
                };
                PodPhase::InAttempt(
                    turn,
                    self.serve_input(needs, &member.request.node, member.request.zone, clock),
                )
            }
            _ if pod.bind_token.is_some() => PodPhase::Abandoned,
            // Its attempt is still queued, and wakes it.
            _ if self.binds.has(&pod.key) => return None,
            _ if let Some(on) = &pod.unbound().placed => PodPhase::Placed(self.placed(needs, on, clock.wall)),
            _ if let Some(treatment) = self.treatment(pod) => PodPhase::HeldBack(HeldBack {
                treatment,
                outcome: record.outcome.clone(),
                is_freed_by_label: self.settings.placing.is_some()
                    && !(pod.unbound().has_our_gate
                        && self.ledger.has_opted_in(&pod.key.namespace, OptIn::Place))
                    && Treatment::of(pod, &self.ledger, true)
                        .is_some_and(|by_label| by_label.frees_the_pod()),
                ungate_after: self
                    .settings
                    .placing
                    .as_ref()
                    .and_then(|placing| placing.ungate_after)
                    .filter(|_| gang_of(pod, &self.ledger).is_none()),
            }),
            _ if self.ledger.nomination_for(pod).is_some() || pod.waits_with(Reason::WaitingForVictims) => {
                PodPhase::AwaitingVictims
            }
            _ if was_attempted || pod.unbound().concerns_us() || pod.waits_with(Reason::NotBoundInTime) => {
                PodPhase::WithScheduler { was_attempted }
            }
            _ => return None,
        })
    }

    fn serve_input(&self, needs: &Needs, node: &NodeName, zone: Option<i64>, clock: Clock) -> ServeInput {
        ServeInput {
            node: node.clone(),
            target: self.ledger.node(node).map(|node| Target { view: self.ledger.view(node), zone }),
            sharers: Sharers::of(needs, &self.ledger, &self.settings.node_selector),
            context: self.ledger.context(&needs.pod.key).cloned(),
            suspension: self.permission.suspension.clone(),
            crowded: self.backlog.records.is_crowded(&needs.pod.key, node),
            entropy: clock.entropy,
        }
    }

    fn placed(&self, needs: &Needs, on: &PlacedOn, now: Timestamp) -> Placed {
        let ledger = &self.ledger;
        let pod = &needs.pod;
        let node = ledger.node(&on.node).cloned();
        let has_devices = node.is_some() && ledger.placement_of(pod).is_some() && needs.are_reserved();
        let is_our_choice = ledger.has_opted_in(&pod.key.namespace, OptIn::Place);
        Placed {
            on: on.clone(),
            node,
            is_our_choice,
            // Before the takeover has ended, the ledger may lack a reservation of the last leader's.
            is_void: self.permission.is_fenced() && !has_devices,
            scheduler_knows_dra: self.settings.scheduler_knows_dra(pod),
            timeout: self.placement_timeout(),
            volume_wait: volume_wait(pod, ledger, on.until, self.placement_timeout(), now),
        }
    }

    /// None if the pod has no step to take, or if a write to one of its claims must end first.
    pub(super) fn begin_pod(
        &mut self,
        pod: &Arc<Pod>,
        work: &Work,
        clock: Clock,
    ) -> Option<(PodInput, PodPhase)> {
        let now = clock.now;
        if self.could_use_savings(pod) {
            self.contend(pod, now);
        }
        self.end_attempt_if_over(pod);
        self.backlog.records.entry(pod).was_attempted &= pod.node.is_none() && pod.unbound().placed.is_none();
        let member = self.binds.member(&pod.key).filter(|_| pod.node.is_none());
        let in_attempt = member.is_some();
        let needs = match member {
            Some(member) => self.needs_to_bind(pod, &member.bind_token),
            None => Needs::of(&self.ledger, pod),
        };
        let Some(phase) = self.phase_of(&needs, clock) else {
            if pod.bind_token.is_some() || !self.binds.has(&pod.key) {
                self.set_aside(pod, now);
            }
            return None;
        };
        let input = self.pod_input(needs, in_attempt, work, clock)?;
        if pod.node.is_some() {
            self.leave_unit(pod, now);
        } else if !in_attempt {
            self.join_unit(&input.needs, now);
        }
        // From here on, so that a change during the search is not lost.
        self.backlog
            .records
            .subscribe(pod, phase.on_node().map(|on_node| &on_node.node).or(pod.node.as_ref()));
        Some((input, phase))
    }

    /// Ends the pod's part in its attempt if it can no longer be bound, or if its gate is seen to be lifted.
    fn end_attempt_if_over(&mut self, pod: &Pod) {
        if let Some(Err(cause)) =
            self.binds.member(&pod.key).map(|member| member.request.check(&self.ledger, &self.settings))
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
    }

    /// The needs of a pod in an attempt, whose shared claims must suit the nodes of all its pods.
    pub(super) fn needs_to_bind(&self, pod: &Arc<Pod>, bind_token: &str) -> Needs {
        // What is reserved for a pod without our bind token is some scheduler's doing.
        let mut needs =
            Needs { committed: pod.bind_token.is_none(), ..Needs::in_attempt(&self.ledger, pod, bind_token) };
        needs.leaves_extended_claim = self.settings.scheduler_knows_dra(pod)
            && self
                .binds
                .request_for(&pod.key)
                .is_some_and(|request| matches!(request.goal, Goal::Ungate(_)));
        self.binds.confine(&mut needs);
        needs
    }

    /// None while a write to one of the pod's claims is under way. Its end wakes the pod.
    fn pod_input(&mut self, needs: Needs, in_attempt: bool, work: &Work, clock: Clock) -> Option<PodInput> {
        let now = clock.now;
        let pod = &needs.pod;
        let keys: Vec<_> = needs.keys().map(|key| ObjectKey::Claim(key.clone())).collect();
        let fence_failure = needs.keys().find_map(|key| self.fences().failure(key));
        let is_held = fence_failure.is_none() && needs.keys().any(|key| self.ledger.hold(key).is_some());
        if is_held || keys.iter().any(|key| self.outstanding.park(key, work)) {
            return None;
        }
        let mut backoffs = keys.iter().filter_map(|key| self.outstanding.backoff(key, now));
        let write_failure = backoffs
            .find_map(|(until, cause)| cause.cloned().inspect(|_| self.backlog.queue.retry_at(work, until)));
        let record = self.backlog.records.entry(pod);
        let awaiting = record.awaiting_claim;
        let missing = needs.uncreated().next();
        let creator =
            match missing.map(|_| self.claim_creation.creator(self.settings.creation, awaiting, now)) {
                // What refused us refuses kube-controller-manager too, and under a quota we refuse it ourselves.
                Some(Creator::StockFirst)
                    if self.ledger.waits_under_quota(pod)
                        || keys.iter().any(|key| self.outstanding.has_failed(key)) =>
                {
                    Creator::Us
                }
                creator => creator.unwrap_or(Creator::Us),
            };
        Some(PodInput {
            wait: WaitInput {
                awaited: awaited_by(pod, &self.ledger),
                wants_node: matches!(record.outcome, Some(NotPlaced::WantsNode(_))),
                no_victims: record.no_victims.clone(),
                not_restarted: record.not_restarted.clone(),
                is_brief: awaiting.is_none_or(|since| now < since + patience(self.settings.creation)),
                give_up_after: self.settings.give_up_after,
            },
            members: Members::of(&needs, &self.ledger),
            options: self.options(in_attempt),
            mix: self.mix.clone(),
            creator,
            fenced: fence_failure.is_none()
                && (self.permission.is_fenced() || !needs.claims().any(|claim| claim.may_be_in_allocation())),
            claim_write_failure: fence_failure.or(write_failure),
            pod_write_failed: self.outstanding.has_failed(&ObjectKey::Pod(pod.key.clone())),
            now: clock.wall,
            needs,
        })
    }

    /// Drops all that the pod waits for or has earmarked, since it is not ours to serve.
    fn set_aside(&mut self, pod: &Pod, now: Moment) {
        self.leave_unit(pod, now);
        self.backlog.records.subscribe(pod, None);
        self.backlog.records.entry(pod).reason = None;
        self.ledger.earmark(&pod.key, Vec::new());
    }
}
