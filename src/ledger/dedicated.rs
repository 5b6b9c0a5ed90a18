//! Keeps away from other allocators where there is no guard.
//!
//! A node is *dedicated* if `--node-selector` takes it in and its taint keeps kube-scheduler off it.
//! A pool is safe to allocate from only if every node that it reaches is dedicated.

use std::collections::BTreeSet;

use super::{Ledger, Nodes, Pool, multimap::put};
use crate::model::{Node, NodeName, PoolId, Requirement};

impl Ledger {
    /// Offers only the pools of dedicated nodes from now on.
    pub fn keep_to_dedicated_nodes(&mut self, selector: Vec<Requirement>) {
        self.dedicated = Some(selector);
        let pools: Vec<_> = self.pools().map(|view| view.pool.id.clone()).collect();
        pools.iter().for_each(|id| self.check_dedication(id));
    }

    fn is_dedicated(&self, node: &Node) -> bool {
        node.has_serve_taint && self.dedicated.as_ref().is_some_and(|selector| node.labels.satisfy(selector))
    }

    /// A node that is named but does not exist counts, since it may register at any moment.
    fn other_node_of(&self, pool: &Pool) -> Option<NodeName> {
        let Nodes { all, named } = self.nodes_reached_by(&pool.id);
        let everywhere = self.nodes().take_while(|_| all).map(|node| node.name.clone());
        named
            .into_iter()
            .chain(everywhere)
            .find(|name| self.node(name).is_none_or(|node| !self.is_dedicated(node)))
    }

    /// Works out again whether the pool reaches a node that is not dedicated.
    pub(super) fn check_dedication(&mut self, id: &PoolId) {
        let Some(pool) = self.pool(id).filter(|_| self.dedicated.is_some()).cloned() else {
            self.shared_pools.remove(id);
            return;
        };
        let other = self.other_node_of(&pool);
        if put(&mut self.shared_pools, id, other.clone()) != other {
            self.note_changed_nodes(self.nodes_reached_by(id));
        }
    }

    /// Checks the pools for which a change to this node can make a difference. `before` reached it.
    pub(super) fn check_dedication_around(&mut self, name: &NodeName, before: Vec<PoolId>) {
        let is_dedicated = self.node(name).is_some_and(|node| self.is_dedicated(node));
        let is_concerned =
            |id: &PoolId| self.shared_pools.get(id).map_or(!is_dedicated, |other| other == name);
        let now = self.inventory.pools_of(name).map(|pool| pool.id.clone());
        let concerned: BTreeSet<_> = before.into_iter().chain(now).filter(is_concerned).collect();
        concerned.iter().for_each(|id| self.check_dedication(id));
    }
}
