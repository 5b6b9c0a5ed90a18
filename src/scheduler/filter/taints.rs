//! Keeps a pod off a node with a taint that it does not tolerate.

use super::Filter;
use crate::ledger::Ledger;
use crate::model::Pod;
use crate::scheduler::NodeInfo;
use crate::scheduler::Refusal;
use crate::scheduler::refusals;

refusals! {
    TAINTED: NodeTainted as NodeTainted = "The node has a taint that the pod does not tolerate.";
}

/// Heeds the effects `NoSchedule` and `NoExecute`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Taints;

impl Filter for Taints {
    const IS_CURABLE: bool = false;

    fn prepare(_: &Pod, _: &Ledger) -> Option<Self> {
        Some(Self)
    }

    fn check(&self, pod: &Pod, node: &NodeInfo) -> Result<(), Refusal> {
        let taint = node.node.taints.iter().find(|taint| taint.blocks_pod(&pod.requirements().tolerations));
        taint.map_or(Ok(()), |taint| {
            Err(Refusal::new(TAINTED, format!("The pod does not tolerate the taint {taint}.")))
        })
    }
}
