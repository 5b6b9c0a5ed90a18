//! Keeps a pod off a node that has too little CPU, memory or other resource left.

use super::Filter;
use super::Obstruction;
use crate::claims::backing_class;
use crate::ledger::Ledger;
use crate::model::Name;
use crate::model::Pod;
use crate::model::Resources;
use crate::model::is_extended_resource;
use crate::scheduler::NodeInfo;
use crate::scheduler::Refusal;
use crate::scheduler::refusals;

refusals! {
    /// The refusal for lack of a resource.
    pub(crate) INSUFFICIENT_RESOURCES: InsufficientResources as InsufficientResources =
        "The node has too little left of a resource that the pod requests.";
    /// The same, on a node that has none of an extended resource. It says little of why a pod waits for the other nodes.
    RESOURCE_NOT_OFFERED: InsufficientResources as InsufficientResources, by_choice =
        "The node has none of a resource that the pod requests.";
}

/// Compares the pod's requests with what the node's other pods leave.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ResourceFit;

impl Filter for ResourceFit {
    const IS_CURABLE: bool = true;

    fn prepare(_: &Pod, _: &Ledger) -> Option<Self> {
        Some(Self)
    }

    fn check(&self, pod: &Pod, node: &NodeInfo) -> Result<(), Refusal> {
        has_resources(&pod.requirements().requests, node)
    }

    fn add_obstruction(&self, pod: &Pod, node: &NodeInfo, sum: &mut Obstruction) -> bool {
        for (name, amount) in shortfalls(&pod.requirements().requests, node) {
            let Some(left_to_others) = node.allocatable(name).checked_sub(amount) else { return false };
            sum.lacking.set(name, node.requested(name).saturating_sub(left_to_others));
        }
        true
    }
}

/// Whether the node has these amounts free.
pub(crate) fn has_resources(requests: &Resources, node: &NodeInfo) -> Result<(), Refusal> {
    let is_offered = |name: &Name| node.allocatable(name) > 0 || !is_extended_resource(name);
    let shortfall = shortfalls(requests, node).min_by_key(|(name, _)| is_offered(name));
    let Some((name, amount)) = shortfall else { return Ok(()) };
    let [wanted, free, all] =
        [amount, node.free(name), node.allocatable(name)].map(|n| Resources::quantity(name, n));
    let message = format!("The pod requests {wanted} of {name}, and {free} of the node's {all} is free.");
    Err(Refusal::new(if is_offered(name) { INSUFFICIENT_RESOURCES } else { RESOURCE_NOT_OFFERED }, message))
}

fn shortfalls<'a>(requests: &'a Resources, node: &NodeInfo) -> impl Iterator<Item = (&'a Name, u64)> {
    requests.nonzero().filter(|(name, amount)| *amount > node.free(name) && !is_backed(name, node))
}

/// Whether DRA supplies the resource on this node, so that the search for devices answers for it.
pub(crate) fn is_backed(resource: &Name, node: &NodeInfo) -> bool {
    is_extended_resource(resource) && node.view().is_some_and(|view| backing_class(resource, view).is_some())
}
