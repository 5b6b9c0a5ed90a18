//! Nodes.

use strum::IntoEnumIterator;

use super::{
    Detail,
    json::{Named, optional_fields, parse, required, tight},
    meta::{BareCondition, Labelled},
};
use crate::model::{
    Fault, Name, Node, NodeFeature, NodeName, NodeSelector, Quantity, Resources, SERVE_TAINT, Taint,
    is_extended_resource,
};

optional_fields! {
    struct RawNode { metadata: Labelled, spec: Spec, status: Status }
    struct Spec { unschedulable: bool, taints: Vec<Taint> }
    struct Status {
        declared_features: Vec<Name>,
        allocatable: Option<Named<Quantity>>,
        capacity: Named<Quantity>,
        conditions: Option<Vec<BareCondition>>,
    }
}

/// Reads a Node.
pub fn node(json: &str, detail: Detail) -> Result<Node, Fault> {
    let RawNode { metadata, spec, status } = parse(json, "")?;
    let Named(resources) = status.allocatable.unwrap_or(status.capacity);
    let offered =
        resources.iter().filter(|(name, amount)| is_extended_resource(name) && *amount > Quantity::ZERO);
    let amount = |(name, quantity): &(Name, Quantity)| (name.clone(), Resources::amount(name, *quantity));
    let declares = |feature: &str| status.declared_features.iter().any(|name| name == feature);
    let features = NodeFeature::iter().filter(|feature| declares(feature.into()));
    Ok(Node {
        name: NodeName(required("metadata.name", metadata.name)?),
        labels: metadata.labels,
        plugin_resources: offered.map(|(name, _)| name.clone()).collect(),
        has_serve_taint: spec.taints.iter().any(|taint| taint.key == SERVE_TAINT && taint.blocks(&[])),
        unschedulable: spec.unschedulable,
        not_ready: status.conditions.iter().flatten().any(|it| it.r#type == "Ready" && it.status != "True"),
        taints: tight(spec.taints),
        can_skip_node_operations: declares("DRAOptionalNodeOperations"),
        declared_features: status.declared_features.first().map(|_| features.collect()),
        allocatable: resources.iter().filter(|_| detail == Detail::Scoring).map(amount).collect(),
        implied: false,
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
