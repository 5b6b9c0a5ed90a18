//! What the planner needs to know of a pod that is gated, deferred or placed, beyond its claims.

use std::{sync::Arc, time::Duration};

use super::{Settings, treatment::Treatment};
use crate::{
    claims::Needs,
    ledger::Ledger,
    model::{Cause, Claim, Narrowing, Node, OptIn, PlacedOn, Timestamp},
    scheduler::gang_of,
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
    /// Its node is gone, or it does not have its devices there. So there is nothing to wait for.
    pub is_void: bool,
    scheduler_knows_dra: bool,
}

impl PlacedInput {
    /// `knows_claims` says that the ledger has every reservation that an earlier leader made.
    pub fn of(
        needs: &Needs,
        ledger: &Ledger,
        settings: &Settings,
        knows_claims: bool,
        now: Timestamp,
    ) -> Option<Box<Self>> {
        let pod = &needs.pod;
        let placed = pod.unbound().placed.clone()?;
        let has_devices = ledger.placement_of(pod).is_some() && needs.are_reserved();
        let is_our_choice =
            ledger.namespace_labels(&pod.key.namespace).is_some_and(|labels| OptIn::Place.is_in(labels));
        let gang = (is_our_choice && placed.until <= now).then(|| gang_of(pod, ledger)).flatten();
        let mut members = gang.iter().flat_map(|gang| ledger.members_of(gang));
        Some(Box::new(Self {
            node: ledger.node(&placed.node).cloned(),
            group_has_started: members.any(|member| member.node.is_some() && !member.is_done()),
            is_void: knows_claims && (!has_devices || ledger.node(&placed.node).is_none()),
            is_our_choice,
            scheduler_knows_dra: settings.scheduler_knows_dra(pod),
            placed,
        }))
    }

    /// A scheduler that knows DRA may have chosen again. What it has allocated elsewhere is its own. Under any other,
    /// every allocation is ours, whichever node a tenant has written into the annotation.
    pub fn has(&self, claim: &Claim) -> bool {
        let admits =
            |node: &Arc<Node>| claim.allocation.as_ref().is_some_and(|allocation| allocation.admits(node));
        claim.allocation.is_some() && (!self.scheduler_knows_dra || self.node.as_ref().is_none_or(admits))
    }
}
