//! Caches each selector's verdict on each device, at two bits a verdict. A changed slice has a new key.

use lru::LruCache;
use parking_lot::Mutex;
use smart_default::SmartDefault;

use super::SelectorError;
use crate::model::Revision;

/// At about 100 bytes a block, enough for a dozen selectors on every slice of a very large cluster.
pub const MAX_BLOCKS: usize = 1 << 16;
const BLOCK_DEVICES: usize = u128::BITS as usize;

/// What it costs to look a verdict up, and to store one.
const RECALL_COST: u64 = 4;
const STORE_COST: u64 = 20;
/// Covers a selector as people write them, with a pattern or two. What one costs beyond that is billed
/// also when its verdict is remembered, so that a dear selector fares the same whatever is cached.
const ORDINARY_COST: u64 = 10_000;

type Verdict = Result<bool, SelectorError>;

/// The cache is made unbounded, since a bounded one would allocate its whole table at once.
#[derive(SmartDefault)]
pub struct Verdicts(#[default(Mutex::new(LruCache::unbounded()))] Mutex<LruCache<Key, Block>>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    selector: u64,
    revision: Revision,
    block: usize,
}

/// The verdicts on a run of devices in a slice, as sets of positions.
#[derive(Default)]
struct Block {
    matched: u128,
    refused: u128,
    /// Failures are kept because they can be the dearest verdicts of all. Only a block's first error
    /// is, with every device that shares it, so that blocks have a fixed size.
    failed: Option<Box<(u128, SelectorError)>>,
    /// Only for a dear selector.
    surcharges: Option<Box<[u64; BLOCK_DEVICES]>>,
}

impl Verdicts {
    /// The remembered verdict, or else that of `evaluate`, which runs without the lock.
    pub fn recall(
        &self,
        selector: u64,
        revision: Revision,
        index: usize,
        bill: &mut u64,
        evaluate: impl FnOnce(&mut u64) -> Verdict,
    ) -> Verdict {
        let key = Key { selector, revision, block: index / BLOCK_DEVICES };
        let device = 1 << (index % BLOCK_DEVICES);
        *bill += RECALL_COST;
        if let Some(block) = self.0.lock().get(&key)
            && let Some(verdict) = block.get(device)
        {
            *bill += block.surcharges.as_ref().map_or(0, |all| all[index % BLOCK_DEVICES]);
            return verdict;
        }
        let mut cost = 0;
        let verdict = evaluate(&mut cost);
        *bill += cost + STORE_COST;
        let surcharge = cost.saturating_sub(ORDINARY_COST);
        let mut blocks = self.0.lock();
        let block = blocks.get_or_insert_mut(key, Block::default);
        block.set(device, &verdict);
        if surcharge > 0 {
            block.surcharges.get_or_insert_with(|| Box::new([0; BLOCK_DEVICES]))[index % BLOCK_DEVICES] =
                surcharge;
        }
        if blocks.len() > MAX_BLOCKS {
            blocks.pop_lru();
        }
        verdict
    }
}

impl Block {
    fn get(&self, device: u128) -> Option<Verdict> {
        if (self.matched | self.refused) & device != 0 {
            return Some(Ok(self.matched & device != 0));
        }
        let (devices, error) = self.failed.as_deref()?;
        (devices & device != 0).then(|| Err(error.clone()))
    }

    fn set(&mut self, device: u128, verdict: &Verdict) {
        match verdict {
            Ok(true) => self.matched |= device,
            Ok(false) => self.refused |= device,
            Err(error) => {
                let (devices, first) = &mut **self.failed.get_or_insert_with(|| Box::new((0, error.clone())));
                if first == error {
                    *devices |= device;
                }
            }
        }
    }
}
