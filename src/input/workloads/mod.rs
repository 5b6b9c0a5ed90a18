//! Turns workloads into the pods that their controllers would make.
//!
//! ```text
//! workload ──┐
//!            ├─ apps, jobs, leader_worker ──batches──> groups ──> names ──> pods
//! existing ──┘
//! ```

mod apps;
mod batch;
mod existing;
mod expand;
mod groups;
mod jobs;
mod leader_worker;
mod names;
mod nodes;
mod spec;
mod template;
#[cfg(test)]
mod tests;
mod workload;

pub use batch::stand_in_uid;
pub use expand::{Expansion, Workloads};
pub use template::holds_pod_template;
pub use workload::Workload;
