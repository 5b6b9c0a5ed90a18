//! The guard's decision on a write that allocates a claim.
//!
//! A write is admitted only with a hold on its devices, and only while the ledger has every allocation that may be stored.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{backoff::Backoff, event::ListedKinds, fences::FENCE_AFTER, may_allocate::Permission};
use crate::{
    ledger::{Effects, HoldRefusal, Ledger},
    model::{Allocation, Claim, ClaimKey, Moment},
};

/// The longest that a claim is barred from another allocation.
const MAX_PENALTY: Duration = Duration::from_secs(300);
/// A bar is shorter than each of these delays by the first, so it lasts 0, 2, 6, 14 s and so on.
const BACKOFF: Backoff = Backoff { first: Duration::from_secs(2), factor: 2, max: Duration::MAX };

/// The answer to one review.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admission {
    Admit,
    Deny(Denial),
    /// Ask again when the state has changed, and deny with this if it does not soon.
    NotYet(Denial),
}

/// Why a write is refused, as its sender is told.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("claimant is removing its guard; try again in a moment")]
    Draining,
    #[error("claimant is taking over, and admits no allocation until it has")]
    TakingOver,
    #[error("claimant has not seen this version of the claim yet")]
    UnseenVersion,
    #[error("earlier allocations of this claim were admitted but never stored; try again later")]
    Barred,
    #[error(transparent)]
    NoHold(HoldRefusal),
}

/// How long admitted writes get to land. Another webhook may hold one up for 30 s, and fencing it sooner
/// would only make its allocator send the next.
const PATIENCE: [Duration; 3] = [FENCE_AFTER, Duration::from_secs(15), Duration::from_secs(40)];
/// How long one slow write makes us patient with all.
const SLOW_SPELL: Duration = Duration::from_secs(600);

/// What has become of the writes that the guard admitted.
#[derive(Debug, Default)]
pub(super) struct AdmissionHistory {
    unlanded: BTreeMap<ClaimKey, Unlanded>,
    /// The patience that slow writes have shown to be needed, and until when it applies.
    slow: Option<(Duration, Moment)>,
}

#[derive(Debug, Default)]
struct Unlanded {
    count: u32,
    /// Each such write has held devices in vain, so the claim's next must wait.
    barred_until: Moment,
}

impl AdmissionHistory {
    /// Takes in which admitted writes have landed, and which never will.
    pub fn note(&mut self, effects: &Effects, now: Moment) {
        effects.unlanded.iter().for_each(|claim| self.note_unlanded(claim.clone(), now));
        effects.landed.iter().for_each(|admitted| self.note_landed(*admitted, now));
    }

    /// The first is free: an honest write can lose a race.
    fn note_unlanded(&mut self, claim: ClaimKey, now: Moment) {
        let record = self.unlanded.entry(claim).or_default();
        record.barred_until = now + (BACKOFF.delay(record.count) - BACKOFF.first).min(MAX_PENALTY);
        record.count += 1;
    }

    fn note_landed(&mut self, admitted: Moment, now: Moment) {
        let needed = patience(PATIENCE.partition_point(|step| *step < now.saturating_sub(admitted) * 5 / 4));
        if needed > FENCE_AFTER && self.slow.is_none_or(|(known, _)| known <= needed) {
            self.slow = Some((needed, now + SLOW_SPELL));
        }
    }

    fn patience_with(&self, claim: &ClaimKey) -> Duration {
        let own = patience(self.unlanded.get(claim).map_or(0, |record| record.count as usize));
        self.slow.map_or(own, |(general, _)| own.max(general))
    }

    /// Forgets what is too long ago to matter.
    pub fn prune(&mut self, now: Moment) {
        self.unlanded.retain(|_, record| now < record.barred_until + MAX_PENALTY);
        self.slow.take_if(|(_, until)| *until <= now);
    }
}

fn patience(step: usize) -> Duration {
    PATIENCE[step.min(PATIENCE.len() - 1)]
}

/// The parts of the state that a review reads and changes. It only ever takes a hold, which wakes nothing.
pub struct Reviewer<'a> {
    pub(super) ledger: &'a mut Ledger,
    pub(super) history: &'a AdmissionHistory,
    pub(super) permission: &'a Permission,
    pub(super) listed: &'a ListedKinds,
}

impl Reviewer<'_> {
    /// Judges a write, and holds its devices if it is admitted. `old` is the claim as the API server has it before the write.
    pub fn review(
        &mut self,
        old: &Claim,
        allocation: &Arc<Allocation>,
        dry_run: bool,
        now: Moment,
    ) -> Admission {
        if self.permission.draining {
            return Admission::Deny(Denial::Draining);
        }
        if !self.permission.is_ledger_complete(now) || !self.listed.suffice_to_judge() {
            return Admission::NotYet(Denial::TakingOver);
        }
        if self.ledger.claim(&old.key).is_none_or(|cached| cached.version < old.version) {
            return Admission::NotYet(Denial::UnseenVersion);
        }
        // A write of our own has its hold already, and is not to suffer for others' reviews.
        let barred = self.history.unlanded.get(&old.key).is_some_and(|record| now < record.barred_until);
        if barred && self.ledger.hold(&old.key).is_none() {
            return Admission::Deny(Denial::Barred);
        }
        let verdict = match dry_run {
            true => self.ledger.would_admit(old, allocation),
            false => self.ledger.admit(old, allocation, now, self.history.patience_with(&old.key)),
        };
        match verdict {
            Ok(()) => Admission::Admit,
            Err(refusal @ HoldRefusal::SliceMissing(_)) => Admission::NotYet(Denial::NoHold(refusal)),
            Err(refusal) => Admission::Deny(Denial::NoHold(refusal)),
        }
    }
}
