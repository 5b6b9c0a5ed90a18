//! Among placements on equally few domains, prefers one that splits no role or replica.
//!
//! Where a placement splits some, the group is searched again with each of them as a segment.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    domains::path,
    placement::GroupPlacement,
    search::{GangSearch, NodeId},
};
use crate::{
    model::Name,
    scheduler::{GroupRules, Query, Segment},
};

/// Positions in the request.
type Part = Vec<usize>;

impl GangSearch<'_> {
    /// This placement, or one that is on no more domains and splits less.
    pub(super) fn with_whole_roles(&self, mut best: GroupPlacement, rules: &GroupRules) -> GroupPlacement {
        let cuts = self.roles_and_replicas(rules);
        let levels = &rules.topology.preferred;
        let cost = |placement: &GroupPlacement| {
            let count = |pods: &[usize], depth| self.count_domains(placement, pods, &levels[..depth]);
            let all = Vec::from_iter(0..self.pods.len());
            let splits = |parts: &[Part], depth| parts.iter().filter(|part| count(part, depth) > 1).count();
            let domains = (1..=levels.len()).map(|depth| count(&all, depth));
            let split =
                cuts.iter().rev().flat_map(|parts| (1..=levels.len()).map(|depth| splits(parts, depth)));
            Vec::from_iter(domains.chain(split))
        };
        for (depth, label) in levels.iter().enumerate() {
            for parts in &cuts {
                let is_split = |part: &Part| self.count_domains(&best, part, &levels[..=depth]) > 1;
                if !parts.iter().any(is_split) {
                    continue;
                }
                let whole = self.that_fit_one_domain(parts, label);
                if whole.iter().copied().any(is_split)
                    && let Some(other) = self.with_segments(&whole, label, rules)
                    && cost(&other) < cost(&best)
                {
                    best = other;
                }
            }
        }
        best
    }

    /// The pods that are in no segment, cut by role and cut by replica. A cut that leaves the group whole is left out.
    fn roles_and_replicas(&self, rules: &GroupRules) -> Vec<Vec<Part>> {
        let mut roles = BTreeMap::<_, Part>::new();
        let mut replicas = BTreeMap::<_, Part>::new();
        if rules.running.is_empty() && !rules.topology.preferred.is_empty() {
            for pod in
                self.kinds.iter().filter(|kind| kind.segment_label.is_none()).flat_map(|kind| &kind.members)
            {
                let rank = self.pods[*pod].pod.scheduling().rank();
                roles.entry(rank.role).or_default().push(*pod);
                replicas.entry((rank.role, rank.replica)).or_default().push(*pod);
            }
        }
        let mut cuts = vec![Vec::from_iter(roles.into_values()), Vec::from_iter(replicas.into_values())];
        cuts.dedup();
        cuts.iter_mut().for_each(|parts| parts.retain(|part| (2..self.pods.len()).contains(&part.len())));
        cuts
    }

    fn count_domains(&self, placement: &GroupPlacement, pods: &[usize], levels: &[Name]) -> usize {
        let nodes = pods.iter().filter_map(|pod| self.node_id(&placement.nodes[*pod].node));
        BTreeSet::from_iter(nodes.map(|node| path(self.node(node), levels))).len()
    }

    fn that_fit_one_domain<'p>(&self, parts: &'p [Part], label: &Name) -> Vec<&'p Part> {
        let nodes: Vec<NodeId> = (0..self.nodes.len()).collect();
        let mut known = BTreeMap::new();
        let fits = |part: &&Part| {
            let segment = self.open_segment(label, part.to_vec());
            *known
                .entry(segment.load.clone())
                .or_insert_with(|| self.has_domain_for(&segment, &nodes).unwrap_or(false))
        };
        parts.iter().filter(fits).collect()
    }

    fn with_segments(&self, parts: &[&Part], label: &Name, rules: &GroupRules) -> Option<GroupPlacement> {
        let segment = |part: &&Part| Segment {
            label: label.clone(),
            pods: part.iter().map(|pod| self.pods[*pod].pod.key.clone()).collect(),
            domain: None,
        };
        let mut rules = rules.clone();
        rules.segments.extend(parts.iter().map(segment));
        self.snapshot.closest_placement(self.pods, &rules, Query { quick: true, ..self.query })
    }
}
