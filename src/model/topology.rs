//! NodeResourceTopology: what each NUMA zone of a node has left.

use super::{Fault, NodeName, Resources};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    pub node: NodeName,
    pub layout: Result<Layout, Fault>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The topology manager's policy is `single-numa-node`: the kubelet rejects what no zone holds.
    pub single_zone: bool,
    /// The topology manager aligns whole pods, not each container.
    pub pod_scope: bool,
    /// `topologyManagerMaxNUMANodes`, at least one.
    pub max_zones: u32,
    /// By id, and at most [`Self::MAX_ZONES`].
    pub zones: Vec<Zone>,
}

impl Layout {
    /// A set of zones fits in the bits of one word.
    pub const MAX_ZONES: usize = 64;
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Zone {
    pub id: i64,
    pub available: Resources,
    /// The distance to each zone, by its id.
    pub costs: Vec<(i64, u32)>,
}
