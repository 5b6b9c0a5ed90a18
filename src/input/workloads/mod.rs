//! Turns workloads into the pods that their controllers would make.
//!
//! ```text
//! workload ──┐
//!            ├─ apps, jobs, leader_worker, roles ──batches──> groups ──> names ──> pods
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
mod roles;
#[cfg(test)]
mod tests;
mod train_jobs;
mod unknown;
mod workload;

pub use batch::stand_in_uid;
pub use expand::{Expansion, Workloads};
pub use jobs::run_of;
pub use train_jobs::TrainJobs;
pub use unknown::is_workload;
pub use workload::Workload;
