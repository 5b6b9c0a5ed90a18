//! The next step for a stored nomination.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    SavingSettings,
    choose::{could_have_devices_on_their_nodes, fit_on_their_nodes},
    departure::{self, Departure},
    loans::{LoanUpkeep, has_devices},
    may_save, next_saving,
    saving::{emptying, storing},
    send_back::send_back_victims,
    sooner::{Review, is_in_motion},
    victims::{Victims, being_evicted, evictions},
};
use crate::{
    claims::Needs,
    ledger::{AssumedPod, Nodes, OVERDUE_AFTER},
    model::{
        Cause, Claim, Eviction, Means, Moment, Nomination, ObjectKey, Pod, PodKey, Reason, Timestamp, Write,
        after,
    },
    reconcile::snapshots::LazyScenario,
    scheduler::{
        Scenario, is_slow, nominees,
        victims::{MoveRules, Rules, check_victims},
    },
};

#[derive(Clone, Debug)]
pub struct NominationInput {
    pub claim: Arc<Claim>,
    pub nomination: Arc<Nomination>,
    pub cluster: LazyScenario,
    pub preempts: bool,
    /// None without `--moves`.
    pub moves: Option<MoveRules>,
    pub saving: Option<SavingSettings>,
    /// Another plan is to take its place.
    pub is_superseded: bool,
    /// It has made no progress for so long that it ends, with this cause.
    pub lapse: Option<Cause>,
    /// The pods whose eviction was lately refused, each with the API server's answer.
    pub refused: BTreeMap<PodKey, String>,
    /// The victims whose eviction was sent, and got no answer.
    pub unanswered: BTreeSet<PodKey>,
    /// The eviction of every victim has passed a dry run.
    pub was_tried: bool,
    /// Its victims have long been [in doubt](PlanStage::InDoubt).
    pub is_out_of_patience: bool,
    /// The nominees are getting their devices.
    pub is_being_served: bool,
    /// The nominees and borrowers that take no write just now.
    pub unwritable: BTreeSet<PodKey>,
    /// The nodes that have changed since a saver last looked where room comes soonest. None while it is not to look.
    pub changed: Option<Nodes>,
    /// Others wait, so a hard search for devices is left undecided.
    pub quick: bool,
    pub entropy: u128,
    pub begun: Moment,
    pub now: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PlanStage {
    Waiting(Leavers),
    /// A saver waits for pods to end by themselves.
    Saving(SavingProgress),
    /// The next pod moves once its budget allows that, as when the last one's successor is ready.
    AwaitingBudget,
    /// A group that has lost members to the plan is evicted to the last. All else waits for that.
    FinishingGroups,
    /// It seems that the victims may not be evicted. One watch may only be ahead of another: a budget is charged before its
    /// pod is seen to leave.
    InDoubt,
    /// Nothing keeps the nominees from their devices.
    Ready,
    Served,
    Ended(Cause),
}

/// What a saver's turn has come to, beside its writes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SavingProgress {
    /// It has looked where room comes soonest.
    pub has_reviewed: bool,
    /// The borrowers that did not start in time.
    pub lapsed: Vec<Arc<Pod>>,
    /// When something is due, though nothing has changed.
    pub due: Option<Timestamp>,
}

/// Who is on the way out, and within the grace period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leavers {
    None,
    /// Only pods on the nominees' nodes that are no victims of this plan.
    Others,
    Victims,
}

#[derive(Clone, Debug)]
pub struct Advance {
    pub writes: Vec<Write>,
    pub stage: PlanStage,
    /// How much is left to happen. It falls with each victim that is evicted or gone, and each nominee that has its devices.
    pub steps_left: usize,
}

impl NominationInput {
    pub fn next(&self) -> Advance {
        let nominees = nominees(&self.nomination, &self.cluster.ledger);
        let (writes, stage) = self.advance(&nominees).unwrap_or_else(|cause| self.end(&nominees, cause));
        // A saver's nominees get their devices together, so none has them while it still saves.
        let is_saving = matches!(stage, PlanStage::Saving(_));
        let unserved = nominees.iter().filter(|binding| is_saving || !self.has_devices(binding));
        let steps_left =
            self.victims().present().count() + self.victims().staying().count() + unserved.count();
        Advance { writes, stage, steps_left }
    }

    pub fn victims(&self) -> Victims<'_> {
        Victims { nomination: &self.nomination, ledger: &self.cluster.ledger }
    }

    fn has_devices(&self, AssumedPod { pod, node }: &AssumedPod) -> bool {
        has_devices(pod, node, &self.cluster.ledger)
    }

    /// The nomination's other placeholders are then deleted in their own turns.
    fn end(&self, nominees: &[AssumedPod], cause: Cause) -> (Vec<Write>, PlanStage) {
        let hints = nominees.iter().filter(|AssumedPod { pod, node }| {
            pod.unbound().nominated.as_ref() == Some(node) && !self.unwritable.contains(&pod.key)
        });
        let cleared = hints.map(|binding| Write::Nominate { pod: binding.pod.clone(), node: None });
        (
            [Write::DeleteClaim(self.claim.clone())].into_iter().chain(cleared).collect(),
            PlanStage::Ended(cause),
        )
    }

    /// An error ends the nomination.
    fn advance(&self, nominees: &[AssumedPod]) -> Result<(Vec<Write>, PlanStage), Cause> {
        let ledger = &self.cluster.ledger;
        if let Some(cause) = &self.lapse {
            return Err(cause.clone());
        }
        let mut rest = self.victims().to_finish(&self.unanswered);
        let may_evict =
            if self.nomination.means == Means::Move { self.moves.is_some() } else { self.preempts };
        rest.retain(|pod| may_evict && !self.refused.contains_key(&pod.key));
        if !rest.is_empty() {
            return Ok((self.evictions(&rest, &rest), PlanStage::FinishingGroups));
        }
        self.check_standing(nominees)?;
        self.check_refusals()?;
        if let Some(next) = ledger.unstored_nomination(&self.claim.key) {
            return Ok((
                Vec::from_iter(storing(&self.claim, next.clone())),
                PlanStage::Saving(SavingProgress::default()),
            ));
        }
        let is_served = |binding: &AssumedPod| {
            let pod = &binding.pod;
            (pod.node.is_some() || pod.unbound().placed.is_some()) && self.has_devices(binding)
        };
        let mut waiting: Vec<_> = nominees.iter().filter(|binding| !is_served(binding)).cloned().collect();
        // From here on, the group's reservation keeps their places.
        if waiting.iter().all(|binding| binding.pod.is_to_come) {
            waiting.clear();
        }
        if waiting.iter().any(|AssumedPod { pod, node }| pod.node.as_ref().is_some_and(|own| own != node)) {
            return Err(Cause::unbindable("A pod has been bound to another node."));
        }
        if self.is_being_served || waiting.is_empty() {
            return Ok(self.hand_over(waiting.is_empty()));
        }
        // A saver has many turns, and counting settles most.
        if self.nomination.saves_up()
            && !could_have_devices_on_their_nodes(&waiting, &self.claim, self.cluster.get())
        {
            return self.go_on_saving(nominees);
        }
        let pods: Vec<_> = nominees.iter().map(|nominee| nominee.pod.clone()).collect();
        let nodes: BTreeSet<_> = nominees.iter().map(|nominee| &nominee.node).collect();
        let seen = |scenario: &Scenario| scenario.seen_on(&pods, |node| nodes.contains(node));
        let without_own = self.cluster.get().without_nominations([&self.claim]);
        match fit_on_their_nodes(&waiting, &seen(&without_own), self.quick) {
            Ok(_) => return Ok(self.hand_over(false)),
            Err(cause) if cause.reason == Reason::SearchBudgetExceeded => return Err(cause),
            Err(_) => {}
        }
        if self.nomination.saves_up() {
            return self.go_on_saving(nominees);
        }
        let is_displaced = |(other, _): &(&Arc<Claim>, _)| self.nomination.displaces.contains(&other.uid);
        let displaced = ledger.nominations().filter(is_displaced).map(|(other, _)| other);
        let mut stage = PlanStage::Waiting(self.leavers());
        let mut writes = emptying(&self.claim, &self.nomination, ledger);
        match self.departure(&waiting, &seen(&without_own.without_nominations(displaced)))? {
            Departure::InDoubt(objection) if self.is_out_of_patience => return Err(objection),
            Departure::InDoubt(_) => return Ok((writes, PlanStage::InDoubt)),
            Departure::Due { party, .. } if self.was_tried => writes.extend(self.evictions(&party, &party)),
            Departure::Due { party, allowed } => writes.extend(self.evictions(&allowed, &party)),
            Departure::AwaitsBudget if stage != PlanStage::Waiting(Leavers::Victims) => {
                stage = PlanStage::AwaitingBudget
            }
            Departure::AwaitsBudget | Departure::Done => {}
        }
        if writes.is_empty() {
            writes.extend(next_saving(&self.claim, ledger));
        }
        if writes.is_empty() {
            writes.extend(self.hints(&waiting));
        }
        Ok((writes, stage))
    }

    /// For a saver that has no room yet. It gets no hint, which would hide it from autoscalers for as long as it waits.
    fn go_on_saving(&self, nominees: &[AssumedPod]) -> Result<(Vec<Write>, PlanStage), Cause> {
        let Self { claim, nomination, cluster, .. } = self;
        let ledger = &cluster.ledger;
        let LoanUpkeep { mut writes, ended, lapsed, due } = LoanUpkeep::of(nomination, ledger, self.now);
        let until = if let Means::SaveUp { until, .. } = nomination.means { Some(until) } else { None };
        let overdue =
            nomination.room.map(|room| after(room.expected, OVERDUE_AFTER + Duration::from_secs(1)));
        let due = [due, until, overdue].into_iter().flatten().filter(|at| *at > self.now).min();
        let mut progress = SavingProgress { lapsed, due, has_reviewed: false };
        let mut next = None;
        if !ended.is_empty() {
            let loans =
                nomination.loans.iter().filter(|loan| !ended.contains(&loan.key())).cloned().collect();
            next = Some(Nomination { loans, ..Nomination::clone(nomination) });
        } else if let Some((changed, saving)) = self.changed.as_ref().zip(self.saving)
            && !is_in_motion(nomination, ledger)
        {
            let cluster = cluster.get();
            let review = Review {
                claim,
                nomination,
                nominees,
                cluster,
                saving,
                changed,
                quick: self.quick,
                entropy: self.entropy,
            };
            next = review.replacement()?;
            progress.has_reviewed = true;
        }
        // A deletion that keeps failing must hold up nothing else.
        writes.retain(
            |write| !matches!(write.target().0, ObjectKey::Pod(pod) if self.unwritable.contains(&pod)),
        );
        let first = match next {
            Some(next) => Vec::from_iter(storing(claim, next.into())),
            None => Vec::from_iter(emptying(claim, nomination, ledger)),
        };
        writes.splice(..0, first);
        // With a time for its room, it first looks for a borrower.
        if writes.is_empty() && nomination.room.is_none() {
            writes.extend(next_saving(claim, ledger));
        }
        Ok((writes, PlanStage::Saving(progress)))
    }

    fn leavers(&self) -> Leavers {
        let is_leaving = |pod: &&Arc<Pod>| pod.leaves_by.is_some_and(|at| self.now < at);
        let on_its_nodes =
            self.nomination.pods.iter().flat_map(|nominee| self.cluster.ledger.pods_on(&nominee.node));
        if self.victims().present().any(|pod| is_leaving(&pod)) {
            Leavers::Victims
        } else if on_its_nodes.filter(is_leaving).any(|pod| !is_slow(pod, self.now)) {
            Leavers::Others
        } else {
            Leavers::None
        }
    }

    /// cluster-autoscaler stops at a nominated pod whose claims it cannot find. A scheduler that has tried a pod keeps
    /// the field for itself.
    fn hints(&self, waiting: &[AssumedPod]) -> impl Iterator<Item = Write> {
        let lacks_hint = |AssumedPod { pod, node }: &&AssumedPod| {
            let needs = Needs::of(&self.cluster.ledger, pod);
            pod.node.is_none()
                && !(pod.unschedulable || pod.is_to_come)
                && pod.unbound().nominated.as_ref() != Some(node)
                && !self.unwritable.contains(&pod.key)
                && needs.has_all_claims()
                && needs.are_recorded()
        };
        let hint = |AssumedPod { pod, node }: &AssumedPod| Write::Nominate {
            pod: pod.clone(),
            node: Some(node.clone()),
        };
        waiting.iter().filter(lacks_hint).map(hint)
    }

    fn check_standing(&self, nominees: &[AssumedPod]) -> Result<(), Cause> {
        let Self { cluster: LazyScenario { ledger, .. }, nomination, claim, .. } = self;
        let lacks_a_claim = |binding: &AssumedPod| {
            !binding.pod.is_to_come && Needs::of(ledger, &binding.pod).uncreated().next().is_some()
        };
        // Two savers may have chosen one node at the same time.
        let is_taking_over = |(stored_in, other): (&Arc<Claim>, &Arc<Nomination>)| {
            other.displaces.contains(&claim.uid)
                || (nomination.saves_up()
                    && other.saves_up()
                    && (other.place_in_line(), &stored_in.key) < (nomination.place_in_line(), &claim.key)
                    && nomination.nodes().any(|own| other.nodes().any(|node| node == own)))
        };
        let problem = match (nomination.means, self.saving) {
            _ if self.is_superseded => "Other victims have been chosen.",
            _ if nominees.len() < nomination.pods.len() => "A pod has ended or is being deleted.",
            _ if nominees.iter().any(lacks_a_claim) => "A claim of a pod has been deleted.",
            _ if ledger.nominations().any(is_taking_over) => {
                "A pod that is ahead in line has taken over the devices."
            }
            (Means::SaveUp { .. }, None) => "--save-up-after is off.",
            (Means::SaveUp { until, .. }, _) if until <= self.now => "The saving has timed out.",
            (Means::SaveUp { needed, .. }, Some(saving))
                if !may_save(nomination.place_in_line(), &claim.key, needed, saving.limit, ledger) =>
            {
                "Devices are being saved for pods that are ahead in line."
            }
            (Means::Move, _) if self.moves.is_none() => "--moves is off.",
            // It takes over what was kept for a lower priority, which needs no flag.
            (Means::Await, _) if !nomination.displaces.is_empty() => return Ok(()),
            (Means::Evict, _) | (Means::Await, None) if !self.preempts => "--preemption is off.",
            _ => return Ok(()),
        };
        Err(Cause::unbindable(problem))
    }

    fn check_refusals(&self) -> Result<(), Cause> {
        let refused = self.victims().staying().find_map(|pod| Some((pod, self.refused.get(&pod.key)?)));
        // A budget may refuse the next mover before the watch shows that the last has used it up.
        let is_final = self.nomination.means == Means::Evict
            || (self.nomination.means == Means::Move && !self.victims().have_begun());
        let message = match refused.filter(|_| is_final) {
            None => return Ok(()),
            Some((pod, answer)) if pod.key.namespace == self.nomination.namespace => {
                format!("The eviction of pod {} was refused: {answer}", pod.key.name)
            }
            Some(_) => "The eviction of a pod in another namespace was refused.".into(),
        };
        Err(Cause::new(Reason::EvictionRefused, message))
    }

    /// Who is evicted next. Fails unless the nominees still fit once the victims have gone.
    fn departure(&self, waiting: &[AssumedPod], scenario: &Scenario) -> Result<Departure, Cause> {
        let leaving = being_evicted(scenario.ledger(), self.now);
        let rules = Rules { leaving: &leaving, ..Rules::what_if(self.now) };
        let victims: Vec<_> = self.victims().present().cloned().collect();
        fit_on_their_nodes(waiting, &rules.after_leaving(scenario, &victims), self.quick)?;
        let staying: Vec<_> = self.victims().staying().cloned().collect();
        match (self.nomination.means, self.moves) {
            (Means::Move, Some(rules)) => departure::next(&self.nomination, self.cluster.get(), rules),
            (Means::Evict, _) if !staying.is_empty() => {
                let needs = Needs::of_all(scenario.ledger(), waiting.iter().map(|binding| &binding.pod));
                Ok(match (check_victims(&needs, &victims, scenario, &rules), self.victims().next(self.now)) {
                    (Err(objection), _) => Departure::InDoubt(objection),
                    (Ok(()), party) if party.is_empty() => Departure::Done,
                    (Ok(()), party) => Departure::Due { party, allowed: staying },
                })
            }
            _ => Ok(Departure::Done),
        }
    }

    fn evictions(&self, tried: &[Arc<Pod>], due: &[Arc<Pod>]) -> Vec<Write> {
        let Some(first) = self.nomination.pods.first() else { return Vec::new() };
        let beneficiary = self.nomination.key_of(first);
        let ledger = &self.cluster.ledger;
        if self.nomination.means == Means::Move {
            return departure::evictions(tried, due, &beneficiary, ledger);
        }
        let mut writes = evictions(
            tried,
            due,
            |_| Eviction::Preemption(beneficiary.clone()),
            |pod| ledger.would_cost_a_retry(pod),
        );
        // After the dry runs, and before any pod goes, so that no crash leaves a victim with its quota.
        if let Some(at) = writes.iter().position(|write| matches!(write, Write::Evict { dry_run: false, .. }))
        {
            let victims: Vec<_> = self.victims().present().cloned().collect();
            writes.splice(at..at, send_back_victims(due, &victims, ledger, self.now));
        }
        writes
    }

    /// Gives up the savings, which the nomination keeps from others until the nominees have them.
    fn hand_over(&self, is_served: bool) -> (Vec<Write>, PlanStage) {
        if is_served {
            return (vec![Write::DeleteClaim(self.claim.clone())], PlanStage::Served);
        }
        let savings = || self.cluster.ledger.savings(&self.claim);
        let writes = savings().filter(|claim| !claim.deleting).cloned().map(Write::DeleteClaim).collect();
        let is_ready = savings()
            .all(|claim| claim.allocation.is_none() && self.cluster.ledger.hold(&claim.key).is_none());
        (writes, if is_ready { PlanStage::Ready } else { PlanStage::Waiting(Leavers::None) })
    }
}
