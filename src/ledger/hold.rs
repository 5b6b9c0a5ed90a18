//! Holds: devices that count as used because a write that allocates them may land.
//!
//! A hold ends when the watch shows another version of its claim, and a *fence* brings that about by
//! changing the claim. Time alone never ends one.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{
    Hold, HoldRefusal, Ledger,
    pending::{Pending, PendingKey},
};
use crate::model::{Allocation, Claim, ClaimKey, DeviceId, DeviceResult, Moment};

impl Hold {
    /// A hold that begins with a time for its fence is for somebody else's write, which counts as admitted.
    fn new(allocation: Arc<Allocation>, since: Moment, fence_at: Option<Moment>) -> Self {
        Self { allocation, since, admitted: fence_at.is_some(), fence_at, fence_failure: None }
    }
}

impl Ledger {
    /// Holds all of these allocations or none, each on the exact version of its claim.
    pub fn take_holds(
        &mut self,
        wanted: &[(&Claim, &Arc<Allocation>)],
        now: Moment,
    ) -> Result<(), HoldRefusal> {
        self.has_room(wanted)?;
        for &(claim, allocation) in wanted {
            self.insert_hold(&claim.key, Hold::new(allocation.clone(), now, None));
        }
        Ok(())
    }

    fn insert_hold(&mut self, claim: &ClaimKey, hold: Hold) {
        self.set_pending(PendingKey::Hold(claim.clone()), Some(Pending::Hold(hold)));
    }

    /// The guard's verdict on a dry run, by anyone, that allocates this version of a claim.
    pub fn would_admit(&self, claim: &Claim, allocation: &Arc<Allocation>) -> Result<(), HoldRefusal> {
        // Repeats would keep a hold that cannot be fenced open for ever.
        let is_repeat =
            |hold: &Hold| hold.allocation.occupies_same(allocation) && hold.fence_failure.is_none();
        match self.has_room(&[(claim, allocation)]) {
            Err(HoldRefusal::AlreadyHeld) if self.hold(&claim.key).is_some_and(is_repeat) => Ok(()),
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
    ) -> Result<(), HoldRefusal> {
        self.would_admit(claim, allocation)?;
        match self.hold_mut(claim) {
            Some(hold) => {
                hold.since = now;
                hold.admitted = true;
            }
            None => self.insert_hold(&claim.key, Hold::new(allocation.clone(), now, Some(now + patience))),
        }
        Ok(())
    }

    /// Holds all of `devices` whole, for a write of which we know only the claim.
    pub fn keep_back(&mut self, claim: &Claim, mut devices: BTreeSet<DeviceId>, since: Moment) {
        if !self.is_current(claim) {
            return;
        }
        let earlier = self.hold(&claim.key);
        devices
            .extend(earlier.iter().flat_map(|hold| hold.allocation.occupying()).map(DeviceResult::device_id));
        let whole = |DeviceId { pool, name }| DeviceResult {
            driver: pool.driver,
            pool: pool.name,
            device: name,
            ..Default::default()
        };
        let allocation = Arc::new(Allocation::of(devices.into_iter().map(whole).collect()));
        let last_write = earlier.map_or(since, |earlier| since.max(earlier.since));
        self.insert_hold(&claim.key, Hold::new(allocation, last_write, Some(since)));
    }

    /// Ends the hold on this version of the claim. The caller knows that no write under it can land.
    pub fn drop_hold(&mut self, claim: &Claim) {
        if self.is_current(claim)
            && let Some(hold) = self.remove_hold(&claim.key)
        {
            self.effects.unlanded.extend(hold.admitted.then(|| claim.key.clone()));
            self.touch_claim(&claim.key);
        }
    }

    /// Ends the claim's hold, whichever version it is on, and returns it.
    pub(super) fn remove_hold(&mut self, claim: &ClaimKey) -> Option<Hold> {
        match self.set_pending(PendingKey::Hold(claim.clone()), None)? {
            Pending::Hold(hold) => Some(hold),
            _ => None,
        }
    }
}
