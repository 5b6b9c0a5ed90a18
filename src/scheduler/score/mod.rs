//! How good a node is for a pod that fits there, by the strategies of the `--config` file.

pub(super) mod config;
pub(super) mod ends;
pub(super) mod fragmentation;
pub(super) mod load;
pub(super) mod numa;
pub(super) mod preferences;

/// Scores that are equal on paper must tie, whatever the order in which they were summed.
pub(super) fn rounded(score: f64) -> f64 {
    (score * 1e4).round() / 1e4
}
