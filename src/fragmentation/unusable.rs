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
        let has = |shape: &Shape, i: usize| room[i].is_none_or(|free| free >= shape.tally.least[i]);
        for card in &self.cards {
            let sum = by_driver.entry(card.card_type.driver.clone()).or_default();
            sum.total += 1.0;
            sum.allocated += 1.0 - card.value.free;
            let takers = || {
                fitting
                    .iter()
                    .filter(|shape| shape.parts.iter().any(|part| card.value.slots[part.counted][0] > 0))
            };
            let part = if !card.card_type.is_wanted() {
                &mut sum.unwanted
            } else if takers().next().is_none() {
                &mut sum.too_small
            } else if !takers().any(|shape| has(shape, 0)) {
                &mut sum.short_of_cpu
            } else if !takers().any(|shape| has(shape, 0) && has(shape, 1)) {
                &mut sum.short_of_memory
            } else {
                &mut sum.usable
            };
            *part += card.value.free;
        }
    }
}
