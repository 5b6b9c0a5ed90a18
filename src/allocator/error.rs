//! Errors in a claim or class. Unlike a shortage of devices, they do not pass by waiting.

use super::MAX_RESULTS;
use crate::{
    ledger::Defect,
    model::{Cause, ClaimKey, ClassName, DeviceId, Fault, Name, PoolId, Reason},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimError {
    pub claim: ClaimKey,
    /// The request or alternative at fault, unless it is the claim as a whole.
    pub request: Option<Name>,
    pub flaw: Box<Flaw>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("DeviceClass {0} does not exist")]
    ClassNotFound(ClassName),
    #[error("DeviceClass {class} cannot be used: {fault}")]
    InvalidClass { class: ClassName, fault: Fault },
    #[error("{expression} is invalid: {cause}")]
    InvalidExpression { expression: Expression, cause: String },
    #[error("{expression} fails on device {device}: {cause}")]
    FailedExpression { expression: Expression, device: DeviceId, cause: String },
    #[error("attribute {attribute} of device {device} has no value that a constraint can compare")]
    ValuelessAttribute { attribute: Name, device: DeviceId },
    #[error("it asks for a negative amount of capacity {0}")]
    NegativeCapacity(Name),
    #[error("it needs at least {0} devices, and a claim holds at most {MAX_RESULTS}")]
    TooManyDevices(u64),
    #[error("it asks for all devices, which are not known while pool {pool} {defect}")]
    AllOfDefectivePool { pool: PoolId, defect: Defect },
    #[error("it asks for all devices, but device {device} breaks the constraint on {attribute}")]
    AllAgainstConstraint { attribute: Name, device: DeviceId },
    #[error("the node selector of device {0} does not have exactly one term")]
    MalformedNodeSelector(DeviceId),
    #[error("the search for its devices failed on a bug in claimant, whose log has the details")]
    Panicked,
}

/// Where a CEL expression stands. Selectors count from one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Expression {
    #[error("selector {number} of DeviceClass {class}")]
    ClassSelector { class: ClassName, number: usize },
    #[error("selector {0}")]
    Selector(usize),
    #[error("derived attribute {0}")]
    Derived(Name),
}

impl ClaimError {
    pub fn cause(&self) -> Cause {
        let reason = match *self.flaw {
            Flaw::ClassNotFound(_) => Reason::DeviceClassNotFound,
            Flaw::InvalidExpression { .. } | Flaw::FailedExpression { .. } => Reason::SelectorError,
            Flaw::AllOfDefectivePool { .. } | Flaw::MalformedNodeSelector(_) => Reason::PoolUnavailable,
            Flaw::Panicked => Reason::InternalError,
            Flaw::InvalidClass { .. }
            | Flaw::ValuelessAttribute { .. }
            | Flaw::NegativeCapacity(_)
            | Flaw::TooManyDevices(_)
            | Flaw::AllAgainstConstraint { .. } => Reason::InvalidClaim,
        };
        let Self { claim, request, flaw } = self;
        let request = request.as_ref().map(|name| format!(", request {name}")).unwrap_or_default();
        Cause::new(reason, format!("Claim {}{request}: {flaw}.", claim.name))
    }
}
