//! Which nodes a pod fits, and which of them is best.
//!
//! A [`Fleet`] indexes every node with its load, apart from the ledger, so that it costs nothing
//! where nobody asks. [`Fleet::rank`] is the one answer that the scheduler API, both extenders,
//! `simulate` and `explain` give:
//!
//! ```text
//! filter ──> search ──> topology ──> proportional reserve ──> load     cached until the node changes
//!              └─ shared by nodes with one signature
//! inter-pod affinity                                                   never cached: it spans nodes
//! ```

mod affinity;
mod assess;
mod config;
mod filter;
mod fleet;
mod group;
mod load;
mod rank;
mod refusal;
mod signature;
mod site;
mod stock;
mod subject;
mod topology;
mod trial;

pub use config::{Config, ConfigError};
pub use fleet::{Fact, FactKey, FactKind, Fleet, Remainder};
pub use group::{GroupPlacement, Unplaced};
pub use rank::{Candidate, Checks, Query, Ranking};
pub use refusal::{Filter, Ground, Refusal};
pub use site::Stamp;
pub use subject::Subject;
