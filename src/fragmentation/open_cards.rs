//! The cards that are free and usable on nodes that are already in use, and what follows from their number.
//!
//! The waste of a node assumes that pods like those so far will come and fill it. While they do, few cards are
//! open. Where open cards pile up, that assumption is failing: the mix is changing, or cannot use them. Then an
//! idle node costs more to open, and pods go by load rather than by the mix.

use super::layout::DriverStock;

/// What opening an idle node costs for each of its cards, at least and at most.
const MIN_CARD_COST: f64 = 0.01;
const MAX_CARD_COST: f64 = 0.2;
/// It is ordinary for this part of the cluster's cards to be open.
const ORDINARY_SHARE: f64 = 0.03;
/// The mix is trusted in a small cluster as long as no more than the cards of so many nodes are open.
const ORDINARY_NODES: f64 = 2.0;

/// For the cards of one driver.
#[derive(Clone, Debug, Default)]
pub(super) struct OpenCards {
    /// How many cards a node has, on average over the cards.
    usual_size: f64,
    /// The cards of the largest pod whose room has a price.
    largest_pod: f64,
    /// For a node that such a pod would fill.
    card_cost: f64,
    /// One while an ordinary number of cards is open, and zero from twice as many.
    pub trust: f64,
}

impl OpenCards {
    /// From each node's stock, with how many of its free cards pods could use.
    pub fn new<'a>(nodes: impl Iterator<Item = (&'a DriverStock, f64)>, largest_pod: f64) -> Self {
        let mut total = 0.0;
        let mut squares = 0.0;
        let mut open = 0.0;
        for (stock, usable) in nodes {
            total += stock.total;
            squares += stock.total.powi(2);
            open += if stock.is_idle() { 0.0 } else { usable };
        }
        let total = f64::max(total, 1.0);
        let usual_size = f64::max(squares / total, 1.0);
        let ordinary = ORDINARY_SHARE * total;
        Self {
            usual_size,
            largest_pod,
            card_cost: (MAX_CARD_COST * (open / ordinary).powi(2)).clamp(MIN_CARD_COST, MAX_CARD_COST),
            trust: (2.0 - open / ordinary.max(ORDINARY_NODES * usual_size)).clamp(0.0, 1.0),
        }
    }

    /// What the first pod on a node of so many cards costs. Small nodes cost far less, so they are used up first.
    ///
    /// It is at its highest while no pod that would fill the node has been seen, since such room then has no other price.
    pub fn opening_cost(&self, cards: f64) -> f64 {
        let card_cost = if cards > self.largest_pod { MAX_CARD_COST } else { self.card_cost };
        card_cost * cards * (cards / self.usual_size).min(1.0).powi(2)
    }
}
