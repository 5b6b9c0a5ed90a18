//! When holds may be taken.
//!
//! A lease is not a fence: a write of the last leader, or of our own earlier process, may still land
//! after we have started. So a *takeover* lists the claims afresh, and changes the version of every one
//! that such a write could allocate. From then on the guard can judge others' writes. Our own also
//! wait until it is known that the guard is in force, or is not needed.

use std::collections::{BTreeMap, BTreeSet};

use super::State;
use crate::{
    ledger::Ledger,
    model::{Cause, Claim, ClaimKey, Kind, Moment, Version},
    plan::queue::Work,
};

/// The claims that a write under way could allocate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum FenceScope {
    /// Enough where every allocator adds the finalizer first, as claimant and kube-scheduler do.
    #[default]
    WithFinalizer,
    EveryUnallocated,
}

/// All that must be true before a hold is taken: the Lease, the takeover, the watch and the guard.
#[derive(Debug, Default)]
pub(super) struct Permission {
    phase: Phase,
    scope: FenceScope,
    lease_until: Moment,
    /// Claims are being listed, or their watch has broken off.
    claims_stale: bool,
    allocating: bool,
    /// Every open hold is to end, and no new one is taken.
    pub draining: bool,
    /// What pods that need an allocation are told while we make none.
    pub suspension: Option<Cause>,
    /// Woken when we may allocate again.
    pub held_up: BTreeSet<Work>,
}

#[derive(Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    NotTakenOver,
    /// Waits for a list of claims that was asked for after this phase began.
    Listing {
        asked: bool,
    },
    Fencing {
        left: BTreeMap<ClaimKey, Version>,
        since: Moment,
    },
    Fenced,
}

/// Whether a write of claimant's that is under way could allocate the claim.
pub(super) fn may_be_in_allocation(claim: &Claim) -> bool {
    claim.allocation.is_none() && claim.has_finalizer()
}

impl FenceScope {
    fn covers(self, claim: &Claim) -> bool {
        match self {
            Self::WithFinalizer => may_be_in_allocation(claim),
            Self::EveryUnallocated => claim.allocation.is_none() && !claim.is_classic(),
        }
    }
}

impl Permission {
    pub fn leads(&self, now: Moment) -> bool {
        now < self.lease_until
    }

    pub fn is_fenced(&self) -> bool {
        self.phase == Phase::Fenced
    }

    /// Whether the ledger has every allocation that is stored or may yet be.
    pub fn is_ledger_complete(&self, now: Moment) -> bool {
        self.is_fenced() && !self.claims_stale && self.leads(now)
    }

    pub fn may_allocate(&self, now: Moment) -> bool {
        self.is_ledger_complete(now) && self.allocating && !self.draining
    }

    /// The claims that a takeover has yet to fence, and when it listed them.
    pub fn unfenced(&self) -> Option<(&BTreeMap<ClaimKey, Version>, Moment)> {
        match &self.phase {
            Phase::Fencing { left, since } => Some((left, *since)),
            _ => None,
        }
    }

    /// A hold now stands in for the claim's fence.
    pub fn excuse(&mut self, claim: &Claim) {
        if let Phase::Fencing { left, .. } = &mut self.phase {
            left.remove(&claim.key);
        }
    }

    pub fn set_stale(&mut self, kind: Kind, stale: bool) {
        if kind == Kind::Claim {
            self.claims_stale = stale;
        }
    }

    pub fn listing(&mut self, kind: Kind) {
        self.set_stale(kind, true);
        if let (Kind::Claim, Phase::Listing { asked }) = (kind, &mut self.phase) {
            *asked = true;
        }
    }

    pub fn listed(&mut self, kind: Kind, ledger: &Ledger, now: Moment) {
        self.set_stale(kind, false);
        if kind == Kind::Claim && self.phase == (Phase::Listing { asked: true }) {
            let exposed = ledger.claims().filter(|claim| self.scope.covers(claim));
            let left = exposed.map(|claim| (claim.key.clone(), claim.version)).collect();
            self.phase = Phase::Fencing { left, since: now };
        }
    }

    /// What we knew of the kind cannot be trusted. Its watch lists again by itself.
    pub fn distrust(&mut self, kind: Kind) {
        self.set_stale(kind, true);
        if kind == Kind::Claim && self.phase != Phase::NotTakenOver {
            self.phase = Phase::Listing { asked: false };
        }
    }
}

impl State {
    /// We lead until then. A time in the past steps down.
    pub fn lead_until(&mut self, until: Moment, now: Moment) {
        if !self.permission.leads(now) && now < until {
            self.outbox.overlaps.extend(self.ledger.overlaps().cloned());
        }
        self.permission.lease_until = until;
    }

    pub fn leads(&self, now: Moment) -> bool {
        self.permission.leads(now)
    }

    /// Lists and fences. No hold is taken meanwhile.
    pub fn take_over(&mut self, scope: FenceScope) {
        let is_under_way = matches!(self.permission.phase, Phase::Listing { .. } | Phase::Fencing { .. });
        self.permission.scope = if is_under_way { scope.max(self.permission.scope) } else { scope };
        self.permission.phase = Phase::Listing { asked: false };
        self.outbox.relist_claims = true;
    }

    /// Lets us allocate once the takeover is through.
    pub fn start_allocating(&mut self) {
        self.permission.allocating = true;
        self.set_suspension(None);
        self.wake_held_up();
    }

    /// The guard goes on judging others' writes.
    pub fn stop_allocating(&mut self) {
        self.permission.allocating = false;
    }

    /// Whether we allocate, but for the moments in which the watch on claims catches up.
    pub fn is_allocating(&self, now: Moment) -> bool {
        self.permission.allocating && self.permission.is_fenced() && self.permission.leads(now)
    }

    /// While draining, every hold is fenced at once and none is taken.
    pub fn set_draining(&mut self, draining: bool) {
        self.permission.draining = draining;
    }

    /// Whether no write that we sent or admitted, or that an earlier leader did, can still land.
    pub fn is_drained(&self, now: Moment) -> bool {
        self.permission.is_ledger_complete(now) && self.ledger.holds().next().is_none()
    }

    /// What pods that need an allocation are told until we start allocating.
    pub fn set_suspension(&mut self, suspension: Option<Cause>) {
        if self.permission.suspension != suspension {
            self.permission.suspension = suspension;
            self.wake_every_pod();
        }
    }

    fn wake_held_up(&mut self) {
        let held_up = std::mem::take(&mut self.permission.held_up);
        self.wake_all(held_up);
    }

    pub(super) fn advance_takeover(&mut self, now: Moment) {
        if let Phase::Fencing { left, .. } = &mut self.permission.phase {
            let is_open = |key: &ClaimKey, version: &Version| {
                self.ledger.claim(key).is_some_and(|claim| claim.version == *version)
            };
            // One that is still open is enough to tell, which keeps a long takeover linear.
            while left.first_key_value().is_some_and(|(key, version)| !is_open(key, version)) {
                left.pop_first();
            }
            if left.is_empty() {
                self.permission.phase = Phase::Fenced;
                self.wake_every_pod();
            }
        }
        if self.permission.may_allocate(now) {
            self.wake_held_up();
        }
    }
}
