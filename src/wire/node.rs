//! Nodes.

use serde::Deserialize;

use super::json::{Named, parse, required};
use crate::model::*;

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawNode {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: Name,
    labels: Labels,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    allocatable: Option<Named<Quantity>>,
    capacity: Named<Quantity>,
}

pub fn node(json: &str) -> Result<Node, Fault> {
    let RawNode { metadata, spec, status } = parse(json, "")?;
    let resources = status.allocatable.unwrap_or(status.capacity).0.into_iter();
    let offered = resources.filter(|(name, amount)| is_extended_resource(name) && *amount > Quantity::ZERO);
    Ok(Node {
        name: NodeName(required("metadata.name", metadata.name)?),
        labels: metadata.labels,
        plugin_resources: offered.map(|(name, _)| name).collect(),
        has_serve_taint: spec.taints.iter().any(|taint| taint.key == SERVE_TAINT && taint.blocks(&[])),
    })
}

/// Gives back the room that parsing left in a selector's lists: every allocated claim has one.
pub fn shrink(selector: &mut NodeSelector) {
    selector.node_selector_terms.shrink_to_fit();
    for term in &mut selector.node_selector_terms {
        for requirements in [&mut term.match_expressions, &mut term.match_fields] {
            requirements.shrink_to_fit();
            requirements.iter_mut().for_each(|requirement| requirement.values.shrink_to_fit());
        }
    }
}
