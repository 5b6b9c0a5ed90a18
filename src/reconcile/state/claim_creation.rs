//! Whether claimant creates claims from templates, or leaves that to kube-controller-manager, the *stock controller*.
//!
//! The stock controller decides from its cache and then waits in a rate limiter, so no delay of ours avoids a second
//! claim. Either its claims get our names, and `AlreadyExists` is the lock, or we leave creation to it for as long as it
//! makes any claims. Even with our names it goes first while it keeps up, because it warns the pod of every race that it loses.

use std::time::Duration;

use super::Creation;
use crate::{
    model::{Claim, Moment, Purpose, generated_claim_name},
    reconcile::{quota::WaitingClaims, step::Creator},
};

/// It counts as absent when a pod has waited this long and it has made no claim for anyone.
const SILENCE: Duration = Duration::from_secs(10);

/// With our names, it has fallen behind when a pod has waited this long.
pub(super) const HEAD_START: Duration = Duration::from_secs(1);
/// It counts as behind until we have had no claim to create for this long.
const LULL: Duration = Duration::from_millis(300);

/// What has been seen of the stock controller.
#[derive(Debug, Default)]
pub struct ClaimCreation {
    behind_until: Moment,
    names_fixed: bool,
    /// Who creates claims has changed, so every pod must be looked at again.
    changed: bool,
    absent: bool,
    last_made: Moment,
}

impl ClaimCreation {
    /// Takes a new claim whose name is not ours as a sign that the stock controller runs.
    pub(super) fn saw_new(&mut self, claim: &Claim, now: Moment) {
        if let (Purpose::Entry(entry), Some(owner)) = (&claim.purpose, claim.any_owner())
            && claim.key.name != generated_claim_name(&owner.name, entry, &owner.uid)
        {
            self.absent = false;
            self.last_made = now;
        }
    }

    /// When the stock controller counts as absent, for a pod that has waited `since` then.
    pub(super) fn deadline(&self, since: Moment) -> Moment {
        since.max(self.last_made) + SILENCE
    }

    fn note_wait(&mut self, since: Moment, now: Moment) {
        if !self.absent && now >= self.deadline(since) {
            self.absent = true;
            self.changed = true;
        }
    }

    /// Says whether the naming webhook gives the stock controller's claims our names.
    pub fn set_names_fixed(&mut self, fixed: bool) {
        self.changed |= std::mem::replace(&mut self.names_fixed, fixed) != fixed;
    }

    /// The naming webhook is also what keeps the stock controller from making a waiting pod's claims again.
    pub(super) fn waiting_claims(&self, creation: Creation) -> WaitingClaims {
        if self.names_fixed && creation != Creation::Never {
            WaitingClaims::Deletable
        } else {
            WaitingClaims::Kept
        }
    }

    /// Whether who creates claims has changed since the last call.
    pub(super) fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }

    /// Who creates the missing claims of a pod, which has been `awaiting` the stock controller since then.
    pub(super) fn creator(&mut self, creation: Creation, awaiting: Option<Moment>, now: Moment) -> Creator {
        let is_late = awaiting.is_some_and(|since| now >= since + HEAD_START);
        match creation {
            Creation::Always => Creator::Us,
            Creation::Never => Creator::Stock,
            Creation::Auto if !self.names_fixed => {
                awaiting.into_iter().for_each(|since| self.note_wait(since, now));
                if self.absent { Creator::Us } else { Creator::Stock }
            }
            Creation::Auto if is_late || now < self.behind_until => {
                self.behind_until = now + LULL;
                Creator::Us
            }
            Creation::Auto => Creator::StockFirst,
        }
    }
}

/// How long a pod waits for its claim before it is told. A claim that comes in time saves the write.
pub(super) fn patience(creation: Creation) -> Duration {
    if creation == Creation::Never { Duration::from_secs(3) } else { 3 * SILENCE }
}
