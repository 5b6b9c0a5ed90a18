//! Required inter-pod affinity and anti-affinity, in both directions.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use imbl::OrdSet;

use super::Filter;
use super::Obstruction;
use crate::ledger::Ledger;
use crate::model::AffinityTerm;
use crate::model::Labels;
use crate::model::Name;
use crate::model::Namespace;
use crate::model::Node;
use crate::model::NodeName;
use crate::model::Pod;
use crate::model::PodKey;
use crate::model::Requirement;
use crate::scheduler::NodeInfo;
use crate::scheduler::NodeInfos;
use crate::scheduler::Refusal;
use crate::scheduler::RefusalReason;
use crate::scheduler::digest;
use crate::scheduler::refusals;

refusals! {
    POD_AFFINITY_MISMATCH: PodAffinityMismatch as UnsuitableNode =
        "No pod that this one must be near is near the node.";
    AVOIDED: PodAntiAffinityConflict as UnsuitableNode = "A pod that this one must avoid is near the node.";
    AVOIDING: ExistingPodAntiAffinity as UnsuitableNode = "A pod near the node must avoid this one.";
}

/// Topology domains: for each topology key, some of its values. A clone takes constant time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Domains(OrdMap<Name, OrdSet<Name>>);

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
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct PodAffinity {
    /// No pod matches the affinity yet, but this one or one that is expected does. The first of a set may go anywhere.
    pub(super) is_first: bool,
    wanted: Domains,
    avoided: Domains,
    avoiding: Domains,
    /// By topology key and value, the surveyed pods that anti-affinity does not let the pod be with.
    conflicts: Arc<BTreeMap<Name, BTreeMap<Name, Vec<PodKey>>>>,
    /// The nodes on which anti-affinity meets another scheduler's nominee. That counts on its own node only.
    beside_nominees: Arc<BTreeMap<NodeName, RefusalReason>>,
}

impl PodAffinity {
    /// Whether the pod has no terms, and no pod that has been taken in avoids it.
    pub(super) fn is_idle(&self, pod: &Pod) -> bool {
        !self.has_terms(pod) && self.avoiding.0.is_empty()
    }

    /// Whether the pods that this one must be near are near the node.
    fn attracts_to(&self, pod: &Pod, node: &Labels) -> bool {
        let is_met =
            |key: &Name| if self.is_first { node.contains_key(key) } else { self.wanted.covers(key, node) };
        pod.scheduling().affinity.iter().all(|term| is_met(&term.topology_key))
    }

    /// A nominee may yet go elsewhere, so it meets no affinity.
    fn add_nominee(&mut self, pod: &Pod, nominee: &Pod, node: &Node, ledger: &Ledger) {
        for (reason, a, b) in [(AVOIDING, nominee, pod), (AVOIDED, pod, nominee)] {
            if self.clashes(a, b, node, ledger) {
                Arc::make_mut(&mut self.beside_nominees).insert(node.name.clone(), reason);
            }
        }
    }
}

impl Filter for PodAffinity {
    const IS_LOCAL: bool = false;
    const IS_CURABLE: bool = true;

    fn prepare(pod: &Pod, ledger: &Ledger) -> Option<Self> {
        Some(Self { is_first: attracts(pod, pod, ledger), ..Self::default() })
    }

    fn check(&self, pod: &Pod, node: &NodeInfo) -> Result<(), Refusal> {
        let labels = &node.node.labels;
        POD_AFFINITY_MISMATCH.unless(self.attracts_to(pod, labels))?;
        AVOIDED.unless(!self.avoided.covers_any(labels))?;
        AVOIDING.unless(!self.avoiding.covers_any(labels))?;
        self.beside_nominees.get(&node.node.name).map_or(Ok(()), |reason| Err((*reason).into()))
    }

    fn add_obstruction(&self, pod: &Pod, node: &NodeInfo, sum: &mut Obstruction) -> bool {
        let labels = &node.node.labels;
        let nearby = self.conflicts.iter().filter_map(|(key, by_value)| by_value.get(labels.get(key)?));
        sum.conflicts.extend(nearby.flatten().cloned());
        self.attracts_to(pod, labels) && !self.beside_nominees.contains_key(&node.node.name)
    }

    fn may_clash(&self, pod: &Pod) -> bool {
        !pod.scheduling().anti_affinity.is_empty()
    }

    fn clashes(&self, pod: &Pod, other: &Pod, node: &Node, ledger: &Ledger) -> bool {
        avoided_keys(pod, other, ledger).any(|key| node.labels.contains_key(key))
    }

    fn has_terms(&self, pod: &Pod) -> bool {
        !(pod.scheduling().affinity.is_empty() && pod.scheduling().anti_affinity.is_empty())
    }

    fn survey(&mut self, pod: &Pod, nodes: &NodeInfos, ledger: &Ledger) {
        let has_terms = self.has_terms(pod);
        let all = has_terms.then(|| nodes.values()).into_iter().flatten();
        for info in all.chain(nodes.with_anti_affinity().take_while(|_| !has_terms)) {
            for other in info.pods() {
                if other.unbound().foreign_nomination() == Some(&info.node.name) {
                    self.add_nominee(pod, other, &info.node, ledger);
                    continue;
                }
                self.add_pod(pod, other, &info.node, ledger);
                for key in avoided_keys(pod, other, ledger).chain(avoided_keys(other, pod, ledger)) {
                    let Some(value) = info.node.labels.get(key) else { continue };
                    let by_value = Arc::make_mut(&mut self.conflicts).entry(key.clone()).or_default();
                    by_value.entry(value.clone()).or_default().push(other.key.clone());
                }
            }
        }
        // kube-scheduler skips this filter for such a pod before it looks at any nominee.
        if !has_terms && self.avoiding.0.is_empty() && !self.beside_nominees.is_empty() {
            self.beside_nominees = Arc::default();
        }
    }

    fn add_pod(&mut self, pod: &Pod, other: &Pod, node: &Node, ledger: &Ledger) {
        if attracts(pod, other, ledger) {
            pod.scheduling()
                .affinity
                .iter()
                .for_each(|term| self.wanted.insert(&term.topology_key, &node.labels));
            self.is_first &= self.wanted.0.is_empty();
        }
        avoided_keys(pod, other, ledger).for_each(|key| self.avoided.insert(key, &node.labels));
        avoided_keys(other, pod, ledger).for_each(|key| self.avoiding.insert(key, &node.labels));
    }

    fn expect_pod(&mut self, pod: &Pod, other: &Pod, ledger: &Ledger) {
        self.is_first |= attracts(pod, other, ledger);
    }

    fn likeness(&self, pod: &Pod, node: &Node, is_alone: &dyn Fn(&Name) -> bool) -> u64 {
        let value = |term: &AffinityTerm| node.labels.get(&term.topology_key);
        let wanted = pod.scheduling().affinity.iter().map(|term| value(term).map(Some));
        let avoided = pod.scheduling().anti_affinity.iter();
        let avoided = avoided.map(|term| value(term).map(|it| (!is_alone(&term.topology_key)).then_some(it)));
        let is_barred = self.avoided.covers_any(&node.labels)
            || self.avoiding.covers_any(&node.labels)
            || self.beside_nominees.contains_key(&node.name);
        digest((Vec::from_iter(wanted.chain(avoided)), is_barred))
    }

    /// Whichever pod of a set comes first decides where the others may go.
    fn passes_in_any_order(
        &self,
        pod: &Pod,
        nodes: &[&Node],
        batch: &[(&Pod, &Node)],
        ledger: &Ledger,
    ) -> bool {
        let Some(own) = nodes.first().filter(|_| self.is_first) else { return true };
        let keys = || pod.scheduling().affinity.iter().map(|term| &term.topology_key);
        let mut set = batch.iter().filter(|(other, _)| attracts(pod, other, ledger));
        set.all(|(_, node)| keys().all(|key| node.labels.get(key) == own.labels.get(key)))
    }
}

/// Whether `pod` has an affinity, and `other` meets it.
pub fn attracts(pod: &Pod, other: &Pod, ledger: &Ledger) -> bool {
    let terms = &pod.scheduling().affinity;
    !terms.is_empty() && terms.iter().all(|term| selects(term, other, ledger))
}

/// The topology keys in whose domains `pod` will not be with `other`.
pub(crate) fn avoided_keys<'a>(
    pod: &'a Pod,
    other: &'a Pod,
    ledger: &'a Ledger,
) -> impl Iterator<Item = &'a Name> {
    let terms = pod.scheduling().anti_affinity.iter();
    terms.filter(move |term| selects(term, other, ledger)).map(|term| &term.topology_key)
}

/// Whether the term is about this pod.
pub(crate) fn selects(term: &AffinityTerm, pod: &Pod, ledger: &Ledger) -> bool {
    let namespace = &pod.key.namespace;
    let by_labels = |selector: &[Requirement]| match ledger.namespace_labels(namespace) {
        Some(labels) => labels.satisfy(selector),
        None => Namespace::new(namespace.clone(), Labels::default()).labels.satisfy(selector),
    };
    term.pods.as_ref().is_some_and(|selector| pod.scheduling().labels.satisfy(selector))
        && (term.namespaces.contains(namespace) || term.namespace_selector.as_deref().is_some_and(by_labels))
}
