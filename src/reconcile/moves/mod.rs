//! Moving pods that allow it, to make room for one that waits.
//!
//! A plan is a [`Nomination`] whose victims are the movers, and a [`Reservation`] for each party with its places to land.
//! [`plan`] makes both, and [`round`] finds the pods that one is worth making for. The nomination's turn evicts a party only
//! while its reservation is stored and still fits. The reservation's turn ([`landing`]) keeps the places
//! until the successors are bound, whatever becomes of the nomination.
//!
//! [`Nomination`]: crate::model::Nomination
//! [`Reservation`]: crate::model::Reservation

pub(super) mod landing;
pub(super) mod plan;
pub(super) mod round;
