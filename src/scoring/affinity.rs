//! Required inter-pod affinity and anti-affinity, in both directions.

use std::collections::{BTreeMap, BTreeSet};

use super::{Filter, Fleet, Refusal};
use crate::model::*;

/// Neighbourhoods: for each topology key, some of its values.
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
    pub fn of(pod: &Workload, fleet: &Fleet) -> Self {
        let selects = |term: &AffinityTerm, other: &Workload| selects(term, other, &fleet.namespaces);
        let attracts = |other: &Workload| pod.attracted.iter().all(|term| selects(term, other));
        let has_terms = !(pod.attracted.is_empty() && pod.repelled.is_empty());
        let mut found = Self::default();
        for site in fleet.sites.values().filter(|site| has_terms || site.has_repelling_pods()) {
            let Some(labels) = site.host.as_ref().map(|host| &host.node.labels) else { continue };
            for other in site.workloads() {
                if attracts(other) {
                    pod.attracted.iter().for_each(|term| found.wanted.insert(&term.topology_key, labels));
                }
                for term in pod.repelled.iter().filter(|term| selects(term, other)) {
                    found.avoided.insert(&term.topology_key, labels);
                }
                for term in other.repelled.iter().filter(|term| selects(term, pod)) {
                    found.avoiding.insert(&term.topology_key, labels);
                }
            }
        }
        found.is_first = found.wanted.0.is_empty() && attracts(pod);
        found.required_keys = pod.attracted.iter().map(|term| term.topology_key.clone()).collect();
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

fn selects(term: &AffinityTerm, pod: &Workload, namespaces: &BTreeMap<Name, Labels>) -> bool {
    let all = |selector: &[Requirement], labels: &Labels| selector.iter().all(|r| r.matches(labels));
    let namespace = &pod.key.namespace;
    let by_labels = |selector: &[Requirement]| match namespaces.get(namespace) {
        Some(labels) => all(selector, labels),
        None => all(selector, &Namespace::new(namespace.clone(), Labels::new()).labels),
    };
    term.pods.as_ref().is_some_and(|selector| all(selector, &pod.labels))
        && (term.namespaces.contains(namespace) || term.namespace_selector.as_deref().is_some_and(by_labels))
}
