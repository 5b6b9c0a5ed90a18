//! Finds out whether a group that does not fit would fit but for some nodes' taints or cordons.

use std::collections::BTreeSet;

use super::search::{GangSearch, NodeId};
use crate::scheduler::{GroupRules, Query, TolerantJudge, taints_and_cordon};

impl GangSearch<'_> {
    /// A sentence that names such a node.
    ///
    /// The tainted nodes are added in a fixed order, and the one with which the group first fits is named. So the group
    /// does need that node, and the sentence does not change with the scores.
    pub(super) fn tainted_node_in_the_way(&self, rules: &GroupRules) -> Option<String> {
        let tainted = self.tainted_nodes_of_use();
        if tainted.is_empty() || !self.fits_with(&tainted, rules) {
            return None;
        }
        let earlier: Vec<_> = (0..tainted.len() - 1).collect();
        let last = earlier.partition_point(|last| !self.fits_with(&tainted[..=*last], rules));
        let node = self.node(tainted[last]);
        let domain = rules.topology.required.as_ref().and_then(|label| node.labels.get(label));
        let place = domain.map(|domain| format!(" in {domain}")).unwrap_or_default();
        let suffices = last == 0 || self.fits_with(&tainted[last..=last], rules);
        let others = if suffices { "" } else { ", and the taints or cordons of other nodes" };
        let obstacle = taints_and_cordon(node, self.kinds.iter().map(|kind| kind.needs));
        Some(format!("It would fit{place} but for {obstacle}{others}."))
    }

    /// The nodes that a kind would fit but for their taints or cordon: by name, with those that are down at the end.
    fn tainted_nodes_of_use(&self) -> Vec<NodeId> {
        let mut found = BTreeSet::new();
        for kind in &self.kinds {
            let is_kept_off = |node| {
                kind.local
                    .check(&kind.needs.pod, node)
                    .is_err_and(|refusal| refusal.reason.is_taint_or_cordon())
            };
            let mut judge = TolerantJudge::new(self.snapshot, kind.needs, self.query);
            for (id, entry) in self.nodes.iter().enumerate() {
                if is_kept_off(entry.info) && judge.fits(entry.info) {
                    found.insert((entry.info.node.is_down(), id));
                }
            }
        }
        found.into_iter().map(|(_, id)| id).collect()
    }

    /// Whether a quick search places the group once these nodes have no taints or cordon.
    fn fits_with(&self, untainted: &[NodeId], rules: &GroupRules) -> bool {
        let name = |id: NodeId| &self.node(id).name;
        let snapshot = self.snapshot.without_taints_on(untainted.iter().copied().map(name));
        let of_use = (0..self.nodes.len()).filter(|id| !self.nodes[*id].fits.is_empty());
        let ids: BTreeSet<_> = of_use.chain(untainted.iter().copied()).collect();
        let names: Vec<_> = ids.into_iter().map(name).cloned().collect();
        // Any placement will do, however close.
        let mut rules = rules.clone();
        rules.topology.preferred.clear();
        snapshot
            .closest_placement(self.pods, &rules, Query { quick: true, ..self.query.among(&names) })
            .is_some()
    }
}
