//! Required inter-pod affinity and anti-affinity, in both directions.

use std::collections::{BTreeMap, BTreeSet};

use super::{Filter, Refusal, Snapshot};
use crate::{
    ledger::Ledger,
    model::{AffinityTerm, Labels, Name, Namespace, Pod, Requirement},
};

/// Topology domains: for each topology key, some of its values.
#[derive(Clone, Default)]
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
#[derive(Clone, Default)]
pub(super) struct Neighbours {
    required_keys: Vec<Name>,
    /// No pod matches the affinity yet, but this one does: the first of a set may go anywhere.
    is_first: bool,
    wanted: Domains,
    avoided: Domains,
    avoiding: Domains,
}

impl Neighbours {
    pub fn of(pod: &Pod, snapshot: &Snapshot) -> Self {
        let ledger = snapshot.ledger();
        let mut found = Self {
            required_keys: pod.scheduling().affinity.iter().map(|term| term.topology_key.clone()).collect(),
            is_first: attracts(pod, pod, ledger),
            ..Self::default()
        };
        for info in
            snapshot.nodes.values().filter(|info| has_terms(pod) || info.has_pods_with_anti_affinity())
        {
            info.pods().for_each(|other| found.add(pod, other, &info.node.labels, ledger));
        }
        found
    }

    /// Takes in that `other` is on a node with these labels.
    pub fn add(&mut self, pod: &Pod, other: &Pod, node: &Labels, ledger: &Ledger) {
        if attracts(pod, other, ledger) {
            self.required_keys.iter().for_each(|key| self.wanted.insert(key, node));
            self.is_first &= self.wanted.0.is_empty();
        }
        avoided_keys(pod, other, ledger).for_each(|key| self.avoided.insert(key, node));
        avoided_keys(other, pod, ledger).for_each(|key| self.avoiding.insert(key, node));
    }

    pub fn is_first(&self) -> bool {
        self.is_first
    }

    /// As if a pod that this one must be near could still come to any node.
    pub fn hopeful(&self) -> Self {
        Self { is_first: true, ..self.clone() }
    }

    /// Whether the pods that this one must be near are near the node.
    pub fn attract_to(&self, node: &Labels) -> bool {
        let is_met =
            |key: &Name| if self.is_first { node.contains_key(key) } else { self.wanted.covers(key, node) };
        self.required_keys.iter().all(is_met)
    }

    pub fn allow(&self, node: &Labels) -> Result<(), Refusal> {
        if !self.attract_to(node) {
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

pub(super) fn has_terms(pod: &Pod) -> bool {
    !(pod.scheduling().affinity.is_empty() && pod.scheduling().anti_affinity.is_empty())
}

/// Whether `pod` has an affinity, and `other` meets it.
pub fn attracts(pod: &Pod, other: &Pod, ledger: &Ledger) -> bool {
    let terms = &pod.scheduling().affinity;
    !terms.is_empty() && terms.iter().all(|term| selects(term, other, ledger))
}

/// The topology keys in whose domains `pod` will not be with `other`.
pub(super) fn avoided_keys<'a>(
    pod: &'a Pod,
    other: &'a Pod,
    ledger: &'a Ledger,
) -> impl Iterator<Item = &'a Name> {
    let terms = pod.scheduling().anti_affinity.iter();
    terms.filter(move |term| selects(term, other, ledger)).map(|term| &term.topology_key)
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
