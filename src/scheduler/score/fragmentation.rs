//! The `LeastFragmentation` score: how much more a node will waste once the pod is on it.

use super::rounded;
use crate::fragmentation::Waste;

/// The added waste, in cards, that gives a score of 25. None gives 50.
const HALF_WAY: f64 = 0.25;
/// What a node counts for being full. It decides only where nothing else does, as among nodes without devices.
const FULLNESS: f64 = 0.001;

/// From 0 to 100. `fullness` is the `MostAllocated` score.
pub(crate) fn score(added: Waste, fullness: f64) -> f64 {
    let waste = added.total() - FULLNESS * fullness / 100.0;
    rounded(50.0 - 50.0 * waste / (waste.abs() + HALF_WAY))
}
