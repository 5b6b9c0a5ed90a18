//! Keeps a pod to the nodes that have every label of its `nodeSelector`.

use super::Filter;
use crate::ledger::Ledger;
use crate::model::Pod;
use crate::scheduler::NodeInfo;
use crate::scheduler::Refusal;
use crate::scheduler::refusals;

refusals! {
    MISMATCH: NodeSelectorMismatch as UnsuitableNode, by_choice =
        "The node's labels do not match the pod's nodeSelector.";
}

/// Applies to a pod that has one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeLabels;

impl Filter for NodeLabels {
    const IS_CURABLE: bool = false;

    fn prepare(pod: &Pod, _: &Ledger) -> Option<Self> {
        pod.requirements().node_selector.iter().next().map(|_| Self)
    }

    fn check(&self, pod: &Pod, node: &NodeInfo) -> Result<(), Refusal> {
        let missing = node.node.labels.first_missing(&pod.requirements().node_selector);
        missing.map_or(Ok(()), |(key, value)| {
            Err(Refusal::new(MISMATCH, format!("The node lacks the label {key}={value}.")))
        })
    }
}
