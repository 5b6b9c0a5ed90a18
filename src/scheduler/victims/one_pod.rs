//! The best victims for one pod on any node. Nodes are searched in the order of what they must cost at least, until
//! none can beat the best so far.

use foldhash::HashMap;

use super::{
    candidates::Evictable,
    cost::Cost,
    device_count::DeviceDemand,
    eligibility::Eligibility,
    occupancy::{Occupancy, OccupiedNode},
    on_node::NodeSearch,
    search::how_many_make,
    situation::Situation,
    steps::StepBudget,
};
use crate::{
    ledger::{Ledger, PoolView},
    model::{NodeName, Pod},
    scheduler::{Generation, Query},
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
    let mut bound_of = |name: &NodeName| {
        let node = search.occupancy.node(name)?;
        let lacking = *lacking_by_signature.entry(node.signature).or_insert_with(|| {
            let tally = search.count.tally(node.view());
            tally.could_suffice().then(|| tally.lacking.into_iter().max().unwrap_or(0))
        });
        let from_plugin = node.plugin_shortfall().map_or(0, |(_, count)| count);
        let floor = if eligibility.evicts() { floor } else { lacking?.max(from_plugin) as i64 };
        let shares_claim = needs.entries.iter().any(|need| need.allocation().is_some());
        if shares_claim || depends_on_other_pods(&node, snapshot.ledger()) {
            return lacking.map(|_| Cost { level: floor, ..Cost::NOTHING });
        }
        let least = least_cost(&node, lacking?, floor, eligibility)?;
        Some(Cost { room: search.count.room(&node, snapshot.ledger(), eligibility), ..least })
    };
    let known = bounds.len();
    let generations: Vec<_> =
        snapshot.nodes_in(query.nodes).map(|info| (&info.node.name, info.generation)).collect();
    let mut order: Vec<_> = generations
        .iter()
        .filter_map(|(name, generation)| {
            Some(((*bounds.entry(*generation).or_insert_with(|| bound_of(name)))?, *name))
        })
        .collect();
    order.sort_unstable();
    order.dedup();
    steps.spend(generations.len() / 4 + 2 * (bounds.len() - known));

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

/// Whether a victim could be a pod that is not on the node.
fn depends_on_other_pods(node: &OccupiedNode, ledger: &Ledger) -> bool {
    let is_used_by_others = |pool: &PoolView| {
        (!pool.usage.is_empty() && pool.pool.spans_nodes())
            || pool.usage.all().any(|used| ledger.is_reserved_ahead(&used.holder))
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
        .map(|pod| (Cost::of(pod, floor, eligibility), most_freed(pod)))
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
