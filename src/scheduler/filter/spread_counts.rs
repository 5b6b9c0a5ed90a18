//! How many pods one topology spread constraint counts in each domain.
//!
//! A pod whose group has a required domain is narrowed to that domain by node affinity. A constraint that honours node
//! affinity then compares only the nodes there. So its counts are kept apart for each *scope*: each value of the group's
//! required label, or else the one empty name.

use std::{collections::BTreeMap, sync::Arc};

use imbl::OrdMap;

use crate::{
    ledger::Ledger,
    model::{Labels, Name, Node, NodeName, NodeSelector, Pod, PodKey, SpreadConstraint, Toleration},
    scheduler::{NodeInfos, required_label},
};

/// A scope, and a value of the constraint's topology key.
pub(crate) type SpreadDomain<'a> = (&'a Name, &'a Name);

type PodsByDomain = BTreeMap<(Name, Name), Arc<[PodKey]>>;

static WHOLE_CLUSTER: Name = Name::new_static("");

/// One constraint, with all of its pod that decides which nodes and pods it counts.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct SpreadRule {
    pub constraint: SpreadConstraint,
    namespace: Name,
    selects_own_pod: bool,
    /// A node counts only if it has the keys of the pod's other constraints too.
    keys: Vec<Name>,
    // Each of the rest is empty unless the constraint honours it.
    node_selector: Labels,
    node_affinity: Option<NodeSelector>,
    required_label: Option<Name>,
    tolerations: Option<Vec<Toleration>>,
}

impl SpreadRule {
    fn new(constraint: &SpreadConstraint, all: &[SpreadConstraint], pod: &Pod, ledger: &Ledger) -> Self {
        let requirements = pod.requirements();
        let mut rule = Self {
            constraint: constraint.clone(),
            namespace: pod.key.namespace.clone(),
            selects_own_pod: constraint.selects(&pod.scheduling().labels),
            keys: all.iter().map(|other| other.topology_key.clone()).collect(),
            tolerations: constraint.honors_taints.then(|| requirements.tolerations.clone()),
            ..Self::default()
        };
        if constraint.honors_node_affinity {
            rule.node_selector = requirements.node_selector.clone();
            rule.node_affinity = requirements.node_affinity.clone();
            rule.required_label = required_label(pod, ledger);
        }
        rule
    }

    /// None if the node lacks the topology key.
    pub fn domain<'a>(&self, node: &'a Node) -> Option<SpreadDomain<'a>> {
        let scope = self.required_label.as_ref().and_then(|label| node.labels.get(label));
        Some((scope.unwrap_or(&WHOLE_CLUSTER), node.labels.get(&self.constraint.topology_key)?))
    }

    /// The node's domain, if the node and its pods count.
    pub fn counted_domain<'a>(&self, node: &'a Node) -> Option<SpreadDomain<'a>> {
        let is_tolerated =
            |tolerations: &Vec<Toleration>| !node.taints.iter().any(|taint| taint.blocks_pod(tolerations));
        let is_included = (self.keys.len() == 1 || self.keys.iter().all(|key| node.labels.contains_key(key)))
            && node.labels.first_missing(&self.node_selector).is_none()
            && self.node_affinity.iter().all(|affinity| affinity.matches(node))
            && self.tolerations.iter().all(is_tolerated);
        self.domain(node).filter(|_| is_included)
    }

    /// Whether the pod counts while it is nominated to the node that is being checked.
    pub fn selects(&self, pod: &Pod) -> bool {
        pod.key.namespace == self.namespace && self.constraint.selects(&pod.scheduling().labels)
    }

    /// Whether the pod counts once it is bound. In kube-scheduler, an empty selector counts only nominees.
    pub fn counts(&self, pod: &Pod) -> bool {
        self.has_selector() && self.selects(pod) && !pod.deleting
    }

    /// Whether the constraint's own pod counts once it is bound.
    pub fn counts_own_pod(&self) -> bool {
        self.has_selector() && self.selects_own_pod
    }

    fn has_selector(&self) -> bool {
        self.constraint.pods.as_ref().is_some_and(|selector| !selector.is_empty())
    }
}

/// The domains of one scope.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Tally {
    pods_by_domain: OrdMap<Name, u32>,
    domains_by_count: BTreeMap<u32, u32>,
}

impl Tally {
    fn add(&mut self, domain: &Name, pods: u32) {
        let before = self.pods_by_domain.get(domain).copied();
        if let Some(count) = before
            && let Some(domains) = self.domains_by_count.remove(&count).filter(|domains| *domains > 1)
        {
            self.domains_by_count.insert(count, domains - 1);
        }
        let after = before.unwrap_or(0).saturating_add(pods);
        self.pods_by_domain.insert(domain.clone(), after);
        *self.domains_by_count.entry(after).or_default() += 1;
    }

    /// The most that the emptiest domain can have once `to_come` more pods are dealt out. One domain with the count `own`
    /// is left out.
    fn minimum_beside(&self, own: Option<u32>, to_come: u32) -> u32 {
        let mut left = u64::from(to_come);
        let mut level = 0;
        let mut width = 0;
        for (&count, &domains) in &self.domains_by_count {
            let Some(rest) = left.checked_sub(u64::from(count - level) * width) else { break };
            left = rest;
            level = count;
            width += u64::from(domains - u32::from(own == Some(count)));
        }
        left.checked_div(width).map_or(u32::MAX, |rise| level.saturating_add(rise as u32))
    }
}

/// One rule with its counts. A clone takes constant time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SpreadCounts {
    pub rule: Arc<SpreadRule>,
    by_scope: OrdMap<Name, Tally>,
    /// Pods that count, and that may still come to any node.
    to_come: u32,
    /// The surveyed pods that count.
    surveyed: Arc<PodsByDomain>,
    /// Other schedulers' nominees, which count only when their own node is checked.
    nominees: Arc<BTreeMap<NodeName, u32>>,
}

impl SpreadCounts {
    /// One for each of these constraints of the pod, with nothing counted yet.
    pub fn of(constraints: &[SpreadConstraint], pod: &Pod, ledger: &Ledger) -> Vec<Self> {
        let empty = |constraint| Self {
            rule: Arc::new(SpreadRule::new(constraint, constraints, pod, ledger)),
            by_scope: OrdMap::new(),
            to_come: 0,
            surveyed: Arc::default(),
            nominees: Arc::default(),
        };
        constraints.iter().map(empty).collect()
    }

    /// Finds the domains, and counts the pods that are in them.
    pub fn survey(&mut self, nodes: &NodeInfos) {
        let mut found = BTreeMap::<_, Vec<_>>::new();
        for info in nodes.values() {
            let Some(domain) = self.rule.counted_domain(&info.node) else { continue };
            let counted = found.entry(domain).or_default();
            for pod in info.pods().filter(|pod| self.rule.selects(pod)) {
                if pod.unbound().foreign_nomination() == Some(&info.node.name) {
                    *Arc::make_mut(&mut self.nominees).entry(info.node.name.clone()).or_default() += 1;
                } else if self.rule.counts(pod) {
                    counted.push(pod.key.clone());
                }
            }
        }
        for ((scope, value), pods) in found {
            self.by_scope.entry(scope.clone()).or_default().add(value, pods.len() as u32);
            if !pods.is_empty() {
                Arc::make_mut(&mut self.surveyed).insert((scope.clone(), value.clone()), pods.into());
            }
        }
    }

    /// Takes in that so many pods like `pod` have been put on the node.
    pub fn add(&mut self, pod: &Pod, node: &Node, count: u32) {
        if self.rule.counts(pod)
            && let Some((scope, value)) = self.rule.counted_domain(node)
        {
            self.by_scope.entry(scope.clone()).or_default().add(value, count);
        }
    }

    /// Takes in that the pod is still to come, and may go to any node.
    pub fn expect(&mut self, pod: &Pod) {
        self.to_come += u32::from(self.rule.counts(pod));
    }

    /// None unless some node of the domain counts.
    pub fn count(&self, (scope, value): SpreadDomain) -> Option<u32> {
        self.by_scope.get(scope)?.pods_by_domain.get(value).copied()
    }

    /// How many of other schedulers' nominees count on the node.
    pub fn nominees_on(&self, node: &Node) -> u32 {
        self.nominees.get(&node.name).copied().unwrap_or(0)
    }

    /// The surveyed pods that count in the domain.
    pub fn surveyed_in(&self, (scope, value): SpreadDomain) -> Arc<[PodKey]> {
        self.surveyed.get(&(scope.clone(), value.clone())).cloned().unwrap_or_default()
    }

    /// The count of the emptiest domain in this one's scope.
    pub fn minimum(&self, (scope, _): SpreadDomain) -> Option<u32> {
        self.by_scope.get(scope)?.domains_by_count.keys().next().copied()
    }

    /// The most that the domain may have when the rule's own pod comes, without that pod. It follows the emptiest other
    /// domain, which counts as empty while there are fewer than `minDomains`.
    pub fn limit(&self, (scope, value): SpreadDomain) -> u32 {
        let SpreadConstraint { max_skew, min_domains, .. } = self.rule.constraint;
        let tally =
            self.by_scope.get(scope).filter(|tally| tally.pods_by_domain.len() >= min_domains as usize);
        let minimum = tally
            .map_or(0, |tally| tally.minimum_beside(tally.pods_by_domain.get(value).copied(), self.to_come));
        minimum.saturating_add(max_skew.saturating_sub(u32::from(self.rule.selects_own_pod)))
    }

    /// How many more pods the node's domain may get before the rule refuses its own pod there. Below zero, so many must go.
    /// None if the node lacks the topology key.
    pub fn headroom(&self, node: &Node) -> Option<i64> {
        let domain = self.rule.domain(node)?;
        let count = self.count(domain).unwrap_or(0).saturating_add(self.nominees_on(node));
        Some(i64::from(self.limit(domain)) - i64::from(count))
    }

    /// How many pods with this rule a domain takes, one after the other, while its limit stays as it is.
    pub fn room(&self, domain: SpreadDomain, limit: u32) -> u32 {
        match limit.checked_sub(self.count(domain).unwrap_or(0)) {
            None => 0,
            Some(headroom) if self.rule.counts_own_pod() => headroom.saturating_add(1),
            Some(_) => u32::MAX,
        }
    }

    /// Equal for nodes that the rule cannot tell apart. See [`Filter::likeness`](super::Filter::likeness).
    pub fn likeness<'a>(
        &self,
        node: &'a Node,
        is_alone: &dyn Fn(&Name) -> bool,
    ) -> impl std::hash::Hash + use<'a> {
        let is_alone = is_alone(&self.rule.constraint.topology_key);
        let domain = self.rule.domain(node);
        (
            domain.map(|(scope, value)| (scope, (!is_alone).then_some(value))),
            domain.and_then(|domain| self.count(domain)),
            self.rule.counted_domain(node).is_some(),
            self.nominees_on(node),
        )
    }
}
