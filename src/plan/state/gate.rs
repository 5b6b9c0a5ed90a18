//! When holds may be taken.
//!
//! A lease is not a fence: a write of the last leader, or of our own earlier process, may still land
//! after we have started. So before the gate opens we list the claims afresh, and change the version
//! of every one that such a write could allocate.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::State;
use crate::{
    ledger::{Kind, Ledger, Moment},
    model::{Cause, Claim, ClaimKey, Version},
};

/// How long a hold stays open before it is fenced.
const FENCE_AFTER: Duration = Duration::from_secs(5);
/// No request outlives this in the API server, so it stands in for a fence that is refused.
const REQUEST_LIFETIME: Duration = Duration::from_secs(120);

#[derive(Debug, Default)]
pub(super) struct Gate {
    phase: Phase,
    lease_until: Moment,
    relisting: bool,
    /// What waiting pods are told while the gate is shut.
    pub embargo: Option<Cause>,
}

#[derive(Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Shut,
    /// Waits for a list of claims that was asked for after this phase began.
    Listing {
        asked: bool,
        then_fence: bool,
    },
    Fencing {
        left: BTreeMap<ClaimKey, Version>,
        since: Moment,
    },
    Open,
}

/// Whether a write that is under way could allocate the claim.
pub(super) fn is_exposed(claim: &Claim) -> bool {
    claim.allocation.is_none() && claim.has_finalizer()
}

impl Gate {
    pub fn leads(&self, now: Moment) -> bool {
        now < self.lease_until
    }

    pub fn is_fenced(&self) -> bool {
        self.phase == Phase::Open
    }

    pub fn is_open(&self, now: Moment) -> bool {
        self.is_fenced() && !self.relisting && self.leads(now)
    }

    pub fn listing(&mut self, kind: Kind) {
        if kind == Kind::Claim {
            self.relisting = true;
            if let Phase::Listing { asked, .. } = &mut self.phase {
                *asked = true;
            }
        }
    }

    pub fn listed(&mut self, kind: Kind, ledger: &Ledger, now: Moment) {
        if kind == Kind::Claim {
            self.relisting = false;
            if let Phase::Listing { asked: true, then_fence } = self.phase {
                let exposed = ledger.claims().filter(|claim| then_fence && is_exposed(claim));
                self.phase = Phase::Fencing {
                    left: exposed.map(|c| (c.key.clone(), c.version)).collect(),
                    since: now,
                };
            }
        }
    }
}

impl State {
    /// We lead until then. A time in the past steps down.
    pub fn lead_until(&mut self, until: Moment, now: Moment) {
        let takes_over = !self.gate.leads(now) && now < until;
        self.gate.lease_until = until;
        if takes_over {
            self.outbox.overlaps.extend(self.ledger.overlaps().cloned());
        }
    }

    pub fn leads(&self, now: Moment) -> bool {
        self.gate.leads(now)
    }

    /// Lists and fences, and then lets holds be taken. Call it on taking over, once the guard, if
    /// there is one, is known to be in force.
    pub fn open_gate(&mut self) {
        (self.gate.phase, self.gate.embargo) = (Phase::Listing { asked: false, then_fence: true }, None);
        self.outbox.relist_claims = true;
    }

    /// No holds are taken until [`Self::open_gate`]. Pods that need one are told the `embargo`.
    pub fn shut_gate(&mut self, embargo: Option<Cause>) {
        self.gate.phase = Phase::Shut;
        if self.gate.embargo != embargo {
            self.gate.embargo = embargo;
            self.wake_every_pod();
        }
    }

    pub(super) fn advance_gate(&mut self, now: Moment) {
        let Phase::Fencing { left, since } = &mut self.gate.phase else { return };
        left.retain(|key, version| self.ledger.claim(key).is_some_and(|claim| claim.version == *version));
        if left.is_empty() {
            self.gate.phase = Phase::Open;
            self.wake_every_pod();
        } else if now >= *since + REQUEST_LIFETIME {
            // Whatever could land has landed, but the watch need not have shown it.
            self.gate.phase = Phase::Listing { asked: false, then_fence: false };
            self.outbox.relist_claims = true;
        }
    }

    /// The claims to fence, each at the version that must not be allocated unseen.
    pub fn fences_due(&self, now: Moment) -> Vec<Arc<Claim>> {
        let overdue =
            self.ledger.holds().filter(|(_, hold)| now >= hold.since + FENCE_AFTER).map(|(claim, _)| claim);
        let inherited = match &self.gate.phase {
            Phase::Fencing { left, .. } => Some(left.keys().filter_map(|key| self.ledger.claim(key))),
            _ => None,
        };
        overdue.chain(inherited.into_iter().flatten()).filter(|_| self.gate.leads(now)).cloned().collect()
    }
}
