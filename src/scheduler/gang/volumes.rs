//! What the members' volumes mean for a group: how many pods one node or some nodes have volumes for, and where the
//! pods that share an unbound claim can be.
//!
//! These only bound and steer the search. The filters judge each placement in the end.

use std::collections::BTreeSet;

use super::{
    kinds::KindId,
    search::{GangSearch, NodeId},
};
use crate::{
    allocator::Exhausted,
    model::{Pod, Reach, VolumeClaimKey},
    scheduler::{Checks, VolumeUse, volumes::check_attachments},
};

/// For one pod's claims on one node.
const BINDING_STEPS: u64 = 50;

impl GangSearch<'_> {
    /// Whether the node has volumes for all these pods and can attach them, if it has its volumes to itself.
    pub fn has_volumes_for(&self, node: NodeId, load: &[(KindId, u32)]) -> Result<bool, Exhausted> {
        let info = self.nodes[node].info;
        let has_volumes =
            |(kind, _): &&(KindId, u32)| !self.kinds[*kind].needs.pod.scheduling().volumes.is_empty();
        let kinds: Vec<_> = load.iter().filter(has_volumes).collect();
        if kinds.is_empty() || info.node.implied || self.query.checks != Checks::All {
            return Ok(true);
        }
        let pods_of = |&(kind, count): &(KindId, u32)| {
            self.kinds[kind].members.iter().take(count as usize).map(|pod| &*self.pods[*pod].pod)
        };
        let ledger = self.snapshot.ledger();
        let pods: Vec<_> = kinds.iter().copied().flat_map(pods_of).collect();
        self.spend(pods.len() as u64)?;
        if check_attachments(&pods, info, ledger.storage()).is_err() {
            return Ok(false);
        }
        let mut earlier = Vec::<&Pod>::new();
        for entry in kinds {
            let Some(mut filter) = self.competing_volumes(entry.0).cloned() else { continue };
            self.spend(BINDING_STEPS * (earlier.len() as u64 + u64::from(entry.1)))?;
            earlier.iter().for_each(|other| filter.add_member(other, &info.node));
            for pod in pods_of(entry) {
                if !filter.has_volumes_on(&info.node) {
                    return Ok(false);
                }
                filter.add_member(pod, &info.node);
                earlier.push(pod);
            }
        }
        Ok(true)
    }

    /// At most how many pods of one kind get their volumes on these nodes together.
    pub fn capacity_of_volumes(&self, nodes: &[(NodeId, u32)], kind: KindId) -> u32 {
        let filter = self.competing_volumes(kind);
        let is_known = nodes.iter().all(|(node, _)| !self.node(*node).implied);
        let nodes = nodes.iter().map(|(node, _)| &**self.node(*node));
        let count = self.kinds[kind].count();
        let most = filter.filter(|_| is_known).map(|filter| filter.most_pods(nodes, count));
        most.filter(|most| *most < count).unwrap_or(u32::MAX)
    }

    /// An unbound claim that members share, with each set of nodes that one volume for it could serve.
    pub fn shared_volume(&self) -> Option<(VolumeClaimKey, Vec<Vec<NodeId>>)> {
        let filters = || (0..self.kinds.len()).filter_map(|kind| Some((kind, self.competing_volumes(kind)?)));
        let claim = filters().find_map(|(_, filter)| filter.open_shared_claim())?;
        let mut reaches = BTreeSet::new();
        for (kind, filter) in filters() {
            let firsts = (0..self.nodes.len()).filter(|node| self.fit(*node, kind).is_some());
            reaches.extend(firsts.filter_map(|node| filter.reach_from(claim, self.node(node))));
        }
        let served = |reach: Reach| match &reach {
            Reach::Node(name) => Vec::from_iter(self.node_id(name)),
            _ => (0..self.nodes.len()).filter(|node| reach.includes(self.node(*node))).collect(),
        };
        (!reaches.is_empty()).then(|| (claim.clone(), reaches.into_iter().map(served).collect()))
    }

    /// The kind's filter, if other members can make a difference to it.
    fn competing_volumes(&self, kind: KindId) -> Option<&VolumeUse> {
        self.kinds[kind].cluster_wide.volume_use().filter(|filter| filter.depends_on_members())
    }
}
