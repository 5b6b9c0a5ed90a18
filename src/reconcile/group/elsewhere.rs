//! Whether a group that is short of a member would fit whole, were it started again.

use std::sync::Arc;

use smol_str::format_smolstr;

use super::{Roster, places::place_for};
use crate::{
    claims::Needs,
    model::{Cause, Narrowing, NodeRequirements, Place, Pod, PodKey, Scheduling, Uid, Version, WorkloadKind},
    scheduler::{Assignment, Query, Scenario, required_label, schedule},
};

/// A place for the successor of each bound member, and for each one that waits. They may use what the group has now.
pub fn place_elsewhere(roster: &Roster, cluster: &Scenario, quick: bool) -> Result<Vec<Place>, Cause> {
    let waiting: Vec<_> = roster.gated().take(roster.lacking()).cloned().collect();
    let running: Vec<_> = roster.bound().cloned().collect();
    let scenario = cluster.without_savings_of(&waiting).after_removing(&running).seen_by(&waiting);
    let label = waiting.iter().find_map(|pod| required_label(pod, roster.ledger));
    let successor = |pod: &Arc<Pod>| {
        let node = pod.node.as_ref().and_then(|node| roster.ledger.node(node));
        let narrowing = node.map(|node| Narrowing::to(node, label.as_ref())).unwrap_or_default();
        successor_of(pod, &waiting, &narrowing)
    };
    let pods: Vec<_> = running.iter().map(successor).chain(waiting.iter().cloned()).collect();
    let needs = Needs::of_all(scenario.ledger(), &pods);
    let query = Query { quick, tries_tainted_nodes: false, ..Query::default() };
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
    Ok(needs.iter().zip(&placed.pods).zip(running.iter().chain(&waiting)).filter_map(place).collect())
}

/// The pod that its controller would make in this one's place, which is not narrowed yet.
fn successor_of(pod: &Pod, waiting: &[Arc<Pod>], narrowing: &Narrowing) -> Arc<Pod> {
    let fellow = waiting.iter().find(|other| other.maker() == pod.maker());
    let node_affinity = match fellow {
        Some(fellow) => fellow.requirements().node_affinity.clone(),
        None => narrowing.removed_from(pod.requirements().node_affinity.as_ref()),
    };
    let requirements =
        Arc::new(NodeRequirements { node_affinity, ..NodeRequirements::clone(pod.requirements()) });
    let keeps_its_name = pod
        .maker()
        .is_some_and(|it| it.is(WorkloadKind::StatefulSet) || it.is(WorkloadKind::LeaderWorkerSet));
    let name = if keeps_its_name { pod.key.name.clone() } else { format_smolstr!("{}-again", pod.key.name) };
    Arc::new(Pod {
        key: PodKey::new(pod.key.namespace.clone(), name),
        uid: Uid(format_smolstr!("{}-again", pod.uid)),
        scheduling: Some(Arc::new(Scheduling { requirements, ..pod.scheduling().clone() })),
        version: Version::default(),
        unbound: waiting.first().and_then(|fellow| fellow.unbound.clone()),
        ..pod.clone().made_again()
    })
}
