//! Talking to the API server: finding it, calling it, watching it, and taking turns at leading.

mod call;
mod connect;
mod lease;
mod read;
mod watch;

pub use call::CallError;
pub use connect::{Cluster, Connection};
pub use lease::{Addresses, Election, Leader, LeaseEvent};
pub use read::Raw;
pub use watch::{Change, retry_delays};
