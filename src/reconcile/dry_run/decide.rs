//! What the controller would decide for some pods, with what a person needs to understand the answer.

use crate::{
    allocator::Diagnosis,
    claims::{Needs, Verdict},
    ledger::Ledger,
    model::{Cause, NodeName, Pod, Reason, Timestamp},
    scheduler::{
        Assignment, Checks, Evidence, Explanation, Placed, Query, Scenario, Snapshot, Unschedulable,
        first_needed, gang_of, schedule, schedule_enough,
        victims::{
            Method, MoveRules, Moves, Preemption, Rules, choose_moves, choose_victims,
            choose_victims_for_enough,
        },
    },
};

/// The node that the pod has, or is deferred or placed to. A member of a group that is yet to be placed has none.
pub fn own_node<'a>(pod: &'a Pod, ledger: &Ledger) -> Option<&'a NodeName> {
    let is_alone = pod.unbound().placed.is_some() || gang_of(pod, ledger).is_none();
    pod.node.as_ref().or(ledger.destination(pod).filter(|_| is_alone))
}

/// Places one pod, or the waiting members of one group as [`schedule_enough`] does, on the best nodes or all on `node`.
/// Where one pod fits nowhere, the evidence is about every node.
pub fn decide(
    pods: &[Needs],
    snapshot: &Snapshot,
    node: Option<&NodeName>,
) -> (Vec<usize>, Result<Vec<Assignment>, Unschedulable>) {
    decide_with(Explanation::Full, pods, snapshot, node)
}

/// [`decide`], with only so much found out about pods that do not fit.
pub(super) fn decide_with(
    explanation: Explanation,
    pods: &[Needs],
    snapshot: &Snapshot,
    node: Option<&NodeName>,
) -> (Vec<usize>, Result<Vec<Assignment>, Unschedulable>) {
    if let Some(node) = node.filter(|node| snapshot.ledger().node(node).is_none()) {
        let cause = Cause::new(Reason::NodeNotFound, format!("There is no Node named {node}."));
        return (Vec::from_iter(0..pods.len()), Err(Unschedulable::on_node(node, cause.into())));
    }
    let nodes = vec![node.cloned().unwrap_or_default(); pods.len()];
    let query = Query { explanation, ..query_for(pods, node.map(|_| &nodes[..])) };
    let (decided, result) = schedule_enough(pods, snapshot, query);
    let with_drivers = |placed: Placed| {
        decided
            .iter()
            .zip(placed.pods)
            .map(|(position, pod)| with_classic_claims(&pods[*position], pod))
            .collect()
    };
    let result = result.and_then(with_drivers);
    (decided, result)
}

/// The victims for one pod, or for as many of a group's waiting members as make it whole.
pub fn preempt(
    pods: &[Needs],
    scenario: &Scenario,
    node: Option<&NodeName>,
    now: Timestamp,
) -> Result<Preemption, Cause> {
    victims_under(&Rules::what_if(now), pods, scenario, node)
}

/// The same, under any rules.
pub fn victims_under(
    rules: &Rules,
    pods: &[Needs],
    scenario: &Scenario,
    node: Option<&NodeName>,
) -> Result<Preemption, Cause> {
    let Some(node) = node else {
        return choose_victims_for_enough(pods, scenario, Query::default(), rules).map(|(_, chosen)| chosen);
    };
    let pods = first_needed(pods, scenario.ledger());
    choose_victims(pods, scenario, query_for(pods, Some(&vec![node.clone(); pods.len()])), rules)
}

/// The moves for one pod, or for as many of a group's waiting members as make it whole.
pub fn moves_that_help(
    pods: &[Needs],
    scenario: &Scenario,
    node: Option<&NodeName>,
    rules: MoveRules,
) -> Option<Moves> {
    let pods = first_needed(pods, scenario.ledger());
    let nodes = node.map(|node| vec![node.clone(); pods.len()]);
    // Files do not say when they were written, so no pod counts as stuck.
    let rules = Rules { method: Method::Move(rules), ..Rules::what_if(Timestamp::MIN) };
    choose_moves(pods, scenario, query_for(pods, nodes.as_deref()), &rules).ok()
}

/// A deferred pod needs room on its own node. No filter applies to a node that somebody else has chosen.
fn query_for<'a>(pods: &[Needs], nodes: Option<&'a [NodeName]>) -> Query<'a> {
    let Some(nodes) = nodes else { return Query::default() };
    let is_deferred =
        pods.iter().zip(nodes).all(|(needs, node)| needs.pod.unbound().deferred_to.as_ref() == Some(node));
    Query::on(nodes, if is_deferred { Checks::Room } else { Checks::DevicesOnly })
}

/// Only its driver can say whether a classic claim fits.
fn with_classic_claims(needs: &Needs, assignment: Assignment) -> Result<Assignment, Unschedulable> {
    let mut ungranted =
        needs.entries.iter().filter(|need| assignment.grants.iter().all(|grant| grant.claim != need.key));
    let Some((driver, claim)) = ungranted.find_map(|need| Some((need.controller()?, &need.key.name))) else {
        return Ok(assignment);
    };
    let message = format!("Driver {driver} has yet to allocate ResourceClaim {claim}.");
    Err(Unschedulable::on_node(&assignment.node, Cause::new(Reason::WaitingForDriver, message).into()))
}

/// Which request fails on the node that was given, or else on the one that came closest.
pub fn diagnosis(
    why: &Unschedulable,
    needs: &Needs,
    snapshot: &Snapshot,
) -> Option<(NodeName, Box<Diagnosis>)> {
    match &why.evidence {
        Evidence::OnNode(node, diagnosis) => Some((node.clone(), diagnosis.clone()?)),
        Evidence::NoNode(ranking) => {
            let (node, refusal) = ranking
                .closest()
                .filter(|(_, refusal)| refusal.reason.verdict() == Verdict::Unallocatable)?;
            let query = Query::on(std::slice::from_ref(node), Checks::DevicesOnly);
            let there = schedule(std::slice::from_ref(needs), snapshot, query).err()?;
            diagnosis(&there, needs, snapshot).filter(|_| there.refusal.reason == refusal.reason)
        }
        Evidence::None | Evidence::NoRoom(_) => None,
    }
}
