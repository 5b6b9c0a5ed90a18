//! Turns a trial that has every pod into the answer.

use std::collections::BTreeSet;

use super::search::GangSearch;
use crate::{
    claims::Grant,
    ledger::NodeView,
    model::{ClassName, Name, Resources},
    scheduler::{
        Assignment, Candidate, ClassUsage, ClassWithPod, NodeWithPod, Placed, PlacedPod, Ranking, Trial,
        rank_of, rounded, score::load,
    },
    selector::SelectorSet,
};

/// A placement that can still be compared with others.
#[derive(Clone, Debug)]
pub(super) struct GroupPlacement {
    /// A node for each pod, in the order given.
    pub nodes: Vec<Candidate>,
    /// Each pod's devices there.
    pub grants: Vec<Vec<Grant>>,
    /// See [`Placed::order`].
    order: Vec<usize>,
    /// The load score over all these nodes and pods, from 0 to 100.
    pub score: f64,
}

impl GroupPlacement {
    /// On the scale of [`Candidate::rank`].
    pub(super) fn rank(&self) -> i64 {
        let count = self.nodes.len().max(1) as f64;
        let penalty: f64 = self.nodes.iter().map(Candidate::penalty).sum();
        let topology: f64 = self.nodes.iter().map(|fit| fit.topology / count).sum();
        rank_of(rounded(self.score + topology) - penalty)
    }
}

impl From<GroupPlacement> for Placed {
    fn from(GroupPlacement { nodes, grants, order, score }: GroupPlacement) -> Self {
        let assignment = |(fit, grants): (Candidate, _)| Assignment {
            node: fit.node.clone(),
            zone: fit.zone,
            grants,
            ranking: Ranking { fits: vec![fit], refused: Vec::new() },
        };
        Self { pods: nodes.into_iter().zip(grants).map(assignment).collect(), order, score: Some(score) }
    }
}

impl GangSearch<'_> {
    /// The trial must have its pods in a valid order. `levels` are the labels by which pods with neighbouring ranks are kept together.
    pub(super) fn placement(&self, trial: &Trial, levels: &[Name]) -> GroupPlacement {
        let mut placed: Vec<_> = trial.placed.iter().map(|placed| PlacedPod::clone(placed)).collect();
        if self.pods.windows(2).any(|pair| pair[0].pod.scheduling().rank() != pair[1].pod.scheduling().rank())
        {
            let receivers = self.receivers(trial, levels);
            placed = placed.iter().map(|placed| self.handed_over(placed, receivers[placed.pod])).collect();
        }
        let order = placed.iter().map(|placed| placed.pod).collect();
        placed.sort_by_key(|placed| placed.pod);
        // A shared claim is new for whichever of its pods comes first in the request.
        let mut fresh: BTreeSet<_> = placed
            .iter()
            .flat_map(|placed| &placed.grants)
            .filter(|grant| grant.fresh)
            .map(|grant| grant.claim.clone())
            .collect();
        placed
            .iter_mut()
            .flat_map(|placed| &mut placed.grants)
            .for_each(|grant| grant.fresh = fresh.remove(&grant.claim));
        let (nodes, grants) = placed.into_iter().map(|placed| (placed.candidate, placed.grants)).unzip();
        GroupPlacement { nodes, grants, order, score: self.score(trial) }
    }

    /// The same place and devices for another pod of the kind, under the names of its own claims.
    fn handed_over(&self, placed: &PlacedPod, pod: usize) -> PlacedPod {
        let claims =
            |pod: usize| self.pods[pod].distinct().map(|need| &need.key).chain(&self.pods[pod].extended_key);
        let renamed = |grant: &Grant| {
            let claim = claims(placed.pod).zip(claims(pod)).find(|(old, _)| **old == grant.claim);
            Grant { claim: claim.map_or(&grant.claim, |(_, new)| new).clone(), ..grant.clone() }
        };
        PlacedPod { pod, grants: placed.grants.iter().map(renamed).collect(), ..placed.clone() }
    }

    /// The pods count as load already, so there is nothing to add to any node.
    fn score(&self, trial: &Trial) -> f64 {
        let config = &self.snapshot.scorer().config;
        if config.uses_mix() {
            return rounded(
                trial.placed.iter().map(|placed| placed.candidate.load).sum::<f64>()
                    / trial.placed.len().max(1) as f64,
            );
        }
        let nothing = Resources::default();
        let mut asked = Resources::default();
        self.pods.iter().for_each(|pod| asked.add(&pod.pod.requirements().requests));
        let names: BTreeSet<_> = trial.placed.iter().flat_map(|placed| &placed.classes).collect();
        let selector_sets: Vec<_> =
            names.into_iter().map(|name| (name, self.snapshot.selector_set(name, &[]))).collect();
        let usage = |view: Option<&NodeView>| -> Vec<_> {
            let of = |(class, selector_set): &(&ClassName, SelectorSet)| {
                let usage = view.map(|view| ClassUsage::of(view, selector_set)).unwrap_or_default();
                ClassWithPod { class: (*class).clone(), usage, added: 0.0, asked: true, touched: true }
            };
            selector_sets.iter().map(of).collect()
        };
        let nodes: BTreeSet<_> = trial.placed.iter().map(|placed| &placed.candidate.node).collect();
        let used: Vec<_> = nodes
            .into_iter()
            .filter_map(|node| trial.node(node))
            .map(|info| (usage(info.view()), info))
            .collect();
        let shares: Vec<_> =
            used.iter().map(|(classes, info)| NodeWithPod { info, requests: &nothing, classes }).collect();
        load::score(config, &shares, &asked)
    }
}
