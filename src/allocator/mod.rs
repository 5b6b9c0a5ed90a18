//! Chooses devices for claims on one node, or says why there are none.

mod budget;
mod diagnosis;
mod error;

pub use budget::Budget;
pub use diagnosis::{
    Conflict, ConstraintReport, Diagnosis, Filter, Funnel, Limit, Loss, RequestId, RequestReport,
    UnavailablePool,
};
pub use error::{ClaimError, Expression, Flaw};

use crate::model::{Allocation, ClaimKey, ClaimSpec};

/// The most results that the API lets one claim hold.
const MAX_RESULTS: usize = 32;

/// A claim that wants devices.
#[derive(Clone, Copy, Debug)]
pub struct Demand<'a> {
    pub claim: &'a ClaimKey,
    pub spec: &'a ClaimSpec,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub placement: Placement,
    /// Devices with binding conditions may be used.
    pub binding: bool,
    /// Use only devices on this NUMA node, or on none.
    pub zone: Option<i64>,
    pub budget: Budget,
}

/// Which of the valid choices to make.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// Keep a pod's devices close together, and large devices and shares free.
    #[default]
    BestFit,
    /// The first in the order of driver, pool, slice and position, as the stock allocator does.
    FirstFit,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// One allocation for each demand. The caller sets share IDs, which are empty, and the time.
    Allocated(Vec<Allocation>),
    Unallocatable(Diagnosis),
    Error(ClaimError),
    /// The budget ran out before a choice was found or ruled out.
    Undecided,
}

/// Has no search behind it yet, and so decides nothing.
pub fn allocate(
    _view: &crate::ledger::NodeView,
    _demands: &[Demand],
    _options: Options,
    _selectors: &crate::selector::Selectors,
) -> Outcome {
    Outcome::Undecided
}
