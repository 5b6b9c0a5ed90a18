//! Nodes, and the selectors that match them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, IntoStaticStr};

use super::{Labels, NO_SCHEDULE, Name, NodeName, Operator, Requirement, Resources, Taint, Toleration};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub name: NodeName,
    pub labels: Labels,
    /// Extended resources of which the node itself has some. DRA does not back those here.
    pub plugin_resources: BTreeSet<Name>,
    /// [`SERVE_TAINT`] keeps kube-scheduler off the node.
    pub has_serve_taint: bool,
    pub unschedulable: bool,
    /// It has a `Ready` condition that is not `True`. The condition's times are not kept, so a heartbeat changes nothing.
    pub not_ready: bool,
    pub taints: Vec<Taint>,
    /// Its kubelet declares that it can skip a driver's node operations.
    pub can_skip_node_operations: bool,
    /// Those of `status.declaredFeatures` that a pod can need. None if it declares no feature at all.
    pub declared_features: Option<Vec<NodeFeature>>,
    /// Decoded only where nodes are chosen.
    pub allocatable: Resources,
    /// There is no Node object, only a name in a slice or pod. No node filter applies.
    pub implied: bool,
}

/// A feature of the kubelet that a pod's spec can call for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, IntoStaticStr, EnumIter)]
pub enum NodeFeature {
    /// A restart rule has the action `RestartAllContainers`.
    #[strum(serialize = "RestartAllContainersOnContainerExits")]
    RestartAllContainers,
    /// The pod has `hostNetwork` and a user namespace.
    #[strum(serialize = "UserNamespacesHostNetworkSupport")]
    UserNamespacesHostNetwork,
}

/// Kubernetes sets these while a node is unwell. They pass, and say nothing of whom the node is for.
const CONDITION_TAINTS: [&str; 6] =
    ["not-ready", "unreachable", "memory-pressure", "disk-pressure", "pid-pressure", "network-unavailable"];
const DOWN_TAINTS: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

impl Node {
    /// Whether the node is unreachable or not ready, so that no pod can start on it.
    pub fn is_down(&self) -> bool {
        self.not_ready || self.taints.iter().any(|taint| DOWN_TAINTS.contains(&taint.key.as_str()))
    }

    /// Whether the node is cordoned, for a pod with these tolerations.
    pub fn is_cordoned_for(&self, tolerations: &[Toleration]) -> bool {
        let cordon = || Taint { key: CORDON_TAINT.into(), effect: NO_SCHEDULE.into(), ..Taint::default() };
        self.unschedulable && cordon().blocks_pod(tolerations)
    }

    /// The taints that keep away a pod with these tolerations, but for the one that only mirrors a cordon.
    pub fn untolerated_taints<'a>(
        &'a self,
        tolerations: &'a [Toleration],
    ) -> impl Iterator<Item = &'a Taint> {
        let mirrors_cordon = |taint: &Taint| self.unschedulable && taint.key == CORDON_TAINT;
        self.taints.iter().filter(move |taint| taint.blocks_pod(tolerations) && !mirrors_cordon(taint))
    }

    /// Whether the node has a `PreferNoSchedule` taint that these tolerations leave in force.
    pub fn discourages(&self, tolerations: &[Toleration]) -> bool {
        self.taints.iter().any(|taint| taint.discourages_pod(tolerations))
    }

    /// The first `NoSchedule` taint by which an operator keeps a pod with these tolerations away.
    pub fn dedicating_taint(&self, tolerations: &[Toleration]) -> Option<&Taint> {
        let is_exempt = |key: &str| {
            key == SERVE_TAINT
                || key
                    .strip_prefix("node.kubernetes.io/")
                    .is_some_and(|name| CONDITION_TAINTS.contains(&name))
        };
        self.taints.iter().find(|taint| {
            taint.effect == NO_SCHEDULE && !is_exempt(&taint.key) && taint.blocks_pod(tolerations)
        })
    }
}

/// The key of the taint that stands in for the guard.
pub const SERVE_TAINT: &str = "claimant/serve";

/// Matches a node if any of its terms does.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeSelector {
    pub node_selector_terms: Vec<NodeSelectorTerm>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeSelectorTerm {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<Requirement>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_fields: Vec<Requirement>,
}

const NAME_FIELD: &str = "metadata.name";

impl Requirement {
    /// For `matchFields`.
    pub fn node_named(node: &NodeName) -> Self {
        Self::equals(NAME_FIELD, node)
    }
}

impl NodeSelector {
    /// Matches the nodes that both do. Each of our terms stays at the start of its own, as the API server
    /// demands of a gated pod's.
    pub fn and(&self, other: &Self) -> Self {
        let both = |own: &NodeSelectorTerm, other: &NodeSelectorTerm| match own.is_empty() || other.is_empty()
        {
            true => NodeSelectorTerm::default(),
            false => NodeSelectorTerm {
                match_expressions: [&own.match_expressions[..], &other.match_expressions].concat(),
                match_fields: [&own.match_fields[..], &other.match_fields].concat(),
            },
        };
        let terms = self.node_selector_terms.iter();
        let pairs = terms.flat_map(|own| other.node_selector_terms.iter().map(move |other| both(own, other)));
        Self { node_selector_terms: pairs.collect() }
    }

    /// Selects one node by name.
    pub fn only(node: &NodeName) -> Self {
        let match_fields = vec![Requirement::node_named(node)];
        Self { node_selector_terms: vec![NodeSelectorTerm { match_fields, ..Default::default() }] }
    }

    /// The node's name, if this selects a single one by name.
    pub fn sole_node(&self) -> Option<&Name> {
        let [term] = &self.node_selector_terms[..] else { return None };
        let by_name = |r: &&Requirement| r.key == NAME_FIELD && r.operator == Operator::In;
        term.match_fields.iter().find(by_name).filter(|r| r.values.len() == 1)?.values.first()
    }

    pub fn matches(&self, node: &Node) -> bool {
        self.node_selector_terms.iter().any(|term| term.matches(node))
    }
}

impl NodeSelectorTerm {
    pub fn is_empty(&self) -> bool {
        self.match_expressions.is_empty() && self.match_fields.is_empty()
    }

    /// An empty term matches nothing.
    pub fn matches(&self, node: &Node) -> bool {
        let field = |key: &Name| (key == NAME_FIELD).then_some(&node.name.0);
        !self.is_empty()
            && self.match_expressions.iter().all(|r| r.matches(&node.labels))
            && self.match_fields.iter().all(|r| r.accepts(field(&r.key)))
    }
}

/// The nodes from which a slice, a device or a volume can be used.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reach {
    #[default]
    Nowhere,
    Node(NodeName),
    Selector(NodeSelector),
    AllNodes,
    PerDevice,
}

impl Reach {
    /// The nodes whose labels meet all the requirements.
    pub fn by_labels(match_expressions: Vec<Requirement>) -> Self {
        let term = NodeSelectorTerm { match_expressions, match_fields: Vec::new() };
        if term.is_empty() {
            Self::AllNodes
        } else {
            Self::Selector(NodeSelector { node_selector_terms: vec![term] })
        }
    }

    /// The node's name, if this is a single one by name.
    pub fn sole_node(&self) -> Option<&Name> {
        match self {
            Self::Node(name) => Some(&name.0),
            Self::Selector(selector) => selector.sole_node(),
            Self::AllNodes | Self::Nowhere | Self::PerDevice => None,
        }
    }

    pub fn includes(&self, node: &Node) -> bool {
        match self {
            Self::Node(name) => *name == node.name,
            Self::Selector(selector) => selector.matches(node),
            Self::AllNodes => true,
            Self::Nowhere | Self::PerDevice => false,
        }
    }
}
