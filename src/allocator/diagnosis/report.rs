//! Why claims do not fit on a node, as data.

use std::collections::BTreeSet;

use serde::{Serialize, Serializer};

use crate::{
    allocator::{Filter, filter::text},
    model::{ClaimKey, ConstraintKind, DeviceId, Name, PoolId},
};

/// Holders of every namespace appear here. [`Diagnosis::cause`] is what a tenant may see.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    /// Every request of every claim, in order.
    pub requests: Vec<RequestReport>,
    /// Set when every request has enough devices to choose from, and yet no choice works.
    pub conflict: Option<Conflict>,
    /// The pools that reach the node and supply nothing.
    pub unavailable_pools: Vec<UnavailablePool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RequestReport {
    #[serde(flatten)]
    pub id: RequestId,
    /// One for an `exactly` request.
    pub alternatives: Vec<Funnel>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RequestId {
    #[serde(serialize_with = "text")]
    pub claim: ClaimKey,
    pub request: Name,
}

/// What becomes of the node's devices as one alternative's filters apply in turn.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Funnel {
    /// `request` or `request/subrequest`.
    pub name: Name,
    pub wanted: u64,
    /// The mode is `All`, so `wanted` is the number of devices that match, or one.
    pub all: bool,
    /// The devices that reach the node from usable pools.
    pub reaching: usize,
    /// In the order of [`Filter`]. A device falls to the first filter that it fails.
    pub losses: Vec<Loss>,
    pub available: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Loss {
    #[serde(flatten)]
    pub filter: Filter,
    pub devices: usize,
    /// The first of them.
    #[serde(serialize_with = "text")]
    pub example: DeviceId,
    /// The claims that hold these devices, their capacity or their counters.
    #[serde(serialize_with = "texts", skip_serializing_if = "BTreeSet::is_empty")]
    pub holders: BTreeSet<ClaimKey>,
    /// Those of them that only save devices for a pod that waits.
    #[serde(skip)]
    pub placeholders: BTreeSet<ClaimKey>,
}

/// Requests that cannot all be met under these constraints and limits.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Conflict {
    pub requests: Vec<RequestId>,
    pub constraints: Vec<ConstraintReport>,
    /// Without any, and without constraints, there are just too few devices.
    pub limits: Vec<Limit>,
    /// How many devices the requests want at least.
    pub wanted: u64,
    /// How many devices they can choose from.
    pub available: usize,
    /// Without any one request, constraint or limit, the rest would fit. False if the budget ran
    /// out before that was known.
    pub minimal: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ConstraintReport {
    #[serde(serialize_with = "text")]
    pub claim: ClaimKey,
    #[serde(serialize_with = "field_name")]
    pub kind: ConstraintKind,
    pub attribute: Name,
}

/// Something other than devices of which there is too little.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "limit", rename_all = "camelCase")]
pub enum Limit {
    Capacity {
        capacity: Name,
    },
    Counter {
        counter: Name,
    },
    CompatibilityGroups,
    /// The number of results that one claim can hold.
    ClaimSize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct UnavailablePool {
    #[serde(serialize_with = "text")]
    pub pool: PoolId,
    /// Continues the pool's name: "is incomplete: ...".
    pub defect: String,
    /// It lists a device that a request could match, or lists none so far.
    pub relevant: bool,
}

impl RequestReport {
    /// Whether no alternative has enough devices, even with the node to itself.
    pub fn is_short(&self) -> bool {
        self.alternatives.iter().all(Funnel::is_short)
    }
}

impl Funnel {
    pub fn is_short(&self) -> bool {
        (self.available as u64) < self.wanted
    }
}

impl ConstraintKind {
    pub(super) fn field(self) -> &'static str {
        match self {
            Self::Match => "matchAttribute",
            Self::Distinct => "distinctAttribute",
        }
    }
}

fn field_name<S: Serializer>(kind: &ConstraintKind, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(kind.field())
}

fn texts<S: Serializer>(keys: &BTreeSet<ClaimKey>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(keys.iter().map(ToString::to_string))
}
