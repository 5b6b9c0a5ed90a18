//! The state of a device, such as free or tainted, as `claimant devices` and the metrics show it.

use strum::{EnumIter, IntoStaticStr};

use super::{Ledger, Use};
use crate::model::Reach;

/// What a device is doing, in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, IntoStaticStr, EnumIter)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DeviceState {
    Free,
    Shared,
    Allocated,
    /// It is kept for a pod that waits.
    Saved,
    Tainted,
    Unavailable,
    /// It looks free, but some claims or taint rules could not be read.
    Unknown,
}

impl DeviceState {
    /// A device is `offered` while its pool is sound, its counters have room for it and its node is not down.
    pub fn of(uses: &[Use], offered: bool, tainted: bool) -> Self {
        match uses {
            [] if !offered => Self::Unavailable,
            [] if tainted => Self::Tainted,
            [] => Self::Free,
            _ if uses.iter().all(|u| u.is_saving) => Self::Saved,
            _ if uses.iter().all(|u| u.share.is_some()) => Self::Shared,
            _ => Self::Allocated,
        }
    }

    /// The word in output and in metric labels.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl Ledger {
    /// Whether a device with this reach belongs to a single node, and that node is down.
    pub fn is_on_down_node(&self, reach: &Reach) -> bool {
        reach.sole_node().and_then(|name| self.node(name)).is_some_and(|node| node.is_down())
    }
}
