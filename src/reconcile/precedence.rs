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
    model::Pod,
    scheduler::{NodeSet, Query, Snapshot},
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

/// The first of the units that could use one of the chosen nodes, and that fits as things are.
pub(super) fn first_passed_over(
    ahead: &[Ahead],
    choice: &NodeChoice,
    snapshot: &Snapshot,
    rules: &ChoiceRules,
) -> Option<Unit> {
    let Nodes { all, named } = nodes_taken_from(choice, snapshot.ledger());
    let named = Vec::from_iter(named);
    let query = Query { nodes: NodeSet::new((!all).then_some(&named[..])), quick: true, ..Query::default() };
    let fits = |(_, pods): &&Ahead| {
        let members = Needs::of_all(snapshot.ledger(), pods);
        members.iter().any(|needs| !snapshot.rank(needs, query).fits.is_empty())
            && !choose(pods, snapshot, rules, true).placed.is_empty()
    };
    ahead.iter().take_while(|_| !choice.placed.is_empty()).find(fits).map(|(unit, _)| unit.clone())
}
