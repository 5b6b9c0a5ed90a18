//! The shell around [`crate::plan::State`]: it feeds in the watches, and carries out the plans.
//!
//! ```text
//! watches ──> State <── settle ── writer ──> API server
//!              │ ^                  ^
//!        begin v │ commit           │ actions
//!             decider ──────────────┘
//! ```

mod comparison;
mod decider;
mod events;
mod fencer;
mod handle;
mod health;
mod leadership;
mod metrics;
mod status;
mod timers;
mod watches;
mod writer;

use std::time::Duration;

pub use handle::Handle;
pub use leadership::{Leadership, allocate_without_guard};
pub use status::serve_status;
use tokio::task::JoinSet;

use crate::ledger::Kind;

/// Tasks that run for as long as the process does. One that ends says why the process must.
pub type Tasks = JoinSet<Stop>;

#[derive(Debug, thiserror::Error)]
pub enum Stop {
    #[error("the Lease lapsed before it could be renewed; exiting, since another replica may lead")]
    LeaseLapsed,
}

/// Starts everything but leadership. Until [`Leadership`] grants that, the controller only watches.
pub fn start(handle: &Handle, backstop: Option<Duration>, tasks: &mut Tasks) {
    for kind in Kind::ALL {
        tasks.spawn(watches::follow(handle.clone(), kind));
    }
    tasks.spawn(timers::run(handle.clone(), backstop));
    tasks.spawn(comparison::run(handle.clone(), backstop));
    tasks.spawn(fencer::run(handle.clone()));
    tasks.spawn(events::run(handle.clone()));
    let handle = handle.clone();
    tasks.spawn_blocking(move || decider::run(&handle));
}
