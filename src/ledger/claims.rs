//! Claims, indexed by the pods that own or have reserved them.
//!
//! A claim's hold ends in the same step that stores its next version, so its devices are never counted as free in between.

use std::{collections::BTreeSet, sync::Arc};

use imbl::OrdMap;

use super::{
    Ledger, MultiMap, Standing,
    multimap::{in_namespace, put},
    usage::pools_of,
};
use crate::model::{Claim, ClaimKey, Name, Pod, PodKey};

/// Every claim, and the claims of each pod.
#[derive(Clone, Debug, Default)]
pub(super) struct Claims {
    pub by_key: OrdMap<ClaimKey, Arc<Claim>>,
    pub by_pod: MultiMap<PodKey, ClaimKey>,
    in_allocation: usize,
}

impl Ledger {
    /// Stores or removes a claim, and updates its hold, its uses and the indexes.
    pub(super) fn set_claim(&mut self, key: &ClaimKey, claim: Option<Claim>) {
        let new = claim.map(Arc::new);
        let old = put(&mut self.claims.by_key, key, new.clone());
        let [was_open, is_open] =
            [&old, &new].map(|claim| claim.as_ref().is_some_and(|it| it.may_be_in_allocation()));
        self.claims.in_allocation = self.claims.in_allocation + usize::from(is_open) - usize::from(was_open);
        let same_version =
            matches!((&old, &new), (Some(a), Some(b)) if a.uid == b.uid && a.version == b.version);
        let stored = new.as_ref().and_then(|claim| claim.allocation.as_deref());
        let was_stored = old.as_ref().and_then(|claim| claim.allocation.as_deref());

        // The held write was conditional on the old version: it has landed, or it never can.
        if !same_version && let Some(hold) = self.remove_hold(key) {
            match (hold.admitted, stored) {
                (true, None) => self.effects.unlanded.push(key.clone()),
                (true, Some(_)) => self.effects.landed.push(hold.since),
                (false, _) => {}
            }
        }
        self.demand_changes += u64::from(
            was_stored != stored
                || (old.is_none() && new.as_ref().is_some_and(|claim| claim.owner.is_none())),
        );
        let [was_saving, is_saving] =
            [&old, &new].map(|claim| claim.as_ref().is_some_and(|claim| self.is_saving(claim)));
        if was_stored != stored || was_saving != is_saving {
            if let Some(allocation) = was_stored {
                self.end_use(key, Standing::Stored, allocation, None);
            }
            if let Some(allocation) = stored {
                self.accounts.charge(key, Standing::Stored, is_saving, allocation);
            }
            self.unaudited.extend(was_stored.into_iter().chain(stored).flat_map(pools_of));
        }

        let pods_before: BTreeSet<_> = old.iter().flat_map(|claim| claim.pods()).collect();
        let pods_after: BTreeSet<_> = new.iter().flat_map(|claim| claim.pods()).collect();
        pods_before.difference(&pods_after).for_each(|pod| self.claims.by_pod.remove(pod.clone(), key));
        pods_after.difference(&pods_before).for_each(|pod| self.claims.by_pod.insert(pod.clone(), key));
        pods_before.union(&pods_after).for_each(|pod| self.follow_reservation(pod));
        self.effects.pods.extend(pods_before);
        self.index_group_claim(key, old.as_deref(), new.as_deref());
        self.index_consumers(key);
        self.index_placeholder(old.as_deref(), new.as_deref());
        self.touch_claim(key);
    }

    /// How many claims [may be in allocation](Claim::may_be_in_allocation).
    pub fn claims_in_allocation(&self) -> usize {
        self.claims.in_allocation
    }

    /// The claims of one namespace.
    pub fn claims_in<'a>(&'a self, namespace: &'a Name) -> impl Iterator<Item = &'a Arc<Claim>> {
        in_namespace(&self.claims.by_key, namespace)
    }

    /// Makes the claim, and every pod that has to do with it, part of the next effects.
    pub fn touch_claim(&mut self, key: &ClaimKey) {
        self.effects.claims.insert(key.clone());
        self.effects.pods.extend(self.pods.by_claim.get(key).cloned());
        self.effects.pods.extend(self.claims.by_key.get(key).into_iter().flat_map(|claim| claim.pods()));
        let groups = Vec::from_iter(self.claim(key).into_iter().flat_map(|claim| claim.pod_groups()));
        groups.iter().for_each(|group| self.wake_members(group));
    }

    /// The cached claim.
    pub fn claim(&self, key: &ClaimKey) -> Option<&Arc<Claim>> {
        self.claims.by_key.get(key)
    }

    /// The very pod that the claim was generated for.
    pub fn owner_of(&self, claim: &Claim) -> Option<&Arc<Pod>> {
        self.any_pod(&claim.pod_key(&claim.owner.as_ref()?.name)).filter(|pod| claim.is_owned_by(pod))
    }

    /// Every cached claim.
    pub fn claims(&self) -> impl Iterator<Item = &Arc<Claim>> {
        self.claims.by_key.values()
    }

    /// The claims that a pod of this name owns or has reserved, whatever its UID.
    pub fn claims_of(&self, pod: &PodKey) -> impl Iterator<Item = &Arc<Claim>> {
        self.claims.by_pod.get(pod).filter_map(|key| self.claim(key))
    }
}
