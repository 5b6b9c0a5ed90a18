//! Keeps a pod off a cordoned node, unless it tolerates the cordon.

use super::Filter;
use crate::ledger::Ledger;
use crate::model::Pod;
use crate::scheduler::NodeInfo;
use crate::scheduler::Refusal;
use crate::scheduler::refusals;

refusals! {
    CORDONED: NodeUnschedulable as NodeUnschedulable = "The node is cordoned.";
}

/// Reads `spec.unschedulable`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Cordon;

impl Filter for Cordon {
    const IS_CURABLE: bool = false;

    fn prepare(_: &Pod, _: &Ledger) -> Option<Self> {
        Some(Self)
    }

    fn check(&self, pod: &Pod, node: &NodeInfo) -> Result<(), Refusal> {
        CORDONED.unless(!node.node.is_cordoned_for(&pod.requirements().tolerations))
    }
}
