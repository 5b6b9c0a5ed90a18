//! One pod against many nodes.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use super::{
    Fleet, Ground, Refusal, Subject,
    affinity::Neighbours,
    assess::{Answers, Assessor, Question},
    site::Site,
};
use crate::{
    allocator::Budget,
    model::{ClaimKey, NodeName, Reason},
    plan::Verdict,
};

/// Searches that get the full budget when a quick one has settled nothing.
const THOROUGH_SEARCHES: usize = 2;
/// Refused nodes that are diagnosed one by one. Later ones refer to an earlier node like them.
const OWN_DIAGNOSES: usize = 32;
const MAX_DIAGNOSES: usize = 96;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Checks {
    #[default]
    All,
    /// Devices, topology and the proportional reserve: what the caller's scheduler has not checked.
    Ours,
    /// Those, and the node filters that no eviction could satisfy.
    Lasting,
}

#[derive(Clone, Copy, Debug)]
pub struct Query<'a> {
    /// Without a list, every node.
    pub nodes: Option<&'a [NodeName]>,
    pub checks: Checks,
    /// We are to bind the pod. Otherwise its devices are allocated once it is on the node.
    pub binding: bool,
}

impl Default for Query<'_> {
    fn default() -> Self {
        Self { nodes: None, checks: Checks::All, binding: true }
    }
}

/// A node that the pod fits.
#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub node: NodeName,
    /// How many `firstAvailable` alternatives are passed over. Fewer outranks any score.
    pub preference: u32,
    /// From 0 to 100.
    pub load: f64,
    /// From 0 to 100.
    pub topology: f64,
    /// The NUMA zone from which to allocate.
    pub zone: Option<i64>,
    /// Roughly how many more such pods the node's devices could take, if the pod takes any.
    pub spare: Option<u32>,
}

impl Candidate {
    pub fn score(&self) -> f64 {
        super::load::rounded(self.load + self.topology)
    }

    /// One number that orders candidates as a ranking does, the greatest first.
    pub fn merit(&self) -> f64 {
        self.score() - 201.0 * f64::from(self.preference)
    }
}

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
        self.refused.iter().for_each(|(_, refusal)| *counts.entry(refusal.ground.as_str()).or_insert(0) += 1);
        counts
    }

    /// The refused node that came closest to fitting.
    pub fn closest(&self) -> Option<&(NodeName, Refusal)> {
        let counts = self.counts();
        let telling = |(_, refusal): &&(NodeName, Refusal)| {
            let rank = match refusal.ground {
                Ground::Devices(Verdict::Undecided, _) => 0,
                Ground::Devices(Verdict::Error, _) => 1,
                Ground::Devices(_, Reason::NoMatchingDevices | Reason::NodeNotFound) => 4,
                Ground::Devices(..) => 2,
                Ground::Filter(_) => 3,
            };
            (rank, Reverse(counts[refusal.ground.as_str()]))
        };
        self.refused.iter().min_by_key(telling)
    }

    /// Why no node fits: a count by reason, and the refusal of the node that came closest.
    pub fn summary(&self) -> Refusal {
        let Some((node, closest)) = self.closest() else {
            return Refusal::new(Ground::NO_SUCH_NODE, "There is no node to try.");
        };
        let counts: Vec<_> =
            self.counts().iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        Refusal::new(
            closest.ground,
            format!("No node fits ({}). On {node}: {}", counts.join(", "), closest.message()),
        )
    }
}

impl Fleet {
    /// Judges each node. A refusal for lack of devices says only that, until [`Self::diagnose`].
    pub fn rank(&mut self, subject: &Subject, query: Query) -> Ranking {
        self.without([&subject.workload.key].into_iter(), |fleet| fleet.rank_unseated(subject, query))
    }

    pub(super) fn rank_unseated(&mut self, subject: &Subject, query: Query) -> Ranking {
        let Query { checks, binding, .. } = query;
        let footprint = subject.workload.footprint.clone();
        let question = subject.plain_specs().map(|specs| Question { footprint, specs, checks, binding });
        let mut answers = question.as_ref().and_then(|question| self.cache.pop(question)).unwrap_or_default();
        let mut assessor = Assessor::new(self, subject, checks, binding);
        let neighbours = (checks == Checks::All).then(|| Neighbours::of(&subject.workload, self));
        let mut ranking = self.survey(query.nodes, &mut assessor, neighbours.as_ref(), &mut answers);
        if ranking.fits.is_empty()
            && ranking.refused.iter().any(|(_, refusal)| refusal.ground == Ground::UNDECIDED)
        {
            assessor.thorough = THOROUGH_SEARCHES;
            ranking = self.survey(query.nodes, &mut assessor, neighbours.as_ref(), &mut answers);
        }
        if let Some(question) = question {
            self.cache.put(question, answers);
        }
        ranking.fits.sort_by_cached_key(|fit| Reverse((fit.merit() * 1e4).round() as i64));
        ranking
    }

    fn survey(
        &self,
        nodes: Option<&[NodeName]>,
        assessor: &mut Assessor,
        neighbours: Option<&Neighbours>,
        answers: &mut Answers,
    ) -> Ranking {
        let mut ranking = Ranking::default();
        let mut judge = |name: &NodeName, site: Option<&Site>| {
            let verdict = site.ok_or(Ground::NO_SUCH_NODE.into()).and_then(|site| {
                let near =
                    neighbours.zip(site.host.as_ref()).map_or(Ok(()), |(n, host)| n.allow(&host.node.labels));
                near.and_then(|()| assessor.verdict(name, site, answers))
            });
            match verdict {
                Ok(candidate) => ranking.fits.push(candidate),
                Err(refusal) => ranking.refused.push((name.clone(), refusal)),
            }
        };
        match nodes {
            None => self
                .sites
                .iter()
                .filter(|(_, site)| site.host.is_some())
                .for_each(|(name, site)| judge(name, Some(site))),
            Some(names) => {
                let mut names: Vec<_> = names.iter().collect();
                names.sort_unstable();
                names.dedup();
                names.into_iter().for_each(|name| judge(name, self.sites.get(name)));
            }
        }
        ranking
    }

    /// Says which request fails on each node that lacks devices, and who has them. These messages
    /// name the pod's claims, so they are never cached.
    pub fn diagnose(&self, subject: &Subject, query: Query, ranking: &mut Ranking) {
        let assessor = Assessor::new(self, subject, query.checks, query.binding);
        let mut alike: HashMap<u64, Refusal> = HashMap::new();
        let mut searches = 0;
        for (node, refusal) in
            ranking.refused.iter_mut().filter(|(_, refusal)| refusal.ground != Ground::UNDECIDED)
        {
            let Some(signature) = refusal.undiagnosed else { continue };
            if let Some(known) = alike.get(&signature).filter(|_| searches >= OWN_DIAGNOSES) {
                *refusal = known.clone();
            } else if let Some(view) =
                self.sites.get(node).and_then(Site::view).filter(|_| searches < MAX_DIAGNOSES)
            {
                searches += 1;
                let misfit = assessor.fit(view, None, Budget::QUICK).err();
                let Some(cause) =
                    misfit.filter(|misfit| misfit.verdict != Verdict::Undecided).map(|m| m.cause)
                else {
                    continue;
                };
                *refusal = Refusal::new(refusal.ground, &cause.message);
                let referring = || Refusal::new(refusal.ground, format!("As on {node}: {}", cause.message));
                alike.entry(signature).or_insert_with(referring);
            }
        }
    }

    /// The NUMA zone from which to allocate on a node that the caller has chosen.
    pub fn zone(&mut self, subject: &Subject, node: &NodeName) -> Result<Option<i64>, Refusal> {
        self.without([&subject.workload.key].into_iter(), |fleet| fleet.zone_unseated(subject, node))
    }

    pub(super) fn zone_unseated(
        &mut self,
        subject: &Subject,
        node: &NodeName,
    ) -> Result<Option<i64>, Refusal> {
        if self.sites.get(node).is_none_or(|site| site.topology.is_none()) {
            return Ok(None);
        }
        let query = Query { nodes: Some(std::slice::from_ref(node)), checks: Checks::Ours, binding: true };
        let mut ranking = self.rank_unseated(subject, query);
        ranking
            .refused
            .pop()
            .map_or(Ok(ranking.fits.pop().and_then(|fit| fit.zone)), |(_, refusal)| Err(refusal))
    }

    /// Whether the pod would get its devices on the node once these claims are
    /// released. Zones are left out, since we cannot know which of them the victims' CPUs are in.
    pub fn fits_after_eviction(
        &self,
        subject: &Subject,
        node: &NodeName,
        freed: &BTreeSet<ClaimKey>,
    ) -> bool {
        let Some(mut view) = self.sites.get(node).and_then(Site::view).cloned() else {
            return subject.needs.entries.is_empty();
        };
        view.forget(|used| freed.contains(&used.holder));
        Assessor::new(self, subject, Checks::Ours, true).fit(&view, None, Budget::QUICK).is_ok()
    }
}
