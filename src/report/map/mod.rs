//! The cluster as a picture: each node in its domains, and each of its devices with the jobs that have it.

mod devices;
mod jobs;

use std::collections::BTreeSet;

use serde::Serialize;

use self::jobs::Jobs;
pub use self::{
    devices::{DevicePart, MapDevice, drivers},
    jobs::MapJob,
};
use super::{census::DeviceCount, gap::Gap, queue::QueueEntry, world::World};
use crate::{
    ledger::{DeviceState, Ledger},
    model::{Name, Node, NodeName},
    scheduler::topology_labels,
};

/// Without `--by`, nodes are arranged by no more labels.
const MAX_DEFAULT_LABELS: usize = 3;

/// All that `map` shows.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterMap {
    /// Node labels, the widest first.
    pub by: Vec<Name>,
    /// The drivers and the device plugins' resources whose devices are shown.
    pub drivers: BTreeSet<Name>,
    /// Those that have such devices, by domain and name.
    pub nodes: Vec<MapNode>,
    pub other_nodes: usize,
    pub jobs: Vec<MapJob>,
    /// Left empty for a terminal.
    pub queue: Vec<QueueEntry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unseen: Vec<Gap>,
}

/// One node, with the devices that no other reaches.
#[derive(Serialize)]
pub struct MapNode {
    pub name: NodeName,
    /// Its value of each label, or null.
    pub domain: Vec<Option<Name>>,
    pub state: NodeState,
    pub allocated: DeviceCount,
    pub saved: DeviceCount,
    pub devices: Vec<MapDevice>,
}

/// What stands out about a node. The first that applies counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeState {
    Down,
    Cordoned,
    /// Some device is tainted, or is unused and cannot be had.
    Broken,
    Saved,
    /// Not every holder could be read.
    Unknown,
    Full,
    Partial,
    Free,
}

impl NodeState {
    /// As it follows a count of nodes.
    pub fn words(self) -> &'static str {
        match self {
            Self::Down => "down",
            Self::Cordoned => "cordoned",
            Self::Broken => "with broken devices",
            Self::Saved => "with saved devices",
            Self::Unknown => "unknown",
            Self::Full => "full",
            Self::Partial => "partly used",
            Self::Free => "free",
        }
    }
}

impl ClusterMap {
    /// Without the queue.
    pub fn of(world: &World, by: Vec<Name>, drivers: BTreeSet<Name>) -> Self {
        let ledger = world.ledger();
        let mut jobs = Jobs::new(ledger);
        let mut by_node = devices::by_node(world, &drivers, &mut jobs);
        let with_devices = |node: &Node| Some(MapNode::new(node, &by, by_node.remove(&node.name)?));
        let mut nodes: Vec<_> = ledger.nodes().map(AsRef::as_ref).filter_map(with_devices).collect();
        nodes.sort_by_cached_key(|node| {
            let domain =
                node.domain.iter().map(|value| (value.is_none(), value.as_deref().map(natural_order)));
            (domain.collect::<Vec<_>>(), natural_order(&node.name))
        });
        Self {
            other_nodes: ledger.node_count() - nodes.len(),
            jobs: jobs.with_holdings(&nodes),
            queue: Vec::new(),
            unseen: world.gaps.clone(),
            by,
            drivers,
            nodes,
        }
    }

    /// How many devices there are, how many are in use, and how many are saved.
    pub fn totals(&self) -> (usize, DeviceCount, DeviceCount) {
        let nodes = || self.nodes.iter();
        let total = nodes().map(|node| node.devices.len()).sum();
        (total, nodes().map(|node| node.allocated).sum(), nodes().map(|node| node.saved).sum())
    }
}

impl MapNode {
    fn new(node: &Node, by: &[Name], devices: Vec<MapDevice>) -> Self {
        let parts = || devices.iter().flat_map(|device| &device.parts);
        let sum = |is_saved| parts().filter(|part| part.is_saved == is_saved).map(|part| part.size).sum();
        let allocated: DeviceCount = sum(false);
        let saved = sum(true);
        let any = |state| devices.iter().any(|device| device.rest == state);
        let state = match () {
            () if node.is_down() => NodeState::Down,
            () if node.unschedulable => NodeState::Cordoned,
            () if devices.iter().any(MapDevice::is_broken) => NodeState::Broken,
            () if saved > DeviceCount::ZERO => NodeState::Saved,
            () if any(DeviceState::Unknown) => NodeState::Unknown,
            () if !any(DeviceState::Free) => NodeState::Full,
            () if parts().next().is_some() => NodeState::Partial,
            () => NodeState::Free,
        };
        let domain = by.iter().map(|label| node.labels.get(label).cloned()).collect();
        Self { name: node.name.clone(), domain, state, allocated, saved, devices }
    }
}

/// The labels that the cluster's groups use, the widest first. One that sets every node apart arranges nothing.
pub fn labels_of_groups(ledger: &Ledger) -> Vec<Name> {
    let live = ledger.all_pods().filter(|pod| !pod.is_done());
    let labels: BTreeSet<_> = live.flat_map(|pod| topology_labels(pod, ledger)).collect();
    let with_domains = |label: Name| {
        let values: Vec<_> = ledger.nodes().filter_map(|node| node.labels.get(&label)).collect();
        let domains = BTreeSet::from_iter(&values).len();
        (domains < values.len()).then_some((domains, label))
    };
    let sorted: BTreeSet<_> = labels.into_iter().filter_map(with_domains).collect();
    sorted.into_iter().map(|(_, label)| label).take(MAX_DEFAULT_LABELS).collect()
}

/// A key by which `n2` comes before `n10`.
fn natural_order(text: &str) -> Vec<(usize, Vec<u8>)> {
    let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { 0 }, run.to_vec())).collect()
}
