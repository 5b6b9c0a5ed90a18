//! Bounds on work, counted in steps so that no outcome depends on the machine or its load.

/// How many steps a decision may take. A step is some ten nanoseconds of an optimized build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Budget(u64);

impl Budget {
    /// Some 30 ms: for a decision that others wait behind.
    pub const QUICK: Self = Self(3_000_000);
    /// Some 2 s.
    pub const FULL: Self = Self(200_000_000);

    pub const fn steps(steps: u64) -> Self {
        Self(steps)
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self::FULL
    }
}
