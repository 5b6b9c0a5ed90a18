//! Indexes for preemption: the pods and claims that are about to go, and the priorities that run. They save a scan of all pods.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

use super::Ledger;
use crate::model::{Claim, ClaimKey, Consumer, Pod, PodKey};

/// The indexes, which follow every change to a pod or claim.
#[derive(Clone, Debug, Default)]
pub(super) struct Leaving {
    terminating: OrdSet<PodKey>,
    /// The pods on nodes whose owners let them be moved.
    movable: OrdSet<PodKey>,
    abandoned: OrdSet<ClaimKey>,
    /// The claims that are reserved for a live pod without a node.
    reserved_ahead: OrdSet<ClaimKey>,
    /// How many pods of each priority are on a node and not finished.
    priorities: OrdMap<i32, usize>,
}

fn set_member<K: Ord + Clone>(set: &mut OrdSet<K>, key: &K, is_member: bool) {
    match (set.contains(key), is_member) {
        (false, true) => drop(set.insert(key.clone())),
        (true, false) => drop(set.remove(key)),
        _ => {}
    }
}

impl Ledger {
    /// Updates the indexes for a change to a pod.
    pub(super) fn index_leaving(&mut self, key: &PodKey, old: Option<&Pod>, new: Option<&Pod>) {
        let old = old.filter(|pod| !pod.is_done());
        let new = new.filter(|pod| !pod.is_done());
        set_member(&mut self.leaving.terminating, key, new.is_some_and(|pod| pod.deleting));
        let is_movable = |pod: &Pod| pod.node.is_some() && pod.scheduling().is_movable;
        set_member(&mut self.leaving.movable, key, new.is_some_and(is_movable));
        let priority = |pod: Option<&Pod>| pod.filter(|pod| pod.node.is_some()).map(|pod| pod.priority);
        if priority(old) != priority(new) {
            let counts = &mut self.leaving.priorities;
            if let Some((priority, count @ 2..)) = priority(old).and_then(|old| counts.remove_with_key(&old))
            {
                counts.insert(priority, count - 1);
            }
            priority(new).into_iter().for_each(|priority| *counts.entry(priority).or_default() += 1);
        }
        let standing = |pod: Option<&Pod>| pod.map(|pod| (pod.uid.clone(), pod.node.is_some()));
        if standing(old) != standing(new) {
            let claims: Vec<_> = self.claims.by_pod.get(key).cloned().collect();
            claims.iter().for_each(|claim| self.index_consumers(claim));
        }
    }

    /// Works out again whether the claim is abandoned, or reserved for an unbound pod.
    pub(super) fn index_consumers(&mut self, key: &ClaimKey) {
        let is_abandoned = self.claim(key).is_some_and(|claim| {
            let has_ended = |consumer: &Consumer| {
                consumer.is_pod() && self.consuming_pod(claim, consumer).is_none_or(|pod| pod.is_done())
            };
            !claim.reserved_for.is_empty() && claim.reserved_for.iter().all(has_ended)
        });
        let is_ahead = self.unbound_consumers(key).next().is_some();
        set_member(&mut self.leaving.abandoned, key, is_abandoned);
        set_member(&mut self.leaving.reserved_ahead, key, is_ahead);
    }

    fn unbound_consumers(&self, key: &ClaimKey) -> impl Iterator<Item = &Arc<Pod>> + use<'_> {
        let consumers = self.claim(key).into_iter().flat_map(|claim| {
            claim.reserved_for.iter().filter_map(|consumer| self.consuming_pod(claim, consumer))
        });
        consumers.filter(|pod| pod.node.is_none() && !pod.is_done())
    }

    /// Whether the claim is reserved for a live pod that has no node.
    pub fn is_reserved_ahead(&self, claim: &ClaimKey) -> bool {
        self.leaving.reserved_ahead.contains(claim)
    }

    /// Whether any claim is.
    pub fn has_claims_reserved_ahead(&self) -> bool {
        !self.leaving.reserved_ahead.is_empty()
    }

    /// The very pod that an entry of the claim's `reservedFor` means.
    pub fn consuming_pod(&self, claim: &Claim, consumer: &Consumer) -> Option<&Arc<Pod>> {
        self.any_pod(&claim.pod_key(&consumer.name))
            .filter(|pod| consumer.is_pod() && pod.uid == consumer.uid)
    }

    /// The pods that are being deleted, and may still run.
    pub fn terminating_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.leaving.terminating.iter().filter_map(|key| self.any_pod(key))
    }

    /// The pods on nodes whose owners let them be moved.
    pub fn movable_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.leaving.movable.iter().filter_map(|key| self.any_pod(key))
    }

    /// The claims that are reserved, but only for pods that are absent or finished.
    pub fn abandoned_claims(&self) -> impl Iterator<Item = &Arc<Claim>> {
        self.leaving.abandoned.iter().filter_map(|key| self.claim(key))
    }

    /// False if no pod that has a node or devices is of a lower priority.
    pub fn may_have_priority_below(&self, priority: i32) -> bool {
        let on_nodes = self.leaving.priorities.keys().copied().take(1);
        let of_groups = self.pod_groups.by_key.values().filter_map(|group| group.priority);
        let unbound = self.leaving.reserved_ahead.iter().flat_map(|key| self.unbound_consumers(key));
        on_nodes.chain(of_groups).chain(unbound.map(|pod| pod.priority)).any(|other| other < priority)
    }
}
