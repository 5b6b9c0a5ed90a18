//! Rates a pick by the devices and shares that it makes unavailable to later pods. Best-fit minimises that.

use std::collections::BTreeMap;

use crate::{
    allocator::{
        problem::{Charge, Listing, Offer, OfferId, Pick, Problem, Remaining, ResourceId, units},
        state::State,
    },
    model::Name,
};

/// A device's size, in millionths of the largest of its sort on the node.
type Size = u32;
const WHOLE: f64 = 1e6;

/// The sizes of the devices and shares that can no longer be had, largest first. Less is better,
/// so one large loss outweighs any number of small ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Waste(Vec<Size>);

impl Waste {
    fn of(mut sizes: Vec<Size>) -> Self {
        sizes.sort_unstable_by(|a, b| b.cmp(a));
        Self(sizes)
    }
}

pub struct Scale<'p> {
    problem: &'p Problem<'p>,
    /// The largest of each capacity on the node.
    capacities: Vec<(&'p Name, f64)>,
    sizes: Vec<Size>,
    /// The free devices that draw on each counter or group, whether or not a request wants them.
    drawing_on: BTreeMap<ResourceId, Vec<usize>>,
}

impl<'p> Scale<'p> {
    pub fn new(problem: &'p Problem<'p>) -> Self {
        let devices = &problem.inventory.devices;
        let mut scale =
            Self { problem, capacities: Vec::new(), sizes: Vec::new(), drawing_on: BTreeMap::new() };
        for (name, capacity) in devices.iter().flat_map(|listing| &listing.device.capacity) {
            let value = units(capacity.value) as f64;
            match scale.capacities.iter_mut().find(|(known, _)| *known == name) {
                Some((_, largest)) => *largest = largest.max(value),
                None => scale.capacities.push((name, value.max(1.0))),
            }
        }
        for base in devices.iter().filter(|listing| !listing.is_held()).flat_map(|listing| &listing.base) {
            drawn_on(base)
                .for_each(|resource| scale.drawing_on.entry(resource).or_default().push(base.device));
        }
        let drawn = if scale.drawing_on.is_empty() { Vec::new() } else { counter_shares(problem) };
        let most_drawn = drawn.iter().copied().fold(0.0, f64::max);
        let size = |(device, listing): (usize, &Listing)| match drawn.get(device) {
            Some(share) if *share > 0.0 => (share / most_drawn * WHOLE) as Size,
            _ => scale.capacity_size(listing, |at| units(listing.device.capacity[at].1.value) as f64),
        };
        scale.sizes = devices.iter().enumerate().map(size).collect();
        scale
    }

    /// The mean over the device's capacities of `amount`, against the largest on the node.
    fn capacity_size(&self, listing: &Listing, amount: impl Fn(usize) -> f64) -> Size {
        let capacities = &listing.device.capacity;
        let largest =
            |name| self.capacities.iter().find(|(known, _)| *known == name).map_or(1.0, |(_, most)| *most);
        let sum: f64 = capacities.iter().enumerate().map(|(at, (name, _))| amount(at) / largest(name)).sum();
        if capacities.is_empty() { WHOLE as Size } else { (sum / capacities.len() as f64 * WHOLE) as Size }
    }

    /// How large a pick is, to place the large ones first.
    pub fn bulk(&self, offer: OfferId) -> Size {
        let listing = self.problem.listing(offer);
        let offer = &self.problem.offers[offer];
        if offer.exclusive {
            return self.sizes[offer.device];
        }
        let charge = |at| offer.charges.iter().find(|charge| charge.resource == listing.resource + at);
        self.capacity_size(listing, |at| charge(at).map_or(0.0, |charge| charge.amount as f64))
    }

    pub fn waste(&self, remaining: &Remaining, pick: Pick) -> Waste {
        if self.problem.asks[pick.ask].screen.alternative.admin_access {
            return Waste::default();
        }
        let listing = self.problem.listing(pick.offer);
        let offer = &self.problem.offers[pick.offer];
        let mut lost = Vec::new();
        if offer.exclusive {
            lost.push(self.sizes[offer.device]);
        } else if !listing.device.capacity.is_empty() {
            // The largest share that the device could give so far.
            lost.push(self.capacity_size(listing, |at| remaining.left(listing.resource + at) as f64));
        }
        if drawn_on(offer).any(|resource| self.drawing_on.contains_key(&resource)) {
            lost.extend(self.crowded_out(remaining, offer).into_iter().map(|device| self.sizes[device]));
        }
        Waste::of(lost)
    }

    /// The other devices whose counters suffice before the offer is taken, and not after.
    fn crowded_out(&self, before: &Remaining, offer: &Offer) -> Vec<usize> {
        let mut after = before.clone();
        after.pay(offer);
        let neighbours = drawn_on(offer).filter_map(|resource| self.drawing_on.get(&resource)).flatten();
        let mut devices: Vec<_> = neighbours.copied().filter(|&device| device != offer.device).collect();
        devices.sort_unstable();
        devices.dedup();
        devices.retain(|&device| {
            let listing = &self.problem.inventory.devices[device];
            let is_free = listing.device.shareable || before.left(listing.resource) > 0;
            is_free && listing.base.as_ref().is_ok_and(|base| !after.affords(base) && before.affords(base))
        });
        devices
    }

    /// Roughly the steps that [`Self::waste`] takes.
    pub fn weight(&self, offer: OfferId) -> usize {
        let neighbours =
            drawn_on(&self.problem.offers[offer]).filter_map(|resource| self.drawing_on.get(&resource));
        6 + neighbours.map(|devices| 4 + devices.len() + self.problem.resources.len() / 64).sum::<usize>()
    }

    /// The waste of all of these picks, made in turn.
    pub fn total(&self, state: &State, picks: &[Pick]) -> Waste {
        let mut remaining = state.remaining.clone();
        let mut lost = Vec::new();
        for pick in picks {
            lost.extend(self.waste(&remaining, *pick).0);
            remaining.pay(&self.problem.offers[pick.offer]);
        }
        Waste::of(lost)
    }
}

fn draws(offer: &Offer) -> impl Iterator<Item = &Charge> {
    offer.charges.iter().chain(offer.once.iter().flat_map(|once| &once.charges))
}

fn drawn_on(offer: &Offer) -> impl Iterator<Item = ResourceId> {
    let groups = offer.memberships.iter().map(|membership| membership.all.start);
    draws(offer).map(|charge| charge.resource).chain(groups)
}

/// For each device, the sum of what it draws of each counter against the most that any device does.
fn counter_shares(problem: &Problem) -> Vec<f64> {
    let resources = &problem.resources;
    let bases = || problem.inventory.devices.iter().map(|listing| listing.base.iter().flat_map(draws));
    let mut largest = vec![0.0; resources.dimensions.len()];
    for charge in bases().flatten() {
        let of = resources.dimension_of[charge.resource];
        largest[of] = f64::max(largest[of], charge.amount as f64);
    }
    let share = |charge: &Charge| charge.amount as f64 / largest[resources.dimension_of[charge.resource]];
    bases().map(|charges| charges.map(share).sum()).collect()
}
