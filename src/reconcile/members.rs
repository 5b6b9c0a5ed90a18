//! When a PodGroup's reservation may go, though the group still exists.
//!
//! A member that starts to use it writes nothing to the claim, so the claim's version cannot protect the
//! release. The members are read live instead.

use std::sync::Arc;

use super::{Action, Premise};
use crate::{
    claims::{GroupUse, Needs, readiness},
    ledger::Ledger,
    model::{Claim, Consumer, Name, Pod, PodGroup, Write},
};

/// A PodGroup with a copy of the ledger, so that its members are looked at without the lock.
#[derive(Clone, Debug)]
pub(super) struct Members {
    ledger: Ledger,
    group: Arc<PodGroup>,
}

impl Members {
    /// None unless one of the pod's claims is reserved for its group, or may just have been.
    pub fn of(needs: &Needs, ledger: &Ledger) -> Option<Box<Self>> {
        let group = needs.group.clone()?;
        let has_reservation = needs.claims().any(|claim| group.reservation_in(claim).is_some());
        (has_reservation || needs.pod.unbound().placed.is_some())
            .then(|| Box::new(Self { ledger: ledger.clone(), group }))
    }

    /// The group's entry in the claim's `reservedFor`.
    pub fn reservation_in<'a>(&self, claim: &'a Claim) -> Option<&'a Consumer> {
        self.group.reservation_in(claim)
    }

    /// The write, provided that no member has come further than the cache shows, and that `also` holds.
    pub fn unless_advanced(&self, write: Write, also: Option<Premise>) -> Action {
        let placed = self.ledger.placed_members(&self.group.key).map(|(_, member)| member).collect();
        let premise =
            Premise::NoOtherMembers { group: self.group.key.clone(), placed, also: also.map(Box::new) };
        Action { write, premise: Some(premise) }
    }

    /// Takes back what a failed bind call reserved. A reservation that a finished member has had stays,
    /// unless its devices have failed.
    pub fn undo(&self, claim: &Arc<Claim>) -> Option<Action> {
        let group = &self.group.key;
        let leaving = vec![self.reservation_in(claim)?.clone()];

        let is_idle = GroupUse::by_stored_pods(&self.ledger, group, claim) == GroupUse::Idle;
        (is_idle && (readiness(claim).is_err() || !self.has_served()))
            .then(|| self.unless_advanced(Write::Release { claim: claim.clone(), leaving }, None))
    }

    fn has_served(&self) -> bool {
        self.ledger.pod_group_members(&self.group.key).any(|pod| pod.is_done() && pod.node.is_some())
    }

    /// Whether the group's reservations were made for no other member than this one.
    pub fn is_only(&self, pod: &Pod) -> bool {
        self.ledger.placed_members(&self.group.key).all(|(member, _)| member.uid == pod.uid)
            && !self.has_served()
    }

    /// Whether no member that has a node can start without the claim of this entry of the group.
    pub fn all_wait_for(&self, entry: &Name) -> bool {
        let shared = self.group.entries.iter().find(|shared| shared.name == *entry);
        let mut placed = self.ledger.placed_members(&self.group.key);
        shared
            .is_some_and(|shared| placed.all(|(pod, member)| !member.started && pod.entries.contains(shared)))
    }
}
