//! A segment as the search sees it.

use std::cmp::Reverse;

use super::kinds::KindId;
use crate::model::Name;

/// A segment of which no pod has a place yet.
pub(super) struct OpenSegment<'a> {
    pub label: &'a Name,
    /// Positions in the request.
    pub pods: Vec<usize>,
    /// How many of them are of each kind.
    pub load: Vec<(KindId, u32)>,
}

impl OpenSegment<'_> {
    /// Equal for segments that can change places. The largest come first.
    pub fn likeness(&self) -> impl Ord {
        (Reverse(self.pods.len()), self.label, &self.load)
    }
}
