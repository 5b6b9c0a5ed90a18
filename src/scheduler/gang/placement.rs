//! Turns a trial that has every pod into the answer.

use std::{cmp::Reverse, collections::BTreeSet};

use super::{domains::path, search::GangSearch};
use crate::{
    claims::Grant,
    ledger::NodeView,
    model::{ClassName, Name, Resources},
    scheduler::{
        Assignment, Candidate, ClassUsage, ClassWithPod, NodeWithPod, Placed, PlacedPod, Ranking, Scorer,
        Trial, rank_of, rounded, score::load,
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
    /// The trial must have its pods in a valid order. `levels` are the labels by which pods with neighbouring indexes are kept together.
    pub(super) fn placement(&self, trial: &Trial, levels: &[Name]) -> GroupPlacement {
        let mut placed: Vec<_> = trial.placed.iter().map(|placed| PlacedPod::clone(placed)).collect();
        if self.pods.iter().any(|needs| needs.pod.scheduling().index.is_some()) {
            let receivers = self.in_order_of_index(trial, levels);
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

    /// Deals each kind's places out anew: domain by domain and node by node, to its pods by rising index. Gives, for each pod,
    /// the pod that gets its place.
    fn in_order_of_index(&self, trial: &Trial, levels: &[Name]) -> Vec<usize> {
        let mut placed: Vec<_> = trial.placed.iter().collect();
        placed.sort_by_key(|placed| placed.pod);
        let index = |pod: &usize| self.pods[*pod].pod.scheduling().index;
        let address = |pod: usize| {
            let name = &placed[pod].candidate.node;
            (self.snapshot.nodes.get(name).map(|info| path(&info.node, levels)).unwrap_or_default(), name)
        };
        // A leader has no other place to take, so the order starts where it is.
        let alone = self.kinds.iter().filter(|kind| kind.count() == 1).map(|kind| kind.members[0]);
        let leader = alone.filter(|pod| index(pod).is_some()).min_by_key(index).map(address);
        let order = |pod: &usize| {
            let (path, node) = address(*pod);
            let shared = leader.as_ref().map_or(0, |(start, first)| {
                path.iter().zip(start).take_while(|(a, b)| a == b).count() + usize::from(node == *first)
            });
            (Reverse(shared), path, node)
        };
        let mut receivers = vec![0; placed.len()];
        for kind in &self.kinds {
            let mut places = kind.members.clone();
            places.sort_by_cached_key(order);
            let mut pods = kind.members.clone();
            pods.sort_by_key(index);
            places.into_iter().zip(pods).for_each(|(from, to)| receivers[from] = to);
        }
        receivers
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
        let Scorer { config, selectors, .. } = self.snapshot.scorer();
        if config.uses_mix() {
            return rounded(
                trial.placed.iter().map(|placed| placed.candidate.load).sum::<f64>()
                    / trial.placed.len().max(1) as f64,
            );
        }
        let classes = self.snapshot.ledger().classes();
        let nothing = Resources::default();
        let mut asked = Resources::default();
        self.pods.iter().for_each(|pod| asked.add(&pod.pod.requirements().requests));
        let names: BTreeSet<_> = trial.placed.iter().flat_map(|placed| &placed.classes).collect();
        let selector_sets: Vec<_> = names
            .into_iter()
            .map(|name| (name, SelectorSet::new(classes.get(name), &[], selectors)))
            .collect();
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
