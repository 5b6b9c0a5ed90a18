//! What the pods of a cluster ask for, with what has been worked out from that.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use super::{
    card::CardType,
    census::census,
    pools::PoolCards,
    shapes::{Shapes, Tracking},
};
use crate::{
    ledger::{Ledger, Pool},
    model::{Pod, hashing::digest},
    selector::Selectors,
};

/// Selectors times nodes. More verdicts than this would not stay cached.
const MAX_VERDICT_BLOCKS: usize = 60_000;

/// It never changes, so whatever is cached for it stays good until the next one is learned.
#[derive(Default, derive_more::Debug)]
#[debug("a mix of {} shapes", shapes.all.len())]
pub struct Mix {
    pub(super) shapes: Shapes,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// By a digest of the pool's slices.
    pools: HashMap<u64, Arc<PoolCards>>,
    card_types: HashMap<u64, Arc<CardType>>,
}

impl Mix {
    /// What these pods ask for.
    pub fn learn<'a>(
        tracking: Tracking,
        pods: impl Iterator<Item = &'a Arc<Pod>>,
        ledger: &'a Ledger,
        selectors: &Selectors,
    ) -> Self {
        let max_matchers = (MAX_VERDICT_BLOCKS / ledger.node_count().max(1)).max(2);
        Self {
            shapes: Shapes::new(&census(pods, ledger), max_matchers, tracking, ledger, selectors),
            known: Mutex::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.shapes.all.is_empty()
    }

    pub(super) fn cards_of(&self, pool: &Pool) -> Arc<PoolCards> {
        let key = pool.slices.iter().fold(0, |key, slice| digest((key, slice.revision)));
        let Known { pools, card_types } = &mut *self.known.lock();
        pools.entry(key).or_insert_with(|| Arc::new(PoolCards::new(pool, &self.shapes, card_types))).clone()
    }
}
