//! What other pods keep from one pod on each node, for whoever looks for pods to evict.

use std::sync::Arc;

use crate::{
    claims::Needs,
    ledger::NodeView,
    model::{Name, NodeName, PODS, Pod, Resources},
    scheduler::{
        Checks, Evaluator, Filters, NodeInfo, Obstruction, Query, Snapshot, Surplus, UseDigest, plain_specs,
    },
};

/// The pod must not count as load in the snapshot.
pub(super) struct Occupancy<'a> {
    snapshot: &'a Snapshot,
    needs: &'a Needs,
    evaluator: Evaluator<'a>,
    cluster_wide: Filters,
}

/// A node that the pod could be on, were it not for other pods.
pub(super) struct OccupiedNode<'a> {
    info: &'a NodeInfo,
    /// Equal for nodes whose devices are the same to the pod.
    pub signature: u64,
    /// How much others must give up of each resource, places for pods included.
    pub lacking: Resources,
    /// They must all go. Some may be on other nodes.
    pub conflicts: Vec<&'a Arc<Pod>>,
    /// The pods that a topology spread has too many of.
    pub surpluses: Vec<Surplus>,
}

impl<'a> Occupancy<'a> {
    pub fn new(snapshot: &'a Snapshot, needs: &'a Needs, checks: Checks) -> Self {
        let checks = if needs.pod.node.is_some() { Checks::DevicesOnly } else { checks };
        let is_plain = plain_specs(needs, snapshot.ledger()).is_some();
        Self {
            snapshot,
            needs,
            evaluator: Evaluator::new(snapshot, needs, Query { checks, ..Query::default() }, is_plain),
            cluster_wide: snapshot.cluster_wide(&needs.pod, checks),
        }
    }

    /// None if the node would refuse the pod even when empty.
    pub fn node(&mut self, name: &NodeName) -> Option<OccupiedNode<'a>> {
        self.of(self.snapshot.nodes.get(name)?)
    }

    /// The same, for a node that has been looked up.
    pub fn of(&mut self, info: &'a NodeInfo) -> Option<OccupiedNode<'a>> {
        let mut sum = Obstruction::default();
        let filters = [&self.evaluator.filters, &self.cluster_wide];
        if !filters.iter().all(|filters| filters.add_obstruction(&self.needs.pod, info, &mut sum)) {
            return None;
        }
        let signature = match info.view() {
            Some(view) => self.evaluator.fit_signature(info, view),
            None if self.needs.entries.is_empty() => 0,
            None => return None,
        };
        // A pod that only a bind call has brought is in no ledger, and cannot be evicted.
        let stored = |key| self.snapshot.ledger().any_pod(key);
        let conflicts = sum.conflicts.iter().map(stored).collect::<Option<_>>()?;
        Some(OccupiedNode { info, signature, lacking: sum.lacking, conflicts, surpluses: sum.surpluses })
    }

    /// What ending each use of the node's devices would do for the pod.
    pub fn uses(&self, node: &OccupiedNode<'a>) -> Vec<UseDigest<'a>> {
        node.view().map(|view| self.evaluator.use_digests(node.info, view)).unwrap_or_default()
    }
}

impl<'a> OccupiedNode<'a> {
    pub fn view(&self) -> Option<&'a NodeView> {
        self.info.view()
    }

    /// The resources of `--extended-resources` that its device plugins offer, each with how many there are.
    pub fn plugin_totals(&self) -> impl Iterator<Item = (&'a Name, u64)> + use<'a> {
        let info = self.info;
        info.device_resources().iter().map(|resource| (resource, info.allocatable(resource)))
    }

    /// The one of those that the pod lacks the most of, with how many others must give up.
    pub fn plugin_shortfall(&self) -> Option<(&'a Name, u64)> {
        let lacking = self.plugin_totals().map(|(resource, _)| (resource, self.lacking.get(resource)));
        lacking.filter(|(_, count)| *count > 0).max_by_key(|(_, count)| *count)
    }

    pub fn pods(&self) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        self.info.pods_with_device_load().map(|(pod, _)| pod)
    }

    /// How many pods like this one its CPU, memory and device plugins have room for, once those have gone.
    pub fn room_by_resources<'p>(&self, pod: &Pod, gone: impl Iterator<Item = &'p Pod> + Clone) -> u64 {
        let offered =
            pod.requirements().requests.nonzero().filter(|(name, _)| self.info.allocatable(name) > 0);
        let room = |(name, amount): (&Name, u64)| {
            let freed = gone.clone().map(|other| other.requirements().requests.get(name));
            freed.fold(self.info.free(name), u64::saturating_add) / amount
        };
        offered.filter(|_| pod.node.is_none()).map(room).min().unwrap_or(u64::MAX)
    }

    /// Each pod, with what it has of each resource that is lacking.
    pub fn loads(&self) -> impl Iterator<Item = (&'a Arc<Pod>, Vec<u64>)> {
        self.info.pods_with_device_load().map(|(pod, device_load)| {
            let amount = |(name, _): (&Name, u64)| match name.as_str() {
                PODS => 1,
                _ => pod.requirements().requests.get(name).saturating_add(device_load.get(name)),
            };
            (pod, self.lacking.iter().map(amount).collect())
        })
    }
}
