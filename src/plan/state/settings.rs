//! The flags of `claimant run` that bear on planning.

use std::time::Duration;

use crate::{allocator::Placement, ledger::Ledger, model::Requirement};

#[derive(Clone, Debug)]
pub struct Settings {
    pub placement: Placement,
    pub creation: Creation,
    /// Only pods on nodes that meet all of these are served.
    pub node_selector: Vec<Requirement>,
    /// Neither the guard nor the operator's word rules out a second allocator.
    pub dedicated_nodes_only: bool,
    pub give_up_after: Option<Duration>,
    /// How long a bind waits for drivers.
    pub binding_timeout: Duration,
}

impl Settings {
    /// Whether `--node-selector` takes in this node.
    pub(super) fn serves(&self, node: &str, ledger: &Ledger) -> bool {
        self.node_selector.is_empty()
            || ledger.node(node).is_some_and(|node| node.labels.satisfy(&self.node_selector))
    }
}

/// Who creates claims from templates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Creation {
    /// We do, where that cannot give a pod two claims.
    Auto,
    Always,
    Never,
}
