//! Which claims to fence, and what to do about a fence that fails.
//!
//! A fence that cannot be written is replaced by time: no request outlives [`REQUEST_LIFETIME`] in the
//! API server. Until then, whatever the write could take stays held.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{event::ListedKinds, may_allocate::Permission};
use crate::{
    ledger::{Classes, Hold, Ledger, Pool},
    model::{Alternative, Cause, Claim, ClaimKey, DeviceId, Moment, Reason},
    reconcile::Reply,
    selector::{SelectorSet, Selectors},
};

/// How long a write has to land before it is fenced, unless writes are known to be slow.
pub(super) const FENCE_AFTER: Duration = Duration::from_secs(5);
/// Twice the API server's default request timeout.
pub const REQUEST_LIFETIME: Duration = Duration::from_secs(120);

/// A claim that a takeover could not fence, with all that is needed to tell what it could be given.
pub struct UnfencedClaim {
    claim: Arc<Claim>,
    classes: Arc<Classes>,
    pools: Vec<Arc<Pool>>,
}

impl UnfencedClaim {
    /// Every device that the claim could be given. A selector that fails here counts as passing, as it may elsewhere.
    pub fn devices(&self, selectors: &Selectors) -> BTreeSet<DeviceId> {
        let selector_set = |request: &Alternative| {
            let of_class = self.classes.get(&request.class).into_iter().flat_map(|class| &class.selectors);
            SelectorSet::of(of_class.chain(&request.selectors), selectors)
        };
        let selector_sets: Vec<_> = match &self.claim.spec {
            Ok(spec) => {
                spec.alternatives().filter(|request| !request.admin_access).map(selector_set).collect()
            }
            Err(_) => vec![SelectorSet::of([], selectors)],
        };
        let mut devices = BTreeSet::new();
        for slice in self.pools.iter().flat_map(|pool| &pool.slices) {
            for (index, device) in slice.devices.iter().enumerate() {
                if selector_sets.iter().any(|selector_set| selector_set.passes(slice, index) != Some(false)) {
                    devices.insert(DeviceId { pool: slice.pool.clone(), name: device.name.clone() });
                }
            }
        }
        devices
    }
}

/// The parts of the state that fencing reads and changes.
pub struct Fences<'a> {
    pub(super) ledger: &'a mut Ledger,
    pub(super) permission: &'a mut Permission,
    pub(super) listed: &'a ListedKinds,
}

impl Fences<'_> {
    /// The claims to fence, each at the version that must not be allocated unseen.
    pub fn due(&self, now: Moment) -> Vec<Arc<Claim>> {
        let is_due = |hold: &Hold| self.permission.draining || hold.fence_at.is_some_and(|at| at <= now);
        let overdue = self.ledger.holds().filter(|(claim, hold)| is_due(hold) && !self.is_inherited(claim));
        let listed = self.permission.unfenced().into_iter().flat_map(|(left, _)| left.keys());
        let inherited =
            listed.filter_map(|key| self.ledger.claim(key)).filter(|claim| self.is_inherited(claim));
        overdue
            .map(|(claim, _)| claim)
            .chain(inherited)
            .filter(|_| self.permission.leads(now))
            .cloned()
            .collect()
    }

    /// Whether a takeover waits for the fence of this version.
    fn is_inherited(&self, claim: &Claim) -> bool {
        self.permission.unfenced().is_some_and(|(left, _)| left.get(&claim.key) == Some(&claim.version))
    }

    /// Takes in the reply to our own allocation. Only a certain failure ends its hold.
    pub(super) fn settle_hold(&mut self, claim: &Claim, reply: &Reply, now: Moment) {
        let Some(hold) = self.ledger.hold_mut(claim) else { return };
        match reply {
            Reply::Refused(_) | Reply::Skipped if !hold.admitted => self.ledger.drop_hold(claim),
            Reply::Written(_) | Reply::Conflict => hold.fence_at = Some(now + FENCE_AFTER),
            Reply::Refused(_) | Reply::Skipped => hold.fence_at = Some(hold.since + FENCE_AFTER),
            Reply::Unknown(_) => {
                hold.fence_at = Some(hold.since + FENCE_AFTER);
                hold.since = now;
            }
        }
    }

    /// If a takeover waits for this claim's fence: what it takes to go on without.
    pub fn unfenced_claim(&self, claim: &Arc<Claim>) -> Option<UnfencedClaim> {
        (self.is_inherited(claim) && self.listed.suffice_to_judge()).then(|| UnfencedClaim {
            claim: claim.clone(),
            classes: self.ledger.classes().clone(),
            pools: self.ledger.pools_past_and_present().cloned().collect(),
        })
    }

    /// Lets a takeover go on without the claim's fence, by holding every device that it could be given.
    pub fn keep_back(&mut self, claim: &Claim, devices: BTreeSet<DeviceId>) {
        if let Some((_, since)) = self.permission.unfenced().filter(|_| self.is_inherited(claim)) {
            self.ledger.keep_back(claim, devices, since);
            self.permission.skip_fence(claim);
        }
    }

    /// Notes why the claim's hold stays open. Returns whether that is news.
    pub fn note_failure(&mut self, claim: &Claim, error: &str) -> bool {
        let Some(hold) = self.ledger.hold_mut(claim).filter(|hold| hold.fence_failure.is_none()) else {
            return false;
        };
        hold.fence_failure = Some(error.into());
        self.ledger.touch_claim(&claim.key);
        true
    }

    /// What to tell the pods of a claim whose hold cannot be fenced.
    pub(super) fn failure(&self, claim: &ClaimKey) -> Option<Cause> {
        let error = self.ledger.hold(claim)?.fence_failure.as_ref()?;
        let message = format!(
            "ResourceClaim {} cannot be fenced, so it waits up to {} s for an earlier write to end: {error}",
            claim.name,
            REQUEST_LIFETIME.as_secs()
        );
        Some(Cause::new(Reason::WriteRefused, message))
    }

    /// Whether every write under the claim's hold has ended by now, one way or the other.
    pub fn has_outlived_its_writes(&self, claim: &ClaimKey, now: Moment) -> bool {
        self.ledger
            .hold(claim)
            .is_some_and(|hold| hold.fence_failure.is_some() && now >= hold.since + REQUEST_LIFETIME)
    }

    /// Ends a hold after a live read, sent at `read_at`, has found this same version of the claim.
    pub fn end_outlived_hold(&mut self, claim: &Claim, read_at: Moment) {
        if self.has_outlived_its_writes(&claim.key, read_at) {
            self.ledger.drop_hold(claim);
        }
    }
}
