//! Victims for several pods together.
//!
//! Member after member takes its own best victims, in each domain that the group may be in. On few nodes, or where that
//! finds nothing, all sets are searched, with the placement of the whole group as the test.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    candidates::{Evictables, pods_of},
    cost::{Cost, RoomTaken},
    device_count::DeviceDemand,
    members::{by_domain, member_by_member},
    occupancy::Occupancy,
    one_pod::{SearchTerms, VictimSet},
    search::{Gain, Set, SetSearch},
    situation::Situation,
};
use crate::{
    allocator::Exhausted,
    claims::Needs,
    model::{Name, NodeName, Resources},
    scheduler::{Checks, GroupRules, NodeSet, kind_of},
};

/// On up to so many nodes, what the members chose one by one is improved on.
const FEW_NODES: usize = 16;

pub(super) fn choose(situation: &Situation, terms: SearchTerms, rules: &GroupRules) -> Option<VictimSet> {
    let all: BTreeSet<_> =
        situation.scenario.nodes_in(terms.query.nodes).map(|info| &info.node.name).collect();
    let all: Vec<_> = all.into_iter().cloned().collect();
    let mut found = Vec::<VictimSet>::new();
    for domain in domains(situation, &all, rules) {
        if terms.steps.check().is_err() || (terms.takes_any && !found.is_empty()) {
            break;
        }
        let bound = found.last().map(|best| best.cost);
        found.extend(member_by_member(
            situation,
            SearchTerms { query: terms.query.among(&domain), ..terms },
            rules,
            bound,
        ));
    }
    let fits = |choice: &VictimSet| {
        situation.fits_without(&pods_of(&choice.victims), terms.query.among(&choice.nodes), terms.steps)
    };
    let best = found.into_iter().rev().find(fits);
    if terms.takes_any && best.is_some() {
        return best;
    }
    let best = best.and_then(|choice| without_needless(situation, terms, choice));
    if best.is_some() && (all.len() > FEW_NODES || !terms.eligibility.evicts()) {
        return best;
    }
    let exact = among_all(situation, terms, all, best.as_ref().map(|best| best.cost));
    match (best, exact) {
        (Some(greedy), Some(exact)) => {
            [exact, greedy].into_iter().min_by_key(|choice| cost_with_room(situation, terms, choice))
        }
        (greedy, exact) => exact.or(greedy),
    }
}

/// The search of all sets knows no nodes, and so leaves out the room that the pods take from others.
fn cost_with_room(situation: &Situation, terms: SearchTerms, choice: &VictimSet) -> Cost {
    let placed = situation.without(&pods_of(&choice.victims)).place(terms.query.among(&choice.nodes));
    let names: BTreeSet<_> = placed.iter().flat_map(|placed| &placed.pods).map(|pod| &pod.node).collect();
    let count = DeviceDemand::new(&situation.pods, &situation.scenario);
    let mut occupancy = Occupancy::new(&situation.scenario, &situation.pods[0], Checks::DevicesOnly);
    let nodes = names.into_iter().filter_map(|name| occupancy.node(name));
    let rooms = nodes.map(|node| count.room(&node, situation.ledger(), terms.eligibility));
    Cost { room: rooms.fold(RoomTaken::NONE, |sum, room| sum + room), ..choice.cost }
}

/// The sets of nodes within one of which the group must be.
fn domains(situation: &Situation, names: &[NodeName], rules: &GroupRules) -> Vec<Vec<NodeName>> {
    let Some(label) = &rules.topology.required else { return vec![names.to_vec()] };
    let domains = by_domain(names, label, situation.ledger()).into_iter();
    domains.filter(|(value, _)| rules.is_open(value)).map(|(_, nodes)| nodes).collect()
}

/// Spares each victim without whom the pods still fit, there or on any node that has room for one of them as it is.
pub(super) fn without_needless(
    situation: &Situation,
    terms: SearchTerms,
    choice: VictimSet,
) -> Option<VictimSet> {
    let gone = pods_of(&choice.victims);
    let mut names = BTreeSet::from_iter(choice.nodes);
    if !matches!(terms.query.nodes, NodeSet::OnePerPod(_)) {
        let after = situation.without(&gone);
        let mut kinds = BTreeSet::new();
        for needs in after
            .pods
            .iter()
            .filter(|needs| kind_of(needs, after.ledger()).is_none_or(|kind| kinds.insert(kind)))
        {
            names.extend(after.scenario.rank(needs, terms.query).fits.into_iter().map(|fit| fit.node));
        }
    }
    let mut candidates = Evictables::new(&situation.pods, situation.ledger(), terms.eligibility, i64::MIN);
    gone.iter().for_each(|pod| _ = candidates.add(pod));
    let all = (0..candidates.list.len()).collect();
    search(situation, terms, Vec::from_iter(names), candidates, |search| {
        search.without_needless(all).map(Some)
    })
}

fn among_all(
    situation: &Situation,
    terms: SearchTerms,
    names: Vec<NodeName>,
    mut bound: Option<Cost>,
) -> Option<VictimSet> {
    terms.steps.check().ok()?;
    let ledger = situation.ledger();
    let mut candidates = Evictables::new(&situation.pods, ledger, terms.eligibility, i64::MIN);
    let mut pools = BTreeMap::new();
    for node in names.iter().filter_map(|name| ledger.node(name)) {
        ledger.pods_on(&node.name).filter(|pod| !pod.is_done()).for_each(|pod| _ = candidates.add(pod));
        let spanning = ledger.view(node).pools.into_iter().filter(|pool| pool.pool.spans_nodes());
        pools.extend(spanning.map(|pool| (pool.pool.id.clone(), pool.usage)));
    }
    let shared = situation.pods.iter().flat_map(Needs::keys);
    for claim in pools.values().flat_map(|usage| usage.all()).map(|used| &used.holder).chain(shared) {
        candidates.add_holders(claim);
    }
    terms.steps.spend(2 * candidates.pods_seen());
    situation.note_harmful(&candidates, terms.steps);
    let all: Set = (0..candidates.list.len()).collect();
    let may_all_go = candidates.cost(&all).is_some();
    search(situation, terms, names, candidates, |search| match terms.takes_any {
        true if may_all_go => Ok(search.passes(&all).then_some(all)),
        _ => Ok(search.best(&mut bound)),
    })
}

/// Runs a search whose test is the placement of all the pods on these nodes.
fn search(
    situation: &Situation,
    terms: SearchTerms,
    names: Vec<NodeName>,
    mut candidates: Evictables,
    run: impl FnOnce(&mut SetSearch) -> Result<Option<Set>, Exhausted>,
) -> Option<VictimSet> {
    let ledger = situation.ledger();
    let views: Vec<_> =
        names.iter().filter_map(|name| ledger.node(name)).map(|node| ledger.view(node)).collect();
    let demand = DeviceDemand::new(&situation.pods, &situation.scenario);
    let tally = demand.tally(&views);
    let snapshot = situation.scenario.without(&situation.pods);
    let nodes: Vec<_> = snapshot.nodes_in(NodeSet::new(Some(&names))).collect();
    let from_plugins = match terms.query.checks {
        Checks::DevicesOnly => Resources::default(),
        _ => demand.lacking_from_plugins(&nodes, ledger),
    };
    let lacking: Vec<_> =
        tally.lacking.iter().copied().chain(from_plugins.nonzero().map(|(_, n)| n)).collect();
    let effect = |position: usize| {
        let pods = &candidates.list[position].pods;
        let held = |(name, _): (&Name, u64)| {
            pods.iter().map(|pod| pod.requirements().requests.get(name)).fold(0, u64::saturating_add)
        };
        let gains = tally.lacking.iter().map(|_| 0).chain(from_plugins.nonzero().map(held)).collect();
        Gain { gains, kind: Some(position as u64) }
    };
    let mut effects: Vec<_> = (0..candidates.list.len()).map(effect).collect();
    for (claim, held) in &tally.held {
        for position in candidates.add_holders(claim).unwrap_or_default() {
            effects.get_mut(position).into_iter().for_each(|effect| effect.add(0, held));
        }
    }
    let steps = terms.steps;
    let test = &mut |set: &[usize]| {
        situation.fits_without(&pods_of(candidates.victims(set)), terms.query.among(&names), steps)
    };
    let mut search = SetSearch {
        candidates: &candidates,
        effects: &effects,
        lacking: &lacking,
        test,
        steps,
        limit: steps.share(),
    };
    let set = run(&mut search).ok()??;
    let victims = candidates.victims(&set).into_iter().cloned().collect();
    Some(VictimSet { victims, cost: candidates.cost(&set)?, nodes: names })
}
