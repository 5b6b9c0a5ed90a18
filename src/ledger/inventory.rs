//! Slices, grouped into pools and indexed by the nodes that they reach.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{MultiMap, Pool};
use crate::model::{Name, Node, NodeName, PoolId, Reach, Slice};

#[derive(Debug, Default)]
pub(super) struct Inventory {
    pub slices: BTreeMap<Name, Arc<Slice>>,
    pub pools: BTreeMap<PoolId, Arc<Pool>>,
    by_pool: MultiMap<PoolId, Name>,
    by_node: MultiMap<NodeName, PoolId>,
    /// Pools that reach nodes by selector, or reach all.
    roaming: BTreeSet<PoolId>,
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
            nodes.merge(self.unindex(id));
            nodes.merge(self.index(id));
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

    /// In order of driver and name.
    pub fn visible_from(&self, node: &Node) -> Vec<&Arc<Pool>> {
        let ids = self.by_node.get(&node.name).chain(&self.roaming);
        let mut pools: Vec<_> =
            ids.filter_map(|id| self.pools.get(id)).filter(|p| p.is_visible_from(node)).collect();
        pools.sort_by_key(|pool| &pool.id);
        pools.dedup_by_key(|pool| &pool.id);
        pools
    }
}
