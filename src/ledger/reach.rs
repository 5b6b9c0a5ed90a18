//! Which pools reach which nodes, in both directions.
//!
//! A node selector is matched against the nodes once, however many pools have it, and again only for a
//! node that changes. So a change to a pool costs what its own nodes cost, whatever the cluster's size.

use std::{collections::BTreeSet, sync::Arc};

use imbl::{OrdMap, OrdSet};

use super::{MultiMap, Nodes, Pool};
use crate::model::{Node, NodeName, NodeSelector, PoolId, Reach};

/// The pools by the node or selector that they name, and the nodes that each selector matches.
#[derive(Clone, Debug, Default)]
pub(super) struct ReachIndex {
    pools_by_node: MultiMap<NodeName, PoolId>,
    pools_by_selector: MultiMap<Arc<NodeSelector>, PoolId>,
    pools_on_all_nodes: OrdSet<PoolId>,
    /// Has exactly the selectors that some pool has.
    nodes_by_selector: OrdMap<Arc<NodeSelector>, OrdSet<NodeName>>,
    selectors_by_node: MultiMap<NodeName, Arc<NodeSelector>>,
}

/// Each distinct reach of the pool's slices and devices.
fn reaches(pool: Option<&Pool>) -> BTreeSet<&Reach> {
    pool.iter().flat_map(|pool| &pool.slices).flat_map(|slice| slice.reaches()).collect()
}

impl ReachIndex {
    /// Updates the index for a pool that is new, changed or gone.
    pub fn set_pool(
        &mut self,
        id: &PoolId,
        old: Option<&Pool>,
        new: Option<&Pool>,
        nodes: &OrdMap<NodeName, Arc<Node>>,
    ) {
        let old = reaches(old);
        let new = reaches(new);
        old.difference(&new).for_each(|reach| self.remove(id, reach));
        new.difference(&old).for_each(|reach| self.add(id, reach, nodes));
    }

    fn add(&mut self, pool: &PoolId, reach: &Reach, nodes: &OrdMap<NodeName, Arc<Node>>) {
        match reach {
            Reach::Node(node) => self.pools_by_node.insert(node.clone(), pool),
            Reach::AllNodes => drop(self.pools_on_all_nodes.insert(pool.clone())),
            Reach::Selector(selector) => {
                let selector = Arc::new(selector.clone());
                if !self.nodes_by_selector.contains_key(&selector) {
                    let matching = nodes.values().filter(|node| selector.matches(node));
                    let names: OrdSet<NodeName> = matching.map(|node| node.name.clone()).collect();
                    names.iter().for_each(|name| self.selectors_by_node.insert(name.clone(), &selector));
                    self.nodes_by_selector.insert(selector.clone(), names);
                }
                self.pools_by_selector.insert(selector, pool);
            }
            Reach::Nowhere | Reach::PerDevice => {}
        }
    }

    fn remove(&mut self, pool: &PoolId, reach: &Reach) {
        match reach {
            Reach::Node(node) => self.pools_by_node.remove(node.clone(), pool),
            Reach::AllNodes => drop(self.pools_on_all_nodes.remove(pool)),
            Reach::Selector(selector) => {
                let selector = Arc::new(selector.clone());
                self.pools_by_selector.remove(selector.clone(), pool);
                if self.pools_by_selector.get(&selector).next().is_none() {
                    for name in self.nodes_by_selector.remove(&selector).unwrap_or_default() {
                        self.selectors_by_node.remove(name, &selector);
                    }
                }
            }
            Reach::Nowhere | Reach::PerDevice => {}
        }
    }

    /// Updates the index for a node that is new, changed or gone.
    pub fn set_node(&mut self, name: &NodeName, node: Option<&Node>) {
        let before: BTreeSet<_> = self.selectors_by_node.get(name).cloned().collect();
        let matches = |selector: &&Arc<NodeSelector>| node.is_some_and(|node| selector.matches(node));
        let after: BTreeSet<_> = self.nodes_by_selector.keys().filter(matches).cloned().collect();
        for selector in before.symmetric_difference(&after) {
            let Some(names) = self.nodes_by_selector.get_mut(selector) else { continue };
            if after.contains(selector) {
                names.insert(name.clone());
                self.selectors_by_node.insert(name.clone(), selector);
            } else {
                names.remove(name);
                self.selectors_by_node.remove(name.clone(), selector);
            }
        }
    }

    /// The nodes that the pool reaches. A node that it names counts, whether or not it exists.
    pub fn nodes_of(&self, pool: Option<&Pool>) -> Nodes {
        let mut nodes = Nodes::default();
        for reach in reaches(pool) {
            match reach {
                Reach::Node(node) => nodes.named.extend([node.clone()]),
                Reach::AllNodes => nodes.all = true,
                Reach::Selector(selector) => {
                    nodes.named.extend(self.nodes_by_selector.get(selector).into_iter().flatten().cloned())
                }
                Reach::Nowhere | Reach::PerDevice => {}
            }
        }
        nodes
    }

    /// The pools that reach the node.
    pub fn pools_of(&self, node: &NodeName) -> BTreeSet<&PoolId> {
        let selected =
            self.selectors_by_node.get(node).flat_map(|selector| self.pools_by_selector.get(selector));
        self.pools_by_node.get(node).chain(selected).chain(&self.pools_on_all_nodes).collect()
    }
}
