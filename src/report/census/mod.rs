//! Counts devices by class and by holder, for `claimant status`, the metrics and the usage log.
//!
//! Amounts are in whole devices. A share is a fraction of its device, and a partition a fraction of its
//! counter set, which counts as one device.

mod classes;
mod count;
mod holdings;
mod largest;
mod plugins;
mod whole_devices;

pub use classes::{ClassCensus, ClassTally};
pub use count::DeviceCount;
pub use holdings::{Holding, classes_wanted, held_since, holdings};
pub use largest::largest_pod;
pub use plugins::{PluginCensus, plugin_holdings, waiting_nominees};
pub use whole_devices::PoolSurvey;
