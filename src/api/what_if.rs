//! The `without` and `preempt` of a `fit` call. Neither changes anything.

use std::sync::Arc;

use serde::Serialize;

use super::{bind::PodName, failure::Failure};
use crate::{
    claims::Needs,
    model::{self, NodeName, Pod, Timestamp},
    scheduler::{
        Placed, Query, Scenario, Snapshot, Unschedulable, schedule,
        victims::{Preemption, Rules, choose_victims},
    },
};

pub(super) const MAX_ABSENT: usize = 16_384;

const BUDGETS_UNKNOWN: &str = "PodDisruptionBudgets were not checked: claimant has not read them, and may lack the right to list and watch them.";

pub(super) struct WhatIf {
    without: Vec<PodName>,
    pub preempt: bool,
}

/// An anonymous caller is told only the node.
#[derive(Serialize)]
pub(super) struct Victim {
    #[serde(flatten)]
    identity: Option<model::Victim>,
    node: Option<NodeName>,
}

/// Where the pods of a call go, if need be after evictions.
pub(super) struct Fitted {
    /// The error is what stands in their way now.
    pub result: Result<Placed, Unschedulable>,
    /// None unless they were asked for, and the pods fit.
    pub victims: Option<Vec<Victim>>,
    /// For the message of an answer that fits.
    pub note: &'static str,
}

impl WhatIf {
    pub fn new(without: Vec<PodName>, preempt: bool) -> Result<Self, Failure> {
        without.iter().try_for_each(PodName::check)?;
        Ok(Self { without, preempt })
    }

    /// About the memory that it takes.
    pub fn size(&self) -> usize {
        let text = |pod: &PodName| {
            pod.key.namespace.len() + pod.key.name.len() + pod.uid.as_deref().map_or(0, str::len)
        };
        self.without.iter().map(|pod| size_of::<PodName>() + text(pod)).sum()
    }

    /// The cluster as the pods see it, without those that the call leaves out. One that does not exist has gone already.
    pub fn scenario(&self, now: &Snapshot, pods: &[Arc<Pod>]) -> Scenario {
        let gone: Vec<_> =
            self.without.iter().filter_map(|name| name.find_in(now.ledger())).cloned().collect();
        Scenario::new(now, true).after_evicting(&gone).without_savings_of(pods).seen_by(pods)
    }

    pub fn place(&self, pods: &[Needs], scenario: &Scenario, query: Query, sight: Sight) -> Fitted {
        let search = || choose_victims(pods, scenario, query, &Rules::what_if(Timestamp::now()));
        let no_victims = match self.preempt.then(search).transpose() {
            Ok(Some(Preemption { victims, placed, awaits_leaving })) => {
                let note = match victims[..] {
                    [] if awaits_leaving => "The pods fit once those that are ending have gone.",
                    [_, ..] if !sight.knows_budgets => BUDGETS_UNKNOWN,
                    _ => "",
                };
                let victims = victims.iter().map(|pod| Victim::new(pod, sight.anonymous)).collect();
                return Fitted { result: Ok(placed), victims: Some(victims), note };
            }
            other => other.err(),
        };
        let mut result = schedule(pods, scenario, query);
        if let Err(why) = &mut result {
            if sight.anonymous {
                why.hide_holders();
            }
            if let Some(cause) = no_victims.filter(|_| why.is_lack_of_room()) {
                why.add_why_no_victims(&cause);
            }
        }
        Fitted { victims: (self.preempt && result.is_ok()).then(Vec::new), result, note: "" }
    }
}

/// What the caller, and claimant, can see.
#[derive(Clone, Copy)]
pub(super) struct Sight {
    pub anonymous: bool,
    pub knows_budgets: bool,
}

impl Victim {
    fn new(pod: &Arc<Pod>, anonymous: bool) -> Self {
        Self { identity: (!anonymous).then(|| model::Victim::of(pod)), node: pod.node.clone() }
    }
}
