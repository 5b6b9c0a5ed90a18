//! Puts a pod on a node for a moment, so that the next pod of its group sees it there.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Checks, Fleet, Subject,
    assess::{Assessor, choices},
};
use crate::{allocator::Budget, ledger::NodeView, model::*, plan::Grant};

/// Trials are taken back in reverse order.
pub(super) struct Trial {
    pod: PodKey,
    node: NodeName,
    pub grants: Vec<Grant>,
    /// The classes through which the pod's requests are met.
    pub classes: BTreeSet<ClassName>,
    /// The views that the pod's devices changed, as they were.
    replaced: Vec<(NodeName, Option<NodeView>)>,
}

impl Fleet {
    pub(super) fn try_out(
        &mut self,
        subject: &Subject,
        node: &NodeName,
        zone: Option<i64>,
        binding: bool,
    ) -> Option<Trial> {
        let (mut grants, mut classes) = Default::default();
        if let Some(view) = self.sites.get(node)?.view() {
            grants =
                Assessor::new(self, subject, Checks::Ours, binding).fit(view, zone, Budget::FULL).ok()?;
            classes = choices(subject, view, &grants).1;
        }
        let replaced = self.take_devices(&grants, node);
        self.seat(&subject.workload, node, zone);
        Some(Trial { pod: subject.workload.key.clone(), node: node.clone(), grants, classes, replaced })
    }

    pub(super) fn take_back(&mut self, trial: Trial) {
        self.change(&trial.node, |site| site.unseat(&trial.pod));
        for (node, view) in trial.replaced {
            self.change(&node, |site| site.set_view(view));
        }
    }

    /// Counts fresh grants in the view of every node that sees their pools.
    fn take_devices(&mut self, grants: &[Grant], node: &NodeName) -> Vec<(NodeName, Option<NodeView>)> {
        let fresh: Vec<_> = grants.iter().filter(|grant| grant.fresh).collect();
        let pools: BTreeSet<_> =
            fresh.iter().flat_map(|g| g.allocation.occupying()).map(DeviceResult::pool_id).collect();
        let mut seen =
            self.sites.get(node).and_then(|site| site.view()).into_iter().flat_map(|view| &view.pools);
        let is_local = |slice: &Arc<Slice>| matches!(&slice.reach, Reach::Node(name) if name == node);
        let local = seen.all(|view| !pools.contains(&view.pool.id) || view.pool.slices.iter().all(is_local));
        let reached = if local {
            self.sites.range::<NodeName, _>(node..=node)
        } else {
            self.sites.range::<NodeName, _>(..)
        };
        let affected = |view: &&NodeView| view.pools.iter().any(|view| pools.contains(&view.pool.id));
        let views: Vec<_> = reached.filter_map(|(_, site)| site.view().filter(affected).cloned()).collect();
        let replace = |mut view: NodeView| {
            view.forget(|u| fresh.iter().any(|grant| grant.claim == u.holder));
            fresh.iter().for_each(|grant| view.assume(&grant.claim, &grant.allocation));
            let name = view.node.name.clone();
            let old = self.change(&name, |site| site.set_view(Some(view)));
            (name, old)
        };
        views.into_iter().map(replace).collect()
    }
}
