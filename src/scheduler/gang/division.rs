//! Derives a search in which each segment's pods are kept to the nodes of one domain.
//!
//! Alike pods in different domains are different kinds there. No node is ranked again.

use std::{cell::Cell, collections::BTreeMap};

use super::{
    kinds::{KindId, PodKind},
    search::{GangSearch, KindFit, NodeEntry, NodeId, Restriction},
    sums::NodeSupply,
};
use crate::allocator::Exhausted;

impl<'a> GangSearch<'a> {
    /// The search on `nodes`, with the nodes of each open segment given. It has what is left of the budget.
    pub fn divided(&self, nodes: &[NodeId], by_segment: &[&[NodeId]]) -> Result<Self, Exhausted> {
        self.spend((self.nodes.len() + 10 * self.pods.len()) as u64)?;
        let mut allowed = vec![nodes; self.pods.len()];
        for (segment, nodes) in self.segments.iter().zip(by_segment) {
            segment.pods.iter().for_each(|pod| allowed[*pod] = nodes);
        }
        let mut parts = BTreeMap::<(KindId, Option<&NodeId>), Vec<usize>>::new();
        for (kind, PodKind { members, .. }) in self.kinds.iter().enumerate() {
            // A kind has one label, and no two of its domains have a node in common.
            members.iter().for_each(|pod| parts.entry((kind, allowed[*pod].first())).or_default().push(*pod));
        }
        let origins: Vec<_> = parts.keys().map(|(kind, _)| *kind).collect();
        let unused = |entry: &NodeEntry<'a>| NodeEntry {
            info: entry.info,
            fits: Vec::new(),
            supply: NodeSupply::default(),
        };
        let mut entries: Vec<_> = self.nodes.iter().map(unused).collect();
        let mut kinds = Vec::new();
        for ((origin, _), members) in parts {
            let Some(&last) = members.last() else { continue };
            for (node, fit) in allowed[last].iter().filter_map(|node| Some((*node, self.fit(*node, origin)?)))
            {
                let most = Cell::new(fit.most.get().map(|most| most.min(members.len() as u32)));
                entries[node].fits.push(KindFit { kind: kinds.len(), most, ..*fit });
                entries[node].supply = self.nodes[node].supply.clone();
            }
            let mut kind =
                PodKind { members, needs: &self.pods[last], ..self.kinds[origin].without_members() };
            let chosen = || self.node(*allowed[last].first()?).labels.get(kind.segment_label?);
            kind.segment_domain = kind.segment_domain.or_else(chosen);
            kinds.push(kind);
        }
        let restriction = self.restriction.as_ref().map(|only| Restriction {
            kinds: (0..kinds.len()).filter(|kind| only.kinds.contains(origins[*kind])).collect(),
            ..only.clone()
        });
        Ok(Self {
            nodes: entries,
            sums: self.sums.for_kinds(&origins),
            segments: Vec::new(),
            restriction,
            is_inexact: self.is_inexact.clone(),
            steps: self.steps.clone(),
            known_loads: Default::default(),
            known_searches: origins.iter().map(|origin| self.known_searches[*origin].clone()).collect(),
            kinds,
            ..*self
        })
    }

    /// Takes in what a divided search has spent, and whether it has left anything open.
    pub fn take_over(&self, divided: &Self) {
        self.steps.set(divided.steps.get());
        self.is_inexact.set(divided.is_inexact.get());
    }
}
