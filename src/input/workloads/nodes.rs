//! The nodes that a DaemonSet runs on.

use std::collections::BTreeSet;

use crate::model::{Node, NodeName, Object, Pod, Reach};

/// The nodes of the input.
pub enum DaemonNodes<'a> {
    Given(Vec<&'a Node>),
    /// The input has no Node, only the names in its slices and pods.
    Implied(BTreeSet<&'a NodeName>),
}

impl<'a> DaemonNodes<'a> {
    /// Finds them among the objects.
    pub fn of(objects: &'a [Object]) -> Self {
        let mut given = Vec::new();
        let mut implied = BTreeSet::new();
        for object in objects {
            match object {
                Object::Node(node) => given.push(node),
                Object::Pod(pod) => implied.extend(&pod.node),
                Object::Slice(slice) => implied.extend(slice.reaches().filter_map(|reach| match reach {
                    Reach::Node(name) => Some(name),
                    _ => None,
                })),
                _ => {}
            }
        }
        given.sort_by_key(|node| &node.name);
        if given.is_empty() { Self::Implied(implied) } else { Self::Given(given) }
    }

    /// In name order. Whether a node has room is for the scheduler to find.
    pub fn suited_to(&self, daemon: &Pod) -> Vec<&'a NodeName> {
        let needs = daemon.requirements();
        let suits = |node: &&&Node| {
            node.labels.first_missing(&needs.node_selector).is_none()
                && needs.node_affinity.as_ref().is_none_or(|affinity| affinity.matches(node))
                && !node.taints.iter().any(|taint| taint.blocks_pod(&needs.tolerations))
        };
        let mut names: Vec<_> = match self {
            Self::Given(nodes) => nodes.iter().filter(suits).map(|node| &node.name).collect(),
            Self::Implied(names) => names.iter().copied().collect(),
        };
        names.retain(|name| daemon.node.as_ref().is_none_or(|only| only == *name));
        names
    }
}
