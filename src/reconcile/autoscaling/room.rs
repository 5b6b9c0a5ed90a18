//! How many pods of one kind each node takes.

use std::collections::BTreeMap;

use crate::{
    claims::Needs,
    model::{Node, NodeName, Reason},
    scheduler::{Checks, Query, Ranking, Scenario, schedule},
};

/// No more pods are tried on one node.
const MAX_PER_NODE: usize = 64;
/// So many nodes are imagined empty.
const MAX_SAMPLES: usize = 8;

/// Alike pods, judged without the rules of their group.
pub(super) struct Room<'a> {
    pods: Vec<Needs>,
    ranking: Ranking,
    scenario: &'a Scenario,
}

impl<'a> Room<'a> {
    /// For these alike pods.
    pub fn new<'p>(pods: impl IntoIterator<Item = &'p Needs>, scenario: &'a Scenario) -> Self {
        let pods: Vec<_> = pods.into_iter().take(MAX_PER_NODE).map(Needs::alone).collect();
        let ranking = pods.first().map(|first| scenario.rank(first, Query::default())).unwrap_or_default();
        Self { pods, ranking, scenario }
    }

    /// The nodes that take some now, each with how many.
    pub fn by_node(&self) -> BTreeMap<&NodeName, usize> {
        self.ranking.fits.iter().map(|fit| (&fit.node, self.on(&fit.node, self.scenario))).collect()
    }

    /// One of the `eligible` nodes that would take the most if it were empty, with how many. None if none would take any.
    pub fn on_empty_node(&self, is_eligible: impl Fn(&Node) -> bool) -> Option<(&'a Node, usize)> {
        let ledger = self.scenario.ledger();
        let refused_as = |reason| {
            let refused = self.ranking.refused.iter();
            refused.filter(move |(_, refusal)| refusal.reason.in_condition() == reason).map(|(node, _)| node)
        };
        let busy = refused_as(Reason::DevicesInUse).chain(refused_as(Reason::InsufficientResources));
        let names = self.ranking.fits.iter().map(|fit| &fit.node).chain(busy);
        let emptied = |node: &'a Node| {
            let pods: Vec<_> = ledger.pods_on(&node.name).filter(|pod| !pod.is_node_bound).cloned().collect();
            (node, self.on(&node.name, &self.scenario.after_removing(&pods)))
        };
        let nodes = names.filter_map(|name| ledger.node(name)).filter(|node| is_eligible(node));
        let counted = nodes.take(MAX_SAMPLES).map(|node| emptied(node));
        counted.filter(|(_, count)| *count > 0).max_by_key(|(_, count)| *count)
    }

    fn on(&self, node: &NodeName, scenario: &Scenario) -> usize {
        let nodes = vec![node.clone(); self.pods.len()];
        let fit = |count: &usize| {
            let query = Query { quick: true, ..Query::on(&nodes[..*count], Checks::All) };
            schedule(&self.pods[..*count], scenario, query).is_ok()
        };
        (1..=self.pods.len()).take_while(fit).count()
    }
}

/// Whether two pods ask the same of a node.
pub(super) fn are_alike(one: &Needs, other: &Needs) -> bool {
    one.pod.requirements() == other.pod.requirements() && one.pod.entries == other.pod.entries
}

/// Sorts items into lists of alike ones, in the order of their first.
pub(super) fn sorted_by_likeness<T>(
    items: impl IntoIterator<Item = T>,
    are_alike: impl Fn(&T, &T) -> bool,
) -> Vec<Vec<T>> {
    let mut kinds = Vec::<Vec<T>>::new();
    for item in items {
        match kinds.iter_mut().rfind(|kind| are_alike(&kind[0], &item)) {
            Some(kind) => kind.push(item),
            None => kinds.push(vec![item]),
        }
    }
    kinds
}
