//! Puts a pod on a node in a copy of a snapshot, so that the next pod of its group sees it there.

use std::collections::BTreeSet;

use super::{Snapshot, device_load, evaluate::choices};
use crate::{
    allocator::Budget,
    fit::{Grant, Needs},
    ledger::Nodes,
    model::{ClassName, DeviceResult, NodeName, Resources},
};

pub(super) struct Trial {
    /// With the pod and its devices in it.
    pub snapshot: Snapshot,
    pub grants: Vec<Grant>,
    /// The classes through which the pod's requests are met.
    pub classes: BTreeSet<ClassName>,
}

impl Snapshot {
    pub(super) fn try_out(
        &self,
        needs: &Needs,
        node: &NodeName,
        zone: Option<i64>,
        binding: bool,
    ) -> Option<Trial> {
        let mut trial = Trial { snapshot: self.clone(), grants: Vec::new(), classes: BTreeSet::new() };
        let mut load = Resources::default();
        if let Some(view) = self.nodes.get(node)?.view() {
            trial.grants = self.fit(needs, view, zone, binding, Budget::FULL).ok()?;
            load = device_load::of(
                needs,
                view,
                trial.grants.iter().map(|grant| (&grant.claim, &grant.allocation)),
            );
            trial.classes = choices(needs, view, &trial.grants).1;
        }
        trial.snapshot.take_devices(&trial.grants);
        trial.snapshot.change(node, |info| info.add_pod(&needs.pod, load));
        Some(trial)
    }

    /// Counts fresh grants in the view of every node that their pools reach.
    fn take_devices(&mut self, grants: &[Grant]) {
        let fresh = || grants.iter().filter(|grant| grant.fresh);
        let pools: BTreeSet<_> =
            fresh().flat_map(|grant| grant.allocation.occupying()).map(DeviceResult::pool_id).collect();
        let mut reached = Nodes::default();
        pools.iter().for_each(|pool| reached.merge(self.ledger().nodes_reached_by(pool)));
        let names = if reached.all { self.nodes.keys().cloned().collect() } else { reached.named };
        for name in &names {
            self.change(name, |info| {
                let Some(mut view) = info.view().cloned() else { return };
                view.forget(|used| fresh().any(|grant| grant.claim == used.holder));
                fresh().for_each(|grant| view.assume(&grant.claim, &grant.allocation));
                info.set_view(Some(view));
            });
        }
    }
}
