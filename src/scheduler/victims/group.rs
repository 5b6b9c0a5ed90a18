//! Victims for several pods together.
//!
//! Member after member takes its own best victims, in each domain that the group may be in. On few nodes, or where that
//! finds nothing, all sets are searched, with the placement of the whole group as the test.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    candidates::{Candidates, pods_of},
    cost::{Cost, Room},
    device_count::DeviceCount,
    one_pod::{self, Bounds, Choice, Terms},
    rules::Nodes,
    search::{Effect, Search, Set},
    situation::Situation,
    steps::Exhausted,
};
use crate::{
    claims::Needs,
    ledger::Binding,
    model::NodeName,
    scheduler::{Assignment, Checks, GroupRules, Occupancy, Query, kind_of},
};

/// On up to so many nodes, what the members chose one by one is improved on.
const FEW_NODES: usize = 16;

pub(super) fn choose(situation: &Situation, terms: Terms, rules: &GroupRules) -> Option<Choice> {
    let all = node_names(situation, terms.nodes);
    let mut found = Vec::<Choice>::new();
    for domain in domains(situation, &all, rules) {
        if terms.steps.check().is_err() || (terms.takes_any && !found.is_empty()) {
            break;
        }
        let bound = found.last().map(|best| best.cost);
        found.extend(member_by_member(
            situation,
            Terms { nodes: terms.nodes.among(&domain), ..terms },
            bound,
        ));
    }
    let fits = |choice: &Choice| {
        situation.fits_without(&pods_of(&choice.victims), terms.nodes.among(&choice.nodes), terms.steps)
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
fn cost_with_room(situation: &Situation, terms: Terms, choice: &Choice) -> Cost {
    let placed = situation.without(&pods_of(&choice.victims)).place(terms.nodes.among(&choice.nodes));
    let names: BTreeSet<_> = placed.iter().flat_map(|placed| &placed.pods).map(|pod| &pod.node).collect();
    let count = DeviceCount::new(&situation.pods, &situation.snapshot);
    let mut occupancy = Occupancy::new(&situation.snapshot, &situation.pods[0], Some(Checks::Ours));
    let nodes = names.into_iter().filter_map(|name| occupancy.node(name));
    let rooms = nodes.map(|node| count.room(&node, situation.ledger(), terms.eligibility));
    Cost { room: rooms.fold(Room::NONE, Room::plus), ..choice.cost }
}

fn node_names(situation: &Situation, nodes: Nodes) -> Vec<NodeName> {
    match nodes.names() {
        Some(names) => BTreeSet::from_iter(names).into_iter().cloned().collect(),
        None => situation.ledger().nodes().map(|node| node.name.clone()).collect(),
    }
}

/// The sets of nodes within one of which the group must be.
fn domains(situation: &Situation, names: &[NodeName], rules: &GroupRules) -> Vec<Vec<NodeName>> {
    let Some(label) = &rules.topology.required else { return vec![names.to_vec()] };
    let mut domains = BTreeMap::<_, Vec<_>>::new();
    for node in names.iter().filter_map(|name| situation.ledger().node(name)) {
        let has_running =
            |value: &_| rules.running.iter().all(|other| other.labels.get(label) == Some(*value));
        if let Some(value) = node.labels.get(label).filter(has_running) {
            domains.entry(value).or_default().push(node.name.clone());
        }
    }
    domains.into_values().collect()
}

/// None if a member finds no place, or the cost reaches `bound`.
fn member_by_member(situation: &Situation, terms: Terms, bound: Option<Cost>) -> Option<Choice> {
    let mut eligibility = terms.eligibility.clone();
    let mut now = Situation { snapshot: situation.snapshot.clone(), pods: Vec::new(), ..*situation };
    let mut choice = Choice { victims: Vec::new(), cost: Cost::NOTHING, nodes: Vec::new() };
    let mut bounds = BTreeMap::<_, Bounds>::new();
    let mut granted = BTreeMap::new();
    for (position, needs) in situation.pods.iter().enumerate() {
        terms.steps.check().ok()?;
        let mut member = needs.alone();
        member.assume(&Vec::from_iter(needs.distinct().filter_map(|need| granted.get(&need.key)).cloned()));
        let kind = kind_of(&member, now.ledger());
        now.pods = vec![member];
        let nodes = match terms.nodes {
            Nodes::Best(query) => Nodes::Best(Query { topology: None, ..query }),
            Nodes::Given(names) => Nodes::Given(names.get(position..=position)?),
        };
        terms.steps.spend(300 + nodes.names().map_or(0, <[_]>::len) / 4);
        let Assignment { node, grants, .. } = match place_member(&now, nodes) {
            Some(assignment) => assignment,
            None => {
                let floor = choice.cost.level;
                let bounds = bounds.entry((kind.ok_or(position), floor)).or_default();
                let step = one_pod::choose(
                    &now,
                    Terms { nodes, eligibility: &eligibility, ..terms },
                    floor,
                    bounds,
                )?;
                let devices_lacking = choice.cost.level.max(0).saturating_add(step.cost.level);
                choice.cost = choice.cost.plus(step.cost);
                if !eligibility.evicts() {
                    choice.cost.level = devices_lacking;
                }
                if bound.is_some_and(|bound| choice.cost >= bound) {
                    return None;
                }
                step.victims.iter().for_each(|victim| eligibility.spend(&victim.disruptions));
                now = now.without(&pods_of(&step.victims));
                choice.victims.extend(step.victims);
                place_member(&now, nodes.among(&step.nodes))?
            }
        };
        let mut ledger = now.ledger().clone();
        let fresh = grants.iter().filter(|grant| grant.fresh);
        ledger.earmark(
            &needs.pod.key,
            fresh.map(|grant| (grant.claim.clone(), grant.allocation.clone())).collect(),
        );
        ledger.assume_bound(Binding { pod: needs.pod.clone(), node: node.clone() });
        ledger.take_effects();
        now.snapshot.update(ledger);
        granted.extend(grants.into_iter().map(|grant| (grant.claim.clone(), grant)));
        choice.nodes.push(node);
    }
    Some(choice)
}

fn place_member(situation: &Situation, nodes: Nodes) -> Option<Assignment> {
    let Nodes::Best(query) = nodes else { return situation.place(nodes).ok()?.pods.pop() };
    // A placement that fails would also work out why.
    let best = situation.snapshot.rank(situation.pods.first()?, query).fits.into_iter().next()?;
    situation.place(nodes.among(&[best.node])).ok()?.pods.pop()
}

/// Spares each victim without whom the pods still fit, there or on any node that has room for one of them as it is.
pub(super) fn without_needless(situation: &Situation, terms: Terms, choice: Choice) -> Option<Choice> {
    let gone = pods_of(&choice.victims);
    let mut names = BTreeSet::from_iter(choice.nodes);
    if let Nodes::Best(query) = terms.nodes {
        let after = situation.without(&gone);
        let mut kinds = BTreeSet::new();
        for needs in after
            .pods
            .iter()
            .filter(|needs| kind_of(needs, after.ledger()).is_none_or(|kind| kinds.insert(kind)))
        {
            names.extend(after.snapshot.rank(needs, query).fits.into_iter().map(|fit| fit.node));
        }
    }
    let mut candidates = Candidates::new(&situation.pods, situation.ledger(), terms.eligibility, i64::MIN);
    gone.iter().for_each(|pod| _ = candidates.add(pod));
    let all = (0..candidates.list.len()).collect();
    search(situation, terms, Vec::from_iter(names), candidates, |search| {
        search.without_needless(all).map(Some)
    })
}

fn among_all(
    situation: &Situation,
    terms: Terms,
    names: Vec<NodeName>,
    mut bound: Option<Cost>,
) -> Option<Choice> {
    terms.steps.check().ok()?;
    let ledger = situation.ledger();
    let mut candidates = Candidates::new(&situation.pods, ledger, terms.eligibility, i64::MIN);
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
    terms: Terms,
    names: Vec<NodeName>,
    mut candidates: Candidates,
    run: impl FnOnce(&mut Search) -> Result<Option<Set>, Exhausted>,
) -> Option<Choice> {
    let ledger = situation.ledger();
    let views: Vec<_> =
        names.iter().filter_map(|name| ledger.node(name)).map(|node| ledger.view(node)).collect();
    let tally = DeviceCount::new(&situation.pods, &situation.snapshot).tally(&views);
    let effect = |position| Effect { gains: vec![0; tally.lacking.len()], kind: Some(position as u64) };
    let mut effects: Vec<_> = (0..candidates.list.len()).map(effect).collect();
    for (claim, held) in &tally.held {
        for position in candidates.add_holders(claim).unwrap_or_default() {
            effects.get_mut(position).into_iter().for_each(|effect| effect.add(0, held));
        }
    }
    let steps = terms.steps;
    let test = &mut |set: &[usize]| {
        situation.fits_without(&pods_of(candidates.victims(set)), terms.nodes.among(&names), steps)
    };
    let mut search = Search {
        candidates: &candidates,
        effects: &effects,
        lacking: &tally.lacking,
        test,
        steps,
        limit: steps.share(),
    };
    let set = run(&mut search).ok()??;
    let victims = candidates.victims(&set).into_iter().cloned().collect();
    Some(Choice { victims, cost: candidates.cost(&set)?, nodes: names })
}
