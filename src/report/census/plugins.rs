//! The devices of device plugins. Each resource of `--extended-resources` counts as a class of its own.

use std::{collections::BTreeMap, sync::Arc};

use super::{DeviceCount, Holding, classes::ClassTally};
use crate::{
    ledger::Ledger,
    model::{ClassName, Node, NodeName, Pod, grouped},
    scheduler::nominees,
};

/// The count of one resource's devices.
#[derive(Debug, Default)]
pub struct PluginCensus {
    pub tally: ClassTally,
    /// The nodes that are not cordoned, and whose devices are all free.
    pub whole_nodes_free: usize,
    /// The most that are free on one such node.
    pub largest_pod: usize,
}

impl PluginCensus {
    /// Counts each resource that some node offers.
    pub fn of(ledger: &Ledger) -> BTreeMap<ClassName, Self> {
        let nominated = waiting_nominees(ledger);
        let mut by_resource = BTreeMap::<_, Self>::new();
        for node in ledger.nodes() {
            for resource in ledger.extended_resources.offered_by(node) {
                let add =
                    |sum: u64, pod: &Arc<Pod>| sum.saturating_add(pod.requirements().requests.get(resource));
                let requested = ledger.pods_on(&node.name).filter(|pod| !pod.is_done()).fold(0, add);
                let saved = nominated.get(&node.name).into_iter().flatten().fold(0, add);
                let census = by_resource.entry(ClassName(resource.clone())).or_default();
                census.count(node, node.allocatable.get(resource), requested, saved);
            }
        }
        by_resource
    }

    /// Pods can hold more than there is, once the plugin has withdrawn a device that is in use.
    fn count(&mut self, node: &Node, total: u64, requested: u64, nominated: u64) {
        let allocated = requested.min(total);
        let saved = nominated.min(total - allocated);
        let rest = total - allocated - saved;
        let tally = &mut self.tally;
        tally.total += DeviceCount::whole(total);
        tally.allocated += DeviceCount::whole(allocated);
        tally.saved += DeviceCount::whole(saved);
        *if node.is_down() { &mut tally.unavailable } else { &mut tally.free } += DeviceCount::whole(rest);
        if !node.unschedulable && !node.is_down() {
            self.whole_nodes_free += usize::from(rest == total);
            self.largest_pod = self.largest_pod.max(rest.try_into().unwrap_or(usize::MAX));
        }
    }
}

/// By node, the pods that it is kept for.
pub fn waiting_nominees(ledger: &Ledger) -> BTreeMap<NodeName, Vec<Arc<Pod>>> {
    let all = ledger.nominations().flat_map(|(_, nomination)| nominees(nomination, ledger));
    grouped(all.filter(|it| it.pod.node.is_none()).map(|it| (it.node, it.pod)))
}

/// What a pod holds of device plugins' devices. Which ones it has, only its kubelet knows.
pub fn plugin_holdings(pod: &Pod, ledger: &Ledger) -> BTreeMap<ClassName, Holding> {
    let Some(node) = pod.node.as_ref().filter(|_| !pod.is_done()) else { return BTreeMap::new() };
    // The node may not have been listed yet.
    let is_from_plugin = |resource| match ledger.node(node) {
        Some(node) => node.plugin_resources.contains(resource),
        None => pod.extended_claim.is_none(),
    };
    let held = ledger.extended_resources.requests_of(pod).filter(|(resource, _)| is_from_plugin(*resource));
    let holding = |count| Holding { count: DeviceCount::whole(count), devices: Vec::new() };
    held.map(|(resource, count)| (ClassName(resource.clone()), holding(count))).collect()
}
