//! The next step for a stored nomination.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    SavingSettings, may_save,
    saving::allocation_of,
    what_if::{assume_nominees, being_evicted, fit, nominees, victim},
};
use crate::{
    allocator::Options,
    fit::Needs,
    ledger::{Binding, Ledger},
    model::{Cause, Claim, Means, Nomination, Placeholder, Pod, PodKey, Reason, Timestamp, Victim, Write},
    preemption::{Method, Rules, after_leaving, check_victims},
    selector::Selectors,
};

/// The most results that an allocation can have.
const MAX_RESULTS: usize = 32;

#[derive(Clone, Debug)]
pub struct Input {
    pub claim: Arc<Claim>,
    pub nomination: Arc<Nomination>,
    pub ledger: Ledger,
    pub preempts: bool,
    pub saving: Option<SavingSettings>,
    /// Why it is to end, whatever the ledger shows.
    pub ending: Option<Cause>,
    /// The pods whose eviction was lately refused, each with the API server's answer.
    pub refused: BTreeMap<PodKey, String>,
    /// Its victims have long been [in doubt](Stage::InDoubt).
    pub is_out_of_patience: bool,
    /// The nominees are getting their devices.
    pub is_being_served: bool,
    /// The nominees that take no write just now.
    pub unwritable: BTreeSet<PodKey>,
    pub options: Options<'static>,
    pub now: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stage {
    /// `has_leavers` says that some pod is on its way out that the nominees may be waiting for.
    Waiting {
        has_leavers: bool,
    },
    /// It seems that the victims may not be evicted. One watch may only be ahead of another: a budget is charged before its
    /// pod is seen to leave.
    InDoubt,
    /// Nothing keeps the nominees from their devices.
    Ready,
    Served,
    Ended(Cause),
}

#[derive(Clone, Debug)]
pub struct Advance {
    pub writes: Vec<Write>,
    pub stage: Stage,
}

impl Input {
    pub fn next(&self, selectors: &Selectors) -> Advance {
        let nominees = nominees(&self.nomination, &self.ledger);
        match self.advance(&nominees, selectors) {
            Ok(advance) => advance,
            Err(cause) => {
                let hints = nominees.iter().filter(|Binding { pod, node }| {
                    pod.unbound().nominated.as_ref() == Some(node) && !self.unwritable.contains(&pod.key)
                });
                let cleared = hints.map(|binding| Write::Nominate { pod: binding.pod.clone(), node: None });
                Advance {
                    writes: [Write::DeleteClaim(self.claim.clone())].into_iter().chain(cleared).collect(),
                    stage: Stage::Ended(cause),
                }
            }
        }
    }

    /// An error ends the nomination. Its other placeholders are then deleted in their own turns.
    fn advance(&self, nominees: &[Binding], selectors: &Selectors) -> Result<Advance, Cause> {
        let Self { ledger, nomination, claim, .. } = self;
        self.check_standing(nominees)?;
        let staying = self.staying()?;
        let is_served = |binding: &Binding| {
            let pod = &binding.pod;
            (pod.node.is_some() || pod.unbound().placed.is_some()) && Needs::of(ledger, pod).are_reserved()
        };
        let waiting: Vec<_> = nominees.iter().filter(|binding| !is_served(binding)).cloned().collect();
        if waiting.iter().any(|Binding { pod, node }| pod.node.as_ref().is_some_and(|own| own != node)) {
            return Err(Cause::unbindable("A pod has been bound to another node."));
        }
        let mut without_own = ledger.clone();
        without_own.drop_nomination(claim);
        assume_nominees(&mut without_own, nomination.priority.saturating_add(1));
        let fits_now = match fit(&waiting, &without_own, self.options, selectors) {
            Err(cause) if cause.reason == Reason::SearchBudgetExceeded => return Err(cause),
            fitted => fitted.is_ok() || self.is_being_served,
        };
        if fits_now {
            return Ok(self.hand_over(waiting.is_empty(), &staying));
        }
        if !nomination.saves_up()
            && let Some(objection) = self.check_victims(&waiting, &staying, without_own, selectors)?
        {
            let in_doubt = Advance { writes: Vec::new(), stage: Stage::InDoubt };
            return if self.is_out_of_patience { Err(objection) } else { Ok(in_doubt) };
        }
        let unhinted = waiting.iter().filter(|Binding { pod, node }| {
            pod.node.is_none()
                && pod.unbound().nominated.as_ref() != Some(node)
                && !self.unwritable.contains(&pod.key)
        });
        let mut writes = self.evictions(&staying);
        if writes.is_empty() {
            writes.extend(self.save());
        }
        if writes.is_empty() {
            writes.extend(
                unhinted.map(|Binding { pod, node }| Write::Nominate {
                    pod: pod.clone(),
                    node: Some(node.clone()),
                }),
            );
        }
        let on_its_nodes = nomination.pods.iter().flat_map(|nominee| ledger.pods_on(&nominee.node));
        let victims = nomination.victims.iter().filter_map(|known| victim(known, ledger));
        let has_leavers =
            victims.chain(on_its_nodes).any(|pod| pod.leaves_by.is_some_and(|at| self.now < at));
        Ok(Advance { writes, stage: Stage::Waiting { has_leavers } })
    }

    fn check_standing(&self, nominees: &[Binding]) -> Result<(), Cause> {
        let Self { ledger, nomination, claim, .. } = self;
        let problem = match (nomination.means, self.saving) {
            _ if let Some(cause) = &self.ending => return Err(cause.clone()),
            _ if nominees.len() < nomination.pods.len() => "A pod has ended or is being deleted.",
            _ if ledger.nominations().any(|(_, other)| other.displaces.contains(&claim.uid)) => {
                "A pod that is ahead in line has taken over the devices."
            }
            (Means::SaveUp { .. }, None) => "--save-up-after is off.",
            (Means::SaveUp { until, .. }, _) if until <= self.now => "The saving has timed out.",
            (Means::SaveUp { needed, .. }, Some(saving))
                if !may_save(nomination.place_in_line(), &claim.key, needed, saving.limit, ledger) =>
            {
                "Devices are being saved for pods that are ahead in line."
            }
            (Means::Evict, _) | (Means::Await, None) if !self.preempts => "--preemption is off.",
            _ => return Ok(()),
        };
        Err(Cause::unbindable(problem))
    }

    /// The victims that have not begun to leave.
    fn staying(&self) -> Result<Vec<Arc<Pod>>, Cause> {
        let victims = self.nomination.victims.iter().filter_map(|known| victim(known, &self.ledger));
        let staying: Vec<_> = victims.filter(|pod| !pod.deleting).cloned().collect();
        let refused = staying.iter().find_map(|pod| Some((pod, self.refused.get(&pod.key)?)));
        match refused.filter(|_| self.nomination.means == Means::Evict) {
            None => Ok(staying),
            Some((pod, answer)) if pod.key.namespace == self.nomination.namespace => Err(Cause::new(
                Reason::EvictionRefused,
                format!("The eviction of pod {} was refused: {answer}", pod.key.name),
            )),
            Some(_) => Err(Cause::new(
                Reason::EvictionRefused,
                "The eviction of a pod in another namespace was refused.",
            )),
        }
    }

    /// Fails unless the nominees still fit once the victims have gone. Returns why those may no longer be evicted, if so.
    fn check_victims(
        &self,
        waiting: &[Binding],
        staying: &[Arc<Pod>],
        mut ledger: Ledger,
        selectors: &Selectors,
    ) -> Result<Option<Cause>, Cause> {
        for (other, _) in
            self.ledger.nominations().filter(|(other, _)| self.nomination.displaces.contains(&other.uid))
        {
            ledger.drop_nomination(other);
        }
        let leaving = being_evicted(&ledger);
        let rules = Rules {
            now: self.now,
            knows_every_pod: true,
            leaving: &leaving,
            spared: &BTreeSet::new(),
            method: Method::Evict,
        };
        fit(waiting, &after_leaving(&ledger, staying, &rules), self.options, selectors)?;
        if self.nomination.means == Means::Evict && !staying.is_empty() {
            let needs: Vec<_> = waiting.iter().map(|binding| Needs::of(&ledger, &binding.pod)).collect();
            return Ok(check_victims(&needs, staying, &ledger, &rules).err());
        }
        Ok(None)
    }

    /// Every dry run comes before the first eviction.
    fn evictions(&self, victims: &[Arc<Pod>]) -> Vec<Write> {
        let first = self.nomination.pods.first().filter(|_| self.nomination.means == Means::Evict);
        let Some(preemptor) = first.map(|nominee| self.nomination.key_of(nominee)) else { return Vec::new() };
        let evict = |dry_run| victims.iter().map(move |pod| (pod.clone(), dry_run));
        evict(true)
            .chain(evict(false))
            .map(|(pod, dry_run)| Write::Evict { pod, preemptor: preemptor.clone(), dry_run })
            .collect()
    }

    /// Gives up the savings, which the nomination keeps from others until the nominees have them. No further victim
    /// is needed, but a group that has lost a member goes whole.
    fn hand_over(&self, is_served: bool, staying: &[Arc<Pod>]) -> Advance {
        let victims = &self.nomination.victims;
        let was_removed = |known: &&Victim| {
            self.ledger.any_pod(&known.key()).is_none_or(|pod| pod.uid != known.uid || pod.deleting)
        };
        let broken: BTreeSet<_> =
            victims.iter().filter(was_removed).filter_map(|known| known.group).collect();
        let is_left_over = |pod: &&Arc<Pod>| {
            victims
                .iter()
                .any(|known| known.uid == pod.uid && known.group.is_some_and(|group| broken.contains(&group)))
        };
        let mut writes = self.evictions(&staying.iter().filter(is_left_over).cloned().collect::<Vec<_>>());
        if is_served && writes.is_empty() {
            return Advance { writes: vec![Write::DeleteClaim(self.claim.clone())], stage: Stage::Served };
        }
        let savings = || self.ledger.savings(&self.claim);
        writes.extend(savings().filter(|claim| !claim.deleting).cloned().map(Write::DeleteClaim));
        let is_ready =
            savings().all(|claim| claim.allocation.is_none() && self.ledger.hold(&claim.key).is_none());
        Advance { writes, stage: if is_ready { Stage::Ready } else { Stage::Waiting { has_leavers: false } } }
    }

    /// Puts what is free into a placeholder, so that other allocators look elsewhere.
    fn save(&self) -> Option<Write> {
        let Self { ledger, claim, .. } = self;
        let mut free = allocation_of(Vec::new());
        for result in ledger.yet_to_save(&claim.key) {
            free.devices.results.push(result.clone());
            if !ledger.could_save(&claim.key, &free) {
                free.devices.results.pop();
            } else if free.results().len() == MAX_RESULTS {
                break;
            }
        }
        if free.results().is_empty() {
            return None;
        }
        if let Some(empty) =
            ledger.savings(claim).find(|saving| saving.allocation.is_none() && !saving.deleting)
        {
            let allocate = || Write::AllocatePlaceholder { claim: empty.clone(), allocation: Arc::new(free) };
            return ledger.hold(&empty.key).is_none().then(allocate);
        }
        let placeholder = Placeholder { nomination: None, ..Placeholder::clone(claim.placeholder()?) };
        let key = (1..)
            .map(|serial| ledger.placeholder_key(&placeholder.uid, Some(serial)))
            .find(|key| ledger.claim(key).is_none())?;
        Some(Write::CreatePlaceholder { key, placeholder })
    }
}
