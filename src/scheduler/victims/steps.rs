//! Bounds the work of one choice, in steps, so that no answer depends on the speed of the machine.

use std::cell::Cell;

use crate::{allocator::Exhausted, scheduler::Query};

/// A step is about a microsecond of an optimized build.
const FULL: u64 = 2_000_000;
const QUICK: u64 = 100_000;
const PER_POD: u64 = 5_000;
/// Making sure that no victim is needless may take so many times the budget.
const OVERRUN: u64 = 5;

/// The budget of one choice of victims.
pub(super) struct StepBudget<'a> {
    budget: u64,
    spent: Cell<u64>,
    query: Query<'a>,
    /// Something was left open, so a better set, or one at all, may exist.
    pub is_inexact: Cell<bool>,
}

impl<'a> StepBudget<'a> {
    pub fn new(query: Query<'a>, pods: usize) -> Self {
        let budget = if query.quick { QUICK } else { FULL + PER_POD * pods as u64 };
        Self { budget, spent: Cell::new(0), query, is_inexact: Cell::new(false) }
    }

    pub fn spend(&self, steps: usize) {
        self.spent.set(self.spent.get() + steps as u64);
    }

    /// A limit for one of several searches, so that a hard one leaves something to the others.
    pub fn share(&self) -> u64 {
        self.budget.min(self.spent.get() + self.budget / 2)
    }

    /// A limit for comparing choices, which leaves enough to carry the best one out.
    pub fn half(&self) -> u64 {
        self.budget / 2
    }

    /// Fails once the budget is used up, or the caller has stopped the search.
    pub fn check(&self) -> Result<(), Exhausted> {
        self.check_against(self.budget)
    }

    /// Like [`Self::check`], with the larger budget for sparing needless victims.
    pub fn check_overrun(&self) -> Result<(), Exhausted> {
        self.check_against(OVERRUN * self.budget)
    }

    pub fn check_against(&self, limit: u64) -> Result<(), Exhausted> {
        if self.spent.get() <= limit && !self.query.is_stopped() {
            return Ok(());
        }
        self.is_inexact.set(true);
        Err(Exhausted)
    }

    /// A search for devices or nodes has used up its own budget.
    pub fn note_undecided(&self, is_quick: bool) {
        self.spend(if is_quick { 30_000 } else { FULL as usize });
        self.is_inexact.set(true);
    }
}
