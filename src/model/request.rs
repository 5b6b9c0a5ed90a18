//! What a claim asks for.

use derive_more::Display;
use smart_default::SmartDefault;

use super::{ClassName, Name, Opaque, Quantity, Toleration};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClaimSpec {
    pub requests: Vec<Request>,
    pub constraints: Vec<Constraint>,
    pub config: Vec<ClaimConfig>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Request {
    pub name: Name,
    /// In order of preference. An `exactly` request has one, named like the request.
    pub alternatives: Vec<Alternative>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Alternative {
    /// As a result spells it: `request` or `request/subrequest`.
    pub name: Name,
    pub class: ClassName,
    /// CEL expressions.
    pub selectors: Vec<Name>,
    pub amount: Amount,
    pub admin_access: bool,
    pub tolerations: Vec<Toleration>,
    pub capacity: Vec<(Name, Quantity)>,
    /// Attribute names, each with the CEL expression that gives its value.
    pub derived_attributes: Vec<(Name, Name)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, SmartDefault)]
pub enum Amount {
    /// At least one, and possibly far more than a claim can hold.
    #[default]
    Exactly(#[default = 1] u64),
    All,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Constraint {
    pub kind: ConstraintKind,
    pub attribute: Name,
    /// Requests or alternatives. Empty means all.
    pub requests: Vec<Name>,
}

impl Constraint {
    /// Whether it applies to this alternative of the request.
    pub fn covers(&self, request: &Request, alternative: &Alternative) -> bool {
        self.requests.is_empty()
            || self.requests.iter().any(|it| *it == request.name || *it == alternative.name)
    }
}

/// It displays as the name of the constraint's field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display)]
pub enum ConstraintKind {
    #[display("matchAttribute")]
    Match,
    #[display("distinctAttribute")]
    Distinct,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClaimConfig {
    /// Requests or alternatives. Empty means all.
    pub requests: Vec<Name>,
    pub opaque: Opaque,
}

impl ClaimSpec {
    pub fn alternatives(&self) -> impl Iterator<Item = &Alternative> {
        self.requests.iter().flat_map(|request| &request.alternatives)
    }
}
