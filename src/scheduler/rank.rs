//! Ranks many nodes for one pod, and says why each of the others is refused.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    Candidate, Checks, Filter, Query, Refusal, RefusalReason, Snapshot,
    affinity::Neighbours,
    cache::{CacheKey, CachedVerdicts, plain_specs},
    evaluate::Evaluator,
    node_info::NodeInfo,
};
use crate::{
    allocator::{Budget, Options},
    claims::{self, Grant, Misfit, Needs, OwnClaims, Verdict},
    fragmentation::Waste,
    ledger::NodeView,
    model::{ClaimKey, NodeName, Reason},
};

/// Searches that get the full budget when a quick one has settled nothing.
const THOROUGH_SEARCHES: usize = 2;
/// Refused nodes that are diagnosed one by one. Later ones refer to an earlier node like them.
const OWN_DIAGNOSES: usize = 32;
const MAX_DIAGNOSES: usize = 96;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ranking {
    /// The best first, and by name among equals.
    pub fits: Vec<Candidate>,
    /// By name.
    pub refused: Vec<(NodeName, Refusal)>,
}

impl Ranking {
    fn counts(&self) -> BTreeMap<&'static str, usize> {
        let mut counts = BTreeMap::new();
        self.refused.iter().for_each(|(_, refusal)| *counts.entry(refusal.reason.as_str()).or_insert(0) += 1);
        counts
    }

    pub fn hide_holders(&mut self) {
        self.refused.iter_mut().for_each(|(_, refusal)| refusal.hide_holders());
    }

    /// The refused node that came closest to fitting.
    pub fn closest(&self) -> Option<&(NodeName, Refusal)> {
        let counts = self.counts();
        let telling = |(_, refusal): &&(NodeName, Refusal)| {
            let rank = match refusal.reason {
                RefusalReason::Devices(Verdict::Undecided, _) => 0,
                RefusalReason::Devices(Verdict::Error, _) => 1,
                RefusalReason::Devices(_, Reason::NoMatchingDevices | Reason::NodeNotFound) => 5,
                RefusalReason::Devices(..) => 2,
                // The pod does not want these nodes.
                RefusalReason::Filter(Filter::NodeSelectorMismatch | Filter::NodeAffinityMismatch) => 6,
                RefusalReason::Filter(Filter::NodeTainted | Filter::NodeUnschedulable) => 4,
                RefusalReason::Filter(_) => 3,
            };
            (rank, Reverse(counts[refusal.reason.as_str()]))
        };
        self.refused.iter().min_by_key(telling)
    }

    /// Why no node fits: a count by reason, a node that would but for its taints, and the refusal of the node that came closest.
    pub fn summary(&self) -> Refusal {
        let Some((node, closest)) = self.closest() else {
            return Refusal::new(RefusalReason::NO_SUCH_NODE, "There is no node to try.");
        };
        let counts: Vec<_> =
            self.counts().iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        let mut message = format!("No node fits ({}).", counts.join(", "));
        let tainted = self.refused.iter().find(|(_, refusal)| refusal.fits_otherwise);
        if let Some((_, refusal)) = tainted {
            message += &format!(" {}", refusal.message());
        }
        // Another node's taint is beside the point then.
        if tainted.is_none() || !closest.reason.is_taint_or_cordon() {
            message += &format!(" On {node}: {}", closest.message());
        }
        Refusal::new(closest.reason, message)
    }
}

impl Snapshot {
    /// Judges each node. A refusal for lack of devices says only that, until [`Self::diagnose`].
    pub fn rank(&self, needs: &Needs, query: Query) -> Ranking {
        self.without([needs]).rank_absent(needs, query)
    }

    /// [`Self::rank`], for a pod that is known not to count as load in this snapshot.
    pub(super) fn rank_absent(&self, needs: &Needs, query: Query) -> Ranking {
        let neighbours = (query.checks == Checks::All).then(|| Neighbours::of(&needs.pod, self));
        self.rank_among(needs, query, neighbours.as_ref())
    }

    pub(super) fn rank_among(&self, needs: &Needs, query: Query, neighbours: Option<&Neighbours>) -> Ranking {
        let Query { checks, binding, .. } = query;
        let requirements = needs.pod.requirements().clone();
        let key =
            plain_specs(needs, self.ledger()).map(|specs| CacheKey { requirements, specs, checks, binding });
        let mut evaluator = Evaluator::new(self, needs, query, key.is_some());
        let cached = key.map(|key| self.cache.of(key)).unwrap_or_default();
        let mut cached = cached.lock();

        let mut ranking = self.survey(query.nodes, &mut evaluator, neighbours, &mut cached);
        if ranking.fits.is_empty()
            && !query.quick
            && ranking.refused.iter().any(|(_, refusal)| refusal.reason == RefusalReason::UNDECIDED)
        {
            evaluator.thorough = THOROUGH_SEARCHES;
            ranking = self.survey(query.nodes, &mut evaluator, neighbours, &mut cached);
        }
        ranking.fits.sort_by_cached_key(|fit| Reverse(fit.rank()));
        ranking
    }

    fn survey(
        &self,
        nodes: Option<&[NodeName]>,
        evaluator: &mut Evaluator,
        neighbours: Option<&Neighbours>,
        cached: &mut CachedVerdicts,
    ) -> Ranking {
        let mut ranking = Ranking::default();
        let mut judge = |name: &NodeName, info: Option<&NodeInfo>| {
            let verdict = info.ok_or(RefusalReason::NO_SUCH_NODE.into()).and_then(|info| {
                let near = neighbours.map_or(Ok(()), |neighbours| neighbours.allow(&info.node.labels));
                near.and_then(|()| evaluator.verdict(name, info, cached))
            });
            match verdict {
                Ok(candidate) => ranking.fits.push(candidate),
                Err(refusal) => ranking.refused.push((name.clone(), refusal)),
            }
        };
        match nodes {
            None => self.nodes.iter().for_each(|(name, info)| judge(name, Some(info))),
            Some(names) => {
                let mut names: Vec<_> = names.iter().collect();
                names.sort_unstable();
                names.dedup();
                names.into_iter().for_each(|name| judge(name, self.nodes.get(name).map(Arc::as_ref)));
            }
        }
        ranking
    }

    /// Says which request fails on each node that lacks devices, and who has them. These messages
    /// name the pod's claims, so they are never cached.
    pub fn diagnose(&self, needs: &Needs, query: Query, ranking: &mut Ranking) {
        if ranking.refused.iter().any(|(_, refusal)| refusal.undiagnosed.is_some()) {
            let own = OwnClaims::with_groups(std::slice::from_ref(needs), self.ledger());
            self.diagnose_with(needs, &own, query, ranking);
        }
    }

    /// [`Self::diagnose`], for a pod that is placed with others.
    pub(super) fn diagnose_with(&self, needs: &Needs, own: &OwnClaims, query: Query, ranking: &mut Ranking) {
        let mut alike: HashMap<u64, Refusal> = HashMap::new();
        let mut searches = 0;
        for (node, refusal) in
            ranking.refused.iter_mut().filter(|(_, refusal)| refusal.reason != RefusalReason::UNDECIDED)
        {
            let Some(signature) = refusal.undiagnosed else { continue };
            if let Some(known) = alike.get(&signature).filter(|_| searches >= OWN_DIAGNOSES) {
                *refusal = known.clone();
            } else if let Some(view) = self
                .nodes
                .get(node)
                .and_then(|info| info.view())
                .filter(|_| searches < MAX_DIAGNOSES && !query.is_stopped())
            {
                searches += 1;
                let misfit = self.fit(needs, view, None, query.binding, Budget::QUICK).err();
                let Some(misfit) = misfit.filter(|misfit| misfit.verdict != Verdict::Undecided) else {
                    continue;
                };
                let cause = misfit.with_own_claims(own).cause;
                *refusal = Refusal::new(refusal.reason, &cause.message);
                let referring = || Refusal::new(refusal.reason, format!("As on {node}: {}", cause.message));
                alike.entry(signature).or_insert_with(referring);
            }
        }
    }

    /// How much more the node will waste with the pod, if it fits and the strategy goes by that.
    pub fn added_waste(&self, needs: &Needs, node: &NodeName, query: Query) -> Option<Waste> {
        let snapshot = self.without([needs]);
        Evaluator::new(&snapshot, needs, query, false).added_waste(snapshot.nodes.get(node)?)
    }

    /// The NUMA zone from which to allocate on a node that the caller has chosen.
    pub fn zone(&self, needs: &Needs, node: &NodeName) -> Result<Option<i64>, Refusal> {
        if self.nodes.get(node).is_none_or(|info| info.topology.is_none()) {
            return Ok(None);
        }
        let query =
            Query { nodes: Some(std::slice::from_ref(node)), checks: Checks::Ours, ..Query::default() };
        let mut ranking = self.rank(needs, query);
        ranking
            .refused
            .pop()
            .map_or(Ok(ranking.fits.pop().and_then(|fit| fit.zone)), |(_, refusal)| Err(refusal))
    }

    /// Whether the pod would get its devices on the node once these claims are
    /// released. Zones are left out, since we cannot know which of them the victims' CPUs are in.
    pub fn fits_after_eviction(&self, needs: &Needs, node: &NodeName, freed: &BTreeSet<ClaimKey>) -> bool {
        let Some(mut view) = self.nodes.get(node).and_then(|info| info.view()).cloned() else {
            return needs.entries.is_empty();
        };
        view.forget(|used| freed.contains(&used.holder));
        self.fit(needs, &view, None, true, Budget::QUICK).is_ok()
    }

    /// The pod's devices on a node that a ranking has found to fit.
    pub fn grants(
        &self,
        needs: &Needs,
        node: &NodeName,
        zone: Option<i64>,
        binding: bool,
    ) -> Result<Vec<Grant>, Misfit> {
        let view = self.nodes.get(node).and_then(|info| info.view());
        view.map_or(Ok(Vec::new()), |view| self.fit(needs, view, zone, binding, Budget::FULL))
    }

    pub(super) fn fit(
        &self,
        needs: &Needs,
        view: &NodeView,
        zone: Option<i64>,
        binding: bool,
        budget: Budget,
    ) -> Result<Vec<Grant>, Misfit> {
        let options = Options { zone, budget, ..self.options(binding) };
        claims::fit(needs, view, options, &self.scorer.selectors)
    }
}
