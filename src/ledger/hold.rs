//! Holds: devices that count as used because a write that allocates them may land.
//!
//! A hold ends when the watch shows another version of its claim, and a *fence* brings that about by
//! changing the claim. Time alone never ends one.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{Ledger, Refusal, Standing};
use crate::model::{AllocatedDevices, Allocation, Claim, ClaimKey, DeviceId, DeviceResult};

/// A point on a monotonic clock, as the time since it started.
pub type Moment = Duration;

#[derive(Clone, Debug)]
pub struct Hold {
    pub allocation: Arc<Allocation>,
    /// When a write under this hold was last sent or admitted.
    pub since: Moment,
    /// The guard has let a write through under this hold, so no reply of ours can end it.
    pub admitted: bool,
    /// None while our own write has yet to be sent or answered.
    pub fence_at: Option<Moment>,
    /// Why the last fence failed.
    pub fence_failure: Option<Arc<str>>,
}

impl Ledger {
    /// Holds all of these allocations or none, each on the exact version of its claim.
    pub fn take_holds(&mut self, wanted: &[(&Claim, &Arc<Allocation>)], now: Moment) -> Result<(), Refusal> {
        self.has_room(wanted)?;
        for &(claim, allocation) in wanted {
            let hold = Hold {
                allocation: allocation.clone(),
                since: now,
                admitted: false,
                fence_at: None,
                fence_failure: None,
            };
            self.insert_hold(&claim.key, hold);
        }
        Ok(())
    }

    fn insert_hold(&mut self, claim: &ClaimKey, hold: Hold) {
        self.accounts.charge(claim, Standing::Held, &hold.allocation);
        self.claims.holds.insert(claim.clone(), hold);
    }

    /// The guard's verdict on a dry run, by anyone, that allocates this version of a claim.
    pub fn would_admit(&self, claim: &Claim, allocation: &Arc<Allocation>) -> Result<(), Refusal> {
        // Repeats would keep a hold that cannot be fenced open for ever.
        let is_repeat =
            |hold: &Hold| hold.allocation.occupies_same(allocation) && hold.fence_failure.is_none();
        match self.has_room(&[(claim, allocation)]) {
            Err(Refusal::AlreadyHeld) if self.hold(&claim.key).is_some_and(is_repeat) => Ok(()),
            verdict => verdict,
        }
    }

    /// The verdict on a real write. One that is admitted is held, and has `patience` to land.
    pub fn admit(
        &mut self,
        claim: &Claim,
        allocation: &Arc<Allocation>,
        now: Moment,
        patience: Duration,
    ) -> Result<(), Refusal> {
        self.would_admit(claim, allocation)?;
        match self.hold_mut(claim) {
            Some(hold) => {
                hold.since = now;
                hold.admitted = true;
            }
            None => {
                let fence_at = Some(now + patience);
                let hold = Hold {
                    allocation: allocation.clone(),
                    since: now,
                    admitted: true,
                    fence_at,
                    fence_failure: None,
                };
                self.insert_hold(&claim.key, hold);
            }
        }
        Ok(())
    }

    /// Holds all of `devices` whole, for a write of which we know only the claim.
    pub fn keep_back(&mut self, claim: &Claim, mut devices: BTreeSet<DeviceId>, since: Moment) {
        if !self.is_current(claim) {
            return;
        }
        let earlier = self.claims.holds.remove(&claim.key);
        devices
            .extend(earlier.iter().flat_map(|hold| hold.allocation.occupying()).map(DeviceResult::device_id));
        let whole = |DeviceId { pool, name }| DeviceResult {
            driver: pool.driver,
            pool: pool.name,
            device: name,
            ..Default::default()
        };
        let devices =
            AllocatedDevices { results: devices.into_iter().map(whole).collect(), config: Vec::new() };
        let mut hold = Hold {
            allocation: Arc::new(Allocation { devices, ..Allocation::default() }),
            since,
            admitted: true,
            fence_at: Some(since),
            fence_failure: None,
        };
        if let Some(earlier) = earlier {
            self.accounts.refund(&claim.key, Standing::Held, &earlier.allocation);
            hold.since = since.max(earlier.since);
        }
        self.insert_hold(&claim.key, hold);
    }

    /// Ends the hold on this version of the claim. The caller knows that no write under it can land.
    pub fn drop_hold(&mut self, claim: &Claim) {
        if self.is_current(claim)
            && let Some(hold) = self.claims.holds.remove(&claim.key)
        {
            self.refund(&claim.key, Standing::Held, &hold.allocation, None);
            self.effects.unlanded.extend(hold.admitted.then(|| claim.key.clone()));
            self.touch_claim(&claim.key);
        }
    }

    pub fn hold(&self, claim: &ClaimKey) -> Option<&Hold> {
        self.claims.holds.get(claim)
    }

    /// The hold on this version of the claim.
    pub fn hold_mut(&mut self, claim: &Claim) -> Option<&mut Hold> {
        self.is_current(claim).then(|| self.claims.holds.get_mut(&claim.key))?
    }

    /// Every open hold, with the version of the claim that it is on.
    pub fn holds(&self) -> impl Iterator<Item = (&Arc<Claim>, &Hold)> {
        self.claims.holds.iter().filter_map(|(key, hold)| Some((self.claim(key)?, hold)))
    }
}
