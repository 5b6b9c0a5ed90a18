//! What the volume filters need to know of every node, so that most nodes pass without a look at their pods.

use std::sync::Arc;

use crate::{
    ledger::Ledger,
    model::{CsiNode, CsiVolume, NodeName, Pod, hashing::digest},
};

/// The part of a [`NodeInfo`](super::NodeInfo) that is about volumes.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodeVolumes {
    pub csi: Option<Arc<CsiNode>>,
    /// Those that have a VolumeAttachment here, which may be for a pod that has gone.
    pub attached: Vec<CsiVolume>,
    /// A digest of the volumes of its pods, which change as their claims are bound.
    of_pods: u64,
    /// At least so many more volumes can be attached, whichever drivers they have. None if there is no limit.
    pub spare_attachments: Option<usize>,
    /// A pod that has claims is about to be bound here, so its claims may have no volumes yet.
    pub has_assumed_users: bool,
}

impl NodeVolumes {
    /// Catches up with the ledger, and returns whether a verdict could change. [`Self::add_up`] must follow.
    pub fn update(&mut self, ledger: &Ledger, node: &NodeName) -> bool {
        let storage = ledger.storage();
        let csi = storage.nodes.get(node).cloned();
        if csi.is_none() && self.csi.is_none() {
            return false;
        }
        let attached = storage.attachments_to(node).filter_map(|attachment| {
            // kube-scheduler passes over the attachments of in-tree volumes.
            let volume = storage.volumes.get(&attachment.volume)?.csi.clone().filter(|it| !it.is_in_tree)?;
            Some(CsiVolume { driver: attachment.driver.clone(), ..volume })
        });
        let attached: Vec<_> = attached.collect();
        let pods = ledger.pods_on(node).chain(ledger.bindings_to(node).map(|binding| &binding.pod));
        let of_pods = pods.flat_map(|pod| storage.csi_volumes(pod)).map(digest).fold(0, u64::wrapping_add);
        let has_changed = (&csi, &attached, of_pods) != (&self.csi, &self.attached, self.of_pods);
        *self = Self { csi, attached, of_pods, ..Self::default() };
        has_changed
    }

    /// Takes in the node's pods.
    pub fn add_up<'a>(&mut self, pods: impl Iterator<Item = &'a Pod>) {
        let mut count = self.attached.len();
        self.has_assumed_users = false;
        for pod in pods {
            let volumes = &pod.scheduling().volumes;
            count += volumes.len();
            self.has_assumed_users |= pod.node.is_none() && !volumes.claims.is_empty();
        }
        let limits = self.csi.iter().flat_map(|node| &node.drivers).filter_map(|driver| driver.limit);
        self.spare_attachments = limits.min().map(|limit| limit.saturating_sub(count));
    }
}
