//! The one question that every caller asks: where do these pods go, and with which devices?

use super::{
    Assignment, Candidate, Evidence, NodeSet, Placed, Query, Snapshot, Unschedulable, group_rules,
    on_given_nodes, still_needed,
};
use crate::{
    allocator::Budget,
    claims::{Needs, Verdict},
};

/// Places the pods together or not at all. Their names must differ.
pub fn schedule(pods: &[Needs], snapshot: &Snapshot, query: Query) -> Result<Placed, Unschedulable> {
    if let NodeSet::OnePerPod(nodes) = query.nodes {
        return on_given_nodes(pods, nodes, snapshot, query);
    }
    let rules = group_rules(pods, snapshot.ledger(), query.topology)?;
    match pods {
        [needs] if rules.topology.labels().next().is_none() => on_best_node(needs, snapshot, query),
        _ => snapshot.place_group(pods, &rules, query),
    }
}

fn on_best_node(needs: &Needs, snapshot: &Snapshot, query: Query) -> Result<Placed, Unschedulable> {
    let mut ranking = snapshot.rank(needs, query);
    let Some(Candidate { node, zone, load, .. }) = ranking.fits.first().cloned() else {
        snapshot.diagnose(needs, query, &mut ranking);
        if query.tries_tainted_nodes {
            snapshot.note_tainted_node(needs, query, &mut ranking);
        }
        return Err(Unschedulable { refusal: ranking.summary(), evidence: Evidence::NoNode(ranking) });
    };
    let view = snapshot.nodes.get(&node).and_then(|info| info.view());
    let grants =
        view.map_or(Ok(Vec::new()), |view| snapshot.fit(needs, view, zone, query.binding, Budget::FULL));
    let grants = grants.map_err(|misfit| Unschedulable::on_node(&node, misfit))?;
    Ok(Placed { pods: vec![Assignment { node, zone, grants, ranking }], order: vec![0], score: Some(load) })
}

/// Places all the waiting members of a group if it can, and otherwise as many from the first on as it needs to be
/// whole. Also says how many the result is about: the others are to be decided on afterwards, one by one.
pub fn schedule_enough(
    pods: &[Needs],
    snapshot: &Snapshot,
    query: Query,
) -> (usize, Result<Placed, Unschedulable>) {
    let result = schedule(pods, snapshot, query);
    if pods.len() == 1 || !result.as_ref().is_err_and(|why| why.verdict() != Verdict::Error) {
        return (pods.len(), result);
    }
    let needed = still_needed(pods, snapshot.ledger());
    let count = needed.max(1);
    if count >= pods.len() {
        return (pods.len(), result);
    }
    let result = schedule(&pods[..count], snapshot, query);
    (if result.is_err() && needed > 0 { pods.len() } else { count }, result)
}
