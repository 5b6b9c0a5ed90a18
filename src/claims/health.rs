//! What has become of devices since they were allocated.

use std::{fmt, sync::Arc};

use crate::{
    ledger::{Ledger, Pool},
    model::{Claim, DeviceId, DeviceResult, NO_EXECUTE, Taint},
    selector::{Selectors, Tainter},
};

/// An allocated device that is not as it should be.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BrokenDevice {
    pub device: DeviceId,
    pub problem: Problem,
}

/// What is wrong with an allocated device.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Problem {
    /// It has left its pool.
    Gone,
    /// The claim does not tolerate this taint.
    Tainted(Taint),
}

impl BrokenDevice {
    /// Whether a pod that joined the claim would be evicted, or would have no device.
    pub fn is_unusable(&self) -> bool {
        match &self.problem {
            Problem::Gone => true,
            Problem::Tainted(taint) => taint.effect == NO_EXECUTE,
        }
    }
}

impl fmt::Display for BrokenDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.problem {
            Problem::Gone => write!(f, "device {} is no longer published by its driver", self.device),
            Problem::Tainted(taint) => write!(f, "device {} has the taint {taint}", self.device),
        }
    }
}

/// Finds the broken devices of any claim in a ledger.
pub struct DeviceHealth<'a> {
    ledger: &'a Ledger,
    tainter: Tainter<'a>,
}

impl<'a> DeviceHealth<'a> {
    /// Judges by the ledger's slices and taint rules.
    pub fn new(ledger: &'a Ledger, selectors: &Selectors) -> Self {
        Self { ledger, tainter: Tainter::new(ledger.taint_rules(), ledger.classes(), selectors) }
    }

    /// The claim's devices that are lost or tainted.
    pub fn broken(&self, claim: &Claim) -> Vec<BrokenDevice> {
        let tainted = published_results(claim)
            .filter_map(|result| tainted(result, self.ledger.pool(&result.pool_id())?, &self.tainter));
        lost(claim, self.ledger).chain(tainted).collect()
    }

    /// Each claim that has a broken device, with all of those.
    pub fn broken_claims(&self) -> impl Iterator<Item = (&'a Arc<Claim>, Vec<BrokenDevice>)> {
        let claims = self.ledger.claims().map(|claim| (claim, self.broken(claim)));
        claims.filter(|(_, broken)| !broken.is_empty())
    }
}

/// The devices of a classic claim are its driver's business, and need be in no slice.
fn published_results(claim: &Claim) -> impl Iterator<Item = &DeviceResult> {
    claim.allocation.iter().filter(|_| !claim.is_classic()).flat_map(|allocation| allocation.results())
}

pub(super) fn lost(claim: &Claim, ledger: &Ledger) -> impl Iterator<Item = BrokenDevice> {
    let gone = published_results(claim).filter(|result| ledger.has_lost(result));
    gone.map(|result| BrokenDevice { device: result.device_id(), problem: Problem::Gone })
}

/// With the worst of its taints.
pub(super) fn tainted(result: &DeviceResult, pool: &Pool, tainter: &Tainter) -> Option<BrokenDevice> {
    let (slice, device) = pool.listing(&result.device)?;
    let blocking = tainter.taints(slice, device).filter(|taint| taint.blocks(&result.tolerations));
    let worst = blocking.min_by_key(|taint| taint.effect != NO_EXECUTE)?;
    Some(BrokenDevice { device: result.device_id(), problem: Problem::Tainted(worst.clone()) })
}
