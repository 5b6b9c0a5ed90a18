//! The reasons for which a device is not offered to a request.

use derive_more::Display;
use serde::{Serialize, Serializer};

use crate::model::{ClassName, DeviceId, Name, NodeName, Quantity, Taint};

/// A longer selector is cut, to leave room for the rest of the message.
const QUOTED_BYTES: usize = 120;

/// What keeps a device from a request, in the order of checking. It displays as what is said of
/// the devices: "in use".
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Display, strum::EnumDiscriminants)]
#[strum_discriminants(name(Stage), derive(PartialOrd, Ord))]
#[serde(tag = "filter", rename_all = "camelCase")]
pub enum Filter {
    /// The class's selectors refuse it.
    #[display("not of class {class}")]
    Class { class: ClassName },
    /// Selectors count from one.
    #[display("rejected by selector `{}`", quoted(expression))]
    Selector { number: usize, expression: Name },
    /// The device lacks the capacity, has less in all, or has a policy that forbids the amount.
    #[display("unable to give {requested} of {capacity}")]
    TooSmall { capacity: Name, requested: Quantity },
    /// A constraint compares an attribute that the device lacks.
    #[display("without the constrained attribute {attribute}")]
    MissingAttribute { attribute: Name },
    /// The pod is held to another NUMA zone.
    #[display("outside NUMA node {zone}")]
    OtherZone { zone: i64 },
    /// Its slice skips node operations, and the node does not declare that it can.
    #[display("in need of the node feature DRAOptionalNodeOperations")]
    NodeFeatureMissing,
    /// It cannot be used from this node, where another pod shares the claim.
    #[display("out of reach of node {node}")]
    OutOfReach { node: NodeName },
    /// It has binding conditions.
    #[display("subject to binding conditions, which a pod already on a node cannot wait for")]
    BindingConditions,
    /// The request does not tolerate this taint.
    #[display("tainted {taint}")]
    Tainted { taint: Taint },
    /// Another claim has it whole.
    #[display("in use")]
    InUse,
    /// Other shares leave too little of it.
    #[display("short of free {capacity}")]
    CapacityUsedUp { capacity: Name },
    /// The pool no longer lists an allocated device, so what its counters have left is unknown.
    #[display("on counters that are unknown while allocated device {unlisted} is not in its pool")]
    CountersUnknown {
        #[serde(serialize_with = "text")]
        unlisted: DeviceId,
    },
    /// `set` is that of the first such device.
    #[display("short of counter {counter} (first in {set})")]
    CounterUsedUp { set: Name, counter: Name },
    /// The devices in use on this counter set have no compatibility group in common with it.
    #[display("incompatible with the devices in use on {set}")]
    Incompatible { set: Name },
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
    pub(super) fn stage(&self) -> (Stage, usize) {
        match self {
            Self::Selector { number, .. } => (Stage::Selector, *number),
            Self::Incompatible { .. } => (Stage::CounterUsedUp, 0),
            _ => (self.into(), 0),
        }
    }
}

pub(super) fn text<S: Serializer>(value: &impl std::fmt::Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

/// The start of a selector, on one line.
fn quoted(expression: &str) -> String {
    let line = expression.split_whitespace().collect::<Vec<_>>().join(" ");
    let (start, rest) = line.split_at(line.floor_char_boundary(QUOTED_BYTES));
    format!("{start}{}", if rest.is_empty() { "" } else { "…" })
}
