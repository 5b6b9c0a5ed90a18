//! Preempting and saving up. Both keep devices for a pod or group that waits, through a stored [`Nomination`].
//!
//! [`choose`] makes one, and [`advance`] takes it a step further: it evicts, moves freed devices into placeholders, and
//! ends when the pods are served. A saver also moves to where room comes [`sooner`], and is [`lending`] meanwhile. None of them trusts what came before, so any leader can go on with any nomination.
//!
//! [`Nomination`]: crate::model::Nomination

pub(super) mod advance;
pub(super) mod choose;
mod departure;
pub(super) mod lending;
mod loans;
mod saving;
pub(super) mod send_back;
mod sooner;
mod status;
pub(super) mod victims;

pub(super) use loans::await_loans;
pub use saving::SavingSettings;
pub(super) use saving::{PlaceInLine, Savers, may_save, next_saving};
pub(super) use status::awaited_by;
pub(super) use victims::evictions;
