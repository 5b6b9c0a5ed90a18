//! Slices, grouped into pools.
//!
//! A driver that restarts withdraws its slices for a moment. So a pool's last complete form is remembered for ten minutes,
//! and only then do its devices count as gone.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use imbl::OrdMap;

use super::{MultiMap, Nodes, Pool, multimap::put, reach::ReachIndex, usage::PoolUsage};
use crate::model::{Moment, Name, Node, NodeName, PoolId, Slice};

/// How long we remember what a pool had. A driver republishes within seconds.
const REMEMBER_FOR: Duration = Duration::from_secs(600);

/// Every slice and pool, and what is remembered of pools that are missing.
#[derive(Clone, Debug, Default)]
pub(super) struct Inventory {
    pub slices: OrdMap<Name, Arc<Slice>>,
    pub pools: OrdMap<PoolId, Arc<Pool>>,
    /// Of pools that are missing or incomplete now.
    pub last_complete: Arc<BTreeMap<PoolId, LastComplete>>,
    /// Pools that have no slice at all, though devices of theirs are in use.
    missing: OrdMap<PoolId, Missing>,
    pub reach: ReachIndex,
    by_pool: MultiMap<PoolId, Name>,
}

/// A pool as it was when all its slices were last published.
#[derive(Clone, Debug)]
pub(super) struct LastComplete {
    pub pool: Arc<Pool>,
    /// Set when time next passes, since changes come without a clock.
    until: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Missing {
    /// Its driver may be restarting. The time is set as for [`LastComplete`].
    Until(Option<Moment>),
    ForGood,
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
    pub fn rebuild(&mut self, id: &PoolId, usage: &PoolUsage, nodes: &OrdMap<NodeName, Arc<Node>>) -> Nodes {
        let slices: Vec<_> = self.by_pool.get(id).filter_map(|name| self.slices.get(name)).collect();
        let last = self.last_complete.get(id).map(|last| &last.pool);
        let earlier: Vec<_> = self.pools.get(id).into_iter().chain(last).map(Arc::as_ref).collect();
        let new = (!slices.is_empty()).then(|| {
            let mut pool = Pool::new(id.clone(), slices.into_iter());
            pool.remember_lost(usage.iter().map(|(device, _)| device), &earlier);
            Arc::new(pool)
        });
        let old = put(&mut self.pools, id, new.clone());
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

    /// Starts or stops timing a pool that has devices in use but no slices.
    pub fn note_use(&mut self, id: &PoolId, is_in_use: bool) {
        if is_in_use && !self.pools.contains_key(id) {
            self.missing.entry(id.clone()).or_insert(Missing::Until(None));
        } else if self.missing.contains_key(id) {
            self.missing.remove(id);
        }
    }

    /// Whether the pool has been missing for too long to be coming back.
    pub fn is_withdrawn(&self, id: &PoolId) -> bool {
        self.missing.get(id) == Some(&Missing::ForGood)
    }

    /// Returns the pools that have now been missing for too long to be coming back.
    pub fn forget_old_pools(&mut self, now: Moment) -> Vec<PoolId> {
        Arc::make_mut(&mut self.last_complete)
            .retain(|_, last| now < *last.until.get_or_insert(now + REMEMBER_FOR));
        let mut withdrawn = Vec::new();
        for (id, missing) in self.missing.clone() {
            match missing {
                Missing::Until(None) => {
                    self.missing.insert(id, Missing::Until(Some(now + REMEMBER_FOR)));
                }
                Missing::Until(Some(until)) if until <= now => withdrawn.push(id),
                Missing::Until(Some(_)) | Missing::ForGood => {}
            }
        }
        self.missing.extend(withdrawn.iter().map(|id| (id.clone(), Missing::ForGood)));
        withdrawn
    }

    /// The pools that reach the node, in order of driver and name.
    pub fn pools_of(&self, node: &NodeName) -> impl Iterator<Item = &Arc<Pool>> {
        self.reach.pools_of(node).into_iter().filter_map(|id| self.pools.get(id))
    }
}
