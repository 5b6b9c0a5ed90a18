//! DeviceClasses.

use serde::{Deserialize, Serialize};

use super::{ClassName, Fault, Name, NodeSelector, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Class {
    pub name: ClassName,
    pub created: Timestamp,
    /// CEL expressions.
    pub selectors: Vec<Name>,
    pub config: Vec<Opaque>,
    pub extended_resource: Option<Name>,
    /// Kubernetes 1.31: where a classic claim of this class can be used.
    pub suitable_nodes: Option<NodeSelector>,
    /// Why the class cannot be used. A request that names it is then an error.
    pub fault: Option<Fault>,
}

/// Configuration that only the named driver understands.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Opaque {
    pub driver: Name,
    pub parameters: serde_json::Value,
}
