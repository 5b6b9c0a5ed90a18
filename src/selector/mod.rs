//! CEL selectors and derived attributes, in the environment that Kubernetes gives them.
//!
//! The `cel` crate parses the text, `check` types it against `library` and turns it into a `node`
//! tree, and `evaluate` walks that under a `meter`.

mod check;
mod device;
mod error;
mod evaluate;
mod library;
mod meter;
mod node;
mod pattern;
mod program;
mod set;
mod tainter;
#[cfg(test)]
mod tests;
mod types;
mod value;
mod verdicts;

use std::{
    num::NonZeroUsize,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use lru::LruCache;
use parking_lot::Mutex;
use smart_default::SmartDefault;

pub use self::{error::SelectorError, set::SelectorSet, tainter::Tainter};
use self::{program::Program, verdicts::Verdicts};
use crate::model::{Attribute, Name, Slice};

const MAX_PROGRAMS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
/// What compiling costs, in the units of evaluation: for any text, and for each byte.
const COMPILE_COST: u64 = 20_000;
const COMPILE_BYTE_COST: u64 = 200;

/// Compiles each text once, and remembers what it says of each device. Both caches are bounded.
#[derive(SmartDefault)]
pub struct Selectors {
    #[default(Mutex::new(LruCache::new(MAX_PROGRAMS)))]
    programs: Mutex<LruCache<Name, Result<Arc<Selector>, SelectorError>>>,
    verdicts: Arc<Verdicts>,
    next_id: AtomicU64,
}

impl Selectors {
    /// What [`Self::compile`] would cost now.
    pub fn cost_to_compile(&self, text: &Name) -> u64 {
        match self.programs.lock().contains(text) {
            true => 0,
            false => COMPILE_COST + COMPILE_BYTE_COST * text.len().min(program::MAX_BYTES) as u64,
        }
    }

    pub fn compile(&self, text: &Name) -> Result<Arc<Selector>, SelectorError> {
        if let Some(known) = self.programs.lock().get(text) {
            return known.clone();
        }
        let compiled = Program::compile(text).map(|program| {
            let id = self.next_id.fetch_add(1, Ordering::Relaxed);
            Arc::new(Selector { id, program, verdicts: self.verdicts.clone() })
        });
        self.programs.lock().put(text.clone(), compiled.clone());
        compiled
    }
}

/// A compiled expression. In its methods, `index` is a position in `slice.devices`.
pub struct Selector {
    id: u64,
    program: Program,
    verdicts: Arc<Verdicts>,
}

impl Selector {
    pub fn matches(&self, slice: &Slice, index: usize) -> Result<bool, SelectorError> {
        self.matches_billed(slice, index, &mut 0)
    }

    /// Adds to `bill` what it costs to get the verdict.
    pub fn matches_billed(&self, slice: &Slice, index: usize, bill: &mut u64) -> Result<bool, SelectorError> {
        self.verdicts.recall(self.id, slice.revision, index, bill, |bill| {
            self.program.matches(&slice.pool.driver, &slice.devices[index], bill)
        })
    }

    /// The expression's value as a derived attribute.
    pub fn derive(&self, slice: &Slice, index: usize) -> Result<Attribute, SelectorError> {
        self.derive_billed(slice, index, &mut 0)
    }

    pub fn derive_billed(
        &self,
        slice: &Slice,
        index: usize,
        bill: &mut u64,
    ) -> Result<Attribute, SelectorError> {
        self.program.derive(&slice.pool.driver, &slice.devices[index], bill)
    }
}
