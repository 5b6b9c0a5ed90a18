//! The one question that every caller asks: where do these pods go, and with which devices?

use super::{
    Assignment, Candidate, Evidence, Explanation, GroupRules, NodeSet, Placed, Query, Ranking, Snapshot,
    Unschedulable, group_rules, group_runs::first_run, on_given_nodes, still_needed,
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

fn is_lack_of_room(ranking: &Ranking) -> bool {
    ranking.closest().is_none_or(|(_, refusal)| refusal.reason.is_lack_of_room())
}

/// The ranking of a shortlist, if that answers the query.
fn rank_shortlist(needs: &Needs, snapshot: &Snapshot, query: Query) -> Option<Ranking> {
    let names = snapshot.shortlist(std::slice::from_ref(needs), &GroupRules::default(), query)?;
    let ranking = snapshot.rank_absent(needs, Query { quick: true, ..query.among(&names) });
    let needs_no_more =
        !ranking.fits.is_empty() || (query.explanation == Explanation::None && is_lack_of_room(&ranking));
    (needs_no_more && !ranking.has_undecided()).then_some(ranking)
}

fn on_best_node(needs: &Needs, snapshot: &Snapshot, query: Query) -> Result<Placed, Unschedulable> {
    let without = snapshot.without([needs]);
    let mut ranking =
        rank_shortlist(needs, &without, query).unwrap_or_else(|| without.rank_absent(needs, query));
    let Some(Candidate { node, zone, load, .. }) = ranking.fits.first().cloned() else {
        if query.explanation == Explanation::None && is_lack_of_room(&ranking) {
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

/// Places as many of a group's first waiting members as fit together, or else any others that make it whole.
/// Also gives the positions of the pods that the result is about: the others are to be decided on afterwards, one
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
        Ok(placed) if is_free_choice => {
            let placed = longest_start(pods, placed, snapshot, query);
            return (first(placed.pods.len()), Ok(placed));
        }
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

/// The most of the first pods that fit together, by bisection. Those of `placed` do, and all of them do not.
fn longest_start(pods: &[Needs], mut placed: Placed, snapshot: &Snapshot, query: Query) -> Placed {
    let query = Query { quick: true, explanation: Explanation::None, ..query };
    let mut too_many = pods.len();
    while too_many - placed.pods.len() > 1 {
        let count = placed.pods.len().midpoint(too_many);
        match schedule(&pods[..count], snapshot, query) {
            Ok(more) => placed = more,
            Err(_) => too_many = count,
        }
    }
    placed
}
