//! The one question that every caller asks: where do these pods go, and with which devices?

use super::{
    Assignment, Candidate, Evidence, Explanation, NodeSet, Placed, Query, Snapshot, Unschedulable,
    group_rules, group_runs::first_run, on_given_nodes, still_needed,
};
use crate::{
    allocator::{Budget, Exhausted},
    claims::{Needs, Verdict},
};

/// Places the pods together or not at all. Their names must differ.
pub fn schedule(pods: &[Needs], snapshot: &Snapshot, query: Query) -> Result<Placed, Unschedulable> {
    if let NodeSet::OnePerPod(nodes) = query.nodes {
        return on_given_nodes(pods, nodes, snapshot, query);
    }
    let rules = group_rules(pods, snapshot.ledger(), query.topology)?;
    match pods {
        [needs] if !rules.limits_nodes() => on_best_node(needs, snapshot, query),
        _ => snapshot.place_group(pods, &rules, query),
    }
}

fn on_best_node(needs: &Needs, snapshot: &Snapshot, query: Query) -> Result<Placed, Unschedulable> {
    let mut ranking = snapshot.rank(needs, query);
    let Some(Candidate { node, zone, load, .. }) = ranking.fits.first().cloned() else {
        if query.explanation == Explanation::None
            && ranking.summary().reason.verdict() == Verdict::Unallocatable
        {
            return Err(Unschedulable::unexplained());
        }
        snapshot.diagnose(needs, query, &mut ranking);
        if query.explanation == Explanation::Full {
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

/// Places all the waiting members of a group if it can, and otherwise as many as it needs to be whole, by preference the
/// first. Also gives the positions of the pods that the result is about: the others are to be decided on afterwards, one
/// by one, or together if they are of another [run](super::run_of).
pub fn schedule_enough(
    pods: &[Needs],
    snapshot: &Snapshot,
    query: Query,
) -> (Vec<usize>, Result<Placed, Unschedulable>) {
    let is_free_choice = !matches!(query.nodes, NodeSet::OnePerPod(_));
    let pods = if is_free_choice { first_run(pods, snapshot.ledger()) } else { pods };
    let first = |count| Vec::from_iter(0..count);
    let result = schedule(pods, snapshot, query);
    if pods.len() == 1 || !result.as_ref().is_err_and(|why| why.verdict() != Verdict::Error) {
        return (first(pods.len()), result);
    }
    let needed = still_needed(pods, snapshot.ledger());
    let count = needed.max(1);
    if count >= pods.len() {
        return (first(pods.len()), result);
    }
    let mut why = match schedule(&pods[..count], snapshot, query) {
        Err(why) if needed > 0 => why,
        result => return (first(count), result),
    };
    let rules = group_rules(pods, snapshot.ledger(), query.topology).ok();
    let rules = rules.filter(|_| is_free_choice);
    match rules.map_or(Ok(None), |rules| snapshot.choose_members(pods, needed, &rules, query)) {
        Ok(Some((chosen, placed))) => return (chosen, Ok(placed)),
        Ok(None) => {}
        Err(Exhausted) if query.quick => why = Unschedulable::undecided(),
        Err(Exhausted) => why.add_sentence("Not every other choice of its pods could be tried."),
    }
    (first(pods.len()), Err(why))
}
