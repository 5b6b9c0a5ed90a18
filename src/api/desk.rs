//! The API's own state: the fleet, and the pods that wait for a node.
//!
//! It has a lock of its own, which only blocking threads take. The controller's lock is held just
//! long enough to take snapshots, so no ranking delays a pinned pod.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use super::{
    failure::{Failure, check_pod_key, pod_size},
    steering::Steering,
    waking::Waiting,
};
use crate::{
    controller::Handle,
    model::*,
    scoring::{Checks, Fact, FactKey, FactKind, Fleet, Ground, Query, Ranking, Subject},
    wire::{self, DecodeError},
};

/// One pod, as allocation and as placement see it.
#[derive(Clone, Debug)]
pub(super) struct Applicant {
    pub pod: Arc<Pod>,
    pub workload: Arc<Workload>,
}

impl Applicant {
    pub fn decode(json: &str) -> Result<Self, Failure> {
        pod_size(json)?;
        let workload = wire::decode_workload(json)?;
        check_pod_key(&workload.key)?;
        Ok(Self::of(Arc::new(workload), json)?)
    }

    pub fn of(workload: Arc<Workload>, json: &str) -> Result<Self, DecodeError> {
        Ok(Self { pod: Arc::new(wire::decode_pod(json)?), workload })
    }
}

/// An object from a watch.
pub(super) enum Item {
    Fact(Fact),
    Unbound(Applicant),
}

pub(super) enum News {
    Applied(Item),
    Deleted(FactKey),
    Listed(FactKind, Vec<Item>),
}

pub(super) struct Desk {
    pub handle: Handle,
    pub fleet: Fleet,
    pub unbound: BTreeMap<PodKey, Applicant>,
    pub waiting: Waiting,
    pub steering: Steering,
}

impl Desk {
    pub fn new(handle: Handle, fleet: Fleet) -> Self {
        Self {
            handle,
            fleet,
            unbound: BTreeMap::new(),
            waiting: Waiting::default(),
            steering: Steering::default(),
        }
    }

    pub fn catch_up(&mut self, news: Vec<News>) {
        for news in news {
            match news {
                News::Applied(item) => self.apply(item),
                News::Deleted(key) => {
                    if let FactKey::Workload(pod) = &key {
                        self.unbound.remove(pod);
                    }
                    self.fleet.delete(&key);
                }
                News::Listed(kind, items) => self.reset(kind, items),
            }
        }
        self.handle.read(|state, _| {
            let ledger = state.ledger();
            self.fleet.sync_serving(ledger, |node| state.serves(node));
            let has_devices = |pod: &PodKey| ledger.claims_of(pod).any(|claim| claim.allocation.is_some());
            self.steering
                .prune(Instant::now(), |pod| ledger.earmarks().contains_key(pod) || has_devices(pod));
        });
    }

    fn reset(&mut self, kind: FactKind, items: Vec<Item>) {
        let key = |item: &Item| match item {
            Item::Fact(fact) => fact.key(),
            Item::Unbound(applicant) => FactKey::Workload(applicant.pod.key.clone()),
        };
        let listed: BTreeSet<_> = items.iter().map(key).collect();
        self.fleet.retain(kind, &listed);
        if kind == FactKind::Workload {
            self.unbound.retain(|pod, _| listed.contains(&FactKey::Workload(pod.clone())));
        }
        items.into_iter().for_each(|item| self.apply(item));
    }

    fn apply(&mut self, item: Item) {
        match item {
            Item::Fact(fact) => {
                if let Fact::Workload(workload) = &fact {
                    self.unbound.remove(&workload.key);
                }
                self.fleet.apply(fact);
            }
            Item::Unbound(applicant) => {
                let pod = applicant.pod.clone();
                self.fleet.apply(Fact::Workload(applicant.workload.clone()));
                let before = self.unbound.insert(pod.key.clone(), applicant);
                // It may have been an earlier leader that refused the pod.
                if pod.unschedulable
                    && !before.is_some_and(|old| old.pod.unschedulable && old.pod.uid == pod.uid)
                {
                    self.waiting.adopt(&pod.key);
                }
            }
        }
    }

    /// A caller's copy of a pod can be older than ours, and miss what an earlier bind has written.
    pub fn subject(&self, Applicant { pod, workload }: &Applicant) -> Subject {
        self.handle.read(|state, _| {
            let newer =
                state.ledger().pod(&pod.key).filter(|ours| ours.uid == pod.uid && ours.version > pod.version);
            Subject::new(state.ledger(), newer.unwrap_or(pod), workload.clone())
        })
    }

    /// Ranks the nodes that another scheduler has found feasible.
    pub fn second_opinion(&mut self, subject: &Subject, nodes: &[NodeName], binding: bool) -> Ranking {
        let query = Query { nodes: Some(nodes), checks: Checks::Ours, binding };
        let mut ranking = self.fleet.rank(subject, query);
        if ranking.refused.iter().any(|(_, refusal)| refusal.ground.gist().is_none()) {
            self.fleet.diagnose(subject, query, &mut ranking);
        }
        // That scheduler may know of a node before we do.
        if subject.needs.entries.is_empty() {
            ranking.refused.retain(|(_, refusal)| refusal.ground != Ground::NO_SUCH_NODE);
        }
        ranking
    }
}
