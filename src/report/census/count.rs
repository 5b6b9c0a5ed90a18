//! An amount of devices, and how much of one a share or a partition is.

use std::{fmt, iter::Sum, ops};

use serde::{Serialize, Serializer};

use crate::{
    ledger::{Pool, SetBalance},
    model::{Consumption, Device, Name, Quantity, named},
};

const PARTS: u64 = 1_000_000;

/// An amount of devices. It is kept in millionths, so that what is added can be taken away again exactly, and is
/// shown to thousandths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeviceCount(u64);

impl DeviceCount {
    /// No device.
    pub const ZERO: Self = Self(0);
    /// One whole device.
    pub const ONE: Self = Self(PARTS);

    /// So many whole devices.
    pub fn whole(count: u64) -> Self {
        Self(count.saturating_mul(PARTS))
    }

    /// The amount in devices.
    pub fn as_f64(self) -> f64 {
        self.0 as f64 / PARTS as f64
    }

    fn of(devices: f64) -> Self {
        Self((devices * PARTS as f64).round() as u64)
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

fn ratio(part: Quantity, whole: Quantity) -> f64 {
    if whole <= Quantity::ZERO { 0.0 } else { (part.nanos() as f64 / whole.nanos() as f64).clamp(0.0, 1.0) }
}

impl ops::Add for DeviceCount {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl ops::AddAssign for DeviceCount {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// Never less than zero.
impl ops::Sub for DeviceCount {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for DeviceCount {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::ZERO, ops::Add::add)
    }
}

impl fmt::Display for DeviceCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rounded().fmt(f)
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
