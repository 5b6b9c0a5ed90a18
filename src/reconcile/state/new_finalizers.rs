//! Finalizers that somebody has only just put on a claim of their own.
//!
//! An allocator adds the finalizer first and allocates next, and no pod need name the claim yet.
//! Sweeping it in between would leave an allocation that nobody may release.

use std::{collections::BTreeMap, time::Duration};

use crate::model::{Claim, ClaimKey, Moment};

const GRACE: Duration = Duration::from_secs(10);

/// Until when each claim's new finalizer is left alone.
#[derive(Debug, Default)]
pub(super) struct NewFinalizers(BTreeMap<ClaimKey, Moment>);

impl NewFinalizers {
    /// Starts or ends the claim's grace period, given its cached and its new version.
    pub fn saw(&mut self, old: Option<&Claim>, new: &Claim, now: Moment) {
        if !new.may_be_in_allocation() || new.deleting || new.any_owner().is_some() {
            self.0.remove(&new.key);
        } else if old.is_none_or(|old| !old.has_finalizer()) {
            self.0.insert(new.key.clone(), now + GRACE);
        }
    }

    /// Until when the claim's finalizer is left alone.
    pub fn grace(&self, claim: &ClaimKey, now: Moment) -> Option<Moment> {
        self.0.get(claim).copied().filter(|until| now < *until)
    }

    /// Forgets the grace periods that have ended.
    pub fn prune(&mut self, now: Moment) {
        self.0.retain(|_, until| now < *until);
    }
}
