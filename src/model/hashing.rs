//! Tells values apart quickly, for caches and comparisons. What is stored has a [digest of its own](super::long_digest).

use std::hash::{BuildHasher, Hash};

/// A hash that is the same in every run.
pub fn digest(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}
