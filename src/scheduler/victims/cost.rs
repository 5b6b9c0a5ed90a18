//! What a set of victims costs. A set never costs less than a part of it, which the search relies on.

use std::cmp::Reverse;

use crate::model::Timestamp;

/// The least is best, and an earlier field outweighs all later ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost {
    /// The top priority. When saving up, how many more devices the pod needs on its node.
    pub level: i64,
    /// Some pod may take more than minutes to stop.
    pub is_slow: bool,
    pub pods: usize,
    /// For pods that move, in device-seconds.
    pub work_lost: u64,
    pub room: RoomTaken,
    /// When the oldest pod was created.
    pub age: Reverse<Timestamp>,
}

/// What a large pod of the preemptor's priority could have had on the preemptor's nodes: the devices that are free, or
/// held at a lower priority. The less, the more is left to such pods elsewhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, derive_more::Add)]
pub(super) struct RoomTaken {
    /// The nodes on which that is every device.
    pub whole_nodes: usize,
    pub devices: usize,
}

impl RoomTaken {
    pub const NONE: Self = Self { whole_nodes: 0, devices: 0 };
}

impl Cost {
    /// The cost of the empty set.
    pub const NOTHING: Self = Self {
        level: i64::MIN,
        is_slow: false,
        pods: 0,
        work_lost: 0,
        room: RoomTaken::NONE,
        age: Reverse(Timestamp::MAX),
    };

    /// The cost of both sets together.
    pub fn plus(self, other: Self) -> Self {
        Self {
            level: self.level.max(other.level),
            is_slow: self.is_slow || other.is_slow,
            pods: self.pods + other.pods,
            work_lost: self.work_lost.saturating_add(other.work_lost),
            room: self.room + other.room,
            age: self.age.max(other.age),
        }
    }
}
