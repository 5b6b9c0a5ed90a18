//! Claims, and the devices that their allocations, holds and earmarks keep.

use std::{collections::BTreeMap, sync::Arc};

use super::{Hold, Ledger, MultiMap, Nodes, Standing, accounts::pools_of};
use crate::model::{Allocation, Claim, ClaimKey, PodKey};

#[derive(Debug, Default)]
pub(super) struct Claims {
    pub by_key: BTreeMap<ClaimKey, Arc<Claim>>,
    /// A hold is on the cached version of its claim, and ends with it.
    pub holds: BTreeMap<ClaimKey, Hold>,
    /// By owner and by consumer.
    pub by_pod: MultiMap<PodKey, ClaimKey>,
    /// The claim of an earmark may not exist yet.
    pub earmarks: BTreeMap<PodKey, Vec<(ClaimKey, Arc<Allocation>)>>,
}

impl Ledger {
    pub(super) fn set_claim(&mut self, key: &ClaimKey, claim: Option<Claim>) {
        let new = claim.map(Arc::new);
        let old = self.claims.by_key.remove(key);
        let same_version =
            matches!((&old, &new), (Some(a), Some(b)) if a.uid == b.uid && a.version == b.version);
        let stored = new.as_ref().and_then(|claim| claim.allocation.as_deref());
        let was_stored = old.as_ref().and_then(|claim| claim.allocation.as_deref());

        // The held write was conditional on the old version: it has landed, or it never can.
        if !same_version && let Some(hold) = self.claims.holds.remove(key) {
            self.refund(key, Standing::Held, &hold.allocation, stored);
            match (hold.admitted, stored) {
                (true, None) => self.effects.unlanded.push(key.clone()),
                (true, Some(_)) => self.effects.landed.push(hold.since),
                (false, _) => {}
            }
        }
        if was_stored != stored {
            if let Some(allocation) = was_stored {
                self.refund(key, Standing::Stored, allocation, stored);
            }
            if let Some(allocation) = stored {
                self.accounts.charge(key, Standing::Stored, allocation);
            }
            self.unaudited.extend(was_stored.into_iter().chain(stored).flat_map(pools_of));
        }

        for pod in old.iter().flat_map(|claim| claim.pods()) {
            self.claims.by_pod.remove(pod.clone(), key);
            self.effects.pods.insert(pod);
        }
        if let Some(claim) = new {
            claim.pods().for_each(|pod| self.claims.by_pod.insert(pod, key));
            self.claims.by_key.insert(key.clone(), claim);
        }
        self.touch_claim(key);
    }

    /// Makes the claim, and every pod that has to do with it, part of the next effects.
    pub fn touch_claim(&mut self, key: &ClaimKey) {
        self.effects.claims.insert(key.clone());
        self.effects.pods.extend(self.pods.by_claim.get(key).cloned());
        self.effects.pods.extend(self.claims.by_key.get(key).into_iter().flat_map(|claim| claim.pods()));
    }

    /// Ends a use. Unless its `successor` takes the same devices, others may now have them.
    pub(super) fn refund(
        &mut self,
        holder: &ClaimKey,
        standing: Standing,
        allocation: &Allocation,
        successor: Option<&Allocation>,
    ) {
        self.accounts.refund(holder, standing, allocation);
        if !successor.is_some_and(|successor| successor.occupies_same(allocation)) {
            for pool in pools_of(allocation).iter().filter_map(|id| self.inventory.pools.get(id)) {
                self.effects.helped.merge(Nodes::reached_by(pool));
            }
        }
    }

    /// Replaces the pod's earmarks. An empty list ends them.
    pub fn earmark(&mut self, pod: &PodKey, chosen: Vec<(ClaimKey, Arc<Allocation>)>) {
        for (claim, allocation) in self.claims.earmarks.remove(pod).unwrap_or_default() {
            let again = chosen.iter().find(|(key, _)| *key == claim).map(|(_, next)| next);
            let successor = again.or(self.hold(&claim).map(|hold| &hold.allocation)).cloned();
            self.refund(&claim, Standing::Earmarked, &allocation, successor.as_deref());
        }
        for (claim, allocation) in &chosen {
            self.accounts.charge(claim, Standing::Earmarked, allocation);
        }
        if !chosen.is_empty() {
            self.claims.earmarks.insert(pod.clone(), chosen);
        }
    }

    pub fn earmarks(&self) -> &BTreeMap<PodKey, Vec<(ClaimKey, Arc<Allocation>)>> {
        &self.claims.earmarks
    }

    pub fn claim(&self, key: &ClaimKey) -> Option<&Arc<Claim>> {
        self.claims.by_key.get(key)
    }

    pub fn claims(&self) -> impl Iterator<Item = &Arc<Claim>> {
        self.claims.by_key.values()
    }

    /// The claims that a pod of this name owns or has reserved, whatever its UID.
    pub fn claims_of(&self, pod: &PodKey) -> impl Iterator<Item = &Arc<Claim>> {
        self.claims.by_pod.get(pod).filter_map(|key| self.claim(key))
    }
}
