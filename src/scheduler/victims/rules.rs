//! What a choice of victims is asked.

use std::{collections::BTreeSet, sync::Arc};

use super::{KnownBounds, MoveRules};
use crate::{
    model::{Pod, PodKey, Timestamp},
    scheduler::Scenario,
};

/// Who may be a victim, and by which method.
#[derive(Clone, Copy, Debug)]
pub struct Rules<'a> {
    pub now: Timestamp,
    /// Pods that go anyway (other preemptors' victims). Like terminating pods they cost nothing, and are not listed as
    /// victims. Those not yet terminating still count against budgets.
    pub leaving: &'a BTreeSet<PodKey>,
    /// Never chosen.
    pub spared: &'a BTreeSet<PodKey>,
    pub method: Method,
    pub known_bounds: Option<&'a KnownBounds>,
}

impl Rules<'static> {
    /// For a question that changes nothing, and knows of no other preemptor.
    pub fn what_if(now: Timestamp) -> Self {
        static NOBODY: BTreeSet<PodKey> = BTreeSet::new();
        Self { now, leaving: &NOBODY, spared: &NOBODY, method: Method::Evict, known_bounds: None }
    }
}

impl Rules<'_> {
    /// The scenario once these victims have gone, and so have the pods that go anyway.
    pub fn after_leaving(&self, scenario: &Scenario, victims: &[Arc<Pod>]) -> Scenario {
        let leaving = self.leaving.iter().filter_map(|key| scenario.ledger().any_pod(key));
        scenario.after_leaving(&Vec::from_iter(victims.iter().chain(leaving).cloned()), self.now)
    }
}

/// How room is to be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// Pods of lower priority may go, within their budgets, and a group only down to its size or as a whole.
    Evict,
    /// Pods of no higher priority may go if they allow it, each with its party, and one party of a budget at a time.
    Move(MoveRules),
    /// No victims: only what is free or being freed counts.
    Await,
    /// Saving up: nobody is evicted, so any pod may be waited for, whatever its priority, budget or group, except a
    /// node-bound one without devices. The victims are those waited for, where the pods need the fewest more devices.
    WaitForExit,
}

impl Method {
    /// False where pods are only waited for.
    pub fn evicts(self) -> bool {
        matches!(self, Self::Evict | Self::Move(_))
    }
}
