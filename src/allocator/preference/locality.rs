//! Which devices are close to each other.

use std::collections::{BTreeMap, BTreeSet};

use crate::allocator::{
    problem::{NeedId, OfferId, Problem},
    state::State,
};

/// The devices, grouped into domains by one attribute such as their PCIe root.
pub struct Locality<'p> {
    problem: &'p Problem<'p>,
    /// For each device. A device with a list of values is in several domains.
    domains: Vec<Vec<usize>>,
    count: usize,
}

impl<'p> Locality<'p> {
    /// `None` if the attribute tells no devices apart.
    pub fn new(problem: &'p Problem<'p>, attribute: &str) -> Option<Self> {
        let mut ids = BTreeMap::new();
        let mut id = |value| {
            let next = ids.len();
            *ids.entry(value).or_insert(next)
        };
        let attributes = problem.inventory.devices.iter().map(|listing| listing.attribute(attribute));
        let domains: Vec<Vec<_>> =
            attributes.map(|found| found.iter().flat_map(|a| a.values()).map(&mut id).collect()).collect();
        let differ = domains.windows(2).any(|pair| pair[0] != pair[1]);
        differ.then_some(Self { problem, domains, count: ids.len() })
    }

    fn of(&self, offer: OfferId) -> &[usize] {
        &self.domains[self.problem.offers[offer].device]
    }

    /// The state once for each domain, confined to it. A need that has no device in any domain is
    /// left free, and there is nothing to confine unless two picks or more remain.
    pub fn confinements<'s>(&self, state: &State<'s>, scope: &[NeedId]) -> impl Iterator<Item = State<'s>> {
        let asks = scope.iter().filter_map(|&need| state.decided(need));
        let located: Vec<_> =
            asks.filter(|(_, open)| open.offers.ones().any(|o| !self.of(o).is_empty())).collect();
        let picks: usize = located.iter().map(|(_, open)| open.count).sum();
        let first =
            located.first().filter(|_| picks > 1).into_iter().flat_map(|(_, open)| open.offers.ones());
        let domains: BTreeSet<_> = first.flat_map(|offer| self.of(offer)).collect();
        domains.into_iter().map(move |domain| {
            let mut confined = state.clone();
            located.iter().for_each(|(ask, _)| confined.keep_offers(*ask, |o| self.of(o).contains(domain)));
            confined
        })
    }

    /// Rates offers by their domains: best is one that the picks so far are in, and otherwise the
    /// one that has the most of the `wanted` picks among `offers`.
    pub fn closeness(
        &self,
        state: &State,
        offers: impl Iterator<Item = OfferId>,
        wanted: usize,
    ) -> impl Fn(OfferId) -> usize {
        let mut rating = vec![0; self.count];
        for &domain in offers.flat_map(|offer| self.of(offer)) {
            rating[domain] = wanted.min(rating[domain] + 1);
        }
        for &domain in state.picks.iter().flat_map(|pick| self.of(pick.offer)) {
            rating[domain] = usize::MAX;
        }
        move |offer| self.of(offer).iter().map(|&domain| rating[domain]).max().unwrap_or(1)
    }
}
