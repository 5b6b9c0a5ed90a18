//! Keeps a pod to the nodes that its bound PersistentVolumes reach.

use std::collections::BTreeSet;

use super::Filter;
use crate::{
    ledger::Ledger,
    model::{Pod, Reach},
    scheduler::{
        NodeInfo, Refusal, refusals,
        volumes::{ClaimState, claims_of},
    },
};

refusals! {
    CONFLICT: VolumeNodeAffinityConflict as UnsuitableNode, by_choice =
        "A PersistentVolume of the pod does not reach the node.";
}

/// The node affinities of the volumes, without their names, so that pods whose volumes reach the same nodes are alike.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct VolumeAffinity(BTreeSet<Reach>);

impl Filter for VolumeAffinity {
    const IS_CURABLE: bool = false;

    fn prepare(pod: &Pod, ledger: &Ledger) -> Option<Self> {
        let reaches = claims_of(pod, ledger.storage()).filter_map(|claim| match claim.state {
            ClaimState::Bound(volume) if volume.reach != Reach::AllNodes => Some(volume.reach.clone()),
            _ => None,
        });
        Some(Self(reaches.collect())).filter(|filter| !filter.0.is_empty())
    }

    fn check(&self, _: &Pod, node: &NodeInfo) -> Result<(), Refusal> {
        CONFLICT.unless(self.0.iter().all(|reach| reach.includes(&node.node)))
    }
}
