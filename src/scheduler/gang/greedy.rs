//! Places one pod after the other, each on the node that is best for it then. That settles most groups.

use std::{borrow::Cow, collections::HashMap, sync::Arc};

use super::{
    kinds::{KindId, PodKind},
    node_queue::NodeQueue,
    search::{GangSearch, NodeId},
    sequence::FILTER_STEPS,
};
use crate::{
    allocator::Exhausted,
    claims::{Need, Needs},
    scheduler::{Candidate, Evaluator, Filters, Generation, NodeInfo, PreferenceScorer, Trial},
};

/// How often the kind that found no node is moved to the front for another pass.
const REORDERINGS: usize = 3;

/// A pass, as far as it came.
pub(super) struct Pass<'a> {
    pub trial: Trial<'a>,
    /// The pod that found no node, with its kind.
    pub stuck: Option<(KindId, usize)>,
}

/// For each topology spread, the count of the emptiest domain that the node's is compared with.
fn minimums(filters: &Filters, info: &NodeInfo) -> Vec<Option<u32>> {
    filters.spread().iter().map(|counts| counts.minimum(counts.rule.domain(&info.node)?)).collect()
}

impl<'a> GangSearch<'a> {
    /// None if some pod finds no node in any of the orders that are tried. The group may still fit.
    pub fn greedy(&self, nodes: &[NodeId]) -> Result<Option<Trial<'a>>, Exhausted> {
        let mut order: Vec<_> = (0..self.kinds.len()).collect();
        for _ in 0..=REORDERINGS {
            let Pass { trial, stuck } = self.pass(nodes, &order, None)?;
            let Some((kind, _)) = stuck else { return Ok(Some(trial)) };
            match order.iter().position(|other| *other == kind) {
                Some(at @ 1..) => order[..=at].rotate_right(1),
                _ => break,
            }
        }
        Ok(None)
    }

    /// The very first pod goes to `start`, if one is given.
    pub fn pass(
        &self,
        nodes: &[NodeId],
        order: &[KindId],
        mut start: Option<NodeId>,
    ) -> Result<Pass<'a>, Exhausted> {
        let mut trial = Trial::new(self.snapshot);
        for &kind in order {
            if let Some(pod) = self.place_kind(&mut trial, nodes, kind, start.take())? {
                return Ok(Pass { trial, stuck: Some((kind, pod)) });
            }
        }
        Ok(Pass { trial, stuck: None })
    }

    /// Gives the pod that found no node.
    fn place_kind(
        &self,
        trial: &mut Trial,
        nodes: &[NodeId],
        kind: KindId,
        start: Option<NodeId>,
    ) -> Result<Option<usize>, Exhausted> {
        self.spend(nodes.len() as u64)?;
        let (used, unused): (Vec<_>, Vec<_>) = nodes
            .iter()
            .filter_map(|node| Some((self.fit(*node, kind)?.rank, *node)))
            .partition(|(_, node)| trial.has_pods_on(&self.node(*node).name));
        let mut queue = NodeQueue::new(unused.into_iter().chain(start.map(|node| (i64::MAX, node))));
        // Verdicts, each for one state of its node.
        let mut judged = HashMap::<NodeId, (Generation, Candidate)>::new();
        let mut changed: Vec<_> = used.into_iter().map(|(_, node)| node).collect();
        let (mut cluster_wide, mut preferences) = self.view_of(trial, kind);
        let mut estimator = self.estimator(kind);
        for &pod in &self.kinds[kind].members {
            let needs = self.needs_within(trial, pod, nodes, kind);
            let mut evaluator = Evaluator::new(self.snapshot, &needs, self.query, false);
            let mut judge = |estimator: &mut Option<Evaluator>, trial: &Trial, node, info: &NodeInfo| {
                let estimator = estimator.as_mut().filter(|_| matches!(needs, Cow::Borrowed(_)));
                match estimator.and_then(|estimator| Some((estimator, self.estimated_node(trial, node)?))) {
                    Some((estimator, info)) => self.judge(estimator, kind, &info),
                    None => self.judge(&mut evaluator, kind, info),
                }
            };
            for node in changed.drain(..) {
                let Some(info) = trial.node(&self.node(node).name) else { continue };
                if let Some(candidate) = judge(&mut estimator, trial, node, &info)? {
                    queue.push(candidate.rank(), node);
                    judged.insert(node, (info.generation, candidate));
                }
            }
            while changed.is_empty() {
                let passes = |node: NodeId| cluster_wide.check(&needs.pod, self.nodes[node].info).is_ok();
                let liking = preferences.as_ref().map(|scorer| move |node| scorer.liking(self.node(node)));
                let Some(node) = queue.pop(passes, liking) else { return Ok(Some(pod)) };
                let Some(info) = trial.node(&self.node(node).name) else { continue };
                let candidate = match judged.remove(&node) {
                    Some((generation, candidate)) if generation == info.generation => Some(candidate),
                    _ => judge(&mut estimator, trial, node, &info)?,
                };
                let Some(candidate) = candidate else { continue };
                if self.place_one(trial, pod, &needs, candidate)? {
                    let before = minimums(&cluster_wide, &info);
                    cluster_wide.add_pod(&needs.pod, &needs.pod, &info.node, self.snapshot.ledger());
                    if minimums(&cluster_wide, &info) != before {
                        self.spend(FILTER_STEPS * queue.take_back() as u64)?;
                    }
                    preferences.iter_mut().for_each(|scorer| scorer.add_pod(&needs.pod, &info.node));
                    changed.push(node);
                } else {
                    // A pool has run out, which exact verdicts show once for all its nodes.
                    estimator = None;
                }
            }
        }
        Ok(None)
    }

    /// Each pod that takes from a pool that spans nodes outdates every verdict on those nodes. So nodes are
    /// ranked as if such pools were untouched, and placing the pod shows whether it has its devices. That
    /// will not do for a pod with alternatives, whose rank depends on which one it gets.
    fn estimator(&self, kind: KindId) -> Option<Evaluator<'a>> {
        let needs = self.kinds[kind].needs;
        let mut requests = needs.distinct().filter_map(Need::valid_spec).flat_map(|spec| &spec.requests);
        (!self.sums.pools.is_empty() && requests.all(|request| request.alternatives.len() == 1))
            .then(|| Evaluator::new(self.snapshot, needs, self.query, false))
    }

    /// None where the verdict also settles a zone, a reserve or the CPU that devices take.
    fn estimated_node(&self, trial: &Trial, node: NodeId) -> Option<Arc<NodeInfo>> {
        trial.node_with_untouched_pools(&self.node(node).name).filter(|_| !self.depends_on_order(node))
    }

    /// The kind's cluster-wide filters and its preferences, with the trial's pods taken in.
    fn view_of(&self, trial: &Trial, kind: KindId) -> (Filters, Option<PreferenceScorer<'a>>) {
        let PodKind { needs, cluster_wide, preferences, .. } = &self.kinds[kind];
        let mut filters = cluster_wide.clone();
        let mut scorer = preferences.clone();
        for placed in trial.placed.iter().take_while(|_| self.has_terms || preferences.is_some()) {
            let Some(info) = self.snapshot.nodes.get(&placed.candidate.node) else { continue };
            let other = &self.pods[placed.pod].pod;
            filters.add_pod(&needs.pod, other, &info.node, self.snapshot.ledger());
            scorer.iter_mut().for_each(|scorer| scorer.add_pod(other, &info.node));
        }
        (filters, scorer)
    }

    /// Where the others that share a claim will go is not known yet, so it must reach all that they could go to.
    fn needs_within(&self, trial: &Trial, pod: usize, nodes: &[NodeId], kind: KindId) -> Cow<'a, Needs> {
        let mut needs = trial.needs(&self.pods[pod]);
        let shared = self.restriction.as_ref().and_then(|only| only.claim.as_ref());
        let is_open = |need: &Need| Some(&need.key) == shared && need.allocation().is_none();
        if needs.entries.iter().any(is_open) {
            let reached = nodes.iter().filter(|node| self.fit(**node, kind).is_some());
            let also_on: Arc<[_]> = reached.map(|node| self.node(*node).clone()).collect();
            needs
                .to_mut()
                .entries
                .iter_mut()
                .filter(|need| is_open(need))
                .for_each(|need| need.also_on = also_on.clone());
        }
        needs
    }
}
