//! The `without` and `preempt` of a `fit` call. Neither changes anything.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{bind::PodName, failure::Failure};
use crate::{
    claims::Needs,
    model::{Name, NodeName, Pod, Timestamp, Uid},
    scheduler::{
        Placed, Query, Scenario, Snapshot, Unschedulable, schedule,
        victims::{Preemption, Rules, choose_victims},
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

    /// The cluster as the pods see it, without those that the call leaves out. One that does not exist has gone already.
    pub fn scenario(&self, now: &Snapshot, pods: &[Arc<Pod>]) -> Scenario {
        let find = |name: &PodName| {
            now.ledger().any_pod(&name.key).filter(|pod| name.uid.as_ref().is_none_or(|uid| *uid == pod.uid))
        };
        let gone: Vec<_> = self.without.iter().filter_map(find).cloned().collect();
        Scenario::new(now, true).after_evicting(&gone).without_savings_of(pods).seen_by(pods)
    }

    pub fn place(&self, pods: &[Needs], scenario: &Scenario, query: Query, sight: Sight) -> Fitted {
        let mut why = match schedule(pods, scenario, query) {
            Ok(placed) => {
                return Fitted { result: Ok(placed), victims: self.preempt.then(Vec::new), note: "" };
            }
            Err(why) => why,
        };
        if sight.anonymous {
            why.hide_holders();
        }
        if self.preempt && why.is_lack_of_room() {
            match choose_victims(pods, scenario, query, &Rules::what_if(Timestamp::now())) {
                Ok(Preemption { victims, placed }) => {
                    let note = match victims[..] {
                        [] => "The pods fit once those that are ending have gone.",
                        _ if sight.knows_budgets => "",
                        _ => BUDGETS_UNKNOWN,
                    };
                    let victims = victims.iter().map(|pod| Victim::new(pod, sight.anonymous)).collect();
                    return Fitted { result: Ok(placed), victims: Some(victims), note };
                }
                Err(cause) => why.add_why_no_victims(&cause),
            }
        }
        Fitted { result: Err(why), victims: None, note: "" }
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
        let identity = Identity {
            namespace: pod.key.namespace.clone(),
            name: pod.key.name.clone(),
            uid: pod.uid.clone(),
        };
        Self { identity: (!anonymous).then_some(identity), node: pod.node.clone() }
    }
}
