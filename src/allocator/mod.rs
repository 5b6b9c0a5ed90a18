//! Chooses devices for claims on one node, or says why there are none.
//!
//! ```text
//! view, demands ──> problem ──> placement ──> result
//!                                │     └────> diagnosis
//!                                v               │
//!                              search <──────────┘
//! ```
//!
//! `problem` restates every feature of the API in a few terms: needs, offers, resources and
//! matches. `search` answers one question about those, completely: can this `state` be finished?
//! `placement` and `diagnosis` get their answers by asking it about states of their own making.

mod budget;
mod diagnosis;
mod error;
mod filter;
mod preference;
mod problem;
mod result;
mod search;
mod state;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use derive_more::From;

use self::{problem::Problem, search::Search};
use crate::{
    fragmentation::Mix,
    ledger::NodeView,
    model::{Allocation, ClaimKey, ClaimSpec, Node},
    selector::Selectors,
};

pub use budget::{Budget, Exhausted};
pub use diagnosis::{
    Conflict, ConstraintReport, Diagnosis, Funnel, Limit, Loss, Ownership, RequestId, RequestReport,
    UnavailablePool,
};
pub use error::{ClaimError, Expression, Flaw};
pub use filter::Filter;

/// The most results that the API lets one claim hold.
pub const MAX_RESULTS: usize = 32;

/// A claim that wants devices.
#[derive(Clone, Copy, Debug)]
pub struct Demand<'a> {
    pub claim: &'a ClaimKey,
    pub spec: &'a ClaimSpec,
    /// Further nodes that its devices must reach, because pods there share the claim.
    pub also_on: &'a [Arc<Node>],
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options<'a> {
    pub placement: Placement,
    /// Devices with binding conditions may be used.
    pub binding: bool,
    /// Use only devices on this NUMA node, or on none.
    pub zone: Option<i64>,
    pub budget: Budget,
    /// What other pods ask for. Best-fit leaves as much as it can of use to them.
    pub mix: Option<&'a Mix>,
}

/// Which of the valid choices to make.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Placement {
    /// Keep a pod's devices close together, and large devices free
    #[default]
    BestFit,
    /// Take the first that fit, as the stock allocator does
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

/// Meets all of the demands or none. They may belong to several pods.
///
/// A panic is a bug of ours, and fails only these demands.
pub fn allocate(view: &NodeView, demands: &[Demand], options: Options, selectors: &Selectors) -> Outcome {
    catching_panics(demands, || match decide(view, demands, options, selectors) {
        Ok(outcome) => outcome,
        Err(Halt::Error(error)) => Outcome::Error(error),
        Err(Halt::Exhausted) => Outcome::Undecided,
    })
}

fn catching_panics(demands: &[Demand], search: impl FnOnce() -> Outcome) -> Outcome {
    // A search changes nothing but the selectors' caches, whose entries are stored whole.
    catch_unwind(AssertUnwindSafe(search)).unwrap_or_else(|_| {
        let claim = demands.first().map(|demand| demand.claim.clone()).unwrap_or_default();
        Outcome::Error(ClaimError { claim, request: None, flaw: Flaw::Panicked.into() })
    })
}

fn decide(
    view: &NodeView,
    demands: &[Demand],
    options: Options,
    selectors: &Selectors,
) -> Result<Outcome, Halt> {
    let mut search = Search::new(options.budget);
    let problem = Problem::new(view, demands, &options, selectors, &mut search.budget)?;
    if let Some(picks) = preference::place(&problem, options, selectors, &mut search)? {
        return Ok(Outcome::Allocated(result::allocations(&problem, picks)?));
    }
    match problem.deferred_error() {
        Some(error) => Err(error.into()),
        None => Ok(Outcome::Unallocatable(diagnosis::diagnose(&problem, &mut search))),
    }
}

/// Why it is not known whether the demands fit.
#[derive(From)]
enum Halt {
    #[from]
    Error(ClaimError),
    #[from(Exhausted)]
    Exhausted,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Reason;

    #[test]
    fn a_panic_becomes_an_error_of_the_claim() {
        let demands =
            [Demand { claim: &ClaimKey::new("team", "unlucky"), spec: &ClaimSpec::default(), also_on: &[] }];
        let Outcome::Error(error) = catching_panics(&demands, || panic!("a bug")) else { panic!("no error") };
        assert_eq!(error.cause().reason, Reason::InternalError);
        assert!(error.cause().message.contains("unlucky"));
    }
}
