//! Required inter-pod affinity and anti-affinity, in both directions.

use std::collections::{BTreeMap, BTreeSet};

use super::{Filter, Refusal, Snapshot};
use crate::{
    ledger::Ledger,
    model::{AffinityTerm, Labels, Name, Namespace, Pod, Requirement},
};

/// Topology domains: for each topology key, some of its values.
#[derive(Default)]
struct Domains(BTreeMap<Name, BTreeSet<Name>>);

impl Domains {
    fn insert(&mut self, key: &Name, node: &Labels) {
        if let Some(value) = node.get(key) {
            self.0.entry(key.clone()).or_default().insert(value.clone());
        }
    }

    fn covers(&self, key: &Name, node: &Labels) -> bool {
        self.0.get(key).zip(node.get(key)).is_some_and(|(values, value)| values.contains(value))
    }

    fn covers_any(&self, node: &Labels) -> bool {
        self.0.keys().any(|key| self.covers(key, node))
    }
}

/// Where the pods are that matter to one pod.
#[derive(Default)]
pub(super) struct Neighbours {
    required_keys: Vec<Name>,
    /// No pod matches the affinity yet, but this one does: the first of a set may go anywhere.
    is_first: bool,
    wanted: Domains,
    avoided: Domains,
    avoiding: Domains,
}

impl Neighbours {
    pub fn of(placed: &Pod, snapshot: &Snapshot) -> Self {
        let pod = placed.scheduling();
        let selects = |term: &AffinityTerm, other: &Pod| selects(term, other, snapshot.ledger());
        let attracts = |other: &Pod| pod.affinity.iter().all(|term| selects(term, other));
        let has_terms = !(pod.affinity.is_empty() && pod.anti_affinity.is_empty());
        let mut found = Self::default();
        for info in snapshot.nodes.values().filter(|info| has_terms || info.has_pods_with_anti_affinity()) {
            let labels = &info.node.labels;
            for other in info.pods() {
                if attracts(other) {
                    pod.affinity.iter().for_each(|term| found.wanted.insert(&term.topology_key, labels));
                }
                for term in pod.anti_affinity.iter().filter(|term| selects(term, other)) {
                    found.avoided.insert(&term.topology_key, labels);
                }
                for term in other.scheduling().anti_affinity.iter().filter(|term| selects(term, placed)) {
                    found.avoiding.insert(&term.topology_key, labels);
                }
            }
        }
        found.is_first = found.wanted.0.is_empty() && attracts(placed);
        found.required_keys = pod.affinity.iter().map(|term| term.topology_key.clone()).collect();
        found
    }

    pub fn allow(&self, node: &Labels) -> Result<(), Refusal> {
        let is_met =
            |key: &Name| if self.is_first { node.contains_key(key) } else { self.wanted.covers(key, node) };
        if !self.required_keys.iter().all(is_met) {
            Err(Filter::PodAffinityMismatch.into())
        } else if self.avoided.covers_any(node) {
            Err(Filter::PodAntiAffinityConflict.into())
        } else if self.avoiding.covers_any(node) {
            Err(Filter::ExistingPodAntiAffinity.into())
        } else {
            Ok(())
        }
    }
}

fn selects(term: &AffinityTerm, pod: &Pod, ledger: &Ledger) -> bool {
    let namespace = &pod.key.namespace;
    let by_labels = |selector: &[Requirement]| match ledger.namespace_labels(namespace) {
        Some(labels) => labels.satisfy(selector),
        None => Namespace::new(namespace.clone(), Labels::default()).labels.satisfy(selector),
    };
    term.pods.as_ref().is_some_and(|selector| pod.scheduling().labels.satisfy(selector))
        && (term.namespaces.contains(namespace) || term.namespace_selector.as_deref().is_some_and(by_labels))
}
