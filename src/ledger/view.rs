//! A snapshot of everything that one node can allocate from.

use std::{collections::BTreeMap, sync::Arc};

use super::{AwaitedClaim, Defect, Pool, PoolUsage, Standing, Use};
use crate::model::{Allocation, ClaimKey, Class, ClassName, Name, Node, NodeName, PoolId, TaintRule};

/// The DeviceClasses, by name.
pub type Classes = BTreeMap<ClassName, Arc<Class>>;
/// The DeviceTaintRules, by name.
pub type TaintRules = BTreeMap<Name, TaintRule>;

/// One node's pools and their uses. It is cheap to take and to clone, and later changes to the ledger do not affect it.
#[derive(Clone, Debug, Default)]
pub struct NodeView {
    pub node: Arc<Node>,
    /// There is no guard, and nothing keeps kube-scheduler off the node.
    pub lacks_serve_taint: bool,
    /// The pools that are visible from the node, by driver and name.
    pub pools: Vec<PoolView>,
    /// The claims that are to come. No use shows them until [`crate::claims::with_awaited_claims`] chooses their devices.
    pub awaited: Vec<AwaitedClaim>,
    pub classes: Arc<Classes>,
    pub taint_rules: Arc<TaintRules>,
}

/// One pool and its uses.
#[derive(Clone, Debug)]
pub struct PoolView {
    pub pool: Arc<Pool>,
    pub usage: Arc<PoolUsage>,
    /// Where there is no guard: a node from which another allocator could take the same devices.
    pub shared_with: Option<NodeName>,
}

impl PoolView {
    /// Why the pool supplies nothing to this node, if so.
    pub fn defect(&self, node: &Node) -> Option<Defect> {
        self.pool
            .defect(node)
            .or_else(|| self.usage.unknown_field().cloned().map(Defect::UnknownField))
            .or_else(|| self.shared_with.clone().map(Defect::Shared))
    }
}

impl NodeView {
    /// The pool, if it reaches the node.
    pub fn pool(&self, id: &PoolId) -> Option<&PoolView> {
        self.pools.iter().find(|view| view.pool.id == *id)
    }

    /// The uses of all the node's pools.
    pub fn uses(&self) -> impl Iterator<Item = &Use> {
        self.pools.iter().flat_map(|view| view.usage.all())
    }

    /// Counts an allocation that exists only in this view, such as an earlier pod's of a group.
    pub fn assume(&mut self, holder: &ClaimKey, allocation: &Allocation) {
        for result in allocation.occupying() {
            if let Some(view) = self.pools.iter_mut().find(|view| view.pool.id == result.pool_id()) {
                let added = Use::new(holder, Standing::Earmarked, result);
                Arc::make_mut(&mut view.usage).add(&result.device, added);
            }
        }
    }

    /// Drops the uses that `forget` picks, in this view only.
    pub fn forget(&mut self, forget: impl Fn(&Use) -> bool) {
        for view in &mut self.pools {
            if view.usage.all().any(&forget) {
                Arc::make_mut(&mut view.usage).retain(|u| !forget(u));
            }
        }
    }
}
