//! The reasons for which a device is not offered to a request.

use std::fmt::Display;

use serde::{Serialize, Serializer};

use crate::model::{ClassName, DeviceId, Name, NodeName, Quantity, Taint};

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
    /// Its slice skips node operations, and the node does not declare that it can.
    NodeFeatureMissing,
    /// It cannot be used from this node, where another pod shares the claim.
    OutOfReach {
        node: NodeName,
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

impl Filter {
    /// Whether the device is not of the kind asked for, as opposed to being out of reach for now.
    pub(super) fn is_mismatch(&self) -> bool {
        matches!(self, Self::Class { .. } | Self::Selector { .. } | Self::TooSmall { .. })
    }

    /// Whether both count as one loss.
    pub(super) fn is_like(&self, other: &Self) -> bool {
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
            Self::NodeFeatureMissing => (4, 1),
            Self::OutOfReach { .. } => (4, 2),
            Self::BindingConditions => (5, 0),
            Self::Tainted { .. } => (6, 0),
            Self::InUse => (7, 0),
            Self::CapacityUsedUp { .. } => (8, 0),
            Self::CountersUnknown { .. } => (9, 0),
            Self::CounterUsedUp { .. } | Self::Incompatible { .. } => (10, 0),
        }
    }
}

pub(super) fn text<S: Serializer>(value: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}
