//! What follows from changes to the ledger: who has to look again.

use std::collections::BTreeSet;

use super::Overdraft;
use crate::model::{ClaimKey, KueueKey, Moment, Name, NodeName, PodKey, PoolId, WorkloadKey};

/// Some nodes, or all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Nodes {
    pub all: bool,
    pub named: BTreeSet<NodeName>,
}

impl Nodes {
    /// Every node.
    pub const ALL: Self = Self { all: true, named: BTreeSet::new() };

    /// Whether it has no node.
    pub fn is_empty(&self) -> bool {
        !self.all && self.named.is_empty()
    }

    /// Adds the other's nodes.
    pub fn merge(&mut self, other: Self) {
        self.all |= other.all;
        self.named.extend(other.named);
    }
}

/// Whom the changes since the last [`super::Ledger::take_effects`] concern.
#[derive(Clone, Debug, Default)]
pub struct Effects {
    pub pods: BTreeSet<PodKey>,
    pub claims: BTreeSet<ClaimKey>,
    /// Gated pods whose volumes have changed, so that a node must be looked for again.
    pub gated_pods: BTreeSet<PodKey>,
    /// Nodes whose devices, or the rules for them, have changed. Any pod that waits there may fit now.
    pub changed_nodes: Nodes,
    /// Nodes that a pod has left, or that may suit a pod without a node better for another reason than their devices.
    pub vacated_nodes: Nodes,
    /// Pools in which something was freed. That helps only pods that can use the pool.
    pub freed_pools: BTreeSet<PoolId>,
    /// Pods that were assumed on a node, and have been bound or have lost that place.
    pub arrivals: Vec<PodKey>,
    /// A pod with a limit waits, or has changed while it waits.
    pub may_lend: bool,
    /// A saver has come or gone.
    pub savers_changed: bool,
    /// Those that have come, gone or changed.
    pub workloads: BTreeSet<WorkloadKey>,
    /// Kueue's objects that have changed, or whose pods have.
    pub kueue: BTreeSet<KueueKey>,
    /// Namespaces in which a quota on claims, or its use, has changed.
    pub changed_quotas: BTreeSet<Name>,
    /// Claims whose hold ended without its allocation, though the guard had admitted the write.
    pub unlanded: Vec<ClaimKey>,
    /// When each write was admitted that has now landed.
    pub landed: Vec<Moment>,
    /// Overlaps among stored allocations that were not there before.
    pub overlaps: Vec<Overdraft>,
}
