//! Estimates how much of a node's free devices will go to waste, given the pods that the cluster gets.
//!
//! ```text
//! pods ──> census ──> Mix ──> card types, leftovers
//!                      │             │
//!        NodeView ──> Layout <───────┘    which device to take: the allocator
//!                      └──> Stock ──> Prices    which node to take: scoring
//! ```
//!
//! A *card* is what is used up as one: an ordinary device, a shared one, or all partitions of one counter set.
//! Amounts are in cards. `docs/scoring.md` explains the idea.

mod card;
mod census;
mod layout;
mod learner;
mod leftovers;
mod mix;
mod open_cards;
mod plugins;
mod pools;
mod prices;
mod shapes;
mod unusable;

pub use layout::{CardId, Layout, Stock};
pub use learner::Learner;
pub use mix::Mix;
pub use prices::{Prices, Room, Waste};
pub use shapes::Tracking;
pub use unusable::Breakdown;
