//! The cost limit, which bounds the time and the memory of one evaluation.

use std::sync::Arc;

use super::{
    error::{Result, fail},
    pattern::Pattern,
};

/// Kubernetes' limit. A unit is about one step, one element or ten bytes.
pub const COST_LIMIT: u64 = 1_000_000;

/// What any pattern costs to compile, and each step of it.
const PATTERN_COST: u64 = 4_000;
const PATTERN_STEP_COST: u64 = 10;

pub struct Meter {
    limit: u64,
    spent: u64,
    /// Each pattern is paid for once, cached or not, so that no verdict depends on the cache.
    patterns: Vec<Arc<Pattern>>,
}

impl Meter {
    pub fn new(limit: u64) -> Self {
        Self { limit, spent: 0, patterns: Vec::new() }
    }

    /// Once this has failed it always does, so `||` cannot absorb the error.
    pub fn charge(&mut self, cost: u64) -> Result<()> {
        self.spent = self.spent.saturating_add(cost);
        if self.is_exhausted() {
            return fail!("the cost limit of {} is exceeded", self.limit);
        }
        Ok(())
    }

    /// Up to the limit.
    pub fn spent(&self) -> u64 {
        self.spent.min(self.limit)
    }

    pub fn is_exhausted(&self) -> bool {
        self.spent > self.limit
    }

    pub fn pattern(&mut self, source: &str) -> Result<Arc<Pattern>> {
        if let Some(known) = self.patterns.iter().find(|known| known.source == source) {
            return Ok(known.clone());
        }
        self.charge(PATTERN_COST)?;
        // A refusal may have taken as long as the largest pattern.
        let pattern =
            Pattern::compile(source).or_else(|error| self.charge(self.limit / 10).and(Err(error)))?;
        self.charge(pattern.steps * PATTERN_STEP_COST)?;
        self.patterns.push(pattern.clone());
        Ok(pattern)
    }
}
