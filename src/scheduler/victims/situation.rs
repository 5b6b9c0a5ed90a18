//! The preemptors in a cluster that some pods have left, and whether they fit there.

use std::sync::Arc;

use super::{leaving::remove_pods, rules::Nodes, steps::Steps};
use crate::{
    claims::{Needs, SpanningClaims, Supply, Verdict},
    ledger::{Binding, Ledger},
    model::{NodeName, Pod},
    scheduler::{
        Candidates, Obstacle, Placed, PlacementRequest, Query, Ranking, Refusal, RefusalReason, Snapshot,
        Target, has_room_on,
    },
};

#[derive(Clone)]
pub(super) struct Situation {
    pub snapshot: Snapshot,
    pub pods: Vec<Needs>,
    pub knows_every_pod: bool,
}

impl Situation {
    pub fn ledger(&self) -> &Ledger {
        self.snapshot.ledger()
    }

    /// In a later state of the ledger, in which a claim that the pods share with others may have been released.
    pub fn with_ledger(&self, ledger: Ledger) -> Self {
        let mut pods = self.pods.clone();
        for need in pods.iter_mut().flat_map(|needs| &mut needs.entries).filter(|need| need.claim().is_some())
        {
            if let Some((old, new)) = self.ledger().claim(&need.key).zip(ledger.claim(&need.key))
                && !Arc::ptr_eq(old, new)
            {
                need.supply = Supply::Claim(new.clone());
                need.lost.take_if(|_| new.allocation.is_none());
            }
        }
        Self { snapshot: self.snapshot.imagining(ledger), pods, ..*self }
    }

    pub fn without(&self, gone: &[Arc<Pod>]) -> Self {
        let mut ledger = self.ledger().clone();
        remove_pods(&mut ledger, gone, self.knows_every_pod);
        self.with_ledger(ledger)
    }

    /// The test that every set of victims must pass.
    pub fn fits_without(&self, gone: &[Arc<Pod>], nodes: Nodes, steps: &Steps) -> bool {
        let after = self.without(gone);
        let changed = after.ledger().changed_since(self.ledger().cursor());
        let all = self.ledger().node_count();
        let updated = if changed.all { all } else { changed.named.len() };
        steps.spend(
            100 * self.pods.len() + 20 * gone.len() + 10 * updated + nodes.names().map_or(all, <[_]>::len),
        );
        let result = after.place(nodes);
        if result.as_ref().is_err_and(|obstacle| obstacle.summary().reason.verdict() == Verdict::Undecided) {
            steps.note_undecided(false);
        }
        result.is_ok()
    }

    pub fn place(&self, nodes: Nodes) -> Result<Placed, Obstacle> {
        let snapshot = &self.snapshot;
        match nodes {
            Nodes::Best(query) => PlacementRequest {
                pods: &self.pods,
                nodes: Candidates::Best { snapshot, query: Query { tries_tainted_nodes: false, ..query } },
            }
            .solve()
            .placed(),
            Nodes::Given(names) => self.place_on(names),
        }
    }

    fn place_on(&self, names: &[NodeName]) -> Result<Placed, Obstacle> {
        let refused = |name: &NodeName, refusal: Refusal| {
            Obstacle::NoNode(Ranking { fits: Vec::new(), refused: vec![(name.clone(), refusal)] })
        };
        let placements = || self.pods.iter().zip(names);
        let unbound: Vec<_> = placements()
            .filter(|(needs, _)| needs.pod.node.is_none())
            .map(|(needs, name)| (needs.clone(), name.clone()))
            .collect();
        let mut with_all = self.ledger().clone();
        for (needs, name) in &unbound {
            with_all.assume_bound(Binding { pod: needs.pod.clone(), node: name.clone() });
        }
        let mut zones = self.snapshot.zones(&unbound).into_iter();
        let mut targets = Vec::new();
        for (needs, name) in placements() {
            let node =
                self.ledger().node(name).ok_or_else(|| refused(name, RefusalReason::NO_SUCH_NODE.into()))?;
            let mut zone = None;
            if needs.pod.node.is_none() {
                let room = if node.implied { Ok(()) } else { has_room_on(node, &needs.pod, &with_all) };
                zone =
                    room.and(zones.next().unwrap_or(Ok(None))).map_err(|refusal| refused(name, refusal))?;
            }
            targets.push(Target { view: self.ledger().view(node), zone });
        }
        let mut pods = self.pods.clone();
        if pods.len() > 1 {
            let spanning =
                SpanningClaims::among(self.pods.iter().zip(targets.iter().map(|target| &target.view.node)));
            pods.iter_mut().for_each(|needs| spanning.confine(needs));
        }
        let options = self.snapshot.options(!unbound.is_empty());
        let nodes =
            Candidates::Given { targets: &targets, options, selectors: &self.snapshot.scorer().selectors };
        PlacementRequest { pods: &pods, nodes }.solve().placed()
    }
}
