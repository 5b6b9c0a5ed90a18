//! Counting arguments that refute a state, one dimension at a time.

use std::{collections::BTreeSet, iter::repeat_n};

use fixedbitset::FixedBitSet;

use super::{
    flow::{Edge, route},
    residual::Residual,
};
use crate::allocator::{
    budget::{Budget, Exhausted},
    problem::{Charge, Dimension, DimensionId, OfferId, ResourceId, Units},
    state::Open,
};

/// False only if the needs cannot all be met.
pub fn hold(residual: &Residual, budget: &mut Budget) -> Result<bool, Exhausted> {
    let resources = &residual.state.problem.resources;
    let mut scarce = FixedBitSet::with_capacity(resources.dimensions.len());
    scarce.extend(residual.scarce.ones().map(|resource| resources.dimension_of[resource]));
    let is_distinct = |&of: &DimensionId| matches!(resources.dimensions[of], Dimension::Distinct(_));
    let weight = residual.weight();
    for dimension in scarce.ones() {
        budget.spend(4 * weight)?;
        let axis = Axis { residual, dimension };
        if !axis.has_volume() || !axis.has_matching(budget)? {
            return Ok(false);
        }
        for other in
            scarce.ones().filter(|other| *other < dimension && is_distinct(other) && is_distinct(&dimension))
        {
            budget.spend(2 * weight)?;
            if !axis.has_pairs(&Axis { residual, dimension: other }, budget)? {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// The residual problem as if only one dimension counted.
struct Axis<'r> {
    residual: &'r Residual<'r, 'r>,
    dimension: DimensionId,
}

impl Axis<'_> {
    fn charges(&self, offer: OfferId) -> impl Iterator<Item = &Charge> {
        let problem = self.residual.state.problem;
        let is_own = |charge: &&Charge| problem.resources.dimension_of[charge.resource] == self.dimension;
        problem.offers[offer].charges.iter().filter(is_own)
    }

    fn resource(&self, offer: OfferId) -> Option<ResourceId> {
        self.charges(offer).next().map(|charge| charge.resource)
    }

    /// Whether the cheapest picks add up to no more than there is: those of each need by itself, and
    /// those of all needs together, which cannot share an exclusive offer.
    fn has_volume(&self) -> bool {
        let state = self.residual.state;
        let problem = self.residual.state.problem;
        let cheapest = |offers: &mut dyn Iterator<Item = OfferId>, count| {
            let mut costs: Vec<Units> =
                offers.map(|o| self.charges(o).map(|charge| charge.amount).sum()).collect();
            costs.sort_unstable();
            costs.iter().take(count).sum::<Units>()
        };
        let mut apart = 0;
        let mut picks = 0;
        let mut paying = Vec::new();
        for &need in &self.residual.needs {
            let least = state.asks(need).map(|(_, open)| cheapest(&mut open.offers.ones(), open.count)).min();
            if let Some(least @ 1..) = least {
                apart += least;
                picks += state.fewest(need);
                paying.push(need);
            }
        }
        let offers = state.offers_of(&paying);
        let copies =
            |offer: OfferId| repeat_n(offer, if problem.offers[offer].exclusive { 1 } else { paying.len() });
        let together = cheapest(&mut offers.ones().flat_map(copies), picks);
        Units::max(apart, together) <= state.supplies(offers.ones())[self.dimension]
    }

    /// Whether a matching gives each pick a resource, if each resource has room for as many picks as its
    /// smallest charge allows.
    fn has_matching(&self, budget: &mut Budget) -> Result<bool, Exhausted> {
        let state = self.residual.state;
        let mut room = vec![0; state.problem.resources.len()];
        for charge in self.residual.offers.ones().filter_map(|offer| self.charges(offer).next()) {
            let fit =
                usize::try_from(state.remaining.left(charge.resource) / charge.amount).unwrap_or(usize::MAX);
            room[charge.resource] = room[charge.resource].max(fit);
        }
        let mut supply = Vec::new();
        let mut edges = Vec::new();
        for (source, &need) in self.residual.needs.iter().enumerate() {
            let charged = |open: &Open| {
                open.count.saturating_sub(open.offers.ones().filter(|&o| self.resource(o).is_none()).count())
            };
            supply.push(state.asks(need).map(|(_, open)| charged(open)).min().unwrap_or(0));
            let offers = state.offers_of(&[need]);
            edges.extend(
                offers.ones().filter_map(|o| self.resource(o)).map(|sink| Edge::single(source, sink)),
            );
        }
        Ok(route(&supply, room, &edges, supply.iter().sum(), budget)?.is_some())
    }

    /// Under two `distinctAttribute` constraints, the picks are a matching between their values.
    fn has_pairs(&self, other: &Self, budget: &mut Budget) -> Result<bool, Exhausted> {
        let state = self.residual.state;
        let mut required = 0;
        let mut pairs = BTreeSet::new();
        for &need in &self.residual.needs {
            let pair = |offer| Some(Edge::single(self.resource(offer)?, other.resource(offer)?));
            if let Some(own) = state.offers_of(&[need]).ones().map(pair).collect::<Option<Vec<_>>>() {
                required += state.fewest(need);
                pairs.extend(own);
            }
        }
        let mut supply = vec![0; state.problem.resources.len()];
        pairs.iter().for_each(|edge| supply[edge.source] = 1);
        let edges = Vec::from_iter(pairs);
        Ok(route(&supply, vec![1; supply.len()], &edges, required, budget)?.is_some())
    }
}
