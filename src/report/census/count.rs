//! An amount of devices, and how much of one a share or a partition is.

use std::num::Saturating;

use derive_more::{Add, AddAssign, Display, Sub, Sum};
use serde::{Serialize, Serializer};

use crate::{
    ledger::{Pool, SetBalance},
    model::{Consumption, Device, Name, Quantity, named, ratio},
};

const PARTS: u64 = 1_000_000;

/// An amount of devices. It is kept in millionths, so that what is added can be taken away again exactly, and is
/// shown to thousandths. It is never less than zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Display, Add, AddAssign, Sub, Sum)]
#[display("{}", self.rounded())]
pub struct DeviceCount(Saturating<u64>);

impl DeviceCount {
    /// No device.
    pub const ZERO: Self = Self(Saturating(0));
    /// One whole device.
    pub const ONE: Self = Self(Saturating(PARTS));

    /// So many whole devices.
    pub fn whole(count: u64) -> Self {
        Self(Saturating(count) * Self::ONE.0)
    }

    /// The amount in devices.
    pub fn as_f64(self) -> f64 {
        self.0.0 as f64 / PARTS as f64
    }

    fn of(devices: f64) -> Self {
        Self(Saturating((devices * PARTS as f64).round() as u64))
    }

    fn rounded(self) -> f64 {
        (self.as_f64() * 1e3).round() / 1e3
    }

    pub(super) fn times(self, other: Self) -> Self {
        Self::of(self.as_f64() * other.as_f64())
    }

    /// Shares are as large as what they take of the device's scarcest capacity.
    pub(super) fn of_shares(device: &Device, consumed: impl Fn(&Name) -> Quantity) -> Self {
        let parts = device.capacity.iter().map(|(name, capacity)| ratio(consumed(name), capacity.value));
        Self::of(parts.fold(0.0, f64::max))
    }

    /// The mean over the set's counters, since drivers give each memory slice a counter of its own.
    pub(super) fn of_partition(pool: &Pool, drawn: &Consumption) -> Self {
        let Some(set) = pool.counter_sets().find(|set| set.name == drawn.counter_set) else {
            return Self::ONE;
        };
        let part = |(name, limit): &(Name, Quantity)| {
            named(&drawn.counters, name).map_or(0.0, |amount| ratio(*amount, *limit))
        };
        Self::of(set.counters.iter().map(part).sum::<f64>() / set.counters.len().max(1) as f64)
    }

    pub(super) fn drawn_from(set: &SetBalance) -> Self {
        let parts = set.counters.values().map(|counter| ratio(counter.drawn, counter.limit));
        Self::of(parts.sum::<f64>() / set.counters.len().max(1) as f64)
    }
}

/// A whole number has no point.
impl Serialize for DeviceCount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.rounded() {
            whole if whole.fract() == 0.0 => serializer.serialize_u64(whole as u64),
            fraction => serializer.serialize_f64(fraction),
        }
    }
}
