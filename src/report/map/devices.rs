//! Each node's own devices, with the part that each job has of them.

use std::{
    collections::{BTreeSet, HashMap},
    iter::repeat_n,
    sync::Arc,
};

use serde::Serialize;

use super::jobs::{JobId, Jobs};
use crate::{
    ledger::{DeviceState, Ledger},
    model::{Kind, Name, Node, NodeName, Pod},
    report::{
        census::{DeviceCount, PoolSurvey, waiting_nominees},
        gap::Gap,
        world::World,
    },
    selector::Tainter,
};

/// Of one device plugin's resource on one node, no more are shown.
const MAX_PLUGIN_DEVICES: u64 = 1024;

/// One device, or all partitions of one counter set.
#[derive(Serialize)]
pub struct MapDevice {
    /// For a device plugin's, the name of the resource.
    pub name: Name,
    pub parts: Vec<DevicePart>,
    /// The state of what the parts leave.
    pub rest: DeviceState,
}

/// What one job has of a device, or what is idle and saved for it.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DevicePart {
    pub job: JobId,
    pub size: DeviceCount,
    pub is_saved: bool,
}

impl MapDevice {
    /// What is saved may still be held by a victim, so the parts are cut to fit, those in use first.
    fn new(name: &Name, mut parts: Vec<DevicePart>, rest: DeviceState) -> Self {
        parts.sort_by_key(|part| part.is_saved);
        let mut left = DeviceCount::ONE;
        parts.retain_mut(|part| {
            let had_room = left > DeviceCount::ZERO;
            part.size = part.size.min(left);
            left = left - part.size;
            had_room
        });
        let rest = if left == DeviceCount::ZERO { DeviceState::Allocated } else { rest };
        Self { name: name.clone(), parts, rest }
    }

    /// Whether it needs a toleration, or cannot be had though nothing of it is used.
    pub fn is_broken(&self) -> bool {
        self.rest == DeviceState::Tainted || (self.rest == DeviceState::Unavailable && self.parts.is_empty())
    }
}

/// All drivers and device plugins' resources, and those that are shown by default: the plugins', and of the drivers those
/// with `gpu` in their name, if there are any.
pub fn drivers(ledger: &Ledger) -> (BTreeSet<Name>, BTreeSet<Name>) {
    let drivers: BTreeSet<_> = ledger.pools().map(|view| view.pool.id.driver.clone()).collect();
    let plugins: BTreeSet<_> =
        ledger.nodes().flat_map(|node| ledger.extended_resources.offered_by(node)).cloned().collect();
    let has_gpus = !plugins.is_empty() || drivers.iter().any(|name| name.contains("gpu"));
    let shown =
        drivers.iter().filter(|name| !has_gpus || name.contains("gpu")).chain(&plugins).cloned().collect();
    (&drivers | &plugins, shown)
}

/// A node that has no such device is left out.
pub(super) fn by_node(
    world: &World,
    drivers: &BTreeSet<Name>,
    jobs: &mut Jobs,
) -> HashMap<NodeName, Vec<MapDevice>> {
    let ledger = world.ledger();
    let tainter = Tainter::new(ledger.taint_rules(), ledger.classes(), world.selectors());
    let is_known = !world.gaps.iter().any(Gap::hides_devices) && world.sees(Kind::TaintRule);
    let mut by_node = HashMap::<_, Vec<_>>::new();
    for view in ledger.pools().filter(|view| drivers.contains(&view.pool.id.driver)) {
        let pool = PoolSurvey::new(ledger, &tainter, &view);
        for whole in pool.whole_devices(|_, _| true).0 {
            let Some(node) = whole.node.clone() else { continue };
            let parts = pool.uses_of(&whole).into_iter().map(|(used, size)| DevicePart {
                job: jobs.of_claim(&used.holder),
                size,
                is_saved: used.is_saving,
            });
            let rest =
                if whole.rest == DeviceState::Free && !is_known { DeviceState::Unknown } else { whole.rest };
            by_node.entry(node).or_default().push(MapDevice::new(whole.name, parts.collect(), rest));
        }
    }
    let nominated = waiting_nominees(ledger);
    for node in ledger.nodes() {
        let nominees = nominated.get(&node.name).map_or(&[][..], Vec::as_slice);
        for resource in ledger.extended_resources.offered_by(node).filter(|name| drivers.contains(*name)) {
            let devices = of_plugin(world, node, resource, nominees, jobs);
            by_node.entry(node.name.clone()).or_default().extend(devices);
        }
    }
    by_node
}

/// Which of them a pod has, only its kubelet knows. So they are dealt out in the order of the pods.
fn of_plugin(
    world: &World,
    node: &Node,
    resource: &Name,
    nominees: &[Arc<Pod>],
    jobs: &mut Jobs,
) -> Vec<MapDevice> {
    let total = node.allocatable.get(resource).min(MAX_PLUGIN_DEVICES) as usize;
    let running = world.ledger().pods_on(&node.name).filter(|pod| !pod.is_done());
    let counts = running.chain(nominees).map(|pod| (pod, pod.requirements().requests.get(resource)));
    let mut parts = counts.filter(|(_, count)| *count > 0).flat_map(|(pod, count)| {
        let part = DevicePart { job: jobs.of_pod(pod), size: DeviceCount::ONE, is_saved: pod.node.is_none() };
        repeat_n(part, count.min(MAX_PLUGIN_DEVICES) as usize)
    });
    let rest = match () {
        () if node.is_down() => DeviceState::Unavailable,
        () if world.sees(Kind::Pod) => DeviceState::Free,
        () => DeviceState::Unknown,
    };
    (0..total).map(|_| MapDevice::new(resource, Vec::from_iter(parts.next()), rest)).collect()
}
