//! Chooses the domain that a request asks to have grown.
//!
//! cluster-autoscaler puts a request's first pod on any node that has room, lets the others follow by affinity, and grows
//! one node group for the rest. It never goes back on the first pod. So the domains that have some room are named to it one
//! at a time, the roomiest first, and a last request leaves it the choice among all the others.

use std::{cmp::Reverse, collections::BTreeMap};

use super::room::{Room, are_alike, sorted_by_likeness};
use crate::{
    claims::Needs,
    ledger::Ledger,
    model::{Confinement, Name, Node, Object, Operator, PodKey, Requirement},
    scheduler::{GroupRules, GroupTerms, Scenario, group_rules},
};

/// So many domains are named before the autoscaler gets the choice.
const MAX_NAMED: usize = 8;

/// Where a request's pods are to go.
#[derive(Default)]
pub(super) struct Domains {
    /// A pod that is not here may go anywhere.
    pub confinements: BTreeMap<PodKey, Confinement>,
    /// The domain that is named, if another can be tried after it.
    pub named: Option<Name>,
}

/// The rules of the pods' group, once some node has the labels that it names. None if it is invalid or incomplete.
pub(super) fn rules_with_new_nodes(pods: &[Needs], ledger: &Ledger) -> Option<GroupRules> {
    if let Ok(rules) = group_rules(pods, ledger, None) {
        return Some(rules);
    }
    let members: Vec<_> = pods.iter().map(|needs| &*needs.pod).collect();
    let terms = GroupTerms::of_group(&members, None, ledger).ok()?;
    let of_segments = members.iter().filter_map(|pod| pod.membership()?.segment_topology.as_ref());
    let labels =
        terms.topology.labels().chain(of_segments).map(|label| (label.trim().into(), Name::default()));
    let mut imagined = ledger.clone();
    imagined.apply(Object::Node(Node { labels: labels.collect(), ..Node::default() }));
    group_rules(pods, &imagined, None).ok()
}

impl Domains {
    /// For pods under these rules, after the autoscaler has `refused` to grow some domains.
    pub fn choose(pods: &[Needs], rules: &GroupRules, refused: &[Name], scenario: &Scenario) -> Self {
        let mut domains = Self::default();
        let required = rules.topology.required.as_ref();
        let Some(label) = required.or(rules.segments.first().map(|segment| &segment.label)) else {
            return domains;
        };
        let mut room = room_by_domain(pods, label, scenario);
        let partly_free: Vec<_> = room.keys().cloned().collect();
        let mut open = Vec::from_iter(pods.iter().map(|needs| &needs.pod.key).filter(|_| required.is_some()));
        for (position, segment) in rules.segments.iter().enumerate() {
            let decides = required.is_none() && segment.label == *label;
            let domain = segment
                .domain
                .clone()
                .or_else(|| decides.then(|| take_room(&mut room, segment.pods.len()))?);
            match domain {
                Some(domain) => domains
                    .confine(&segment.pods, |it| it.nodes.push(Requirement::equals(&segment.label, &domain))),
                None if decides => open.extend(&segment.pods),
                None => domains
                    .confine(&segment.pods, |it| it.together = Some((position + 1, segment.label.clone()))),
            }
        }
        let running = required.and_then(|label| rules.running.iter().find_map(|node| node.labels.get(label)));
        let untried = room.into_iter().filter(|(domain, count)| *count > 0 && !refused.contains(domain));
        let roomiest = untried.min_by_key(|(_, count)| Reverse(*count)).map(|(domain, _)| domain);
        domains.named =
            roomiest.filter(|_| running.is_none() && !open.is_empty() && refused.len() < MAX_NAMED);
        let requirement = match running.or(domains.named.as_ref()) {
            Some(domain) => Requirement::equals(label, domain),
            None if partly_free.is_empty() => {
                Requirement { key: label.clone(), operator: Operator::Exists, values: Vec::new() }
            }
            None => Requirement { key: label.clone(), operator: Operator::NotIn, values: partly_free },
        };
        domains.confine(open, |it| {
            it.nodes.push(requirement.clone());
            it.together.get_or_insert((0, label.clone()));
        });
        domains
    }

    fn confine<'a>(&mut self, pods: impl IntoIterator<Item = &'a PodKey>, change: impl Fn(&mut Confinement)) {
        pods.into_iter().for_each(|pod| change(self.confinements.entry(pod.clone()).or_default()));
    }
}

/// How many of the most numerous kind of pod each domain takes now, if it takes any.
fn room_by_domain(pods: &[Needs], label: &Name, scenario: &Scenario) -> BTreeMap<Name, usize> {
    let main = sorted_by_likeness(pods, |a, b| are_alike(a, b)).into_iter().max_by_key(Vec::len);
    let mut by_domain = BTreeMap::new();
    for (node, count) in Room::new(main.unwrap_or_default(), scenario).by_node() {
        if let Some(domain) = scenario.ledger().node(node).and_then(|node| node.labels.get(label)) {
            *by_domain.entry(domain.clone()).or_default() += count;
        }
    }
    by_domain
}

/// Takes room for so many pods from the domain that has the least to spare.
fn take_room(room: &mut BTreeMap<Name, usize>, pods: usize) -> Option<Name> {
    let (domain, left) = room.iter_mut().filter(|(_, left)| **left >= pods).min_by_key(|(_, left)| **left)?;
    *left -= pods;
    Some(domain.clone())
}
