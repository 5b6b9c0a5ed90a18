//! Keeps a pod off a node that runs as many pods as it can.

use super::Filter;
use super::Obstruction;
use crate::ledger::Ledger;
use crate::model::Name;
use crate::model::PODS;
use crate::model::Pod;
use crate::scheduler::NodeInfo;
use crate::scheduler::Refusal;
use crate::scheduler::refusals;

refusals! {
    TOO_MANY: TooManyPods as InsufficientResources = "The node has as many pods as it can run.";
}

/// Reads `allocatable.pods`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PodLimit;

impl Filter for PodLimit {
    const IS_CURABLE: bool = true;

    fn prepare(_: &Pod, _: &Ledger) -> Option<Self> {
        Some(Self)
    }

    fn check(&self, _: &Pod, node: &NodeInfo) -> Result<(), Refusal> {
        let reached = node.pod_limit().filter(|limit| node.pods().len() as u64 >= *limit);
        reached.map_or(Ok(()), |limit| {
            Err(Refusal::new(TOO_MANY, format!("The node is at its limit of {limit} pods.")))
        })
    }

    fn add_obstruction(&self, _: &Pod, node: &NodeInfo, sum: &mut Obstruction) -> bool {
        if let Some(excess) = node.pod_limit().and_then(|limit| (node.pods().len() as u64).checked_sub(limit))
        {
            sum.lacking.set(&Name::new_static(PODS), excess + 1);
        }
        true
    }
}
