//! Whether a group that is short of a member would be whole, were it or its broken segments started again.

use std::sync::Arc;

use super::{Roster, places::place_for};
use crate::{
    claims::Needs,
    model::{Cause, Name, Narrowing, Place, Pod, Reason, WorkloadKind},
    scheduler::{Assignment, Explanation, Query, Scenario, required_label, rest_of_segments, schedule},
};

/// The members that must start again, and where they would go.
pub struct Relocation {
    pub members: Vec<Arc<Pod>>,
    /// For the successor of each of those, and for each member that waits. They may use what the group has now.
    pub places: Vec<Place>,
}

/// Moves only the broken segments if that will do, and otherwise all members.
pub fn place_elsewhere(roster: &Roster, cluster: &Scenario, quick: bool) -> Result<Relocation, Cause> {
    let waiting: Vec<_> = roster.gated().take(roster.lacking()).cloned().collect();
    let bound: Vec<_> = roster.bound().cloned().collect();
    let relocate = |members: Vec<_>| {
        places_for(&members, &waiting, roster, cluster, quick).map(|places| Relocation { members, places })
    };
    match broken_segments(&waiting, &bound, roster).map(relocate) {
        Some(Err(cause)) if cause.reason != Reason::SearchBudgetExceeded => relocate(bound),
        result => result.unwrap_or_else(|| relocate(bound)),
    }
}

/// None unless those can start again without the rest. A LeaderWorkerSet makes a whole replica anew when it loses a pod.
fn broken_segments(waiting: &[Arc<Pod>], bound: &[Arc<Pod>], roster: &Roster) -> Option<Vec<Arc<Pod>>> {
    let [waiting, all] = [waiting, bound].map(|pods| Vec::from_iter(pods.iter().map(Arc::as_ref)));
    let rest = rest_of_segments(&waiting, &all, roster.ledger)?;
    let members: Vec<_> = bound.iter().filter(|pod| rest.contains(&pod.key)).cloned().collect();
    let is_replaced_singly =
        |pod: &Arc<Pod>| pod.maker().is_some_and(|it| !it.is(WorkloadKind::LeaderWorkerSet));
    ((1..bound.len()).contains(&members.len()) && members.iter().all(is_replaced_singly)).then_some(members)
}

fn places_for(
    running: &[Arc<Pod>],
    waiting: &[Arc<Pod>],
    roster: &Roster,
    cluster: &Scenario,
    quick: bool,
) -> Result<Vec<Place>, Cause> {
    let scenario = cluster.without_savings_of(waiting).after_removing(running).seen_by(waiting);
    let required = waiting.iter().find_map(|pod| required_label(pod, roster.ledger));
    let successor = |pod: &Arc<Pod>| {
        let node = pod.node.as_ref().and_then(|node| roster.ledger.node(node));
        let of_segment =
            pod.membership().and_then(|it| Some(Name::from(it.segment_topology.as_ref()?.trim())));
        let narrowing = node.map(|node| Narrowing::to(node, of_segment.iter().chain(&required)));
        successor_of(pod, waiting, &narrowing.unwrap_or_default())
    };
    let pods: Vec<_> = running.iter().map(successor).chain(waiting.iter().cloned()).collect();
    let needs = Needs::of_all(scenario.ledger(), &pods);
    let query = Query { quick, explanation: Explanation::Plain, ..Query::default() };
    let placed = schedule(&needs, &scenario, query).map_err(|why| why.cause())?;
    let place = |((needs, assignment), pod): ((&Needs, &Assignment), &Arc<Pod>)| {
        let allocations =
            assignment.grants.iter().filter(|grant| grant.fresh).map(|grant| &*grant.allocation);
        Some(Place {
            name: pod.key.name.clone(),
            uid: pod.uid.clone(),
            ..place_for(needs, &assignment.node, allocations)?
        })
    };
    Ok(needs.iter().zip(&placed.pods).zip(running.iter().chain(waiting)).filter_map(place).collect())
}

/// The pod that its controller would make in this one's place, which is not narrowed yet.
fn successor_of(pod: &Pod, waiting: &[Arc<Pod>], narrowing: &Narrowing) -> Arc<Pod> {
    let fellow = waiting.iter().find(|other| other.maker() == pod.maker());
    let node_affinity = match fellow {
        Some(fellow) => fellow.requirements().node_affinity.clone(),
        None => narrowing.removed_from(pod.requirements().node_affinity.as_ref()),
    };
    let unbound = waiting.first().and_then(|fellow| fellow.unbound.clone());
    Arc::new(Pod { unbound, ..pod.successor(node_affinity) })
}
