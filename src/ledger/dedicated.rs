//! Keeps away from other allocators where there is no guard.
//!
//! A node is *dedicated* if `--node-selector` takes it in and its taint keeps kube-scheduler off it.
//! A pool is safe to allocate from only if every node that it reaches is dedicated.

use std::sync::Arc;

use super::{Ledger, Nodes, Pool};
use crate::model::{Node, NodeName, PoolId, Requirement};

impl Ledger {
    /// A ledger that offers only the pools of dedicated nodes.
    pub fn for_dedicated_nodes(selector: Vec<Requirement>) -> Self {
        Self { dedicated: Some(selector), ..Self::default() }
    }

    fn is_dedicated(&self, node: &Node) -> bool {
        let selects = |selector: &Vec<Requirement>| selector.iter().all(|r| r.matches(&node.labels));
        node.has_serve_taint && self.dedicated.as_ref().is_some_and(selects)
    }

    /// A node that is named but does not exist counts, since it may register at any moment.
    fn other_node_of(&self, pool: &Pool) -> Option<NodeName> {
        let Nodes { all, named } = Nodes::reached_by(pool);
        let by_name =
            named.into_iter().find(|name| self.node(name).is_none_or(|node| !self.is_dedicated(node)));
        let is_other = |node: &&Arc<Node>| !self.is_dedicated(node) && pool.is_visible_from(node);
        by_name.or_else(|| self.nodes().take_while(|_| all).find(is_other).map(|node| node.name.clone()))
    }

    /// Works out again whether the pool reaches a node that is not dedicated.
    pub(super) fn check_dedication(&mut self, id: &PoolId) {
        let Some(pool) = self.pool(id).filter(|_| self.dedicated.is_some()).cloned() else {
            self.shared_pools.remove(id);
            return;
        };
        let other = self.other_node_of(&pool);
        let before = match &other {
            Some(node) => self.shared_pools.insert(id.clone(), node.clone()),
            None => self.shared_pools.remove(id),
        };
        if before != other {
            let nodes = Nodes::reached_by(&pool);
            self.accounts.journal.note_nodes(&nodes);
            self.effects.helped.merge(nodes);
        }
    }

    /// Checks the pools for which a change to this node can make a difference.
    pub(super) fn check_dedication_around(&mut self, name: &NodeName) {
        if self.dedicated.is_none() {
            return;
        }
        let is_concerned = |pool: &&Arc<Pool>| match (self.shared_pools.get(&pool.id), self.node(name)) {
            (Some(other), _) => other == name,
            (None, Some(node)) => !self.is_dedicated(node) && pool.is_visible_from(node),
            (None, None) => Nodes::reached_by(pool).named.contains(name),
        };
        let concerned: Vec<_> =
            self.inventory.around(name).filter(is_concerned).map(|p| p.id.clone()).collect();
        concerned.iter().for_each(|id| self.check_dedication(id));
    }
}
