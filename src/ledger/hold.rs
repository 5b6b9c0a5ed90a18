//! Holds: devices that count as used because a write that allocates them may land.
//!
//! A hold never expires. It ends when the watch shows another version of its claim, and a *fence*
//! brings that about by changing the claim.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{Ledger, Overdraft, Standing, accounts::pools_of};
use crate::model::{Allocation, Claim, ClaimKey};

/// A point on a monotonic clock, as the time since it started.
pub type Moment = Duration;

#[derive(Clone, Debug)]
pub struct Hold {
    pub allocation: Arc<Allocation>,
    pub since: Moment,
    /// The guard has let a write through under this hold, so no reply of ours can end it.
    pub admitted: bool,
}

/// Why no hold was taken.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the claim has changed meanwhile")]
    Stale,
    #[error("another allocation of the claim is under way")]
    AlreadyHeld,
    #[error("with this allocation, {0}")]
    NoRoom(Box<Overdraft>),
}

impl Ledger {
    /// Whether these allocations could all be held now.
    pub fn has_room(&self, wanted: &[(&Claim, &Arc<Allocation>)]) -> Result<(), Refusal> {
        for (claim, _) in wanted {
            let current = |cached: &Arc<Claim>| cached.uid == claim.uid && cached.version == claim.version;
            if !self.claim(&claim.key).is_some_and(|cached| current(cached) && cached.allocation.is_none()) {
                return Err(Refusal::Stale);
            }
            if self.hold(&claim.key).is_some() {
                return Err(Refusal::AlreadyHeld);
            }
        }
        let wanted: Vec<_> = wanted.iter().map(|(claim, allocation)| (&claim.key, &***allocation)).collect();
        let pools: BTreeSet<_> = wanted.iter().flat_map(|(_, allocation)| pools_of(allocation)).collect();
        let refusal = |id| self.accounts.refusal(id, self.pool(id).map(Arc::as_ref), &wanted);
        pools.iter().find_map(refusal).map_or(Ok(()), |overdraft| Err(Refusal::NoRoom(overdraft.into())))
    }

    /// Holds all of these allocations or none, each on the exact version of its claim.
    pub fn take_holds(&mut self, wanted: &[(&Claim, &Arc<Allocation>)], now: Moment) -> Result<(), Refusal> {
        self.has_room(wanted)?;
        for &(claim, allocation) in wanted {
            self.accounts.charge(&claim.key, Standing::Held, allocation);
            let hold = Hold { allocation: allocation.clone(), since: now, admitted: false };
            self.claims.holds.insert(claim.key.clone(), hold);
        }
        Ok(())
    }

    /// The guard's verdict on a write, by anyone, that allocates this version of a claim.
    /// Unless it is a dry run, an admitted write is held.
    pub fn admit(
        &mut self,
        claim: &Claim,
        allocation: &Arc<Allocation>,
        dry_run: bool,
        now: Moment,
    ) -> Result<(), Refusal> {
        let wanted = [(claim, allocation)];
        let repeated = self.hold(&claim.key).is_some_and(|hold| hold.allocation.occupies_same(allocation));
        match if dry_run { self.has_room(&wanted) } else { self.take_holds(&wanted, now) } {
            Err(Refusal::AlreadyHeld) if repeated => {}
            verdict => verdict?,
        }
        if !dry_run && let Some(hold) = self.claims.holds.get_mut(&claim.key) {
            hold.admitted = true;
        }
        Ok(())
    }

    /// Ends the hold on this version of the claim, after its write was refused for certain.
    pub fn drop_refused_hold(&mut self, claim: &Claim) {
        let current = self.claim(&claim.key).is_some_and(|cached| cached.version == claim.version);
        if current
            && self.hold(&claim.key).is_some_and(|hold| !hold.admitted)
            && let Some(hold) = self.claims.holds.remove(&claim.key)
        {
            self.refund(&claim.key, Standing::Held, &hold.allocation, None);
            self.touch_claim(&claim.key);
        }
    }

    pub fn hold(&self, claim: &ClaimKey) -> Option<&Hold> {
        self.claims.holds.get(claim)
    }

    /// Every open hold, with the version of the claim that it is on.
    pub fn holds(&self) -> impl Iterator<Item = (&Arc<Claim>, &Hold)> {
        self.claims.holds.iter().filter_map(|(key, hold)| Some((self.claim(key)?, hold)))
    }
}
