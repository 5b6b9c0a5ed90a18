//! The `without` and `preempt` of a `fit` call. Neither changes anything.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{bind::PodName, failure::Failure};
use crate::{
    claims::{Needs, Verdict},
    model::{Name, NodeName, Pod, Reason, Timestamp, Uid},
    scheduler::{
        Candidates, Obstacle, Placed, PlacementRequest, Query, Refusal, RefusalReason, Snapshot,
        victims::{Nodes, Preemption, Rules, after_evicting, choose_victims},
    },
};

pub(super) const MAX_ABSENT: usize = 16_384;

const BUDGETS_UNKNOWN: &str = "PodDisruptionBudgets were not checked: claimant has not read them, and may lack the right to list and watch them.";

/// An entry of `without`. Other fields are ignored, so that one of `victims` will do.
#[derive(Deserialize)]
#[serde(expecting = "a pod's namespace and name")]
pub(super) struct Absent {
    namespace: Option<Name>,
    name: Name,
    uid: Option<Uid>,
}

pub(super) struct WhatIf {
    without: Vec<PodName>,
    pub preempt: bool,
}

/// An anonymous caller is told only the node.
#[derive(Serialize)]
pub(super) struct Victim {
    #[serde(flatten)]
    identity: Option<Identity>,
    node: Option<NodeName>,
}

#[derive(Serialize)]
struct Identity {
    namespace: Name,
    name: Name,
    uid: Uid,
}

/// What `preempt` adds to an answer.
#[derive(Default)]
pub(super) struct Evictions {
    /// None unless they were asked for, and the pods fit.
    pub victims: Option<Vec<Victim>>,
    /// Sentences for the answer's message.
    pub notes: Vec<String>,
    is_undecided: bool,
}

impl WhatIf {
    pub fn new(without: Vec<Absent>, preempt: bool) -> Result<Self, Failure> {
        let without: Vec<_> =
            without.into_iter().map(|pod| PodName::new(pod.namespace, pod.name, pod.uid)).collect();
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

    /// A pod that does not exist has gone already.
    pub fn snapshot(&self, now: &Snapshot) -> Snapshot {
        let ledger = now.ledger();
        let find = |name: &PodName| {
            ledger.any_pod(&name.key).filter(|pod| name.uid.as_ref().is_none_or(|uid| *uid == pod.uid))
        };
        let gone: Vec<_> = self.without.iter().filter_map(find).cloned().collect();
        if gone.is_empty() { now.clone() } else { now.imagining(after_evicting(ledger, &gone, true)) }
    }

    /// Where the pods go, if need be after evictions. The obstacle is what stands in their way now.
    pub fn place(
        &self,
        pods: &[Needs],
        snapshot: &Snapshot,
        query: Query,
        Sight { anonymous, knows_budgets }: Sight,
    ) -> (Result<Placed, Obstacle>, Evictions) {
        let result = PlacementRequest { pods, nodes: Candidates::Best { snapshot, query } }.solve().placed();
        let mut evictions =
            Evictions { victims: (self.preempt && result.is_ok()).then(Vec::new), ..Evictions::default() };
        if !self.preempt || !result.as_ref().is_err_and(is_about_room) {
            return (result, evictions);
        }
        match choose_victims(pods, snapshot, Nodes::Best(query), &Rules::what_if(Timestamp::now(), true)) {
            Ok(Preemption { victims, placed }) => {
                if victims.is_empty() {
                    evictions.notes.push("The pods fit once those that are ending have gone.".into());
                } else if !knows_budgets {
                    evictions.notes.push(BUDGETS_UNKNOWN.into());
                }
                evictions.victims = Some(victims.iter().map(|pod| Victim::new(pod, anonymous)).collect());
                (Ok(placed), evictions)
            }
            Err(cause) => {
                evictions.is_undecided = cause.reason == Reason::SearchBudgetExceeded;
                evictions.notes.push(cause.message);
                (result, evictions)
            }
        }
    }
}

/// What the caller, and claimant, can see.
#[derive(Clone, Copy)]
pub(super) struct Sight {
    pub anonymous: bool,
    pub knows_budgets: bool,
}

fn is_about_room(obstacle: &Obstacle) -> bool {
    !matches!(obstacle, Obstacle::Group { .. })
        && obstacle.summary().reason.verdict() == Verdict::Unallocatable
}

impl Victim {
    fn new(pod: &Arc<Pod>, anonymous: bool) -> Self {
        let identity = Identity {
            namespace: pod.key.namespace.clone(),
            name: pod.key.name.clone(),
            uid: pod.uid.clone(),
        };
        Self { identity: (!anonymous).then_some(identity), node: pod.node.clone() }
    }
}

impl Evictions {
    /// The answer's reason, if the pods do not fit for this one.
    pub fn reason(&self, refusal: &Refusal) -> &'static str {
        if self.is_undecided { RefusalReason::UNDECIDED.as_str() } else { refusal.reason.as_str() }
    }
}
