//! Whether to create claims beside the stock controller.
//!
//! It decides from its cache and then waits in a rate limiter, so no delay of ours avoids a second
//! claim. Either its claims get our names, and `AlreadyExists` is the lock, or we leave creation to
//! it for as long as it shows signs of life.

use std::time::Duration;

use super::Creation;
use crate::model::{Claim, Moment, Purpose, generated_claim_name};

/// It counts as absent when a pod has waited this long and it has made no claim for anyone.
const SILENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct ClaimCreation {
    pub names_fixed: bool,
    absent: bool,
    last_made: Moment,
}

impl ClaimCreation {
    pub fn saw_new(&mut self, claim: &Claim, now: Moment) {
        if let (Purpose::Entry(entry), Some(owner)) = (&claim.purpose, &claim.owner)
            && claim.key.name != generated_claim_name(&owner.name, entry, &owner.uid)
        {
            self.absent = false;
            self.last_made = now;
        }
    }

    /// When a pod that has waited `since` then will have seen enough silence.
    pub fn deadline(&self, since: Moment) -> Moment {
        since.max(self.last_made) + SILENCE
    }

    /// Returns whether this wait is what shows the controller to be absent.
    pub fn note_wait(&mut self, since: Moment, now: Moment) -> bool {
        let concludes = !self.absent && now >= self.deadline(since);
        self.absent |= concludes;
        concludes
    }

    pub fn leaves_it_to_us(&self, creation: Creation) -> bool {
        creation == Creation::Always || (creation == Creation::Auto && (self.names_fixed || self.absent))
    }
}

/// How long a pod waits for its claim before it is told. A claim that comes in time saves the write.
pub(super) fn patience(creation: Creation) -> Duration {
    if creation == Creation::Never { Duration::from_secs(3) } else { 3 * SILENCE }
}
