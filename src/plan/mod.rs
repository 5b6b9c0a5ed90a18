//! A snapshot in, the next step out.
//!
//! [`fit`] answers whether a pod's claims can be met on a node. The planners turn such answers
//! into [`Action`]s. [`State`] decides whose turn it is and keeps the books on writes that are under
//! way, so the controller has only to carry actions out and report what came of them.

mod extended;
mod fit;
mod group;
mod needs;
mod pinned;
mod release;
mod report;
mod serve;
mod snapshot;
mod state;
mod status;
mod unbound;
mod write;

pub use extended::{Mapping, backing_class};
pub use fit::{Grant, Misfit, Verdict, fit, fit_together};
pub use needs::{Need, Needs, Supply};
pub use state::*;
pub use write::{Action, Blueprint, Ending, Premise, Reply, Report, Write};
