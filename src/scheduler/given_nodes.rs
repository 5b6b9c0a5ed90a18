//! Whether pods fit on nodes that are chosen already: by a user, a scheduler or a stored nomination.

use std::borrow::Cow;

use super::{
    Assignment, Checks, Evaluator, Evidence, Filters, GroupFilters, NoOrder, Placed, Query,
    RESERVED_FOR_DEVICES, Ranking, Refusal, RefusalReason, Snapshot, TOPOLOGY_INVALID, Trial, Unschedulable,
};
use crate::{
    allocator::{Budget, Options},
    claims::{Needs, OwnClaims, SpanningClaims, Target, fit_on_nodes},
    model::{Cause, NodeName},
};

/// The NUMA zone from which a pod's devices are to come, or why its node does not take it.
type ZoneOrRefusal = Result<Option<i64>, Refusal>;

/// A pod that is on its node already needs only its devices. A lack of devices is reported before any other refusal.
pub(super) fn on_given_nodes(
    pods: &[Needs],
    names: &[NodeName],
    snapshot: &Snapshot,
    query: Query,
) -> Result<Placed, Unschedulable> {
    let ledger = snapshot.ledger();
    let unbound = pods.iter().zip(names).filter(|(needs, _)| needs.pod.node.is_none());
    let (unbound, their_nodes): (Vec<_>, Vec<_>) = unbound.map(|(needs, name)| (needs.clone(), name)).unzip();
    let mut admissions = admit_in_turn(&unbound, &their_nodes, snapshot, query.checks).into_iter();
    let mut refused = None;
    let mut targets = Vec::new();
    for (needs, name) in pods.iter().zip(names) {
        let missing = || Unschedulable::on_node(name, Cause::node_not_found(name).into());
        let view = ledger.view(ledger.node(name).ok_or_else(missing)?);
        let admission = needs.pod.node.is_none().then(|| admissions.next()).flatten().unwrap_or(Ok(None));
        let zone = admission.unwrap_or_else(|refusal| {
            if counts_under(query.checks, &refusal) {
                refused
                    .get_or_insert(Unschedulable { refusal, evidence: Evidence::OnNode(name.clone(), None) });
            }
            None
        });
        targets.push(Target { view, zone });
    }

    let mut confined = Cow::Borrowed(pods);
    if pods.len() > 1 {
        let spanning = SpanningClaims::among(pods.iter().zip(targets.iter().map(|target| &target.view.node)));
        confined.to_mut().iter_mut().for_each(|needs| spanning.confine(needs));
    }
    let budget = if query.quick { Budget::QUICK } else { Budget::FULL };
    let options = Options { budget, ..snapshot.options(query.binding && !unbound.is_empty()) };
    let grants = fit_on_nodes(&confined, &targets, options, &snapshot.scorer().selectors).map_err(
        |(short, misfit)| {
            Unschedulable::on_node(
                &names[short[0]],
                misfit.with_own_claims(&OwnClaims::with_groups(pods, ledger)),
            )
        },
    )?;
    let assignment = |(Target { view, zone }, grants)| Assignment {
        node: view.node.name.clone(),
        zone,
        grants,
        ranking: Ranking::default(),
    };
    refused.map_or(Ok(()), Err)?;
    let order = in_valid_order(&unbound, &their_nodes, snapshot, query.checks)?;
    let (waiting, pinned): (Vec<_>, Vec<_>) = (0..pods.len()).partition(|pod| pods[*pod].pod.node.is_none());
    Ok(Placed {
        pods: targets.into_iter().zip(grants).map(assignment).collect(),
        order: pinned.into_iter().chain(order.into_iter().map(|pod| waiting[pod])).collect(),
        score: None,
    })
}

/// Takes the pods through the filters that look at many nodes. The nodes must exist.
fn in_valid_order(
    pods: &[Needs],
    names: &[&NodeName],
    snapshot: &Snapshot,
    checks: Checks,
) -> Result<Vec<usize>, Unschedulable> {
    if checks != Checks::All || pods.is_empty() {
        return Ok((0..pods.len()).collect());
    }
    let snapshot = snapshot.without(pods);
    let nodes: Vec<_> =
        names.iter().filter_map(|name| snapshot.nodes.get(*name)).map(|info| &**info).collect();
    GroupFilters::new(pods, &snapshot).order(&nodes, true, &|_| Ok(())).map_err(|failure| match failure {
        NoOrder::Refused(info, refusal) => {
            Unschedulable { refusal, evidence: Evidence::OnNode(info.node.name.clone(), None) }
        }
        NoOrder::Undecided => Unschedulable::undecided(),
    })
}

/// Whether a refusal counts under these checks. One for lack of devices never does: the search for all the pods decides.
fn counts_under(checks: Checks, refusal: &Refusal) -> bool {
    match refusal.reason {
        RefusalReason::Devices(..) => false,
        // The kubelet would take the pod all the same.
        RESERVED_FOR_DEVICES | TOPOLOGY_INVALID => checks == Checks::All,
        RefusalReason::Filter(_) => checks != Checks::DevicesOnly,
    }
}

/// Takes each pod through the local filters and to a NUMA zone, with those before it on their nodes.
fn admit_in_turn(
    pods: &[Needs],
    names: &[&NodeName],
    snapshot: &Snapshot,
    checks: Checks,
) -> Vec<ZoneOrRefusal> {
    if pods.is_empty() {
        return Vec::new();
    }
    let snapshot = snapshot.without(pods);
    let ledger = snapshot.ledger();
    let mut trial = Trial::new(&snapshot);
    let admit = |(position, (needs, name)): (usize, (&Needs, &&NodeName))| {
        let needs = trial.needs(needs);
        let pod = &needs.pod;
        let Some(info) = trial.node(name) else { return Ok(None) };
        Filters::local(pod, ledger, checks).check(pod, &info)?;
        if info.topology.is_none() && !(checks == Checks::All && snapshot.depends_on_order(&info)) {
            trial.add_load(name, pod);
            return Ok(None);
        }
        let query = Query { checks: Checks::DevicesOnly, ..Query::default() };
        let candidate = Evaluator::new(&snapshot, &needs, query, false).judge_thoroughly(&info)?;
        let zone = candidate.zone;
        // A pod that does not fit after all fails when its devices are searched for.
        let _ = trial.place(position, &needs, candidate, true);
        Ok(zone)
    };
    pods.iter().zip(names).enumerate().map(admit).collect()
}

impl Snapshot {
    /// The NUMA zone of each pod of a bind call on its node, each seeing those before it.
    pub fn zones(&self, pods: &[(Needs, NodeName)]) -> Vec<ZoneOrRefusal> {
        let (pods, names): (Vec<_>, Vec<_>) = pods.iter().map(|(needs, name)| (needs.clone(), name)).unzip();
        admit_in_turn(&pods, &names, self, Checks::DevicesOnly)
    }
}
