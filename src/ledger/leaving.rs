//! What is on its way out, and the lowest priority that runs, kept so that neither takes a look at every pod.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

use super::Ledger;
use crate::model::{Claim, ClaimKey, Consumer, Pod, PodKey};

#[derive(Clone, Debug, Default)]
pub(super) struct Leaving {
    terminating: OrdSet<PodKey>,
    abandoned: OrdSet<ClaimKey>,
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
    pub(super) fn index_leaving(&mut self, key: &PodKey, old: Option<&Pod>, new: Option<&Pod>) {
        let old = old.filter(|pod| !pod.is_done());
        let new = new.filter(|pod| !pod.is_done());
        set_member(&mut self.leaving.terminating, key, new.is_some_and(|pod| pod.deleting));
        let priority = |pod: Option<&Pod>| pod.filter(|pod| pod.node.is_some()).map(|pod| pod.priority);
        if priority(old) != priority(new) {
            let counts = &mut self.leaving.priorities;
            if let Some((priority, count @ 2..)) = priority(old).and_then(|old| counts.remove_with_key(&old))
            {
                counts.insert(priority, count - 1);
            }
            priority(new).into_iter().for_each(|priority| *counts.entry(priority).or_default() += 1);
        }
        if old.map(|pod| &pod.uid) != new.map(|pod| &pod.uid) {
            let claims: Vec<_> = self.claims.by_pod.get(key).cloned().collect();
            claims.iter().for_each(|claim| self.index_abandoned(claim));
        }
    }

    pub(super) fn index_abandoned(&mut self, key: &ClaimKey) {
        let is_abandoned = self.claim(key).is_some_and(|claim| {
            let has_ended = |consumer: &Consumer| {
                consumer.is_pod() && self.consuming_pod(claim, consumer).is_none_or(|pod| pod.is_done())
            };
            !claim.reserved_for.is_empty() && claim.reserved_for.iter().all(has_ended)
        });
        set_member(&mut self.leaving.abandoned, key, is_abandoned);
    }

    /// The very pod that an entry of the claim's `reservedFor` means.
    pub fn consuming_pod(&self, claim: &Claim, consumer: &Consumer) -> Option<&Arc<Pod>> {
        self.any_pod(&claim.pod_key(&consumer.name))
            .filter(|pod| consumer.is_pod() && pod.uid == consumer.uid)
    }

    /// Those that are being deleted, and may still run.
    pub fn terminating_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.leaving.terminating.iter().filter_map(|key| self.any_pod(key))
    }

    /// The claims that are reserved, but only for pods that are absent or finished.
    pub fn abandoned_claims(&self) -> impl Iterator<Item = &Arc<Claim>> {
        self.leaving.abandoned.iter().filter_map(|key| self.claim(key))
    }

    /// Among the pods that are on a node and not finished.
    pub fn lowest_priority(&self) -> Option<i32> {
        self.leaving.priorities.get_min().map(|(priority, _)| *priority)
    }
}
