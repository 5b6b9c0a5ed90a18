//! Slices, grouped into pools.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use imbl::OrdMap;

use super::{MultiMap, Nodes, Pool, reach::ReachIndex};
use crate::model::{Moment, Name, Node, NodeName, PoolId, Slice};

/// How long we remember what a pool had. A driver republishes within seconds.
const REMEMBER_FOR: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Default)]
pub(super) struct Inventory {
    pub slices: OrdMap<Name, Arc<Slice>>,
    pub pools: OrdMap<PoolId, Arc<Pool>>,
    /// Of pools that are missing or incomplete now.
    pub last_complete: Arc<BTreeMap<PoolId, LastComplete>>,
    pub reach: ReachIndex,
    by_pool: MultiMap<PoolId, Name>,
}

#[derive(Clone, Debug)]
pub(super) struct LastComplete {
    pub pool: Arc<Pool>,
    /// Set when time next passes, since changes come without a clock.
    until: Option<Moment>,
}

impl Inventory {
    /// Stores or removes a slice. Returns the pools that it is or was in.
    pub fn set_slice(&mut self, name: &Name, slice: Option<Slice>) -> BTreeSet<PoolId> {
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
        pools
    }

    /// Builds the pool anew from its slices. Returns the nodes that it reaches or reached.
    pub fn rebuild(&mut self, id: &PoolId, nodes: &OrdMap<NodeName, Arc<Node>>) -> Nodes {
        let slices: Vec<_> = self.by_pool.get(id).filter_map(|name| self.slices.get(name)).collect();
        let new = (!slices.is_empty()).then(|| Arc::new(Pool::new(id.clone(), slices.into_iter())));
        let old = match &new {
            Some(pool) => self.pools.insert(id.clone(), pool.clone()),
            None => self.pools.remove(id),
        };
        let mut reached = self.reach.nodes_of(old.as_deref());
        self.reach.set_pool(id, old.as_deref(), new.as_deref(), nodes);
        reached.merge(self.reach.nodes_of(new.as_deref()));
        if new.is_some_and(|pool| pool.is_complete()) {
            Arc::make_mut(&mut self.last_complete).remove(id);
        } else if let Some(pool) = old.filter(|pool| pool.is_complete()) {
            Arc::make_mut(&mut self.last_complete).insert(id.clone(), LastComplete { pool, until: None });
        }
        reached
    }

    pub fn forget_old_pools(&mut self, now: Moment) {
        Arc::make_mut(&mut self.last_complete)
            .retain(|_, last| now < *last.until.get_or_insert(now + REMEMBER_FOR));
    }

    /// The pools that reach the node, in order of driver and name.
    pub fn pools_of(&self, node: &NodeName) -> impl Iterator<Item = &Arc<Pool>> {
        self.reach.pools_of(node).into_iter().filter_map(|id| self.pools.get(id))
    }
}
