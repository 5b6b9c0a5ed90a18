//! The part of a state that is still undecided, split into components that share no scarce resource.

use fixedbitset::FixedBitSet;

use super::partition::Partition;
use crate::allocator::{
    problem::{MatchId, NeedId, OfferId, ResourceId, Units},
    state::State,
};

pub struct Residual<'s, 'p> {
    pub state: &'s State<'p>,
    /// The needs in scope that are not yet met, in order.
    pub needs: Vec<NeedId>,
    pub offers: FixedBitSet,
    /// The resources that could run out. The others tie nothing together.
    pub scarce: FixedBitSet,
    /// The matches that have yet to settle on a value, each with the needs that it covers.
    pub matches: Vec<(MatchId, Vec<NeedId>)>,
}

impl<'s, 'p> Residual<'s, 'p> {
    /// `state` must be propagated.
    pub fn new(state: &'s State<'p>, scope: &[NeedId]) -> Self {
        let needs: Vec<_> = scope.iter().copied().filter(|&need| !state.is_met(need)).collect();
        let unsettled = (0..state.problem.matches.len()).filter(|&of| state.open_values(of).is_some());
        let covered = |of: MatchId| {
            let is_covered = |need: &NeedId| {
                state.asks(*need).any(|(ask, _)| state.problem.matches[of].cover(ask).is_some())
            };
            (of, needs.iter().copied().filter(is_covered).collect::<Vec<_>>())
        };
        let matches = unsettled.map(covered).filter(|(_, needs)| !needs.is_empty()).collect();
        let offers = state.offers_of(&needs);
        Self { state, scarce: scarce(state, &needs, &offers), needs, offers, matches }
    }

    /// Roughly the steps of a pass over every need's offers and every offer's charges.
    pub fn weight(&self) -> usize {
        let wanted =
            self.needs.iter().flat_map(|&need| self.state.asks(need)).map(|(_, o)| o.offers.count_ones(..));
        let charged = self.offers.ones().map(|offer| 2 + self.state.problem.offers[offer].charges.len());
        30 + wanted.sum::<usize>() / 2 + charged.sum::<usize>() + self.state.problem.resources.len() / 4
    }

    /// The scarce resources through which taking this offer affects others.
    pub fn ties(&self, offer: OfferId) -> impl Iterator<Item = ResourceId> {
        let offer = &self.state.problem.offers[offer];
        let charged =
            offer.charges.iter().chain(self.state.remaining.unpaid(offer)).map(|charge| charge.resource);
        let groups = offer.memberships.iter().flat_map(|membership| membership.all.clone());
        charged.filter(|&resource| self.scarce[resource]).chain(groups)
    }

    /// The offers, in sets that share no scarce resource with each other.
    pub fn blocks(&self) -> Vec<Vec<OfferId>> {
        self.tied_offers(0).sets(self.offers.ones())
    }

    /// The needs, in sets that can be solved one by one, smallest first.
    pub fn parts(&self) -> Vec<Vec<NeedId>> {
        let problem = self.state.problem;
        let first = problem.offers.len() + problem.resources.len();
        let mut partition = self.tied_offers(problem.needs.len());
        let mut tied = self.offers.clone();
        self.offers.ones().for_each(|offer| tied.set(offer, self.ties(offer).next().is_some()));
        for &need in &self.needs {
            for (_, open) in self.state.asks(need) {
                open.offers.intersection(&tied).for_each(|offer| partition.join(first + need, offer));
            }
            let room = problem.claim_of(need).room;
            if self.scarce[room] {
                partition.join(first + need, problem.offers.len() + room);
            }
        }
        for (_, needs) in &self.matches {
            needs.iter().for_each(|need| partition.join(first + need, first + needs[0]));
        }
        let mut parts = partition.sets(self.needs.iter().map(|need| first + need));
        parts.iter_mut().flatten().for_each(|need| *need -= first);
        parts.sort_by_key(Vec::len);
        parts
    }

    /// A partition of the offers, then the resources, then `extra` more members.
    fn tied_offers(&self, extra: usize) -> Partition {
        let first_resource = self.state.problem.offers.len();
        let mut partition = Partition::new(first_resource + self.state.problem.resources.len() + extra);
        for offer in self.offers.ones() {
            self.ties(offer).for_each(|resource| partition.join(offer, first_resource + resource));
        }
        partition
    }
}

/// Bounds the load on each resource in two ways: every need takes all of its offers, or every pick
/// costs the most that any does.
pub fn scarce(state: &State, needs: &[NeedId], offers: &FixedBitSet) -> FixedBitSet {
    let problem = state.problem;
    let mut takers: Vec<Units> = vec![0; problem.offers.len()];
    let mut loads: Vec<(Units, Units)> = vec![(0, 0); problem.resources.len()];
    let mut picks = 0;
    for &need in needs {
        let most = state.asks(need).map(|(_, open)| open.count).max().unwrap_or(0) as Units;
        let (results, largest) = &mut loads[problem.claim_of(need).room];
        *results += most;
        *largest = 1;
        picks += most;
        state.asks(need).flat_map(|(_, open)| open.offers.ones()).for_each(|offer| takers[offer] += 1);
    }
    for id in offers.ones() {
        let offer = &problem.offers[id];
        let each_time = offer.charges.iter().map(|charge| (charge, takers[id]));
        for (charge, times) in each_time.chain(state.remaining.unpaid(offer).iter().map(|charge| (charge, 1)))
        {
            let (total, largest) = &mut loads[charge.resource];
            *total += charge.amount * times;
            *largest = charge.amount.max(*largest);
        }
    }
    let mut scarce = FixedBitSet::with_capacity(loads.len());
    for (resource, (total, largest)) in loads.into_iter().enumerate() {
        scarce.set(resource, total.min(largest * picks) > state.remaining.left(resource));
    }
    scarce
}
