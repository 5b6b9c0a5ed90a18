//! Nodes, and the selectors that match them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Labels, Name, NodeName, Resources, Taint};

/// The last three fields matter only for choosing a node, and are empty where nobody asks for that.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub name: NodeName,
    pub labels: Labels,
    /// Extended resources of which the node itself has some. DRA does not back those here.
    pub plugin_resources: BTreeSet<Name>,
    /// [`SERVE_TAINT`] keeps kube-scheduler off the node.
    pub has_serve_taint: bool,
    pub unschedulable: bool,
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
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

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Requirement {
    pub key: Name,
    pub operator: Operator,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

const NAME_FIELD: &str = "metadata.name";

impl NodeSelector {
    /// Selects one node by name.
    pub fn only(node: &NodeName) -> Self {
        let values = vec![node.0.clone()];
        let match_fields = vec![Requirement { key: NAME_FIELD.into(), operator: Operator::In, values }];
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
    /// An empty term matches nothing.
    pub fn matches(&self, node: &Node) -> bool {
        let field = |key: &Name| (key == NAME_FIELD).then_some(&node.name.0);
        !(self.match_expressions.is_empty() && self.match_fields.is_empty())
            && self.match_expressions.iter().all(|r| r.matches(&node.labels))
            && self.match_fields.iter().all(|r| r.accepts(field(&r.key)))
    }
}

impl Requirement {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.accepts(labels.get(&self.key))
    }

    fn accepts(&self, value: Option<&Name>) -> bool {
        let listed = || value.is_some_and(|value| self.values.contains(value));
        let order = || match &self.values[..] {
            [bound] => Some(value?.parse::<i64>().ok()?.cmp(&bound.parse().ok()?)),
            _ => None,
        };
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => order().is_some_and(|order| order.is_gt()),
            Operator::Lt => order().is_some_and(|order| order.is_lt()),
        }
    }
}

/// The nodes from which a slice or device can be used.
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
    pub fn includes(&self, node: &Node) -> bool {
        match self {
            Self::Node(name) => *name == node.name,
            Self::Selector(selector) => selector.matches(node),
            Self::AllNodes => true,
            Self::Nowhere | Self::PerDevice => false,
        }
    }
}
