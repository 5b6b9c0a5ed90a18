//! Why claims do not fit on a node, as data.

use std::{collections::BTreeSet, fmt::Display};

use serde::{Serialize, Serializer};

use crate::model::{ClaimKey, ClassName, ConstraintKind, DeviceId, Name, PoolId, Quantity, Taint};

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
}

/// What keeps a device from a request, in the order of checking. It displays as what is said of
/// the devices: "in use".
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "filter", rename_all = "camelCase")]
pub enum Filter {
    Class {
        class: ClassName,
    },
    /// Selectors count from one.
    Selector {
        number: usize,
        expression: Name,
    },
    /// The device lacks the capacity, has less in all, or has a policy that forbids the amount.
    TooSmall {
        capacity: Name,
        requested: Quantity,
    },
    /// A constraint compares an attribute that the device lacks.
    MissingAttribute {
        attribute: Name,
    },
    OtherZone {
        zone: i64,
    },
    BindingConditions,
    Tainted {
        taint: Taint,
    },
    InUse,
    CapacityUsedUp {
        capacity: Name,
    },
    /// The pool no longer lists an allocated device, so what its counters have left is unknown.
    CountersUnknown {
        #[serde(serialize_with = "text")]
        unlisted: DeviceId,
    },
    /// `set` is that of the first such device.
    CounterUsedUp {
        set: Name,
        counter: Name,
    },
    /// The devices in use on this counter set have no compatibility group in common with it.
    Incompatible {
        set: Name,
    },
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

impl Filter {
    /// Whether the device is not of the kind asked for, as opposed to being out of reach for now.
    pub(in crate::allocator) fn is_mismatch(&self) -> bool {
        matches!(self, Self::Class { .. } | Self::Selector { .. } | Self::TooSmall { .. })
    }

    /// Whether both count as one loss.
    pub(in crate::allocator) fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::CounterUsedUp { counter: a, .. }, Self::CounterUsedUp { counter: b, .. }) => a == b,
            (Self::Incompatible { .. }, Self::Incompatible { .. }) => true,
            _ => self == other,
        }
    }

    /// The position in the order of checking.
    pub(super) fn stage(&self) -> (usize, usize) {
        match self {
            Self::Class { .. } => (0, 0),
            Self::Selector { number, .. } => (1, *number),
            Self::TooSmall { .. } => (2, 0),
            Self::MissingAttribute { .. } => (3, 0),
            Self::OtherZone { .. } => (4, 0),
            Self::BindingConditions => (5, 0),
            Self::Tainted { .. } => (6, 0),
            Self::InUse => (7, 0),
            Self::CapacityUsedUp { .. } => (8, 0),
            Self::CountersUnknown { .. } => (9, 0),
            Self::CounterUsedUp { .. } | Self::Incompatible { .. } => (10, 0),
        }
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

fn text<S: Serializer>(value: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

fn texts<S: Serializer>(keys: &BTreeSet<ClaimKey>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(keys.iter().map(ToString::to_string))
}
