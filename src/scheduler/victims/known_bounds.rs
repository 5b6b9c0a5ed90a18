//! Remembers the least that each node costs a kind of preemptor, so that the next of that kind looks only at what has changed.

use std::{num::NonZeroUsize, sync::Arc};

use parking_lot::Mutex;

use super::cost::Cost;
use crate::{
    model::NodeName,
    scheduler::{Partition, Recent, Revisions},
};

const MAX_KINDS: NonZeroUsize = NonZeroUsize::new(16).unwrap();

/// For a series of questions between which no time passes, and only pods and their claims change.
#[derive(Debug)]
pub struct KnownBounds(Recent<u64, SortedNodes>);

/// The nodes that are of use to one kind of pod, by the least that they cost.
#[derive(Debug, Default)]
pub(super) struct SortedNodes {
    pub seen: Revisions,
    pub by_bound: Partition<Cost, NodeName>,
}

impl Default for KnownBounds {
    fn default() -> Self {
        Self(Recent::new(MAX_KINDS))
    }
}

impl KnownBounds {
    pub(super) fn of(&self, kind: u64) -> Arc<Mutex<SortedNodes>> {
        self.0.of(kind)
    }
}
