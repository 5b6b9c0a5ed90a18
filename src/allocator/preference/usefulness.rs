//! Rates picks by how much of the node they leave useful to the pods that the cluster gets.

use std::collections::BTreeMap;

use crate::{
    allocator::problem::{Pick, Problem},
    fragmentation::{CardId, Layout, Mix},
    selector::Selectors,
};

/// In millionths of a card, so that choices that are equal on paper tie. Less is better.
pub type Cost = i64;

pub struct Usefulness<'p> {
    problem: &'p Problem<'p>,
    layout: Layout<'p>,
    /// By device. One in a pool that spans nodes has none.
    cards: Vec<Option<CardId>>,
}

impl<'p> Usefulness<'p> {
    pub fn new(problem: &'p Problem<'p>, mix: &'p Mix, selectors: &Selectors) -> Self {
        let layout = Layout::new(mix, problem.view, selectors);
        let card_of = layout.index();
        let cards = problem
            .inventory
            .devices
            .iter()
            .map(|listing| card_of(&listing.slice.pool, listing.device))
            .collect();
        Self { problem, layout, cards }
    }

    fn card(&self, pick: Pick) -> Option<CardId> {
        self.cards[self.problem.offers[pick.offer].device]
            .filter(|_| !self.problem.asks[pick.ask].screen.alternative.admin_access)
    }

    fn with(&self, layout: &Layout<'p>, picks: &[Pick]) -> Layout<'p> {
        let mut layout = layout.clone();
        for pick in picks {
            let requested = &self.problem.asks[pick.ask].screen.alternative.capacity;
            self.card(*pick)
                .into_iter()
                .for_each(|card| layout.take(card, self.problem.listing(pick.offer).device, requested));
        }
        layout
    }

    pub fn cost(&self, picks: &[Pick]) -> Cost {
        cost(&self.with(&self.layout, picks))
    }

    /// The cost of each further pick for one ask, and the steps that this took.
    pub fn costs(&self, earlier: &[Pick], picks: impl Iterator<Item = Pick>) -> (Vec<Cost>, usize) {
        let before = self.with(&self.layout, earlier);
        let picks: Vec<_> =
            picks.map(|pick| (pick, self.card(pick).map_or(Some(0), |card| before.likeness(card)))).collect();
        if picks.iter().all(|(_, likeness)| likeness.is_some() && *likeness == picks[0].1) {
            return (vec![0; picks.len()], picks.len());
        }
        let mut known = BTreeMap::new();
        let mut rated = 0;
        let mut rate = |pick| {
            rated += 1;
            cost(&self.with(&before, &[pick]))
        };
        let of_pick = |(pick, likeness): (Pick, Option<u64>)| match likeness {
            Some(likeness) => *known.entry(likeness).or_insert_with(|| rate(pick)),
            None => rate(pick),
        };
        (picks.into_iter().map(of_pick).collect(), rated * before.size())
    }
}

fn cost(layout: &Layout) -> Cost {
    (layout.cost() * 1e6).round() as Cost
}
