//! Which of a unit's waiting pods new nodes would help, and how they have to ask for them.

use std::{collections::BTreeSet, sync::Arc};

use super::domains::rules_with_new_nodes;
use crate::{
    claims::{Needs, Supply},
    ledger::Ledger,
    model::{Cause, Pod, PodKey, Reason, Timestamp},
    reconcile::{
        Action,
        quota::{self, WaitingClaims},
        serve::creation,
    },
    scheduler::{Query, Snapshot, is_lack_of_room, members_to_come, still_needed},
};

/// What a unit that does not fit wants of an autoscaler.
#[derive(Debug, Default)]
pub struct Demand {
    /// The pods that ask one by one, by being marked unschedulable.
    pub marked: BTreeSet<PodKey>,
    /// Or those that ask as a whole, with the members that are still to come.
    pub together: Vec<Arc<Pod>>,
    /// These create the claims that a quota has kept from being made. An autoscaler cannot judge a pod without them.
    pub claim_creations: Vec<Action>,
}

impl Demand {
    /// For the `pods` of a unit, none of which fits. `waiting` says why.
    pub(in crate::reconcile) fn of(
        pods: &[Arc<Pod>],
        waiting: &[(Arc<Pod>, Cause)],
        snapshot: &Snapshot,
        waiting_claims: WaitingClaims,
        now: Timestamp,
    ) -> Self {
        let ledger = snapshot.ledger();
        let has_victims =
            |pod: &Arc<Pod>| ledger.nomination_for(pod).is_some_and(|(_, plan)| !plan.saves_up());
        if pods.iter().any(has_victims) {
            return Self::default();
        }
        let is_invalid = waiting.iter().all(|(_, cause)| cause.reason == Reason::InvalidGroup);
        let helped = waiting.iter().filter(|(_, cause)| is_invalid || is_cured_by_a_node(cause.reason));
        let helped: BTreeSet<_> = helped.map(|(pod, _)| pod.key.clone()).collect();
        if helped.is_empty() {
            return Self::default();
        }
        let to_come = members_to_come(pods, ledger, now);
        let mut needs =
            Needs::of_all(ledger, pods.iter().filter(|pod| helped.contains(&pod.key)).chain(&to_come));
        let is_blocked =
            |needs: &Needs| needs.entries.iter().any(|need| matches!(need.supply, Supply::Blocked(_)));
        let Some(group) = rules_with_new_nodes(&needs, ledger) else { return Self::default() };
        if needs.iter().any(is_blocked) || (is_invalid && needs.iter().any(|it| has_nodes_for(it, snapshot)))
        {
            return Self::default();
        }
        let mut demand = Self::default();
        if group.topology.required.is_none() && group.segments.is_empty() && to_come.is_empty() {
            demand.marked = helped;
        } else {
            // A request is granted whole or not at all, so members beyond the group's size ask once it runs.
            if let needed @ 1.. = still_needed(&needs, ledger) {
                needs.truncate(needed);
            }
            demand.together = needs.iter().map(|needs| needs.pod.clone()).collect();
        }
        needs.retain(|needs| ledger.latest(&needs.pod).is_some_and(|pod| ledger.waits_under_quota(pod)));
        demand.claim_creations = claim_creations(&needs, ledger, waiting_claims);
        demand
    }
}

/// A node group that is scaled to zero leaves no node that matches, or none at all.
fn is_cured_by_a_node(reason: Reason) -> bool {
    reason == Reason::NodeNotFound || (is_lack_of_room(reason) && reason != Reason::ClaimInUse)
}

/// If there are, a label that no node has is a mistake, and not that of a node group which is scaled to zero.
fn has_nodes_for(needs: &Needs, snapshot: &Snapshot) -> bool {
    let ranking = snapshot.rank(&needs.alone(), Query { quick: true, ..Query::default() });
    !ranking.fits.is_empty()
        || ranking.refused.iter().any(|(_, refusal)| refusal.reason.in_condition() == Reason::DevicesInUse)
}

/// None unless the quota has room for them all as it is.
fn claim_creations(pods: &[Needs], ledger: &Ledger, waiting_claims: WaitingClaims) -> Vec<Action> {
    let may_create = waiting_claims == WaitingClaims::Deletable
        && matches!(quota::make_room(pods, ledger, WaitingClaims::Kept), Ok(None));
    let mut claims = BTreeSet::new();
    let missing =
        pods.iter().filter(|_| may_create).flat_map(|needs| needs.uncreated().map(move |need| (needs, need)));
    missing
        .filter(|(_, need)| claims.insert(&need.key))
        .filter_map(|(needs, need)| creation(needs, need, false))
        .collect()
}
