//! Whether allocations fit beside those that are stored or held. The guard and the decider both ask.

use std::{collections::BTreeSet, sync::Arc};

use super::{Ledger, Overdraft, Pool, Standing, Use, usage::pools_of};
use crate::model::{Allocation, Claim, ClaimKey, DeviceId, DeviceResult, PoolId};

/// Why no hold was taken.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HoldRefusal {
    #[error("the claim has changed meanwhile")]
    Stale,
    #[error("another allocation of the claim is under way")]
    AlreadyHeld,
    #[error("with this allocation, {0}")]
    NoRoom(Box<Overdraft>),
    #[error("devices of pool {0} are saved for a pod that waits for them")]
    Saved(PoolId),
    #[error(
        "the ResourceSlices of device {0} are not all published, so its capacity and counters are unknown"
    )]
    SliceMissing(Box<DeviceId>),
}

fn is_taken(used: &Use) -> bool {
    used.standing <= Standing::Held
}

impl Ledger {
    /// Whether these allocations could all be held now.
    pub fn has_room(&self, wanted: &[(&Claim, &Arc<Allocation>)]) -> Result<(), HoldRefusal> {
        for (claim, _) in wanted {
            if !self.is_current(claim) {
                return Err(HoldRefusal::Stale);
            }
            if self.hold(&claim.key).is_some() {
                return Err(HoldRefusal::AlreadyHeld);
            }
        }
        let open: Vec<_> = wanted.iter().flat_map(|(claim, _)| self.nominations_open_to(claim)).collect();
        let wanted: Vec<_> = wanted.iter().map(|(claim, allocation)| (&claim.key, &***allocation)).collect();
        self.has_room_beside(&wanted, &open)
    }

    /// Whether a placeholder of the nomination could be given these devices now.
    pub fn could_save(&self, nomination: &ClaimKey, allocation: &Allocation) -> bool {
        self.has_room_beside(&[(nomination, allocation)], std::slice::from_ref(nomination)).is_ok()
    }

    /// Whether some claim has all of the device. That is quicker to tell than whether there is room on it.
    pub fn is_taken_whole(&self, result: &DeviceResult) -> bool {
        let uses = self.accounts.usage(&result.pool_id()).of(&result.device);
        uses.iter().any(|used| is_taken(used) && used.share.is_none())
    }

    /// `open` has the nominations whose devices may be taken.
    fn has_room_beside(
        &self,
        wanted: &[(&ClaimKey, &Allocation)],
        open: &[ClaimKey],
    ) -> Result<(), HoldRefusal> {
        let pools: BTreeSet<_> = wanted.iter().flat_map(|(_, allocation)| pools_of(allocation)).collect();
        let is_saved = |used: &Use| used.standing == Standing::Saved && !open.contains(&used.holder);
        for id in pools {
            self.pool_has_room(&id, wanted)?;
            let pool = self.pool(&id).map(Arc::as_ref);
            if self.accounts.usage(&id).all().any(is_saved)
                && self.accounts.refusal(&id, pool, wanted, |used| is_taken(used) || is_saved(used)).is_some()
            {
                return Err(HoldRefusal::Saved(id));
            }
        }
        Ok(())
    }

    /// Whether the cache has this very version of the claim, without an allocation.
    pub(super) fn is_current(&self, claim: &Claim) -> bool {
        self.claim(&claim.key).is_some_and(|cached| {
            (&cached.uid, cached.version) == (&claim.uid, claim.version) && cached.allocation.is_none()
        })
    }

    /// While a driver republishes a pool, what it last had counts as well as what it has.
    fn pool_has_room(&self, id: &PoolId, wanted: &[(&ClaimKey, &Allocation)]) -> Result<(), HoldRefusal> {
        let current = self.pool(id).map(Arc::as_ref);
        let last = self.inventory.last_complete.get(id).map(|last| &*last.pool);
        let overdraft = self.accounts.refusal(id, current, wanted, is_taken);
        if let Some(overdraft) =
            overdraft.or_else(|| self.accounts.refusal(id, Some(last?), wanted, is_taken))
        {
            return Err(HoldRefusal::NoRoom(overdraft.into()));
        }
        // We allocate nothing from such a pool, so nobody races with us there.
        if current.is_some_and(Pool::has_unreadable_slice) {
            return Ok(());
        }
        let in_use = || self.accounts.at_least(id, Standing::Held);
        let lists = |pool: &Pool, result: &DeviceResult| {
            pool.device(&result.device).is_some_and(|device| device.consumes.is_empty() || pool.is_complete())
        };
        let lists_all_in_use = |pool: &Pool| in_use().iter().all(|(device, _)| pool.device(device).is_some());
        // Without its slice a partition looks like a whole device, which is safe only in an unused pool.
        let was_judged = |result: &DeviceResult| {
            current.is_some_and(|pool| lists(pool, result))
                || last.is_some_and(|pool| lists(pool, result) && lists_all_in_use(pool))
                || (result.share_id.is_none() && in_use().is_empty())
        };
        let mut results = wanted.iter().flat_map(|(_, allocation)| allocation.occupying());
        match results.find(|result| result.pool_id() == *id && !was_judged(result)) {
            Some(result) => Err(HoldRefusal::SliceMissing(result.device_id().into())),
            None => Ok(()),
        }
    }
}
