//! The best victims for one pod on any node. Nodes are searched in the order of what they must cost at least, until
//! none can beat the best so far.

use foldhash::HashMap;

use super::{
    candidates::Evictable,
    cost::Cost,
    device_count::DeviceDemand,
    eligibility::Eligibility,
    known_bounds::SortedNodes,
    occupancy::{Occupancy, OccupiedNode},
    on_node::NodeSearch,
    rules::Method,
    search::how_many_make,
    situation::Situation,
    steps::StepBudget,
};
use crate::{
    claims::Needs,
    ledger::{Ledger, PoolView, Use},
    model::{ClaimKey, NodeName, Pod},
    scheduler::{Checks, Generation, NodeInfo, NodeSet, Query, Snapshot, digest, holders, kind_of},
};

/// What the choices for one request have in common.
#[derive(Clone, Copy)]
pub(super) struct SearchTerms<'a> {
    pub query: Query<'a>,
    pub eligibility: &'a Eligibility<'a>,
    pub steps: &'a StepBudget<'a>,
    /// The question is only whether any victims would do.
    pub takes_any: bool,
}

/// A set of victims that would do.
#[derive(Clone)]
pub(super) struct VictimSet {
    pub victims: Vec<Evictable>,
    pub cost: Cost,
    /// The pods fit on these.
    pub nodes: Vec<NodeName>,
}

/// The least that a node costs, if it is of any use. It holds for pods of one kind, at one floor.
pub(super) type Bounds = HashMap<Generation, Option<Cost>>;

/// For the situation's only pod. Priorities up to `floor` count alike.
pub(super) fn choose(
    situation: &Situation,
    terms: SearchTerms,
    floor: i64,
    bounds: &mut Bounds,
) -> Option<VictimSet> {
    let SearchTerms { query, eligibility, steps, takes_any } = terms;
    let needs = situation.pods.first()?;
    let snapshot = situation.scenario.without([needs]);
    let mut search = NodeSearch {
        situation,
        needs,
        query,
        eligibility,
        steps,
        occupancy: Occupancy::new(&snapshot, needs, query.checks),
        count: DeviceDemand::new(&situation.pods, &snapshot),
        searches: HashMap::default(),
    };
    let mut lacking_by_signature = HashMap::default();
    let mut bound_of = |info| {
        let node = search.occupancy.of(info)?;
        let lacking = *lacking_by_signature.entry(node.signature).or_insert_with(|| {
            let tally = search.count.tally(node.view());
            tally.could_suffice().then(|| tally.lacking.into_iter().max().unwrap_or(0))
        });
        let from_plugin = node.plugin_shortfall().map_or(0, |(_, count)| count);
        let floor = if eligibility.evicts() { floor } else { lacking?.max(from_plugin) as i64 };
        let shares_claim = needs.entries.iter().any(|need| need.allocation().is_some());
        if shares_claim || depends_on_other_pods(&node, snapshot.ledger(), eligibility) {
            return lacking.map(|_| Cost { level: floor, ..Cost::NOTHING });
        }
        let least = least_cost(&node, lacking?, floor, eligibility)?;
        Some(Cost { room: search.count.room(&node, snapshot.ledger(), eligibility), ..least })
    };
    let remembered = eligibility.rules.known_bounds.filter(|_| floor == i64::MIN);
    let remembered =
        remembered.and_then(|known| Some(known.0.of(kind_of_preemptor(needs, &snapshot, terms)?)));
    let mut remembered = remembered.as_ref().map(|sorted| sorted.lock());
    let order: Box<dyn Iterator<Item = (Cost, &NodeName)>> = match remembered.as_deref_mut() {
        Some(SortedNodes { seen, by_bound }) => {
            snapshot
                .nodes
                .for_each_changed(seen, |name, info| _ = by_bound.set(name, info.and_then(&mut bound_of)));
            Box::new(by_bound.iter().flat_map(|(least, nodes)| nodes.iter().map(|name| (*least, name))))
        }
        None => Box::new(by_bound(&snapshot, terms, bounds, bound_of).into_iter()),
    };

    let mut cost = None;
    let mut best = None;
    for (least, name) in order {
        if cost.is_some_and(|cost| takes_any || least >= cost) || steps.check().is_err() {
            break;
        }
        let floor = if eligibility.evicts() { floor } else { least.level };
        best = search.best(name, floor, &mut cost).map(|victims| (victims, name)).or(best);
    }
    let (victims, node) = best?;
    Some(VictimSet { victims, cost: cost?, nodes: vec![node.clone()] })
}

/// A digest. None where a node's bound depends on more than the node and the kind of pod.
fn kind_of_preemptor(
    needs: &Needs,
    snapshot: &Snapshot,
    SearchTerms { query, eligibility, takes_any, .. }: SearchTerms,
) -> Option<u64> {
    let pod = &needs.pod;
    let is_plain = matches!(query.nodes, NodeSet::All)
        && query.checks == Checks::All
        && (eligibility.rules.method == Method::Evict && eligibility.rules.spared.is_empty() && !takes_any)
        && pod.group_key().is_none()
        && !snapshot.cluster_wide(pod, query.checks).can_refuse(pod);
    let kind = kind_of(needs, snapshot.ledger()).filter(|_| is_plain)?;
    Some(digest((kind, eligibility.priority_of(pod))))
}

/// The nodes in question that are of any use, each with the least that it costs, the cheapest first.
fn by_bound<'s>(
    snapshot: &'s Snapshot,
    terms: SearchTerms,
    bounds: &mut Bounds,
    mut bound_of: impl FnMut(&'s NodeInfo) -> Option<Cost>,
) -> Vec<(Cost, &'s NodeName)> {
    let known = bounds.len();
    let nodes = snapshot.nodes_in(terms.query.nodes);
    let count = nodes.len();
    let with_bound = |info: &'s NodeInfo| {
        Some(((*bounds.entry(info.generation).or_insert_with(|| bound_of(info)))?, &info.node.name))
    };
    let mut order: Vec<_> = nodes.filter_map(with_bound).collect();
    order.sort_unstable();
    order.dedup();
    terms.steps.spend(count / 4 + 2 * (bounds.len() - known));
    order
}

/// Whether a victim could be a pod that is not on the node.
fn depends_on_other_pods(node: &OccupiedNode, ledger: &Ledger, eligibility: &Eligibility) -> bool {
    let can_be_released = |claim: &ClaimKey| {
        let pods = ledger.claim(claim).and_then(|claim| holders(claim, ledger, eligibility.knows_every_pod));
        pods.is_some_and(|pods| pods.iter().all(|pod| eligibility.admits(pod).is_ok()))
    };
    let is_ahead = |used: &Use| ledger.is_reserved_ahead(&used.holder) && can_be_released(&used.holder);
    let is_used_by_others = |pool: &PoolView| {
        (!pool.usage.is_empty() && pool.pool.spans_nodes())
            || (ledger.has_claims_reserved_ahead() && pool.usage.all().any(is_ahead))
    };
    !node.conflicts.is_empty()
        || !node.surpluses.is_empty()
        || node.view().into_iter().flat_map(|view| &view.pools).any(is_used_by_others)
}

/// From the node's own pods alone, with no look at a claim. None if too few of them may go.
fn least_cost(node: &OccupiedNode, lacking: u64, floor: i64, eligibility: &Eligibility) -> Option<Cost> {
    let from_plugin = node.plugin_shortfall().filter(|(_, count)| *count > lacking);
    let wanted = from_plugin.map_or(lacking.max(1), |(_, count)| count);
    let view = node.view().filter(|_| lacking > 0);
    // One shareable device may serve several requests.
    let pools = || view.into_iter().flat_map(|view| &view.pools);
    let has_shares =
        lacking > 1 && pools().flat_map(|pool| pool.pool.devices()).any(|(_, device)| device.shareable);
    let holders: Vec<_> = pools().flat_map(|pool| pool.usage.all()).map(|used| &used.holder).collect();
    let most_freed = |pod: &Pod| {
        if let Some((resource, _)) = from_plugin {
            return pod.requirements().requests.get(resource);
        }
        let claims: Vec<_> = pod.named_claims().collect();
        // A pod's status may not name its claims yet, and in a file a pod may not name them at all.
        let may_have_others = claims.len() < pod.entries.len() + usize::from(!pod.containers.is_empty())
            || (claims.is_empty() && !eligibility.knows_every_pod);
        if view.is_none() || may_have_others || (has_shares && !claims.is_empty()) {
            return wanted;
        }
        holders.iter().filter(|holder| claims.contains(holder)).count() as u64
    };
    let admitted = node.pods().filter(|pod| eligibility.admits(pod).is_ok());
    let mut pods: Vec<_> = admitted
        .map(|pod| (eligibility.cost_of(pod, floor), most_freed(pod)))
        .filter(|(_, freed)| *freed > 0)
        .collect();
    // The shortest start of the list of which at most `most` pods free enough.
    let start = |pods: &[(Cost, u64)], most: usize| {
        (1..=pods.len()).find(|length| fewest(&pods[..*length], wanted).is_some_and(|count| count <= most))
    };
    pods.sort_unstable();
    let level = pods[start(&pods, usize::MAX)? - 1].0.level;
    pods.retain(|(cost, _)| cost.level <= level);
    let quick = pods.iter().filter(|(cost, _)| !cost.is_slow);
    let is_slow = quick.map(|(_, freed)| *freed).fold(0, u64::saturating_add) < wanted;
    pods.retain(|(cost, _)| is_slow || !cost.is_slow);
    let count = fewest(&pods, wanted)?;
    pods.sort_unstable_by_key(|(cost, _)| (cost.age, cost.work_lost));
    let work_lost = pods[..count].iter().map(|(cost, _)| cost.work_lost).fold(0, u64::saturating_add);
    let age = pods[start(&pods, count)? - 1].0.age;
    Some(Cost { level, is_slow, pods: count, work_lost, age, ..Cost::NOTHING })
}

fn fewest(pods: &[(Cost, u64)], wanted: u64) -> Option<usize> {
    let freed = || pods.iter().map(|(_, freed)| *freed);
    (freed().fold(0, u64::saturating_add) >= wanted).then(|| how_many_make(wanted, freed().collect()))
}
