//! Remembers the least that each node costs a kind of preemptor, so that the next of that kind looks only at what has changed.

use super::cost::Cost;
use crate::{
    model::NodeName,
    scheduler::{Partition, Recent, Revisions},
};

const MAX_KINDS: usize = 16;

/// For a series of questions between which no time passes, and only pods and their claims change.
#[derive(Debug, Default)]
pub struct KnownBounds(pub(super) Recent<u64, SortedNodes, MAX_KINDS>);

/// The nodes that are of use to one kind of pod, by the least that they cost.
#[derive(Debug, Default)]
pub(super) struct SortedNodes {
    pub seen: Revisions,
    pub by_bound: Partition<Cost, NodeName>,
}
