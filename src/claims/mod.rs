//! Whether a pod's claims can be met on one node.
//!
//! [`Needs`] finds the claim behind each of a pod's entries, [`status`] says where each claim stands on a
//! node, and [`fit`] has the allocator find devices for those that lack them.

mod awaited;
pub mod extended;
mod group_use;
mod health;
mod need;
mod needs;
mod on_node;
mod on_nodes;
mod own_claims;
mod peers;
mod quota;
mod resolver;
mod sharing;
mod status;

pub use awaited::with_awaited_claims;
pub use extended::{backing_class, needs_devices, needs_placing};
pub use group_use::GroupUse;
pub use health::{BrokenDevice, DeviceHealth, Problem};
pub use need::{Need, Supply};
pub use needs::{Grant, Needs};
pub use on_node::{Misfit, Verdict, fit, fit_together};
pub use on_nodes::{Target, fit_on_nodes};
pub use own_claims::OwnClaims;
pub use quota::{QuotaDemand, QuotaShortage};
pub use sharing::SpanningClaims;
pub use status::{Status, readiness, status};
