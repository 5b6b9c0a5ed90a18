//! What `claimant devices` shows: the inventory, with no device called free that something unread may hold.

use serde::Serialize;

use super::{
    gap::Gap,
    inventory::{self, DeviceEntry, DeviceFilter, Location, PoolEntry},
    world::World,
};
use crate::{
    ledger::DeviceState,
    model::{Kind, NodeName, counted},
};

/// The devices by where they can be used.
#[derive(Serialize)]
pub struct DeviceList {
    pub nodes: Vec<Section>,
    pub overlaps: Vec<String>,
    pub unseen: Vec<Gap>,
}

/// The devices of one node, or those that have the same wider reach.
#[derive(Serialize)]
pub struct Section {
    node: Option<NodeName>,
    pub reach: String,
    pub pools: Vec<PoolEntry>,
}

impl DeviceList {
    /// Names only the holders in `namespace`, if one is given. Keeps only the devices in `states`, if there are any.
    pub fn of(world: &World, filter: &DeviceFilter, namespace: Option<&str>, states: &[DeviceState]) -> Self {
        let mut nodes = Vec::new();
        for (location, mut pools) in inventory::of(world.ledger(), world.selectors(), filter) {
            for pool in &mut pools {
                pool.devices.iter_mut().for_each(|device| qualify(device, world, namespace));
                pool.devices.retain(|device| states.is_empty() || states.contains(&device.state));
            }
            pools.retain(|pool| states.is_empty() || !pool.devices.is_empty());
            nodes.push(match location {
                _ if pools.is_empty() => continue,
                Location::Node(name) => Section { reach: name.to_string(), node: Some(name), pools },
                Location::Beyond(reach) => Section { node: None, reach, pools },
            });
        }
        let mut unseen = world.gaps.clone();
        for gap in &mut unseen {
            match gap.kind {
                Some(Kind::Pod) => gap.effect = "how long they have held their devices is unknown",
                Some(Kind::Node) => gap.effect = "the devices of a node that is down may seem free",
                _ => {}
            }
        }
        Self { nodes, overlaps: world.ledger().overlaps().map(ToString::to_string).collect(), unseen }
    }
}

/// Allows for what could not be read, and leaves out the holders of other namespaces.
fn qualify(device: &mut DeviceEntry, world: &World, only: Option<&str>) {
    if !world.sees(Kind::Claim) && device.state != DeviceState::Allocated {
        device.note.get_or_insert("claims that cannot be read may hold it".into());
    }
    if device.state == DeviceState::Free && !(world.sees(Kind::Claim) && world.sees(Kind::TaintRule)) {
        device.state = DeviceState::Unknown;
    }
    let all = device.holders.len();
    device.holders.retain(|holder| {
        let whose = holder.saved_for.as_ref().map_or(&holder.namespace, |pod| &pod.namespace);
        only.is_none_or(|namespace| whose == namespace)
    });
    if device.holders.len() < all {
        let elsewhere = counted(all - device.holders.len(), "claim");
        device.note.get_or_insert(format!("held by {elsewhere} of another namespace"));
    }
}
