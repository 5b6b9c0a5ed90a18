//! The devices that reach a node, in order of rank, with what other claims have left of them.

use super::{
    counters::{Counters, Draw},
    resources::{Charge, Dimension, Offer, Once, ResourceId, Resources, units},
};
use crate::{
    allocator::Filter,
    ledger::{Defect, NodeView, PoolView, Use, consumed},
    model::{Attribute, Device, DeviceId, Name, PoolId, Quantity, Slice},
};

pub struct Inventory<'a> {
    pub devices: Vec<Listing<'a>>,
    /// The pools that supply nothing.
    pub defective: Vec<(&'a PoolView, Defect)>,
}

pub struct Listing<'a> {
    pub pool: &'a PoolView,
    pub slice: &'a Slice,
    /// The position in the slice.
    pub index: usize,
    pub device: &'a Device,
    pub uses: &'a [Use],
    /// What the device costs before any request's own charges, or why its counters forbid it.
    pub base: Result<Offer, Box<Filter>>,
    /// An exclusive device's own resource, or the first of a shareable one's capacities.
    pub resource: ResourceId,
}

impl<'a> Inventory<'a> {
    pub fn new(view: &'a NodeView, resources: &mut Resources<'a>) -> Self {
        let mut inventory = Self { devices: Vec::new(), defective: Vec::new() };
        let mut pools: Vec<_> = view.pools.iter().collect();
        pools.sort_by_cached_key(|pool| {
            visible(view, pool).flat_map(|s| &s.devices).any(|device| !device.binding_conditions.is_empty())
        });
        for pool in pools {
            match pool.defect(&view.node) {
                Some(defect) => inventory.defective.push((pool, defect)),
                None => inventory.add_pool(view, pool, resources),
            }
        }
        inventory
    }

    fn add_pool(&mut self, view: &'a NodeView, pool: &'a PoolView, resources: &mut Resources<'a>) {
        let mut counters = None;
        for slice in visible(view, pool) {
            self.devices.reserve(slice.devices.len());
            for (index, device) in slice.devices.iter().enumerate() {
                if !slice.reach_of(device).includes(&view.node) {
                    continue;
                }
                let draw = if device.consumes.is_empty() {
                    Ok(Draw::default())
                } else {
                    counters.get_or_insert_with(|| Counters::new(pool, resources)).draw(device, resources)
                };
                let base = draw.map(|draw| base_offer(self.devices.len(), device, draw, resources));
                let uses = pool.usage.of(&device.name);
                let resource = add_resources(device, uses, resources);
                self.devices.push(Listing { pool, slice, index, device, uses, base, resource });
            }
        }
    }
}

fn visible<'a>(view: &'a NodeView, pool: &'a PoolView) -> impl Iterator<Item = &'a Slice> {
    pool.pool.slices.iter().map(|slice| &**slice).filter(|slice| slice.is_visible_from(&view.node))
}

fn base_offer(rank: usize, device: &Device, draw: Draw, resources: &mut Resources) -> Offer {
    let Draw { charges, memberships } = draw;
    let offer = Offer { device: rank, exclusive: !device.shareable, memberships, ..Offer::default() };
    if charges.is_empty() || !device.shareable {
        return Offer { charges, ..offer };
    }
    Offer { once: Some(Once { undrawn: resources.add(Dimension::Undrawn, 1), charges }), ..offer }
}

fn add_resources<'a>(device: &'a Device, uses: &[Use], resources: &mut Resources<'a>) -> ResourceId {
    if !device.shareable {
        return resources.add(Dimension::Device, 1);
    }
    let first = resources.len();
    for (name, capacity) in &device.capacity {
        resources.add(Dimension::Capacity(name), units(capacity.value - consumed(uses, name)));
    }
    first
}

impl<'a> Listing<'a> {
    pub fn id(&self) -> DeviceId {
        DeviceId { pool: self.slice.pool.clone(), name: self.device.name.clone() }
    }

    pub fn counter_sets(&self) -> impl Iterator<Item = (&'a PoolId, &'a Name)> + use<'a> {
        let pool = &self.slice.pool;
        self.device.consumes.iter().map(move |drawn| (pool, &drawn.counter_set))
    }

    /// Whether another claim has the device to itself.
    pub fn is_held(&self) -> bool {
        self.uses.iter().any(|used| used.share.is_none() || !self.device.shareable)
    }

    pub fn attribute(&self, qualified: &str) -> Option<&'a Attribute> {
        self.device.attribute(&self.slice.pool.driver, qualified)
    }

    /// The charges of a share that takes these amounts of the device's capacities.
    pub fn share_charges(&self, amounts: &[Quantity]) -> impl Iterator<Item = Charge> {
        let charge = |(resource, amount)| Charge { resource, amount };
        (self.resource..).zip(amounts.iter().copied().map(units)).map(charge).filter(|c| c.amount > 0)
    }
}
