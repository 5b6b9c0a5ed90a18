//! Keeps a pod to the nodes that match its required node affinity.

use super::Filter;
use crate::ledger::Ledger;
use crate::model::Pod;
use crate::scheduler::NodeInfo;
use crate::scheduler::Refusal;
use crate::scheduler::refusals;

refusals! {
    MISMATCH: NodeAffinityMismatch as UnsuitableNode, by_choice =
        "The node matches no term of the pod's required node affinity.";
}

/// Applies to a pod that has one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeAffinity;

impl Filter for NodeAffinity {
    const IS_CURABLE: bool = false;

    fn prepare(pod: &Pod, _: &Ledger) -> Option<Self> {
        pod.requirements().node_affinity.as_ref().map(|_| Self)
    }

    fn check(&self, pod: &Pod, node: &NodeInfo) -> Result<(), Refusal> {
        MISMATCH.unless(pod.requirements().node_affinity.iter().all(|affinity| affinity.matches(&node.node)))
    }
}
