//! What the planner needs to know of a pod that is gated, deferred or placed, beyond its claims.

use std::{sync::Arc, time::Duration};

use super::treatment::Treatment;
use crate::{
    ledger::Ledger,
    model::{Cause, Claim, Narrowing, Node, OptIn, PlacedOn, Pod, Timestamp},
    placement::gang_of,
};

#[derive(Clone, Debug)]
pub(super) struct HeldBack {
    pub treatment: Treatment,
    /// None until a node has been looked for.
    pub outcome: Option<Outcome>,
    /// We run with `--pod-webhooks`, so only a missing label frees the pod, and our cache may be behind on that.
    pub is_on: bool,
    pub ungate_after: Option<Duration>,
}

/// What came of looking for a pod's node, short of an attempt to get it its devices there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Waits(Cause),
    /// Its scheduler is to choose, within this.
    LeftToScheduler(Narrowing, Cause),
}

#[derive(Clone, Debug)]
pub(super) struct PlacedInput {
    pub placed: PlacedOn,
    pub node: Option<Arc<Node>>,
    /// Claimant chose the node, and has not merely admitted a Binding.
    pub is_our_choice: bool,
    /// A member of its group is bound.
    pub group_has_started: bool,
}

impl PlacedInput {
    pub fn of(pod: &Pod, ledger: &Ledger, now: Timestamp) -> Option<Box<Self>> {
        let placed = pod.unbound().placed.clone()?;
        let is_our_choice =
            ledger.namespace_labels(&pod.key.namespace).is_some_and(|labels| OptIn::Place.is_in(labels));
        let gang = (is_our_choice && placed.until <= now).then(|| gang_of(pod, ledger)).flatten();
        let mut members = gang.iter().flat_map(|gang| ledger.members_of(gang));
        Some(Box::new(Self {
            node: ledger.node(&placed.node).cloned(),
            group_has_started: members.any(|member| member.node.is_some() && !member.is_done()),
            is_our_choice,
            placed,
        }))
    }

    /// A scheduler that knows DRA may have chosen again. What it has allocated elsewhere is its own.
    pub fn has(&self, claim: &Claim) -> bool {
        let admits =
            |node: &Arc<Node>| claim.allocation.as_ref().is_some_and(|allocation| allocation.admits(node));
        claim.allocation.is_some() && self.node.as_ref().is_none_or(admits)
    }
}
