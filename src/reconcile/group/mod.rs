//! A group's life after its first placement: keeping the places of lost members, and taking it down to start again.
//!
//! A group's [`GroupPhase`] is never stored. It follows from its pods, their workloads and its [`Reservation`], so a new
//! leader goes on where the last one stopped. [`turn`] plans the next step as a pure function.
//!
//! [`Reservation`]: crate::model::Reservation

mod elsewhere;
mod phase;
pub(super) mod places;
pub(super) mod storing;
mod take_down;
pub(super) mod to_come;
pub(super) mod turn;

pub use elsewhere::place_elsewhere;
pub(super) use phase::is_stranded;
pub use phase::{GroupPhase, Roster};
