//! Asks that are interchangeable, merged and ordered for packing.

use fixedbitset::FixedBitSet;

use crate::allocator::{
    problem::{AskId, DimensionId, Offer, OfferId, Pick, Units},
    search::residual::Residual,
};

pub struct Kind<'s> {
    /// The asks, each with its count.
    members: Vec<(AskId, usize)>,
    pub count: usize,
    pub offers: &'s FixedBitSet,
    /// The least that one pick costs, in each of the measures.
    pub weights: Vec<Units>,
}

pub struct Kinds<'s> {
    /// Largest first.
    pub kinds: Vec<Kind<'s>>,
    /// The dimensions in which some kind always costs something.
    pub measures: Vec<DimensionId>,
}

impl<'s> Kinds<'s> {
    pub fn new(residual: &Residual<'s, '_>) -> Self {
        let problem = residual.state.problem;
        let mut kinds = merge(residual);
        let dimensions = problem.resources.dimensions.len();
        kinds.iter_mut().for_each(|kind| kind.weights = problem.least_costs(kind.offers.ones()));
        let heaviest = |of: DimensionId| kinds.iter().map(|kind| kind.weights[of]).max().unwrap_or(0);
        let (measures, scales): (Vec<_>, Vec<_>) =
            (0..dimensions).map(|of| (of, heaviest(of) as f64)).filter(|(_, most)| *most > 0.0).unzip();
        for kind in &mut kinds {
            kind.weights = measures.iter().map(|&of| kind.weights[of]).collect();
        }
        kinds.sort_by_cached_key(|kind| {
            let size: f64 =
                kind.weights.iter().zip(&scales).map(|(weight, most)| *weight as f64 / most).sum();
            (std::cmp::Reverse(size.to_bits()), kind.offers.count_ones(..))
        });
        Self { kinds, measures }
    }

    pub fn counts(&self) -> Vec<usize> {
        self.kinds.iter().map(|kind| kind.count).collect()
    }

    /// Deals the offers that each kind took to its members. Those on one device are adjacent once
    /// sorted, so always dealing to the member that lacks most gives none a device twice.
    pub fn deal(mut self, mut taken: Vec<(usize, OfferId)>) -> Vec<Pick> {
        taken.sort_unstable();
        let deal = |(kind, offer): (usize, OfferId)| {
            let (ask, lacking) =
                self.kinds[kind].members.iter_mut().rev().max_by_key(|(_, lacking)| *lacking)?;
            *lacking -= 1;
            Some(Pick { ask: *ask, offer })
        };
        taken.into_iter().filter_map(deal).collect()
    }
}

impl Kind<'_> {
    /// How often the kind may take one offer.
    pub fn copies(&self, offer: &Offer) -> usize {
        if offer.exclusive { 1 } else { self.members.len() }
    }

    /// Whether all of its picks may be on one device.
    pub fn is_stackable(&self) -> bool {
        self.members.len() == self.count
    }
}

/// Asks with the same offers can trade picks, unless that could give one a shareable device twice.
fn merge<'s>(residual: &Residual<'s, '_>) -> Vec<Kind<'s>> {
    let state = residual.state;
    let mut kinds: Vec<Kind> = Vec::new();
    for (ask, open) in residual.needs.iter().filter_map(|&need| state.decided(need)) {
        let is_exclusive = || open.offers.ones().all(|offer| state.problem.offers[offer].exclusive);
        let is_same = |kind: &&mut Kind| {
            *kind.offers == open.offers && (kind.members[0].1 == open.count || is_exclusive())
        };
        if let Some(kind) = kinds.iter_mut().find(is_same) {
            kind.members.push((ask, open.count));
            kind.count += open.count;
        } else {
            let members = vec![(ask, open.count)];
            kinds.push(Kind { members, count: open.count, offers: &open.offers, weights: Vec::new() });
        }
    }
    kinds
}

/// An offer that a kind may take, and how often at most.
#[derive(Clone, Copy)]
pub struct Choice {
    pub kind: usize,
    pub offer: OfferId,
    pub most: usize,
}
