//! The exponential backoff of writes, attempts, searches and the guard's bars.
//!
//! It has no jitter and reads no clock, so a seeded simulation repeats exactly. The shell's watches use `backon` instead.

use std::time::Duration;

/// Delays that begin at `first`, and grow by `factor` up to `max`.
pub(super) struct Backoff {
    pub first: Duration,
    pub factor: u32,
    pub max: Duration,
}

impl Backoff {
    /// How long to wait after a failure that follows `earlier` others in a row.
    pub fn delay(&self, earlier: u32) -> Duration {
        self.first.saturating_mul(self.factor.saturating_pow(earlier)).min(self.max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_up_to_the_limit_however_many_failures_there_are() {
        let backoff = Backoff { first: Duration::from_secs(1), factor: 4, max: Duration::from_secs(30) };
        assert_eq!(
            [0, 1, 2, 3, u32::MAX].map(|earlier| backoff.delay(earlier).as_secs()),
            [1, 4, 16, 30, 30]
        );
    }
}
