//! Which nodes a pod fits, and which of them is best.
//!
//! A [`Snapshot`] is the ledger at one moment, arranged by node. [`Snapshot::rank`] takes each node
//! through these steps:
//!
//! ```text
//! filter ──> search ──> topology ──> proportional reserve ──> load     cached until the node changes
//!              └─ shared by nodes with one signature
//! inter-pod affinity                                                   never cached: it spans nodes
//! ```

mod affinity;
mod cache;
mod class_usage;
mod config;
mod device_load;
mod evaluate;
mod filter;
mod fragmentation;
mod gang;
mod load;
mod node_info;
mod occupancy;
mod placement;
mod query;
mod rank;
mod refusal;
mod signature;
mod snapshot;
mod tainted;
mod topology;
mod trial;
pub mod victims;

pub use affinity::attracts;
pub use cache::{fingerprint, kind_of};
pub use class_usage::reachable;
pub use config::{Config, ConfigError};
pub use filter::{has_room_on, suits};
pub use gang::{GroupPlacement, GroupRules, Shortage, Unplaced};
pub use node_info::Generation;
pub use occupancy::{Occupancy, OccupiedNode};
pub use placement::*;
pub use query::{Candidate, Checks, Query};
pub use rank::Ranking;
pub use refusal::{Filter, Refusal, RefusalReason};
pub use signature::digest;
pub use snapshot::{Remainder, Scorer, Snapshot};
