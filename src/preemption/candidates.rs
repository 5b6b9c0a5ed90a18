//! The pods among which victims are chosen, and what evicting them costs.

use std::{cmp::Reverse, sync::Arc};

use foldhash::HashMap;

use super::{
    eligibility::{Disruptions, Eligibility},
    leaving::holders,
};
use crate::{
    fit::Needs,
    ledger::Ledger,
    model::{ClaimKey, Pod, PodKey, Timestamp},
    scoring::attracts,
};

/// The least is best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost {
    /// The top priority. When saving up, how many more devices the pod needs on its node.
    pub level: i64,
    pub pods: usize,
    /// When the oldest pod was created.
    pub age: Reverse<Timestamp>,
}

impl Cost {
    pub const NOTHING: Self = Self { level: i64::MIN, pods: 0, age: Reverse(Timestamp::MAX) };

    /// Priorities up to `floor` count alike.
    pub fn of(pod: &Pod, floor: i64, eligibility: &Eligibility) -> Self {
        let level = if eligibility.evicts() { floor.max(pod.priority.into()) } else { floor };
        Self { level, pods: 1, age: Reverse(pod.created) }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            level: self.level.max(other.level),
            pods: self.pods + other.pods,
            age: self.age.max(other.age),
        }
    }
}

/// A pod, or a group that goes whole.
#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub pods: Vec<Arc<Pod>>,
    pub cost: Cost,
    pub disruptions: Disruptions,
}

pub(super) fn pods_of<'a>(candidates: impl IntoIterator<Item = &'a Candidate>) -> Vec<Arc<Pod>> {
    candidates.into_iter().flat_map(|candidate| &candidate.pods).cloned().collect()
}

/// Gathers candidates, which are then known by their position.
pub(super) struct Candidates<'a> {
    pub list: Vec<Candidate>,
    pub eligibility: &'a Eligibility<'a>,
    positions: HashMap<&'a PodKey, Option<usize>>,
    /// The preemptors that must be near other pods. Those are not evicted for them.
    attracted: Vec<&'a Pod>,
    ledger: &'a Ledger,
    floor: i64,
}

impl<'a> Candidates<'a> {
    pub fn new(pods: &'a [Needs], ledger: &'a Ledger, eligibility: &'a Eligibility<'a>, floor: i64) -> Self {
        let mut attracted: Vec<_> = pods
            .iter()
            .map(|needs| &*needs.pod)
            .filter(|pod| !pod.scheduling().affinity.is_empty())
            .collect();
        attracted.dedup_by(|a, b| a.scheduling().affinity == b.scheduling().affinity);
        Self { list: Vec::new(), eligibility, positions: HashMap::default(), attracted, ledger, floor }
    }

    /// None if the pod cannot go.
    pub fn add(&mut self, pod: &'a Arc<Pod>) -> Option<usize> {
        self.eligibility.admits(pod).ok()?;
        if let Some(known) = self.positions.get(&pod.key) {
            return *known;
        }
        let members = self.eligibility.with_group(pod, self.ledger);
        let candidate = self.candidate(&members);
        let position = candidate.is_some().then_some(self.list.len());
        self.positions.extend(members.iter().map(|member| (&member.key, position)));
        self.list.extend(candidate);
        position
    }

    fn candidate(&self, members: &[&Arc<Pod>]) -> Option<Candidate> {
        let mut candidate =
            Candidate { pods: Vec::new(), cost: Cost::NOTHING, disruptions: Disruptions::new() };
        for pod in members.iter().copied() {
            if self.attracted.iter().any(|preemptor| attracts(preemptor, pod, self.ledger)) {
                return None;
            }
            self.eligibility
                .admits(pod)
                .and_then(|()| self.eligibility.count(pod, &mut candidate.disruptions))
                .ok()?;
            candidate.cost = candidate.cost.plus(Cost::of(pod, self.floor, self.eligibility));
            candidate.pods.push(pod.clone());
        }
        Some(candidate)
    }

    /// Those that must all go for the claim to be released. None if it cannot be.
    pub fn add_holders(&mut self, claim: &ClaimKey) -> Option<Vec<usize>> {
        let claim = self.ledger.claim(claim).filter(|claim| claim.allocation.is_some())?;
        let pods = holders(claim, self.ledger, self.eligibility.rules.knows_every_pod)?;
        let mut positions = pods.into_iter().map(|pod| self.add(pod)).collect::<Option<Vec<_>>>()?;
        positions.sort_unstable();
        positions.dedup();
        Some(positions)
    }

    /// How many pods have been looked at.
    pub fn pods_seen(&self) -> usize {
        self.positions.len()
    }
}
