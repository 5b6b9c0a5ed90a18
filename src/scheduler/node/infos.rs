//! Every node of a snapshot, kept so that the nodes which differ between two snapshots are quickly found.

use std::sync::Arc;

use derive_more::Deref;
use imbl::{OrdMap, OrdSet, ordmap::DiffItem};

use super::{Generation, NodeInfo};
use crate::model::NodeName;

/// It reads as a map by name. A clone takes constant time.
#[derive(Clone, Debug, Default, Deref)]
pub(crate) struct NodeInfos {
    #[deref]
    by_name: OrdMap<NodeName, Arc<NodeInfo>>,
    revisions: Revisions,
    with_anti_affinity: OrdSet<NodeName>,
}

/// Tells one state of the nodes from another, without keeping either in memory. A node's revision changes with anything
/// about it or its pods, and so more often than its own generation.
#[derive(Clone, Debug, Default)]
pub(crate) struct Revisions(OrdMap<NodeName, Generation>);

impl NodeInfos {
    /// Adds the node, or replaces the one of its name.
    pub fn insert(&mut self, name: NodeName, info: Arc<NodeInfo>) {
        self.note_change(&name, info.has_pods_with_anti_affinity());
        self.by_name.insert(name, info);
    }

    pub fn remove(&mut self, name: &NodeName) -> Option<Arc<NodeInfo>> {
        self.revisions.0.remove(name);
        self.with_anti_affinity.remove(name);
        self.by_name.remove(name)
    }

    /// Changes the node, if it exists.
    pub fn change(&mut self, name: &NodeName, change: impl FnOnce(&mut Arc<NodeInfo>)) {
        let Some(info) = self.by_name.get_mut(name) else { return };
        change(info);
        let has_anti_affinity = info.has_pods_with_anti_affinity();
        self.note_change(name, has_anti_affinity);
    }

    fn note_change(&mut self, name: &NodeName, has_anti_affinity: bool) {
        self.revisions.0.insert(name.clone(), Generation::next());
        if has_anti_affinity {
            self.with_anti_affinity.insert(name.clone());
        } else if self.with_anti_affinity.contains(name) {
            self.with_anti_affinity.remove(name);
        }
    }

    /// For a new mix. It changes no node's revision.
    pub fn forget_stocks(&mut self) {
        for name in self.revisions.0.keys() {
            self.by_name.get_mut(name).into_iter().for_each(|info| Arc::make_mut(info).forget_stock());
        }
    }

    /// The nodes that have a pod with a required anti-affinity.
    pub fn with_anti_affinity(&self) -> impl Iterator<Item = &Arc<NodeInfo>> {
        self.with_anti_affinity.iter().filter_map(|name| self.by_name.get(name))
    }

    /// Visits each node that is not as it was `seen`, which is None if it is gone, and brings `seen` up to date. The cost
    /// is in those nodes.
    pub fn for_each_changed<'a>(
        &'a self,
        seen: &mut Revisions,
        mut visit: impl FnMut(&NodeName, Option<&'a NodeInfo>),
    ) {
        for difference in seen.0.diff(&self.revisions.0) {
            let (DiffItem::Add(name, _)
            | DiffItem::Remove(name, _)
            | DiffItem::Update { new: (name, _), .. }) = difference;
            visit(name, self.by_name.get(name).map(Arc::as_ref));
        }
        *seen = self.revisions.clone();
    }
}
