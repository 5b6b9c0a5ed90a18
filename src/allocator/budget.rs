//! Bounds on work, counted in steps so that no outcome depends on the speed of the machine.

use smart_default::SmartDefault;

/// How many steps a decision may take. A step is some 15 to 20 nanoseconds of an optimized build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, SmartDefault)]
pub struct Budget(#[default(Self::FULL.0)] u64);

impl Budget {
    /// Some 1 ms: for a namespace whose earlier pods have used up the quick budget.
    pub const BRIEF: Self = Self(50_000);
    /// Some 30 ms: for a decision that others wait behind.
    pub const QUICK: Self = Self(2_000_000);
    /// Some 2 s.
    pub const FULL: Self = Self(100_000_000);

    pub const fn steps(steps: u64) -> Self {
        Self(steps)
    }

    pub(super) fn spend(&mut self, steps: usize) -> Result<(), Exhausted> {
        let left = self.0.checked_sub(steps as u64);
        self.0 = left.unwrap_or(0);
        left.map(drop).ok_or(Exhausted)
    }

    /// Sets aside all but `allowance`, and returns it.
    pub(super) fn withhold(&mut self, allowance: Self) -> Self {
        let withheld = self.0.saturating_sub(allowance.0);
        self.0 -= withheld;
        Self(withheld)
    }

    pub(super) fn restore(&mut self, withheld: Self) {
        self.0 += withheld.0;
    }
}

/// The budget ran out, so nothing is known about the question that was being answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exhausted;
