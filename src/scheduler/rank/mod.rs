//! Ranks many nodes for one pod, and says why each of the others is refused.
//!
//! ```text
//! cluster-wide filters, and the pod's preferences                       never cached: they span nodes
//! local filters ──> search ──> NUMA zone ──> reserve ──> scores         cached until the node changes
//!                     └─ shared by nodes with one signature
//! ```

pub(super) mod evaluate;
mod shortlist;
pub(super) mod tainted;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use self::evaluate::Evaluator;
use super::{
    Candidate, Checks, EQUAL_RANKS, Filters, NodeInfo, NodeSet, PreferenceScorer, Query, Refusal,
    RefusalReason, SIMILAR_WASTE, Snapshot, ends, has_such_devices, plain_specs,
};
use crate::{
    allocator::Budget,
    claims::{Needs, OwnClaims, Verdict},
    fragmentation::Waste,
    model::{ClaimKey, NodeName, Pod, Reason, Topology, counts},
};

/// Searches that get the full budget when a quick one has settled nothing.
const THOROUGH_SEARCHES: usize = 2;
/// Refused nodes that are diagnosed one by one. Later ones refer to an earlier node like them.
const OWN_DIAGNOSES: usize = 32;
const MAX_DIAGNOSES: usize = 96;
/// Of the nodes that pack about equally well, so many are asked when their pods end.
const MAX_ENDS_COMPARED: usize = 128;

/// The verdict on each node that was asked about.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ranking {
    /// The best first. Among equals, the pod's preferences decide and then the name.
    pub fits: Vec<Candidate>,
    /// By name.
    pub refused: Vec<(NodeName, Refusal)>,
}

impl Ranking {
    fn counts(&self) -> BTreeMap<&'static str, usize> {
        counts(self.refused.iter().map(|(_, refusal)| refusal.reason.as_str()))
    }

    /// Whether the search on some node ran out of budget.
    pub(super) fn has_undecided(&self) -> bool {
        self.refused.iter().any(|(_, refusal)| refusal.reason == RefusalReason::UNDECIDED)
    }

    /// Leaves out whatever could name other claims or their pods.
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
                RefusalReason::Filter(filter) if filter.is_by_choice => 6,
                reason if reason.is_taint_or_cordon() => 4,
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
    pub(crate) fn rank_absent(&self, needs: &Needs, query: Query) -> Ranking {
        let mut ranking = self.rank_among(needs, query, &self.cluster_wide(&needs.pod, query.checks));
        if ranking.fits.len() > 1 {
            let scorer = self.preferences(&needs.pod, query.checks);
            scorer.iter().for_each(|scorer| self.follow(scorer, &mut ranking.fits));
            if query.checks == Checks::All && needs.pod.may_need_devices() && self.ledger().has_time_limits()
            {
                self.put_off_least(&needs.pod, scorer.as_ref(), &mut ranking.fits);
            }
        }
        ranking
    }

    /// Of the nodes that pack about as well as the first and suit the pod as well, brings the one to the front whose last end
    /// the pod puts off least.
    fn put_off_least(&self, pod: &Pod, scorer: Option<&PreferenceScorer>, fits: &mut [Candidate]) {
        let ledger = self.ledger();
        let info = |fit: &Candidate| self.nodes.get(&fit.node);
        let liking = |fit: &Candidate| Some(scorer?.liking(&info(fit)?.node));
        let Some(first) = fits.first() else { return };
        let least = first.rank() - if self.mix().is_some() { SIMILAR_WASTE } else { EQUAL_RANKS };
        let liked = liking(first);
        let end = ends::end_of(pod, ledger, self.now);
        let similar = fits.iter().take(MAX_ENDS_COMPARED).take_while(|fit| fit.rank() >= least).enumerate();
        let delays = similar
            .filter(|(_, fit)| liking(fit) >= liked)
            .filter_map(|(position, fit)| Some((ends::delay(end, info(fit)?, ledger, self.now), position)));
        if let Some((_, best @ 1..)) = delays.min() {
            fits[best].ends_sooner = true;
            fits[..=best].rotate_right(1);
        }
    }

    /// None if the pod has none, or if another scheduler weighs them.
    pub(crate) fn preferences<'a>(&'a self, pod: &'a Pod, checks: Checks) -> Option<PreferenceScorer<'a>> {
        (checks == Checks::All).then(|| PreferenceScorer::new(pod, &self.nodes, self.ledger()))?
    }

    /// Reorders each run of nodes that pack as well as its first.
    fn follow(&self, scorer: &PreferenceScorer, mut fits: &mut [Candidate]) {
        let liking = |fit: &Candidate| self.nodes.get(&fit.node).map(|info| scorer.liking(&info.node));
        while let Some(least) = fits.first().map(|best| best.rank() - EQUAL_RANKS) {
            let (equals, rest) = fits.split_at_mut(fits.partition_point(|fit| fit.rank() >= least));
            equals.sort_by_cached_key(|fit| Reverse(liking(fit)));
            let worst = equals.last().and_then(liking);
            let preferred = equals.partition_point(|fit| liking(fit) > worst);
            equals[..preferred].iter_mut().for_each(|fit| fit.is_preferred = true);
            fits = rest;
        }
    }

    /// [`Self::rank_absent`], with the cluster-wide filters prepared by the caller, and without the pod's preferences.
    pub(crate) fn rank_among(&self, needs: &Needs, query: Query, cluster_wide: &Filters) -> Ranking {
        let specs = plain_specs(needs, self.ledger());
        let mut evaluator = Evaluator::new(self, needs, query, specs.is_some());
        let cached =
            specs.map(|specs| self.cache.verdicts.of(evaluator.cache_key(specs))).unwrap_or_default();
        let mut cached = cached.lock();

        // Even a filter that has nothing to check would wait for each node's memory.
        let cluster_wide = cluster_wide.can_refuse(&needs.pod).then_some(cluster_wide);
        let mut survey = |evaluator: &mut Evaluator| {
            self.survey(query.nodes, |info| {
                cluster_wide.map_or(Ok(()), |filters| filters.check(&needs.pod, info))?;
                evaluator.verdict(info, &mut cached)
            })
        };
        let mut ranking = survey(&mut evaluator);
        if ranking.fits.is_empty() && !query.quick && ranking.has_undecided() {
            evaluator.thorough = THOROUGH_SEARCHES;
            ranking = survey(&mut evaluator);
        }
        ranking.fits.sort_by_cached_key(|fit| Reverse(fit.rank()));
        ranking
    }

    fn survey(
        &self,
        nodes: NodeSet,
        mut verdict: impl FnMut(&NodeInfo) -> Result<Candidate, Refusal>,
    ) -> Ranking {
        let mut ranking = Ranking::default();
        let mut judge = |name: &NodeName, info: Option<&NodeInfo>| match info
            .ok_or(RefusalReason::NO_SUCH_NODE.into())
            .and_then(&mut verdict)
        {
            Ok(candidate) => ranking.fits.push(candidate),
            Err(refusal) => ranking.refused.push((name.clone(), refusal)),
        };
        match nodes.names() {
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
    pub(crate) fn diagnose_with(&self, needs: &Needs, own: &OwnClaims, query: Query, ranking: &mut Ranking) {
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

    /// Whether the pod would get its devices on the node once these claims are
    /// released. Zones are left out, since we cannot know which of them the victims' CPUs are in.
    pub fn fits_after_eviction(&self, needs: &Needs, node: &NodeName, freed: &BTreeSet<ClaimKey>) -> bool {
        let Some(mut view) = self.nodes.get(node).and_then(|info| info.view()).cloned() else {
            return needs.entries.is_empty();
        };
        view.forget(|used| freed.contains(&used.holder));
        self.fit(needs, &view, None, true, Budget::QUICK).is_ok()
    }

    /// Whether NUMA zones, the proportional reserve or the CPU that devices take bear on the node. Pods are then judged
    /// there one at a time.
    pub(crate) fn depends_on_order(&self, info: &NodeInfo) -> bool {
        let is_single_zone =
            |topology: &Arc<Topology>| topology.layout.as_ref().is_ok_and(|layout| layout.single_zone);
        !self.scorer.config.proportional.is_empty()
            || info.topology.as_ref().is_some_and(is_single_zone)
            || info.view().is_some_and(has_such_devices)
    }
}
