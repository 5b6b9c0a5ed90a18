//! What each node has left once the pods are placed.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    cli::{
        inventory::{self, Filter, Place},
        world::World,
    },
    ledger::DeviceState,
    model::{Name, NodeName, Quantity, Resources},
};

#[derive(Serialize)]
pub struct Left {
    pub name: NodeName,
    pub resources: BTreeMap<Name, Room>,
    /// By driver, the devices that only this node reaches. One that has a share taken is not free.
    pub devices: BTreeMap<Name, Room>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Room {
    pub free: Quantity,
    pub total: Quantity,
}

impl std::ops::AddAssign for Room {
    fn add_assign(&mut self, other: Self) {
        self.free += other.free;
        self.total += other.total;
    }
}

pub fn of(world: &World) -> Vec<Left> {
    let mut places = inventory::of(world.ledger(), world.selectors(), &Filter::default());
    let left = world.snapshot.remainders().map(|remainder| {
        let room = |(name, total): (&Name, u64)| {
            let free = Resources::quantity(name, remainder.free.get(name));
            (name.clone(), Room { free, total: Resources::quantity(name, total) })
        };
        let mut devices = BTreeMap::<Name, Room>::new();
        for pool in places.remove(&Place::Node(remainder.node.clone())).unwrap_or_default() {
            let free = pool.devices.iter().filter(|device| device.state == DeviceState::Free).count();
            let room = Room { free: (free as i64).into(), total: (pool.devices.len() as i64).into() };
            *devices.entry(pool.driver).or_default() += room;
        }
        Left {
            name: remainder.node.clone(),
            resources: remainder.allocatable.iter().map(room).collect(),
            devices,
        }
    });
    left.collect()
}
