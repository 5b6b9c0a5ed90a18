//! Places several pods together, each seeing the load and the devices of the others.
//!
//! The search is depth-first, best node first, and bounded: it tries every placement of a small
//! group on a small cluster, and is close to greedy for a large one.

use std::collections::BTreeSet;

use super::{
    Candidate, Fleet, Query, Ranking, Refusal, Subject,
    load::{self, ClassUse, Share},
    stock::Stock,
    trial::Trial,
};
use crate::{ledger::NodeView, model::*, selector::Sieve};

/// Verdicts on nodes that a search may spend beyond one pass over the group.
const SPARE_VERDICTS: usize = 40_000;
/// How often a pod that found no node is moved to the front for a new search.
const REORDERINGS: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct GroupPlacement {
    /// A node for each pod, in the order given.
    pub nodes: Vec<Candidate>,
    /// The load score over all these nodes and pods, from 0 to 100.
    pub score: f64,
}

impl GroupPlacement {
    fn merit(&self) -> f64 {
        let count = self.nodes.len().max(1) as f64;
        let preference: u32 = self.nodes.iter().map(|fit| fit.preference).sum();
        let topology: f64 = self.nodes.iter().map(|fit| fit.topology / count).sum();
        load::rounded(self.score + topology) - 201.0 * f64::from(preference)
    }
}

/// Where the search got furthest: the pod that then found no node, and why.
#[derive(Clone, Debug, PartialEq)]
pub struct Unplaced {
    pub pod: usize,
    pub ranking: Ranking,
}

struct Placed {
    pod: usize,
    fit: Candidate,
    trial: Trial,
}

struct Search<'a> {
    fleet: &'a mut Fleet,
    pods: &'a [Subject],
    query: Query<'a>,
    order: Vec<usize>,
    steps: usize,
    placed: Vec<Placed>,
    best: Option<GroupPlacement>,
    /// With the number of pods that were placed before it.
    stuck: Option<(usize, Unplaced)>,
}

impl Fleet {
    /// Holds nothing: the fleet is as before afterwards. The pods' names must differ.
    pub fn place_group(&mut self, pods: &[Subject], query: Query) -> Result<GroupPlacement, Unplaced> {
        let spare = (SPARE_VERDICTS / query.nodes.map_or(self.sites.len(), <[_]>::len).max(1)).clamp(4, 512);
        self.without(pods.iter().map(|pod| &pod.workload.key), |fleet| {
            let order = (0..pods.len()).collect();
            let mut search =
                Search { fleet, pods, query, order, steps: 0, placed: Vec::new(), best: None, stuck: None };
            let mut first_failure = None;
            for _ in 0..=REORDERINGS {
                search.steps = pods.len() + spare;
                search.descend();
                if let Some(best) = search.best.take() {
                    return Ok(best);
                }
                let Some((depth, unplaced)) = search.stuck.take() else { break };
                first_failure.get_or_insert(unplaced);
                if depth == 0 {
                    break;
                }
                search.order[..=depth].rotate_right(1);
            }
            Err(first_failure.unwrap_or(Unplaced { pod: 0, ranking: Ranking::default() }))
        })
    }

    /// [`Self::zone`] for each pod of a group whose nodes are chosen, each seeing those before it.
    pub fn zones(&mut self, pods: &[(Subject, NodeName)]) -> Vec<Result<Option<i64>, Refusal>> {
        self.without(pods.iter().map(|(pod, _)| &pod.workload.key), |fleet| {
            let (mut trials, mut zones) = (Vec::<Trial>::new(), Vec::new());
            for (subject, node) in pods {
                let mut subject = subject.clone();
                trials.iter().for_each(|earlier| subject.needs.assume(&earlier.grants));
                let zone = fleet.zone_unseated(&subject, node);
                if pods.len() > 1 && fleet.sites.get(node).is_some_and(|site| site.topology.is_some()) {
                    trials.extend(fleet.try_out(&subject, node, zone.clone().unwrap_or_default(), true));
                }
                zones.push(zone);
            }
            trials.into_iter().rev().for_each(|trial| fleet.take_back(trial));
            zones
        })
    }
}

impl Search<'_> {
    fn descend(&mut self) {
        let depth = self.placed.len();
        let Some(&pod) = self.order.get(depth) else { return self.record() };
        let mut subject = self.pods[pod].clone();
        self.placed.iter().for_each(|earlier| subject.needs.assume(&earlier.trial.grants));
        let mut ranking = self.fleet.rank_unseated(&subject, self.query);
        if ranking.fits.is_empty() && self.stuck.as_ref().is_none_or(|(furthest, _)| depth > *furthest) {
            self.fleet.diagnose(&subject, self.query, &mut ranking);
            self.stuck = Some((depth, Unplaced { pod, ranking }));
            return;
        }
        for fit in promising(ranking, self.steps) {
            if self.steps == 0 {
                return;
            }
            self.steps -= 1;
            if let Some(trial) = self.fleet.try_out(&subject, &fit.node, fit.zone, self.query.binding) {
                self.placed.push(Placed { pod, fit, trial });
                self.descend();
                self.placed.pop().into_iter().for_each(|last| self.fleet.take_back(last.trial));
            }
        }
    }

    fn record(&mut self) {
        let mut placed: Vec<_> = self.placed.iter().collect();
        placed.sort_by_key(|placed| placed.pod);
        let nodes = placed.iter().map(|placed| placed.fit.clone()).collect();
        let placement = GroupPlacement { nodes, score: self.score() };
        if self.best.as_ref().is_none_or(|best| placement.merit() > best.merit()) {
            self.best = Some(placement);
        }
    }

    /// The pods are seated, so there is nothing to add to any node.
    fn score(&self) -> f64 {
        let Fleet { sites, classes, selectors, config, .. } = &*self.fleet;
        let (nothing, mut asked) = (Resources::default(), Resources::default());
        self.pods.iter().for_each(|pod| asked.add(&pod.workload.footprint.requests));
        let names: BTreeSet<_> = self.placed.iter().flat_map(|placed| &placed.trial.classes).collect();
        let sieves: Vec<_> =
            names.into_iter().map(|name| (name, Sieve::new(classes.get(name), &[], selectors))).collect();
        let usage = |view: Option<&NodeView>| -> Vec<_> {
            let of = |(class, sieve): &(&ClassName, Sieve)| {
                let stock = view.map(|view| Stock::of(view, sieve)).unwrap_or_default();
                ClassUse { class: (*class).clone(), stock, added: 0.0, asked: true, touched: true }
            };
            sieves.iter().map(of).collect()
        };
        let nodes: BTreeSet<_> = self.placed.iter().map(|placed| &placed.fit.node).collect();
        let used: Vec<_> = nodes
            .into_iter()
            .filter_map(|node| sites.get(node))
            .map(|site| (site, usage(site.view())))
            .collect();
        let shares: Vec<_> =
            used.iter().map(|(site, classes)| Share { site, requests: &nothing, classes }).collect();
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
