//! What a pod would like of its node: preferred affinities, and topology spread with `ScheduleAnyway`.
//!
//! These decide only among nodes that pack equally well. They depend on other nodes' pods, and so are never cached.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::{
    ledger::Ledger,
    model::{Name, Node, Pod, Preferences},
    scheduler::{NodeInfos, SpreadCounts, selects},
};

/// How well a node meets a pod's preferences. More is better, and affinity comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Liking {
    /// The weight of each node term that matches, and of each pod term once for every pod that it finds.
    affinity: i64,
    /// How many pods the spreads count in the node's domains. None, the worst, if a spread leaves the node out.
    crowding: Option<Reverse<u32>>,
}

/// One pod's preferences, with the pods that they are about.
#[derive(Clone)]
pub(crate) struct PreferenceScorer<'a> {
    preferences: &'a Preferences,
    /// By topology key and value, the weights of the pod terms there.
    weights: BTreeMap<&'a Name, BTreeMap<Name, i64>>,
    spread: Vec<SpreadCounts>,
    ledger: &'a Ledger,
}

impl<'a> PreferenceScorer<'a> {
    /// None for a pod without preferences.
    pub fn new(pod: &'a Pod, nodes: &NodeInfos, ledger: &'a Ledger) -> Option<Self> {
        let preferences = pod.scheduling().preferences.as_deref()?;
        let mut spread = SpreadCounts::of(&preferences.spread, pod, ledger);
        spread.iter_mut().for_each(|counts| counts.survey(nodes));
        let mut scorer = Self { preferences, weights: BTreeMap::new(), spread, ledger };
        for info in nodes.values().take_while(|_| !preferences.pods.is_empty()) {
            info.pods().for_each(|other| scorer.add_weights(other, &info.node));
        }
        Some(scorer)
    }

    /// Takes in that another pod has been put on a node.
    pub fn add_pod(&mut self, other: &Pod, node: &Node) {
        self.add_weights(other, node);
        self.spread.iter_mut().for_each(|counts| counts.add(other, node, 1));
    }

    fn add_weights(&mut self, other: &Pod, node: &Node) {
        for (weight, term) in
            self.preferences.pods.iter().filter(|(_, term)| selects(term, other, self.ledger))
        {
            if let Some(value) = node.labels.get(&term.topology_key) {
                let by_value = self.weights.entry(&term.topology_key).or_default();
                *by_value.entry(value.clone()).or_default() += i64::from(*weight);
            }
        }
    }

    /// How well the node meets the preferences.
    pub fn liking(&self, node: &Node) -> Liking {
        let matching = self.preferences.nodes.iter().filter(|(_, term)| term.matches(node));
        let near = self.weights.iter().filter_map(|(key, by_value)| by_value.get(node.labels.get(key)?));
        let counts = self.spread.iter().map(|counts| counts.count(counts.rule.counted_domain(node)?));
        Liking {
            affinity: matching.map(|(weight, _)| i64::from(*weight)).chain(near.copied()).sum(),
            crowding: counts.sum::<Option<u32>>().map(Reverse),
        }
    }
}
