//! Gets gated pods new nodes from a cluster autoscaler.
//!
//! An autoscaler adds a node for each pod that is marked unschedulable, wherever it likes. That is of no use to a group that
//! needs one domain, so such a group is not marked, and asks as a whole through a ProvisioningRequest.
//!
//! ```text
//! demand ──> each pod:   the mark, which rides on its status write (pod_status.rs)
//!        └─> as a whole: a NodeAsk (state/node_requests.rs) ──> request ──> domains, pod_sets ──> room
//! ```

mod demand;
mod domains;
mod pod_sets;
mod request;
mod room;

pub(super) use demand::Demand;
pub use request::{NodeAsk, RequestInput};
