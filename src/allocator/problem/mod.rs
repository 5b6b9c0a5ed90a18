//! Claims and devices, restated as a combinatorial problem that knows nothing of Kubernetes.
//!
//! Each request is a [`Need`] that takes one of its [`Ask`]s, and an ask takes a number of
//! different [`Offer`]s. Offers charge resources, and those under one [`Match`] must have a value
//! in common. Everything refers to everything else by position.

mod compile;
mod counters;
mod inventory;
mod resources;
mod screen;

use std::ops::Range;

pub use inventory::{Inventory, Listing};
pub use resources::{Charge, Dimension, DimensionId, Offer, Remaining, ResourceId, Resources, Units, units};

use super::{ClaimError, Demand, Filter, Flaw};
use crate::{
    ledger::NodeView,
    model::{Constraint, Request},
};

pub type NeedId = usize;
pub type AskId = usize;
/// Offers are numbered in the order of their devices' ranks.
pub type OfferId = usize;
pub type MatchId = usize;
/// Stands for one value of one attribute, in every match that compares that attribute.
pub type ValueId = usize;

pub struct Problem<'a> {
    pub view: &'a NodeView,
    pub claims: Vec<Claim<'a>>,
    /// With the position of its claim.
    pub constraints: Vec<(usize, &'a Constraint)>,
    pub inventory: Inventory<'a>,
    pub resources: Resources<'a>,
    pub needs: Vec<Need<'a>>,
    pub asks: Vec<Ask<'a>>,
    pub offers: Vec<Offer>,
    pub matches: Vec<Match>,
    pub value_count: usize,
}

pub struct Claim<'a> {
    pub demand: Demand<'a>,
    pub needs: Range<NeedId>,
    /// The results that it has room for.
    pub room: ResourceId,
}

pub struct Need<'a> {
    pub claim: usize,
    pub request: &'a Request,
    /// In order of preference.
    pub asks: Range<AskId>,
}

pub struct Ask<'a> {
    pub need: NeedId,
    pub screen: screen::Screen<'a>,
    pub count: usize,
    /// At most one for each device.
    pub offers: Vec<OfferId>,
    /// The other devices, by what kept them out.
    pub losses: Vec<(Filter, Vec<usize>)>,
    /// What ended the screening early. It is the outcome if the offers before it do not suffice.
    pub flaw: Option<Box<Flaw>>,
}

/// A `matchAttribute` constraint.
pub struct Match {
    pub constraint: usize,
    /// In order of ask.
    pub covers: Vec<Cover>,
}

pub struct Cover {
    pub ask: AskId,
    /// Each of the ask's offers with each of its values, in order.
    pub values: Vec<(OfferId, ValueId)>,
}

/// One device for one ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pick {
    pub ask: AskId,
    pub offer: OfferId,
}

impl<'a> Problem<'a> {
    pub fn all_needs(&self) -> Vec<NeedId> {
        (0..self.needs.len()).collect()
    }

    pub fn listing(&self, offer: OfferId) -> &Listing<'a> {
        &self.inventory.devices[self.offers[offer].device]
    }

    /// For each dimension, the least that any of these offers charges in it.
    pub fn least_costs(&self, offers: impl Iterator<Item = OfferId>) -> Vec<Units> {
        let mut least = vec![Units::MAX; self.resources.dimensions.len()];
        let mut costs = least.clone();
        for offer in offers {
            costs.fill(0);
            for charge in &self.offers[offer].charges {
                costs[self.resources.dimension_of[charge.resource]] += charge.amount;
            }
            least.iter_mut().zip(&costs).for_each(|(least, cost)| *least = (*least).min(*cost));
        }
        least
    }

    pub fn claim_of(&self, need: NeedId) -> &Claim<'a> {
        &self.claims[self.needs[need].claim]
    }

    /// The first flaw that the screening put off.
    pub fn deferred_error(&self) -> Option<ClaimError> {
        self.asks.iter().find_map(|ask| Some(self.error(ask, ask.flaw.clone()?)))
    }

    pub fn error(&self, ask: &Ask, flaw: Box<Flaw>) -> ClaimError {
        let claim = self.claim_of(ask.need).demand.claim.clone();
        ClaimError { claim, request: Some(ask.screen.alternative.name.clone()), flaw }
    }
}

impl Match {
    pub fn cover(&self, ask: AskId) -> Option<&Cover> {
        self.covers.binary_search_by_key(&ask, |cover| cover.ask).ok().map(|at| &self.covers[at])
    }
}

impl Cover {
    pub fn values_of(&self, offer: OfferId) -> impl Iterator<Item = ValueId> {
        let first = self.values.partition_point(|(other, _)| *other < offer);
        self.values[first..].iter().take_while(move |(other, _)| *other == offer).map(|(_, value)| *value)
    }
}

/// Where the value is in a short list, to whose end it is added if it is new.
pub fn intern<T: PartialEq>(list: &mut Vec<T>, value: T) -> usize {
    list.iter().position(|known| *known == value).unwrap_or_else(|| {
        list.push(value);
        list.len() - 1
    })
}
