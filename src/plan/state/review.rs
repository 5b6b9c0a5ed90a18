//! The guard's decision on a write that allocates a claim.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::State;
use crate::{
    ledger::Moment,
    model::{Allocation, Claim, ClaimKey},
};

const MAX_PENALTY: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admission {
    Admit,
    Deny(String),
    /// Ask again when the state has changed, and deny with this if it does not soon.
    NotYet(&'static str),
}

/// Claims whose admitted writes keep not landing. Anyone who reaches the webhook's port can have
/// a review admitted, and each holds devices until its fence.
#[derive(Debug, Default)]
pub(super) struct Strikes(BTreeMap<ClaimKey, (u32, Moment)>);

impl Strikes {
    /// The first is free: an honest write can lose a race.
    pub fn add(&mut self, claim: ClaimKey, now: Moment) {
        let (count, until) = self.0.entry(claim).or_default();
        *until = now + Duration::from_secs(2 * ((1 << (*count).min(8)) - 1)).min(MAX_PENALTY);
        *count = count.saturating_add(1);
    }

    pub fn prune(&mut self, now: Moment) {
        self.0.retain(|_, (_, until)| now < *until + MAX_PENALTY);
    }
}

impl State {
    /// `old` is the claim as the API server has it before the write.
    pub fn review(
        &mut self,
        old: &Claim,
        allocation: &Arc<Allocation>,
        dry_run: bool,
        now: Moment,
    ) -> Admission {
        if !self.gate.is_open(now) || !self.is_synced() {
            return Admission::NotYet("claimant is taking over, and admits no allocation until it has");
        }
        if self.ledger.claim(&old.key).is_none_or(|cached| cached.version < old.version) {
            return Admission::NotYet("claimant has not seen this version of the claim yet");
        }
        // A write of our own has its hold already, and is not to suffer for others' reviews.
        let barred = self.strikes.0.get(&old.key).is_some_and(|(_, until)| now < *until);
        if barred && self.ledger.hold(&old.key).is_none() {
            return Admission::Deny(
                "earlier allocations of this claim were admitted but never stored; try again later".into(),
            );
        }
        match self.ledger.admit(old, allocation, dry_run, now) {
            Ok(()) => Admission::Admit,
            Err(refusal) => Admission::Deny(refusal.to_string()),
        }
    }
}
