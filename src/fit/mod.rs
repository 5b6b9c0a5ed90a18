//! Whether a pod's claims can be met on one node.
//!
//! [`Needs`] finds the claim behind each of a pod's entries, [`status`] says where each claim stands on a
//! node, and [`fit`] has the allocator find devices for those that lack them.

pub mod extended;
mod health;
mod needs;
mod on_node;
mod sharing;
mod status;

pub use extended::backing_class;
pub use health::{BrokenDevice, DeviceHealth, Problem};
pub use needs::{Grant, Need, Needs, Supply};
pub use on_node::{Misfit, Verdict, fit, fit_together};
pub use sharing::SpanningClaims;
pub use status::{Status, readiness, status};
