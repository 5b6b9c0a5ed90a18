//! Times, as objects carry them and as the controller counts them.

use std::time::Duration;

pub use jiff::Timestamp;

/// The API keeps no finer times.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// A point on a monotonic clock, as the time since it started.
pub type Moment = Duration;

/// So much later, or the last time that there is.
pub fn after(time: Timestamp, duration: Duration) -> Timestamp {
    time.saturating_add(duration).unwrap_or(Timestamp::MAX)
}

/// Zero if `later` is not.
pub fn time_between(earlier: Timestamp, later: Timestamp) -> Duration {
    Duration::try_from(later.duration_since(earlier)).unwrap_or_default()
}
