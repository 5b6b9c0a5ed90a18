//! Talking to the API server: finding it, calling it, watching it, and taking turns at leading.

mod call;
mod client;
mod connect;
mod lease;
mod position;
mod provisioning;
mod proxy;
mod read;
mod watch;

pub use call::{CallError, SLOW_WRITE_TIMEOUT};
pub use client::Cluster;
pub use connect::Connection;
pub use lease::{Addresses, Election, Leader, LeaseEvent};
pub use proxy::drop_empty_no_proxy_entries;
pub use read::Raw;
pub use watch::{Change, retry_delays};
