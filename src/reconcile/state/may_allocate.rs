//! When holds may be taken.
//!
//! A lease is not a fence: a write of the last leader, or of our own earlier process, may still land
//! after we have started. So a *takeover* lists the claims afresh, and changes the version of every one
//! that such a write could allocate. From then on the guard can judge others' writes. Our own also
//! wait until it is known that the guard is in force, or is not needed.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    ledger::Ledger,
    model::{Cause, Claim, ClaimKey, Kind, Moment, Version},
    reconcile::queue::Work,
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
pub struct Permission {
    takeover: Takeover,
    scope: FenceScope,
    lease_until: Moment,
    /// Claims are being listed, or their watch has broken off.
    claims_stale: bool,
    allocating: bool,
    /// Every open hold is to end, and no new one is taken.
    pub(super) draining: bool,
    /// What pods that need an allocation are told while we make none.
    pub(super) suspension: Option<Cause>,
    /// Woken when we may allocate again.
    pub(super) held_up: BTreeSet<Work>,
    /// The watch on claims must start over with a list. The shell takes this back.
    pub must_relist_claims: bool,
    changes: PermissionChanges,
}

/// What has happened since the last [`Permission::advance`].
#[derive(Debug, Default)]
pub(super) struct PermissionChanges {
    pub woken: BTreeSet<Work>,
    pub concern_every_pod: bool,
    pub began_to_lead: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
enum Takeover {
    /// This replica has not come to lead.
    #[default]
    NotBegun,
    /// Waits for a list of claims that was asked for after the takeover began.
    Listing { asked: bool },
    /// An earlier leader's write could still land on these versions.
    Fencing { left: BTreeMap<ClaimKey, Version>, since: Moment },
    /// None can any more.
    Fenced,
}

impl FenceScope {
    /// Also a saver's nomination, which such a write could move to devices that nobody has kept since.
    fn covers(self, claim: &Claim) -> bool {
        let nomination = claim.placeholder().and_then(|placeholder| placeholder.nomination.as_ref());
        match self {
            _ if nomination.is_some_and(|it| it.saves_up() && it.reservation.is_none()) => true,
            Self::WithFinalizer => claim.may_be_in_allocation(),
            Self::EveryUnallocated => claim.allocation.is_none() && !claim.is_classic(),
        }
    }
}

impl Permission {
    /// Whether our term on the Lease is still running.
    pub fn leads(&self, now: Moment) -> bool {
        now < self.lease_until
    }

    /// Whether the takeover has ended, so that no earlier leader's write can land unseen.
    pub(super) fn is_fenced(&self) -> bool {
        self.takeover == Takeover::Fenced
    }

    /// Whether the ledger has every allocation that is stored or may yet be.
    pub(super) fn is_ledger_complete(&self, now: Moment) -> bool {
        self.is_fenced() && !self.claims_stale && self.leads(now)
    }

    /// Whether a hold may be taken for a write of our own.
    pub(super) fn may_allocate(&self, now: Moment) -> bool {
        self.is_ledger_complete(now) && self.allocating && !self.draining
    }

    /// The claims that a takeover has yet to fence, and when it listed them.
    pub(super) fn unfenced(&self) -> Option<(&BTreeMap<ClaimKey, Version>, Moment)> {
        match &self.takeover {
            Takeover::Fencing { left, since } => Some((left, *since)),
            _ => None,
        }
    }

    /// Stops waiting for the claim's fence, since a hold now stands in for it.
    pub(super) fn skip_fence(&mut self, claim: &Claim) {
        if let Takeover::Fencing { left, .. } = &mut self.takeover {
            left.remove(&claim.key);
        }
    }

    /// Notes whether the watch on this kind is behind. Only that on claims matters.
    pub(super) fn set_stale(&mut self, kind: Kind, stale: bool) {
        if kind == Kind::Claim {
            self.claims_stale = stale;
        }
    }

    /// Notes that a list of this kind is about to be asked for.
    pub(super) fn listing(&mut self, kind: Kind) {
        self.set_stale(kind, true);
        if let (Kind::Claim, Takeover::Listing { asked }) = (kind, &mut self.takeover) {
            *asked = true;
        }
    }

    /// Notes that a list has ended. If a takeover was waiting for it, fencing begins.
    pub(super) fn listed(&mut self, kind: Kind, ledger: &Ledger, now: Moment) {
        self.set_stale(kind, false);
        if kind == Kind::Claim && self.takeover == (Takeover::Listing { asked: true }) {
            let exposed = ledger.claims().filter(|claim| self.scope.covers(claim));
            let left = exposed.map(|claim| (claim.key.clone(), claim.version)).collect();
            self.takeover = Takeover::Fencing { left, since: now };
        }
    }

    /// What we knew of the kind cannot be trusted. Its watch lists again by itself.
    pub(super) fn distrust(&mut self, kind: Kind) {
        self.set_stale(kind, true);
        if kind == Kind::Claim && self.takeover != Takeover::NotBegun {
            self.takeover = Takeover::Listing { asked: false };
        }
    }

    /// We lead until then. A time in the past steps down.
    pub fn lead_until(&mut self, until: Moment, now: Moment) {
        self.changes.began_to_lead |= !self.leads(now) && now < until;
        self.lease_until = until;
    }

    /// Begins a takeover, which lists the claims and fences them. No hold is taken meanwhile.
    pub fn take_over(&mut self, scope: FenceScope) {
        let is_under_way = matches!(self.takeover, Takeover::Listing { .. } | Takeover::Fencing { .. });
        self.scope = if is_under_way { scope.max(self.scope) } else { scope };
        self.takeover = Takeover::Listing { asked: false };
        self.must_relist_claims = true;
    }

    /// That of a leader that has had no predecessor, and will have no successor.
    pub(super) fn for_good() -> Self {
        Self { takeover: Takeover::Fenced, lease_until: Moment::MAX, allocating: true, ..Self::default() }
    }

    /// Lets us allocate once the takeover is through.
    pub fn start_allocating(&mut self) {
        self.allocating = true;
        self.set_suspension(None);
    }

    /// Stops our own allocations. The guard goes on judging others' writes.
    pub fn stop_allocating(&mut self) {
        self.allocating = false;
    }

    /// Whether we allocate, but for the moments in which the watch on claims catches up.
    pub fn is_allocating(&self, now: Moment) -> bool {
        self.allocating && self.is_fenced() && self.leads(now)
    }

    /// While draining, every hold is fenced at once and none is taken.
    pub fn set_draining(&mut self, draining: bool) {
        self.draining = draining;
    }

    /// Whether no write that we sent or admitted, or that an earlier leader did, can still land.
    pub fn is_drained(&self, ledger: &Ledger, now: Moment) -> bool {
        self.is_ledger_complete(now) && ledger.holds().next().is_none()
    }

    /// What pods that need an allocation are told until we start allocating.
    pub fn set_suspension(&mut self, suspension: Option<Cause>) {
        self.changes.concern_every_pod |= self.suspension != suspension;
        self.suspension = suspension;
    }

    /// Ends the takeover once the ledger shows every fence.
    pub(super) fn advance(&mut self, ledger: &Ledger, now: Moment) -> PermissionChanges {
        if let Takeover::Fencing { left, .. } = &mut self.takeover {
            let is_open = |key: &ClaimKey, version: &Version| {
                ledger.claim(key).is_some_and(|claim| claim.version == *version)
            };
            // One that is still open is enough to tell, which keeps a long takeover linear.
            while left.first_key_value().is_some_and(|(key, version)| !is_open(key, version)) {
                left.pop_first();
            }
            if left.is_empty() {
                self.takeover = Takeover::Fenced;
                self.changes.concern_every_pod = true;
            }
        }
        if self.may_allocate(now) {
            self.changes.woken = std::mem::take(&mut self.held_up);
        }
        std::mem::take(&mut self.changes)
    }
}
