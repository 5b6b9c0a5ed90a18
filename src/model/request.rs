//! What a claim asks for.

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Amount {
    /// At least one, and possibly far more than a claim can hold.
    Exactly(u64),
    All,
}

impl Default for Amount {
    fn default() -> Self {
        Self::Exactly(1)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Constraint {
    pub kind: ConstraintKind,
    pub attribute: Name,
    /// Requests or alternatives. Empty means all.
    pub requests: Vec<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ConstraintKind {
    Match,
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
