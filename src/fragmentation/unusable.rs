//! How much of what is free no pod of the mix could use, and why.

use std::collections::BTreeMap;

use super::{Layout, Room, shapes::Shape};
use crate::model::Name;

/// The cards of one driver. The other fields add up to `total`.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Breakdown {
    pub total: f64,
    pub allocated: f64,
    pub usable: f64,
    /// No pod asks for such a card.
    pub unwanted: f64,
    /// What is left of the card, or of the node's devices, is too little for every pod that could take it.
    pub too_small: f64,
    pub short_of_cpu: f64,
    pub short_of_memory: f64,
}

impl Breakdown {
    /// Counts so many cards of one node. `takers` are the shapes that the free ones could serve, or None if no pod
    /// asks for such cards.
    pub(super) fn add(&mut self, total: f64, free: f64, takers: Option<&[&Shape]>, room: Room) {
        let has = |shape: &Shape, i: usize| room[i].is_none_or(|free| free >= shape.tally.least[i]);
        self.total += total;
        self.allocated += total - free;
        *match takers {
            None => &mut self.unwanted,
            Some([]) => &mut self.too_small,
            Some(takers) if !takers.iter().any(|shape| has(shape, 0)) => &mut self.short_of_cpu,
            Some(takers) if !takers.iter().any(|shape| has(shape, 0) && has(shape, 1)) => {
                &mut self.short_of_memory
            }
            Some(_) => &mut self.usable,
        } += free;
    }

    /// To thousandths of a card.
    pub fn rounded(mut self) -> Self {
        for amount in [
            &mut self.allocated,
            &mut self.usable,
            &mut self.unwanted,
            &mut self.too_small,
            &mut self.short_of_cpu,
            &mut self.short_of_memory,
        ] {
            *amount = (*amount * 1e3).round() / 1e3;
        }
        self
    }
}

impl Layout<'_> {
    /// Adds the node's cards to the breakdown of each driver. Tainted devices are left out.
    pub fn break_down(&self, room: Room, by_driver: &mut BTreeMap<Name, Breakdown>) {
        let fitting: Vec<_> = self
            .mix
            .shapes
            .tracked()
            .iter()
            .zip(self.slots())
            .filter(|(_, slots)| *slots > 0)
            .map(|(shape, _)| shape)
            .collect();
        for card in &self.cards {
            let takes = |shape: &&Shape| shape.parts.iter().any(|part| card.value.slots[part.counted][0] > 0);
            let takers: Vec<_> = fitting.iter().copied().filter(takes).collect();
            let sum = by_driver.entry(card.card_type.driver.clone()).or_default();
            sum.add(1.0, card.value.free, card.card_type.is_wanted().then_some(&takers), room);
        }
    }
}
