//! Lets a group's members take their own best victims, one after the other.
//!
//! The members of a segment do so in each domain that it may be in, and the cheapest of those is kept.

use std::collections::BTreeMap;

use super::{
    candidates::pods_of,
    cost::Cost,
    eligibility::Eligibility,
    one_pod::{self, Bounds, SearchTerms, VictimSet},
    situation::Situation,
};
use crate::{
    claims::{Grant, Needs},
    ledger::Ledger,
    model::{ClaimKey, Name, NodeName},
    scheduler::{Assignment, ExpectedPod, GroupRules, NodeSet, Query, kind_of},
};

/// The cluster once some members have their victims and nodes.
#[derive(Clone)]
struct Progress<'a> {
    now: Situation,
    eligibility: Eligibility<'a>,
    choice: VictimSet,
    granted: BTreeMap<ClaimKey, Grant>,
}

/// The nodes by their value of the label.
pub(super) fn by_domain<'l>(
    names: &[NodeName],
    label: &Name,
    ledger: &'l Ledger,
) -> BTreeMap<&'l Name, Vec<NodeName>> {
    let mut domains = BTreeMap::<_, Vec<_>>::new();
    for node in names.iter().filter_map(|name| ledger.node(name)) {
        if let Some(value) = node.labels.get(label) {
            domains.entry(value).or_default().push(node.name.clone());
        }
    }
    domains
}

/// None if a member finds no place, or the cost reaches `bound`.
pub(super) fn member_by_member(
    situation: &Situation,
    terms: SearchTerms,
    rules: &GroupRules,
    bound: Option<Cost>,
) -> Option<VictimSet> {
    let mut progress = Progress {
        now: Situation { scenario: situation.scenario.clone(), pods: Vec::new() },
        eligibility: terms.eligibility.clone(),
        choice: VictimSet { victims: Vec::new(), cost: Cost::NOTHING, nodes: Vec::new() },
        granted: BTreeMap::new(),
    };
    let mut left: BTreeMap<_, _> =
        situation.pods.iter().enumerate().map(|(at, it)| (&it.pod.key, (at, it))).collect();
    let mut domains = BTreeMap::new();
    // What a segment of each size was found to cost in a domain. Only the domain that gets one is looked at again.
    let mut costs = BTreeMap::new();
    for segment in &rules.segments {
        let members: Vec<_> = segment.pods.iter().filter_map(|pod| left.remove(pod)).collect();
        let Some((_, first)) = members.first() else { continue };
        let likeness = (kind_of(&first.alone(), situation.ledger()), members.len());
        let names = terms.query.nodes.names().unwrap_or_default();
        let domains = domains
            .entry(&segment.label)
            .or_insert_with(|| by_domain(names, &segment.label, situation.ledger()));
        let within = |nodes| SearchTerms { query: terms.query.among(nodes), ..terms };
        let mut offers = Vec::new();
        for (value, nodes) in
            domains.iter().filter(|(value, _)| segment.domain.iter().all(|own| own == **value))
        {
            let known: &mut BTreeMap<_, _> = costs.entry((&segment.label, *value)).or_default();
            let cost = *known.entry(likeness).or_insert_with(|| progress.cost_of(&members, within(nodes)));
            offers.extend(cost.map(|cost| (cost, *value)));
            if cost == Some(Cost::NOTHING)
                || terms.steps.check_against(terms.steps.half()).is_err() && !offers.is_empty()
            {
                break;
            }
        }
        let (_, value) = offers.into_iter().min()?;
        costs.remove(&(&segment.label, value));
        progress.add(&members, SearchTerms { query: terms.query.among(&domains[value]), ..terms }, bound)?;
    }
    let mut members = Vec::from_iter(left.into_values());
    members.sort_by_key(|(position, _)| *position);
    progress.add(&members, terms, bound)?;
    Some(progress.choice)
}

impl Progress<'_> {
    /// What these members' victims would cost by themselves.
    fn cost_of(&self, members: &[(usize, &Needs)], terms: SearchTerms) -> Option<Cost> {
        let choice = VictimSet { victims: Vec::new(), cost: Cost::NOTHING, nodes: Vec::new() };
        let mut tried = Self { choice, ..self.clone() };
        tried.add(members, terms, None).map(|()| tried.choice.cost)
    }

    /// Each member is given with its position in the request.
    fn add(&mut self, members: &[(usize, &Needs)], terms: SearchTerms, bound: Option<Cost>) -> Option<()> {
        // By the kind of a member or else its position, and by the priority that is evicted anyway.
        let mut bounds = BTreeMap::<_, Bounds>::new();
        for &(position, needs) in members {
            terms.steps.check().ok()?;
            let member = needs.with_grants(|claim| self.granted.get(claim)).alone();
            let kind = kind_of(&member, self.now.ledger());
            self.now.pods = vec![member];
            let nodes = match terms.query.nodes {
                NodeSet::OnePerPod(names) => NodeSet::OnePerPod(names.get(position..=position)?),
                others => others,
            };
            let query = Query { nodes, topology: None, ..terms.query };
            terms.steps.spend(300 + nodes.names().map_or(0, <[_]>::len) / 4);
            let Assignment { node, grants, .. } = match place_member(&self.now, query) {
                Some(assignment) => assignment,
                None => {
                    let bounds = bounds.entry((kind.ok_or(position), self.choice.cost.level)).or_default();
                    let nodes = self.take_victims(SearchTerms { query, ..terms }, bounds)?;
                    if bound.is_some_and(|bound| self.choice.cost >= bound) {
                        return None;
                    }
                    place_member(&self.now, query.among(&nodes))?
                }
            };
            let earmarks = Grant::earmarks(&grants);
            self.now.scenario = self.now.scenario.assuming(ExpectedPod {
                pod: needs.pod.clone(),
                node: node.clone(),
                earmarks,
            });
            self.granted.extend(grants.into_iter().map(|grant| (grant.claim.clone(), grant)));
            self.choice.nodes.push(node);
        }
        Some(())
    }

    /// For the member that is next. Gives the nodes on which it then fits.
    fn take_victims(&mut self, terms: SearchTerms, bounds: &mut Bounds) -> Option<Vec<NodeName>> {
        let cost = &mut self.choice.cost;
        let terms = SearchTerms { eligibility: &self.eligibility, ..terms };
        let step = one_pod::choose(&self.now, terms, cost.level, bounds)?;
        let devices_lacking = cost.level.max(0).saturating_add(step.cost.level);
        *cost = cost.plus(step.cost);
        if !self.eligibility.evicts() {
            cost.level = devices_lacking;
        }
        step.victims.iter().for_each(|victim| self.eligibility.spend(&victim.disruptions));
        self.now = self.now.without(&pods_of(&step.victims));
        self.choice.victims.extend(step.victims);
        Some(step.nodes)
    }
}

fn place_member(situation: &Situation, query: Query) -> Option<Assignment> {
    if matches!(query.nodes, NodeSet::OnePerPod(_)) {
        return situation.place(query).ok()?.pods.pop();
    }
    // A placement that fails would also work out why.
    let best = situation.scenario.rank(situation.pods.first()?, query).fits.into_iter().next()?;
    situation.place(query.among(&[best.node])).ok()?.pods.pop()
}
