//! What is left once `simulate` has placed its pods: on each node, and of each driver.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;

use super::{
    inventory::{self, DeviceFilter, Location},
    world::World,
};
use crate::{
    fragmentation::{Breakdown, Mix, Tracking},
    ledger::DeviceState,
    model::{Name, NodeName, Pod, Quantity, Resources},
};

/// What one node has left.
#[derive(Serialize)]
pub struct NodeRemainder {
    pub name: NodeName,
    pub resources: BTreeMap<Name, Headroom>,
    /// By driver, the devices that only this node reaches. One that has a share taken is not free.
    pub devices: BTreeMap<Name, Headroom>,
}

/// How much of something is free, and how much there is.
#[derive(Clone, Copy, Default, Serialize, derive_more::AddAssign)]
pub struct Headroom {
    pub free: Quantity,
    pub total: Quantity,
}

/// What each node has left.
pub fn by_node(world: &World) -> Vec<NodeRemainder> {
    let mut places = inventory::of(world.ledger(), world.selectors(), &DeviceFilter::default());
    let left = world.snapshot.remainders().map(|remainder| {
        let room = |(name, total): (&Name, u64)| {
            let free = Resources::quantity(name, remainder.free.get(name));
            (name.clone(), Headroom { free, total: Resources::quantity(name, total) })
        };
        let mut devices = BTreeMap::<Name, Headroom>::new();
        for pool in places.remove(&Location::Node(remainder.node.clone())).unwrap_or_default() {
            let free = pool.devices.iter().filter(|device| device.state == DeviceState::Free).count();
            let room = Headroom { free: (free as i64).into(), total: (pool.devices.len() as i64).into() };
            *devices.entry(pool.driver).or_default() += room;
        }
        NodeRemainder {
            name: remainder.node.clone(),
            resources: remainder.allocatable.iter().map(room).collect(),
            devices,
        }
    });
    left.collect()
}

/// How much each driver has allocated, and how much of the rest the pods that were `seen` could not use.
pub fn by_driver(world: &World, seen: &[Arc<Pod>]) -> BTreeMap<Name, Breakdown> {
    let mix = Mix::learn(Tracking::All, seen.iter(), world.ledger(), world.selectors());
    let breakdowns = world.snapshot.breakdown(&mix).into_iter();
    breakdowns.map(|(driver, breakdown)| (driver, breakdown.rounded())).collect()
}
