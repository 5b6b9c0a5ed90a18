//! Keeps nodes in classes that look alike to a pod, at a cost that follows what has changed.

use std::collections::BTreeSet;

use crate::{
    model::{Name, NodeName},
    scheduler::{NodeInfo, NodeInfos, Partition, Revisions, digest},
};

/// Nodes of one class get the same verdict from pods that differ only in how much they ask for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeClass {
    /// A digest of the devices that are left. A pod that lacks devices passes over all classes that have it.
    pub devices: u64,
    pub free_cpu: u64,
    /// A digest of all else that a verdict depends on.
    pub rest: u64,
}

/// The classes for one way of looking at nodes. A node that its filters refuse is in none.
#[derive(Debug, Default)]
pub(crate) struct NodeClasses {
    /// Sorting the nodes costs more than to rank them once, so that waits for the second pod.
    pub was_asked_for: bool,
    seen: Revisions,
    nodes: Partition<NodeClass, NodeName>,
    /// For groups with a required topology: the nodes of each domain, and the domains by the classes of their nodes.
    domains: Partition<Name, NodeName>,
    alike_domains: Partition<u64, Name>,
}

impl NodeClasses {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Sorts anew the nodes that have changed.
    pub fn update(
        &mut self,
        nodes: &NodeInfos,
        label: Option<&Name>,
        mut class_of: impl FnMut(&NodeInfo) -> Option<NodeClass>,
    ) {
        let mut changed = BTreeSet::new();
        nodes.for_each_changed(&mut self.seen, |name, info| {
            let class = info.and_then(&mut class_of);
            self.nodes.set(name, class);
            let domain = class.and(info).and_then(|info| info.node.labels.get(label?));
            changed.extend(self.domains.set(name, domain.cloned()));
            changed.extend(domain.cloned());
        });
        for domain in changed {
            let add = |sum: u64, node| sum.wrapping_add(digest(self.nodes.class_of(node)));
            self.alike_domains.set(&domain, self.domains.get(&domain).map(|nodes| nodes.iter().fold(0, add)));
        }
    }

    /// The first `count` nodes of each class that has the CPU, and whose devices `may_suffice`.
    pub fn first_nodes(
        &self,
        count: usize,
        cpu: u64,
        mut may_suffice: impl FnMut(&NodeName) -> bool,
    ) -> Vec<NodeName> {
        let mut names = Vec::new();
        let mut next = self.nodes.first_key_value();
        while let Some((&NodeClass { devices, .. }, nodes)) = next {
            if nodes.first().is_some_and(&mut may_suffice) {
                let roomy = self.nodes.range(NodeClass { devices, free_cpu: cpu, rest: 0 }..);
                let classes = roomy.take_while(|(class, _)| class.devices == devices);
                names.extend(classes.flat_map(|(_, nodes)| nodes.iter().take(count)).cloned());
            }
            let following =
                devices.checked_add(1).map(|devices| NodeClass { devices, ..NodeClass::default() });
            next = following.and_then(|following| self.nodes.range(following..).next());
        }
        names
    }

    pub fn nodes_of_first_domains(&self) -> Vec<NodeName> {
        let firsts = self.alike_domains.values().filter_map(BTreeSet::first);
        firsts.filter_map(|domain| self.domains.get(domain)).flatten().cloned().collect()
    }
}
