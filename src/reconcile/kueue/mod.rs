//! claimant as an AdmissionCheck of Kueue: a Workload is admitted only once places are reserved for all its pods.
//!
//! ```text
//! Workload ──> stand_ins ──> round ──> Reservation ──> turn ──> Ready
//!                              └─────> Misfit ───────> turn ──> deactivated, until a later round finds room
//! ```
//!
//! A [`round`] goes through the Workloads that wait, in order, and writes nothing. Each Workload's own [`turn`] then stores
//! its reservation, and only then tells Kueue. Both go by what the cluster shows, so any leader can go on.

mod eviction;
pub(super) mod nodes;
mod places;
pub(super) mod round;
mod stand_ins;
pub(super) mod turn;
