//! Represents everything that can run out in one way, so that the search has one rule for all of it.
//!
//! A device's exclusive use, a capacity, a counter and a value under `distinctAttribute` are all
//! *resources* of which some amount is left, and taking a device *charges* some of them.

use std::ops::Range;

use super::intern;
use crate::model::{Name, Quantity};

pub type ResourceId = usize;
pub type DimensionId = usize;
pub type Units = i128;

/// Far above any quantity that Kubernetes can hold, and low enough that sums cannot overflow.
const MOST: Units = 1 << 96;
const UNLIMITED: Units = MOST << 12;

pub fn units(quantity: Quantity) -> Units {
    quantity.nanos().clamp(0, MOST)
}

/// What a resource measures. Amounts of one dimension can be added up across devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dimension<'a> {
    /// The exclusive use of a device.
    Device,
    /// The use of a device by this claim, which has admin access.
    Admin(usize),
    /// That a device has yet to draw its counters.
    Undrawn,
    Capacity(&'a Name),
    Counter(&'a Name),
    /// That the devices on a counter set still have one compatibility group in common.
    Group,
    /// One value of the attribute of this constraint.
    Distinct(usize),
    /// The results that a claim has room for.
    ClaimSize,
}

#[derive(Debug, Default)]
pub struct Resources<'a> {
    pub dimensions: Vec<Dimension<'a>>,
    pub dimension_of: Vec<DimensionId>,
    /// What other claims have left.
    pub remaining: Remaining,
}

impl<'a> Resources<'a> {
    pub fn add(&mut self, dimension: Dimension<'a>, left: Units) -> ResourceId {
        self.add_many(dimension, left, 1).start
    }

    pub fn add_many(&mut self, dimension: Dimension<'a>, left: Units, count: usize) -> Range<ResourceId> {
        let id = intern(&mut self.dimensions, dimension);
        let added = self.len()..self.len() + count;
        self.dimension_of.resize(added.end, id);
        self.remaining.0.resize(added.end, left);
        added
    }

    pub fn len(&self) -> usize {
        self.dimension_of.len()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charge {
    pub resource: ResourceId,
    pub amount: Units,
}

impl Charge {
    pub fn one(resource: ResourceId) -> Self {
        Self { resource, amount: 1 }
    }
}

/// A device's compatibility groups on one counter set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Membership {
    pub all: Range<ResourceId>,
    pub own: Vec<ResourceId>,
}

/// Counters that only the first of several uses of a device pays.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Once {
    pub undrawn: ResourceId,
    pub charges: Vec<Charge>,
}

/// One way to take a device, with what it costs. Requests that would pay the same share an offer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offer {
    pub device: usize,
    /// The offer can be taken only once, which one of its charges ensures.
    pub exclusive: bool,
    /// Each on a resource of its own, and above zero.
    pub charges: Vec<Charge>,
    pub once: Option<Once>,
    pub memberships: Vec<Membership>,
}

/// What is left of each resource.
#[derive(Clone, Debug, Default)]
pub struct Remaining(Vec<Units>);

impl Remaining {
    pub fn left(&self, resource: ResourceId) -> Units {
        self.0[resource]
    }

    /// The once-only charges of an offer, unless they are paid.
    pub fn unpaid<'o>(&self, offer: &'o Offer) -> &'o [Charge] {
        offer.once.as_ref().filter(|once| self.0[once.undrawn] > 0).map_or(&[], |once| &once.charges)
    }

    pub fn affords(&self, offer: &Offer) -> bool {
        let covered = |charge: &Charge| charge.amount <= self.0[charge.resource];
        offer.charges.iter().all(covered)
            && self.unpaid(offer).iter().all(covered)
            && offer.memberships.iter().all(|groups| groups.own.iter().any(|&group| self.0[group] > 0))
    }

    pub fn pay(&mut self, offer: &Offer) {
        for charge in offer.charges.iter().chain(self.unpaid(offer)) {
            self.charge(*charge);
        }
        if let Some(once) = &offer.once {
            self.0[once.undrawn] = 0;
        }
        for Membership { all, own } in &offer.memberships {
            all.clone()
                .filter(|group| !own.contains(group))
                .for_each(|group| self.charge(Charge::one(group)));
        }
    }

    pub fn charge(&mut self, charge: Charge) {
        self.0[charge.resource] = (self.0[charge.resource] - charge.amount).max(0);
    }

    /// Makes every resource of one dimension inexhaustible.
    pub fn lift(&mut self, resources: &Resources, dimension: DimensionId) {
        for (left, _) in self.0.iter_mut().zip(&resources.dimension_of).filter(|(_, of)| **of == dimension) {
            *left = UNLIMITED;
        }
    }
}
