//! Keeps two pods off one node if the same network disk is written into both, and they cannot share it.

use super::{Filter, Obstruction};
use crate::{
    ledger::Ledger,
    model::{InlineDisk, Node, Pod},
    scheduler::{NodeInfo, Refusal, refusals},
};

refusals! {
    CONFLICT: DiskConflict as InsufficientResources =
        "Another pod on the node has a disk of this one, and they cannot share it.";
}

/// The pod's disks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct InlineDisks(Vec<InlineDisk>);

impl InlineDisks {
    fn conflict_with(&self, other: &Pod) -> bool {
        other
            .scheduling()
            .volumes
            .disks
            .iter()
            .any(|taken| self.0.iter().any(|own| own.conflicts_with(taken)))
    }
}

impl Filter for InlineDisks {
    const IS_CURABLE: bool = true;

    /// No kubelet checks this, so a deferred pod is not held to it.
    fn prepare(pod: &Pod, _: &Ledger) -> Option<Self> {
        let disks = &pod.scheduling().volumes.disks;
        (!disks.is_empty() && pod.unbound().deferred_to.is_none()).then(|| Self(disks.clone()))
    }

    fn check(&self, _: &Pod, node: &NodeInfo) -> Result<(), Refusal> {
        CONFLICT.unless(!node.pods().any(|other| self.conflict_with(other)))
    }

    fn add_obstruction(&self, _: &Pod, node: &NodeInfo, sum: &mut Obstruction) -> bool {
        sum.conflicts
            .extend(node.pods().filter(|other| self.conflict_with(other)).map(|other| other.key.clone()));
        true
    }

    fn may_clash(&self, _: &Pod) -> bool {
        true
    }

    fn clashes(&self, _: &Pod, other: &Pod, _: &Node, _: &Ledger) -> bool {
        self.conflict_with(other)
    }
}
