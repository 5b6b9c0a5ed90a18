//! Keeps a pod from taking room that one ahead of it in line has not been offered yet.
//!
//! Waiting pods are tried again in paced rounds, and a large group on the slow decider. Neither may change the order.

use std::sync::Arc;

use super::{
    node_choice::{ChoiceRules, NodeChoice, choose},
    queue::Unit,
};
use crate::{
    claims::Needs,
    ledger::{Ledger, Nodes},
    model::{Pod, Timestamp},
    scheduler::{NodeSet, Query, Scenario, members_to_come},
};

/// A unit that is ahead in line, with its waiting pods.
pub(super) type Ahead = (Unit, Vec<Arc<Pod>>);

/// The nodes that have less to offer once the chosen pods are there.
pub(super) fn nodes_taken_from(choice: &NodeChoice, ledger: &Ledger) -> Nodes {
    let mut nodes = Nodes::default();
    for chosen in &choice.placed {
        nodes.named.insert(chosen.node.clone());
        let results = chosen.earmarks.iter().flat_map(|(_, allocation)| allocation.occupying());
        results.for_each(|result| nodes.merge(ledger.nodes_reached_by(&result.pool_id())));
    }
    nodes
}

/// The first of the units that could use one of the chosen nodes, and that fits as things are. `seen` is the `cluster` as the
/// chosen pods see it.
pub(super) fn first_passed_over(
    ahead: &[Ahead],
    choice: &NodeChoice,
    cluster: &Scenario,
    seen: &Scenario,
    rules: &ChoiceRules,
    now: Timestamp,
) -> Option<Unit> {
    let Nodes { all, named } = nodes_taken_from(choice, seen.ledger());
    let named = Vec::from_iter(named);
    let query = Query { nodes: NodeSet::new((!all).then_some(&named[..])), quick: true, ..Query::default() };
    let fits = |(unit, pods): &&Ahead| {
        // A group may need one of the nodes beside the places that are kept for it.
        let has_places = matches!(unit, Unit::Gang(group) if cluster.ledger().reservation(group).is_some());
        let own_view = has_places.then(|| cluster.seen_by(pods));
        let snapshot = own_view.as_ref().unwrap_or(seen);
        let pods = [&pods[..], &members_to_come(pods, snapshot.ledger(), now)].concat();
        let members = Needs::of_all(snapshot.ledger(), &pods);
        members.iter().any(|needs| !snapshot.rank(needs, query).fits.is_empty())
            && !choose(&pods, snapshot, rules, true).placed.is_empty()
    };
    ahead.iter().take_while(|_| !choice.placed.is_empty()).find(fits).map(|(unit, _)| unit.clone())
}
