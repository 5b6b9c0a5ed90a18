//! Times, as objects carry them.

pub use jiff::Timestamp;

/// The API keeps no finer times.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}
