//! Slices, grouped into pools and indexed by the nodes that they reach.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{Moment, MultiMap, Pool};
use crate::model::{Name, Node, NodeName, PoolId, Reach, Slice};

/// How long we remember what a pool had. A driver republishes within seconds.
const REMEMBER_FOR: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub(super) struct Inventory {
    pub slices: BTreeMap<Name, Arc<Slice>>,
    pub pools: BTreeMap<PoolId, Arc<Pool>>,
    /// Of pools that are missing or incomplete now.
    pub last_complete: BTreeMap<PoolId, LastComplete>,
    by_pool: MultiMap<PoolId, Name>,
    by_node: MultiMap<NodeName, PoolId>,
    /// Pools that reach nodes by selector, or reach all.
    roaming: BTreeSet<PoolId>,
}

#[derive(Debug)]
pub(super) struct LastComplete {
    pub pool: Arc<Pool>,
    /// Set when time next passes, since changes come without a clock.
    until: Option<Moment>,
}

/// The nodes that a change can help.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Nodes {
    pub all: bool,
    pub named: BTreeSet<NodeName>,
}

impl Nodes {
    pub fn is_empty(&self) -> bool {
        !self.all && self.named.is_empty()
    }

    pub fn merge(&mut self, other: Self) {
        self.all |= other.all;
        self.named.extend(other.named);
    }

    /// Errs on the wide side for a pool that reaches nodes by selector.
    pub(super) fn reached_by(pool: &Pool) -> Self {
        let mut nodes = Self::default();
        for reach in pool.slices.iter().flat_map(|slice| slice.reaches()) {
            match reach {
                Reach::Node(node) => nodes.named.extend([node.clone()]),
                Reach::Selector(_) | Reach::AllNodes => nodes.all = true,
                Reach::Nowhere | Reach::PerDevice => {}
            }
        }
        nodes
    }
}

impl Inventory {
    /// Stores or removes a slice. Returns the pools that changed, and the nodes they reach or reached.
    pub fn set(&mut self, name: &Name, slice: Option<Slice>) -> (BTreeSet<PoolId>, Nodes) {
        let mut pools = BTreeSet::new();
        if let Some(old) = self.slices.remove(name) {
            self.by_pool.remove(old.pool.clone(), name);
            pools.insert(old.pool.clone());
        }
        if let Some(slice) = slice {
            self.by_pool.insert(slice.pool.clone(), name);
            pools.insert(slice.pool.clone());
            self.slices.insert(name.clone(), Arc::new(slice));
        }
        let mut nodes = Nodes::default();
        for id in &pools {
            let before = self.pools.get(id).cloned();
            nodes.merge(self.unindex(id));
            nodes.merge(self.index(id));
            if self.pools.get(id).is_some_and(|pool| pool.is_complete()) {
                self.last_complete.remove(id);
            } else if let Some(pool) = before.filter(|pool| pool.is_complete()) {
                self.last_complete.insert(id.clone(), LastComplete { pool, until: None });
            }
        }
        (pools, nodes)
    }

    fn unindex(&mut self, id: &PoolId) -> Nodes {
        let nodes = self.pools.remove(id).map(|pool| Nodes::reached_by(&pool)).unwrap_or_default();
        self.roaming.remove(id);
        nodes.named.iter().for_each(|node| self.by_node.remove(node.clone(), id));
        nodes
    }

    fn index(&mut self, id: &PoolId) -> Nodes {
        let pool = Pool::new(id.clone(), self.by_pool.get(id).filter_map(|name| self.slices.get(name)));
        let nodes = Nodes::reached_by(&pool);
        if nodes.all {
            self.roaming.insert(id.clone());
        }
        nodes.named.iter().for_each(|node| self.by_node.insert(node.clone(), id));
        if !pool.slices.is_empty() {
            self.pools.insert(id.clone(), Arc::new(pool));
        }
        nodes
    }

    pub fn forget_old_pools(&mut self, now: Moment) {
        self.last_complete.retain(|_, last| now < *last.until.get_or_insert(now + REMEMBER_FOR));
    }

    /// The pools that name the node, and those that could reach it otherwise. One may come twice.
    pub fn around(&self, node: &NodeName) -> impl Iterator<Item = &Arc<Pool>> {
        self.by_node.get(node).chain(&self.roaming).filter_map(|id| self.pools.get(id))
    }

    /// In order of driver and name.
    pub fn visible_from(&self, node: &Node) -> Vec<&Arc<Pool>> {
        let mut pools: Vec<_> = self.around(&node.name).filter(|pool| pool.is_visible_from(node)).collect();
        pools.sort_by_key(|pool| &pool.id);
        pools.dedup_by_key(|pool| &pool.id);
        pools
    }
}
