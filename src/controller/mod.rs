//! The shell around [`crate::reconcile::State`]: it feeds in the watches, and carries out the plans.
//!
//! ```text
//! watches ──> State <── settle ── writer ──> API server
//!              │ ^                  ^
//!        begin v │ commit           │ actions
//!             decider ──────────────┘
//! ```

mod binding_check;
mod broken_devices;
mod class_metrics;
mod class_scrape;
mod comparison;
mod decider;
mod device_time;
mod event_queue;
mod events;
mod fencer;
mod handle;
mod health;
mod kueue_events;
mod leadership;
mod metrics;
mod metrics_page;
mod provisioner;
mod status;
mod timers;
mod usage;
mod usage_feed;
mod watches;
mod writer;

use std::time::Duration;

use tokio::task::JoinSet;

use crate::{model::Kind, wire::Detail};

pub use handle::Handle;
pub use leadership::{Leadership, allocate_without_guard};
pub use status::serve_status;

/// Tasks that run for as long as the process does. One that ends says why the process must.
pub type Tasks = JoinSet<Stop>;

#[derive(Debug, thiserror::Error)]
pub enum Stop {
    #[error("the Lease lapsed before it could be renewed; exiting, since another replica may lead")]
    LeaseLapsed,
}

/// Starts everything but leadership. Until [`Leadership`] grants that, the controller only watches.
pub fn start(handle: &Handle, detail: Detail, has_api: bool, backstop: Option<Duration>, tasks: &mut Tasks) {
    let for_scoring =
        Kind::FOR_SCORING.into_iter().chain(Kind::FOR_PREEMPTING).filter(|_| detail == Detail::Scoring);
    let places = handle.read(|state, _| state.settings.placing.is_some());
    let for_placing = Kind::FOR_QUEUEING.into_iter().chain(Kind::FOR_GROUPS).filter(|_| places);
    let for_volumes = Kind::FOR_VOLUMES.into_iter().filter(|_| places || has_api);
    let preempts = handle.read(|state, _| state.settings.preemption);
    let for_evicting = Kind::FOR_EVICTING.into_iter().filter(|_| preempts && !places);
    let for_kueue = Kind::FOR_KUEUE.into_iter().filter(|_| handle.read(|state, _| state.answers_kueue()));
    for kind in Kind::FOR_SERVING
        .into_iter()
        .chain(for_scoring)
        .chain(for_placing)
        .chain(for_volumes)
        .chain(for_kueue)
        .chain(for_evicting)
    {
        tasks.spawn(watches::follow(handle.clone(), kind, detail));
    }
    tasks.spawn(timers::run(handle.clone(), backstop));
    tasks.spawn(comparison::run(handle.clone(), backstop));
    tasks.spawn(fencer::run(handle.clone()));
    tasks.spawn(broken_devices::run(handle.clone()));
    tasks.spawn(events::run(handle.clone()));
    if handle.read(|state, _| state.node_requests.is_on()) {
        tasks.spawn(provisioner::run(handle.clone()));
    }
    decider::start(handle, tasks);
}
