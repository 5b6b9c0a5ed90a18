//! Keeps a pod to the nodes that its bound PersistentVolumes reach.

use std::collections::BTreeSet;

use super::Filter;
use crate::ledger::Ledger;
use crate::model::Name;
use crate::model::NodeSelector;
use crate::model::Pod;
use crate::model::Reason;
use crate::model::VolumeClaimKey;
use crate::scheduler::FilterReason;
use crate::scheduler::NodeInfo;
use crate::scheduler::Refusal;
use crate::scheduler::RefusalReason;

const CONFLICT: RefusalReason = RefusalReason::Filter(
    &FilterReason::new(
        "VolumeNodeAffinityConflict",
        "A PersistentVolume of the pod does not reach the node.",
        Reason::UnsuitableNode,
    )
    .by_choice(),
);

/// The node affinities of the volumes, without their names, so that pods whose volumes reach the same nodes are alike.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct VolumeAffinity(BTreeSet<NodeSelector>);

impl Filter for VolumeAffinity {
    const IS_CURABLE: bool = false;

    fn prepare(pod: &Pod, ledger: &Ledger) -> Option<Self> {
        let volume =
            |claim: &Name| ledger.volume_of(&VolumeClaimKey::new(pod.key.namespace.clone(), claim.clone()));
        let volumes = pod.scheduling().volumes.claims.iter().filter_map(volume);
        let affinities: BTreeSet<_> = volumes.filter_map(|volume| volume.node_affinity.clone()).collect();
        (!affinities.is_empty()).then_some(Self(affinities))
    }

    fn check(&self, _: &Pod, node: &NodeInfo) -> Result<(), Refusal> {
        CONFLICT.unless(self.0.iter().all(|affinity| affinity.matches(&node.node)))
    }
}
