//! The checks of one node that every scheduler makes.

use super::{Filter, Refusal, node_info::NodeInfo};
use std::sync::Arc;

use crate::{
    claims::backing_class,
    ledger::Ledger,
    model::{HostPort, Name, Node, NodeRequirements, Pod, Resources, is_extended_resource},
};

/// What the node is: no eviction changes these.
pub fn suits(pod: &NodeRequirements, node: &Node) -> Result<(), Refusal> {
    if node.is_cordoned_for(&pod.tolerations) {
        return Err(Filter::NodeUnschedulable.into());
    }
    if let Some(taint) = node.taints.iter().find(|taint| taint.blocks_pod(&pod.tolerations)) {
        return Err(Refusal::by(
            Filter::NodeTainted,
            format!("The pod does not tolerate the taint {taint}."),
        ));
    }
    if let Some((key, value)) =
        pod.node_selector.iter().find(|(key, value)| node.labels.get(key) != Some(value))
    {
        return Err(Refusal::by(
            Filter::NodeSelectorMismatch,
            format!("The node lacks the label {key}={value}."),
        ));
    }
    if pod.node_affinity.as_ref().is_some_and(|affinity| !affinity.matches(node)) {
        return Err(Filter::NodeAffinityMismatch.into());
    }
    Ok(())
}

/// Whether the node's other pods leave room for this one. It needs no snapshot.
pub fn has_room_on(node: &Arc<Node>, pod: &Pod, ledger: &Ledger) -> Result<(), Refusal> {
    let mut info = NodeInfo::default();
    info.update(ledger, node, Some(ledger.view(node)));
    info.remove_pod(&pod.key);
    has_room(pod.requirements(), &info)
}

/// What the node's pods leave.
pub(super) fn has_room(pod: &NodeRequirements, info: &NodeInfo) -> Result<(), Refusal> {
    if let Some(limit) = info.pod_limit().filter(|limit| info.pods().len() as u64 >= *limit) {
        return Err(Refusal::by(Filter::TooManyPods, format!("The node is at its limit of {limit} pods.")));
    }
    let taken = |port: &&HostPort| {
        info.pods().flat_map(|pod| &pod.requirements().ports).any(|other| port.collides_with(other))
    };
    if let Some(HostPort { port, protocol, .. }) = pod.ports.iter().find(taken) {
        return Err(Refusal::by(Filter::HostPortInUse, format!("Host port {port}/{protocol} is taken.")));
    }
    has_resources(&pod.requests, info)
}

pub(super) fn has_resources(requests: &Resources, info: &NodeInfo) -> Result<(), Refusal> {
    let short = |(name, amount): &(&Name, u64)| *amount > info.free(name) && !is_backed(name, info);
    if let Some((name, amount)) = requests.nonzero().find(short) {
        let [wanted, free, all] =
            [amount, info.free(name), info.allocatable(name)].map(|n| Resources::quantity(name, n));
        let message = format!("The pod requests {wanted} of {name}, and {free} of the node's {all} is free.");
        return Err(Refusal::by(Filter::InsufficientResources, message));
    }
    Ok(())
}

/// Whether DRA supplies the resource on this node, so that the search for devices answers for it.
pub(super) fn is_backed(resource: &Name, info: &NodeInfo) -> bool {
    is_extended_resource(resource) && info.view().is_some_and(|view| backing_class(resource, view).is_some())
}
