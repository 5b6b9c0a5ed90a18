//! Kubernetes objects as claimant needs them, in one shape for every API version.

mod allocation;
mod claim;
mod class;
mod device;
mod host;
mod id;
mod naming;
mod node;
mod pod;
mod quantity;
mod reason;
mod request;
mod slice;
mod taint;
mod time;
mod topology;
mod workload;

pub use allocation::*;
pub use claim::*;
pub use class::*;
pub use device::*;
pub use host::*;
pub use id::*;
pub use naming::*;
pub use node::*;
pub use pod::*;
pub use quantity::*;
pub use reason::*;
pub use request::*;
pub use slice::*;
pub use taint::*;
pub use time::*;
pub use topology::*;
pub use workload::*;
