//! Plans the turn in which the pods of a unit get their nodes. It needs no lock.

use std::sync::Arc;

use crate::{
    claims::Needs,
    ledger::Ledger,
    model::{Cause, Claim, GroupKey, Pod, Reason, Timestamp},
    reconcile::{
        autoscaling::Demand,
        group::to_come::choose_with_members_to_come,
        moves::landing::{awaits_predecessor, landing_nodes},
        node_choice::{ChoiceRules, NodeChoice, check_deferred, choose},
        nomination::{await_loans, choose::is_handing_over},
        precedence::{Ahead, first_passed_over},
        queue::Unit,
        snapshots::LazyScenario,
    },
    scheduler::{NodeSet, Unschedulable, victims::could_have_devices},
};

/// A larger group is searched for beside the other turns.
pub(super) const SMALL_GROUP: usize = 16;
/// So is a unit that has more pods than this to look at ahead of it.
const FEW_AHEAD: usize = 256;

/// What was copied out for the turn.
#[derive(Clone, Debug)]
pub(super) struct UnitInput {
    pub unit: Unit,
    pub pods: Vec<Arc<Pod>>,
    pub cluster: LazyScenario,
    pub rules: ChoiceRules,
    /// Why no node is looked for.
    pub suspension: Option<Cause>,
    pub now: Timestamp,
    pub capacity_generation: u64,
    /// That of the line in which the unit waits.
    pub kind: Option<u64>,
    /// None unless the last turn has found nodes that some of these had not been offered.
    pub ahead: Option<Vec<Ahead>>,
}

impl UnitInput {
    pub fn plan(&self, quick: bool) -> NodeChoice {
        if let Some(cause) = &self.suspension {
            return NodeChoice::none(&self.pods, cause);
        }
        if is_handing_over(&self.pods, self.cluster.get(), quick) {
            let cause =
                Cause::new(Reason::DevicesInUse, "The devices that were saved for the pod are being freed.");
            return NodeChoice::none(&self.pods, &cause);
        }
        if await_loans(&self.pods, &self.cluster.ledger) {
            return NodeChoice::default();
        }
        if let Some(cause) = self.pods.iter().find_map(|pod| awaits_predecessor(pod, &self.cluster.ledger)) {
            return NodeChoice::none(&self.pods, &cause);
        }
        let own = self.pods.iter().any(|pod| has_devices_set_aside(pod, &self.cluster.ledger));
        if let Some(choice) = (!own).then(|| self.still_without_room(quick)).flatten() {
            return choice;
        }
        let snapshot = &self.cluster.get().seen_by(&self.pods);
        let ahead = self.ahead.as_deref().unwrap_or_default();
        let is_large = self.pods.len() > SMALL_GROUP
            || ahead.iter().map(|(_, pods)| pods.len()).sum::<usize>() > FEW_AHEAD;
        let choice = match &self.pods[..] {
            [pod] if let Some(node) = &pod.unbound().deferred_to => {
                check_deferred(pod, node, snapshot, quick)
            }
            pods if quick && is_large => NodeChoice::none(
                pods,
                &Cause::new(Reason::SearchBudgetExceeded, "There are too many pods for a quick search."),
            ),
            pods => {
                let ledger = &self.cluster.ledger;
                let rules = ChoiceRules { first_choice: landing_nodes(pods, ledger), ..self.rules.clone() };
                let mut choice = choose_with_members_to_come(pods, snapshot, ledger, &rules, quick, self.now);
                if !own && !self.rules.is_replay {
                    choice.allow_for_stock_preemption(snapshot, &self.rules);
                }
                if choice.placed.is_empty() && !self.rules.is_replay {
                    choice.demand =
                        Demand::of(pods, &choice.waiting, snapshot, self.rules.waiting_claims, self.now);
                }
                choice
            }
        };
        if let Some(savings) = self.reserved_savings().filter(|_| !choice.placed.is_empty()) {
            return NodeChoice { claims_to_delete: savings, ..NodeChoice::default() };
        }
        NodeChoice {
            // Devices that are saved for a pod set it apart from those that ask for the same.
            kind: choice.kind.filter(|_| !own && self.further_reservation().is_none()),
            passes_over: first_passed_over(
                ahead,
                &choice,
                self.cluster.get(),
                snapshot,
                &self.rules,
                self.now,
            ),
            ..choice
        }
    }

    /// Pods that do not fit the cluster as it is do not fit beside the nominees either, and that is quicker to find.
    fn still_without_room(&self, quick: bool) -> Option<NodeChoice> {
        let is_plain = |pod: &Arc<Pod>| pod.unbound().has_our_gate && pod.scheduling().spread.is_empty();
        let is_worth_trying = self.rules.need_not_explain(&self.pods)
            && self.pods.iter().all(is_plain)
            && self.further_reservation().is_none();
        let cluster = is_worth_trying.then(|| self.cluster.get())?;
        if let Some(kind) = self.kind.filter(|_| self.pods.len() > 1)
            && !could_have_devices(&Needs::of_all(cluster.ledger(), &self.pods), NodeSet::All, &[], cluster)
        {
            return Some(NodeChoice {
                kind: Some(kind),
                ..NodeChoice::none(&self.pods, &Unschedulable::unexplained().cause())
            });
        }
        let choice = choose(&self.pods, cluster, &self.rules, quick);
        (choice.placed.is_empty() && choice.kind.is_some()).then_some(choice)
    }

    /// The key of the reservation of the pods' Workload or of their predecessors' move, if there is one.
    pub fn further_reservation(&self) -> Option<GroupKey> {
        self.pods.iter().find_map(|pod| self.cluster.ledger.places_kept_for(pod))
    }

    /// The placeholders that have, or are getting, devices that are reserved for the group or its Workload, if there are any.
    fn reserved_savings(&self) -> Option<Vec<Arc<Claim>>> {
        let ledger = &self.cluster.ledger;
        let group = if let Unit::Gang(group) = &self.unit { Some(group.clone()) } else { None };
        let keys = group.into_iter().chain(self.further_reservation());
        let savings = keys
            .filter_map(|key| ledger.stored_reservation(&key))
            .flat_map(|(claim, _)| ledger.savings(claim));
        let in_use = savings.filter(|claim| claim.allocation.is_some() || ledger.hold(&claim.key).is_some());
        Some(Vec::from_iter(in_use.cloned())).filter(|claims| !claims.is_empty())
    }
}

/// Whether devices are saved for the pod or lent to it.
pub(super) fn has_devices_set_aside(pod: &Pod, ledger: &Ledger) -> bool {
    ledger.nomination_for(pod).is_some() || ledger.loan_to(pod).is_some()
}
