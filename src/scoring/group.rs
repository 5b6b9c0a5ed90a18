//! Places several pods together, each seeing the load and the devices of the others.
//!
//! The search is depth-first, best node first, and bounded: it tries every placement of a small
//! group on a small cluster, and is close to greedy for a large one.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Candidate, Query, Ranking, Refusal, Scorer, Snapshot,
    class_usage::ClassUsage,
    load::{self, ClassWithPod, NodeWithPod},
    query::rounded,
    trial::Trial,
};
use crate::{
    fit::{Grant, Needs},
    ledger::NodeView,
    model::{ClassName, NodeName, Resources},
    selector::SelectorSet,
};

/// Verdicts on nodes that a search may spend beyond one pass over the group.
const SPARE_VERDICTS: usize = 40_000;
/// How often a pod that found no node is moved to the front for a new search.
const REORDERINGS: usize = 3;

#[derive(Clone, Debug)]
pub struct GroupPlacement {
    /// A node for each pod, in the order given.
    pub nodes: Vec<Candidate>,
    /// Each pod's devices there.
    pub grants: Vec<Vec<Grant>>,
    /// The load score over all these nodes and pods, from 0 to 100.
    pub score: f64,
}

impl GroupPlacement {
    fn merit(&self) -> f64 {
        let count = self.nodes.len().max(1) as f64;
        let penalty: f64 = self.nodes.iter().map(Candidate::penalty).sum();
        let topology: f64 = self.nodes.iter().map(|fit| fit.topology / count).sum();
        rounded(self.score + topology) - penalty
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Unplaced {
    /// Where the search got furthest: the pod that then found no node, and why.
    NoNode {
        pod: usize,
        ranking: Ranking,
    },
    Stopped,
}

struct Placed {
    pod: usize,
    fit: Candidate,
    trial: Trial,
}

/// A pod that found no node, in the state in which it was tried.
struct DeadEnd {
    /// How many pods were placed before it.
    depth: usize,
    pod: usize,
    needs: Needs,
    snapshot: Snapshot,
}

struct Search<'a> {
    /// Without any of the pods.
    start: Snapshot,
    pods: &'a [Needs],
    query: Query<'a>,
    order: Vec<usize>,
    steps: usize,
    placed: Vec<Placed>,
    best: Option<GroupPlacement>,
    deepest_dead_end: Option<DeadEnd>,
}

impl Snapshot {
    /// The pods' names must differ.
    pub fn place_group(&self, pods: &[Needs], query: Query) -> Result<GroupPlacement, Unplaced> {
        // A caller's list may be long and full of names that we do not know, and each step goes through it.
        let known = |names: &[NodeName]| {
            BTreeSet::from_iter(names)
                .into_iter()
                .filter(|name| self.nodes.contains_key(*name))
                .cloned()
                .collect()
        };
        let names: Option<Vec<_>> = query.nodes.map(known);
        let spare = (SPARE_VERDICTS / names.as_ref().map_or(self.nodes.len(), Vec::len).max(1)).clamp(4, 512);
        let mut start = self.without(pods);
        // Verdicts on states that never existed are of use to nobody else.
        start.cache = Arc::default();
        let mut search = Search {
            start,
            pods,
            query: Query { nodes: names.as_deref(), ..query },
            order: (0..pods.len()).collect(),
            steps: 0,
            placed: Vec::new(),
            best: None,
            deepest_dead_end: None,
        };
        let mut first_dead_end = None;
        for _ in 0..=REORDERINGS {
            search.steps = pods.len() + spare;
            search.descend();
            if let Some(best) = search.best.take() {
                return Ok(best);
            }
            let Some(dead_end) = search.deepest_dead_end.take() else { break };
            let depth = dead_end.depth;
            first_dead_end.get_or_insert(dead_end);
            if depth == 0 {
                break;
            }
            search.order[..=depth].rotate_right(1);
        }
        let DeadEnd { pod, needs, snapshot, .. } =
            first_dead_end.filter(|_| !query.is_stopped()).ok_or(Unplaced::Stopped)?;
        let mut ranking = snapshot.rank_absent(&needs, query);
        snapshot.diagnose(&needs, query, &mut ranking);
        Err(Unplaced::NoNode { pod, ranking })
    }

    /// [`Self::zone`] for each pod of a group whose nodes are chosen, each seeing those before it.
    pub fn zones(&self, pods: &[(Needs, NodeName)]) -> Vec<Result<Option<i64>, Refusal>> {
        let mut snapshot = self.without(pods.iter().map(|(needs, _)| needs));
        let mut grants = Vec::new();
        let mut zones = Vec::new();
        for (needs, node) in pods {
            let mut needs = needs.clone();
            needs.assume(&grants);
            let zone = snapshot.zone_absent(&needs, node);
            if pods.len() > 1
                && self.ledger().topology(node).is_some()
                && let Some(trial) = snapshot.try_out(&needs, node, zone.clone().unwrap_or_default(), true)
            {
                snapshot = trial.snapshot;
                grants.extend(trial.grants);
            }
            zones.push(zone);
        }
        zones
    }
}

impl Search<'_> {
    /// With the pods that are placed so far.
    fn snapshot(&self) -> &Snapshot {
        self.placed.last().map_or(&self.start, |last| &last.trial.snapshot)
    }

    fn descend(&mut self) {
        let depth = self.placed.len();
        let Some(&pod) = self.order.get(depth) else { return self.record() };
        let mut needs = self.pods[pod].clone();
        self.placed.iter().for_each(|earlier| needs.assume(&earlier.trial.grants));
        let ranking = self.snapshot().rank_absent(&needs, self.query);
        if ranking.fits.is_empty() && self.deepest_dead_end.as_ref().is_none_or(|known| depth > known.depth) {
            self.deepest_dead_end = Some(DeadEnd { depth, pod, needs, snapshot: self.snapshot().clone() });
            return;
        }
        for fit in promising(ranking, self.steps) {
            if self.steps == 0 || self.query.is_stopped() {
                return;
            }
            self.steps -= 1;
            if let Some(trial) = self.snapshot().try_out(&needs, &fit.node, fit.zone, self.query.binding) {
                self.placed.push(Placed { pod, fit, trial });
                self.descend();
                self.placed.pop();
            }
        }
    }

    fn record(&mut self) {
        let mut placed: Vec<_> = self.placed.iter().collect();
        placed.sort_by_key(|placed| placed.pod);
        let nodes = placed.iter().map(|placed| placed.fit.clone()).collect();
        let grants = placed.iter().map(|placed| placed.trial.grants.clone()).collect();
        let placement = GroupPlacement { nodes, grants, score: self.score() };
        if self.best.as_ref().is_none_or(|best| placement.merit() > best.merit()) {
            self.best = Some(placement);
        }
    }

    /// The pods count as load already, so there is nothing to add to any node.
    fn score(&self) -> f64 {
        let Scorer { config, selectors, .. } = self.start.scorer();
        let classes = self.start.ledger().classes();
        let nothing = Resources::default();
        let mut asked = Resources::default();
        self.pods.iter().for_each(|pod| asked.add(&pod.pod.requirements().requests));
        let names: BTreeSet<_> = self.placed.iter().flat_map(|placed| &placed.trial.classes).collect();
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
        let nodes: BTreeSet<_> = self.placed.iter().map(|placed| &placed.fit.node).collect();
        let used: Vec<_> = nodes
            .into_iter()
            .filter_map(|node| self.snapshot().nodes.get(node))
            .map(|info| (&**info, usage(info.view())))
            .collect();
        let shares: Vec<_> =
            used.iter().map(|(info, classes)| NodeWithPod { info, requests: &nothing, classes }).collect();
        load::score(config, &shares, &asked)
    }
}

/// The candidates in the order in which to try them: one of each merit, then the rest, since nodes
/// that score alike mostly are alike.
fn promising(ranking: Ranking, most: usize) -> Vec<Candidate> {
    let mut last = None;
    let (mut first, rest): (Vec<_>, Vec<_>) =
        ranking.fits.into_iter().partition(|fit| last.replace(fit.merit()) != Some(fit.merit()));
    first.extend(rest);
    first.truncate(most);
    first.shrink_to_fit();
    first
}
