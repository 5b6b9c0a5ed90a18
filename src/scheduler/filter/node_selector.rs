//! Keeps a pod to the nodes that have every label of its `nodeSelector`.

use super::Filter;
use crate::ledger::Ledger;
use crate::model::Pod;
use crate::model::Reason;
use crate::scheduler::FilterReason;
use crate::scheduler::NodeInfo;
use crate::scheduler::Refusal;
use crate::scheduler::RefusalReason;

const MISMATCH: RefusalReason = RefusalReason::Filter(
    &FilterReason::new(
        "NodeSelectorMismatch",
        "The node's labels do not match the pod's nodeSelector.",
        Reason::UnsuitableNode,
    )
    .by_choice(),
);

/// Applies to a pod that has one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeLabels;

impl Filter for NodeLabels {
    const IS_CURABLE: bool = false;

    fn prepare(pod: &Pod, _: &Ledger) -> Option<Self> {
        pod.requirements().node_selector.iter().next().map(|_| Self)
    }

    fn check(&self, pod: &Pod, node: &NodeInfo) -> Result<(), Refusal> {
        let missing = pod
            .requirements()
            .node_selector
            .iter()
            .find(|(key, value)| node.node.labels.get(key) != Some(value));
        missing.map_or(Ok(()), |(key, value)| {
            Err(Refusal::new(MISMATCH, format!("The node lacks the label {key}={value}.")))
        })
    }
}
