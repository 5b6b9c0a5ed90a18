//! Remembers the verdicts on each kind of pod, so that the next pod of a job costs little.
//!
//! A verdict is stored with its node's [`Generation`], and is used only for that generation. No two
//! states of any node have the same one, so all snapshots can share one cache.

use std::{hash::Hash, num::NonZeroUsize, sync::Arc};

use foldhash::HashMap;
use lru::LruCache;
use parking_lot::Mutex;
use smart_default::SmartDefault;

use crate::{
    claims::{Need, Needs, Supply},
    fragmentation::Stock,
    ledger::Ledger,
    model::{ClaimKey, ClaimSpec, NodeRequirements, Resources, Scheduling},
    scheduler::{
        Candidate, Checks, ClassWithPod, Filters, Generation, NodeClasses, NodeInfo, Refusal, RefusalReason,
        digest, group_rules, still_needed, volumes::volumes_digest,
    },
};

const MAX_KINDS: usize = 32;
const MAX_WAYS_OF_LOOKING: usize = 8;
/// Verdicts are kept in pages of so many nodes, since most pods look at only a few.
const PAGE: usize = 16;

type NodeVerdict = Result<Candidate, Refusal>;

/// A kind of pod: all of a call that a verdict depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CacheKey {
    pub requirements: Arc<NodeRequirements>,
    pub specs: Vec<Arc<ClaimSpec>>,
    pub filters: Filters,
    pub binding: bool,
}

type Page = [Option<(Generation, NodeVerdict)>; PAGE];

/// What is known for one kind of pod.
#[derive(Debug, Default)]
pub(crate) struct CachedVerdicts {
    /// By [slot](crate::scheduler::NodeInfo::slot).
    pages: HashMap<usize, Box<Page>>,
    /// By signature and zone.
    pub searches: HashMap<(u64, Option<i64>), CachedSearch>,
}

impl CachedVerdicts {
    /// The verdict on this state of the node.
    pub fn get(&self, info: &NodeInfo) -> Option<&NodeVerdict> {
        let (generation, verdict) = self.pages.get(&(info.slot / PAGE))?[info.slot % PAGE].as_ref()?;
        (*generation == info.generation).then_some(verdict)
    }

    pub fn set(&mut self, info: &NodeInfo, verdict: NodeVerdict) {
        self.pages.entry(info.slot / PAGE).or_default()[info.slot % PAGE] = Some((info.generation, verdict));
    }
}

/// The result of one search for devices, which nodes that look alike share.
#[derive(Debug)]
pub(crate) struct CachedSearch {
    pub outcome: Result<Arc<DeviceSummary>, RefusalReason>,
    /// It had the full budget.
    pub thorough: bool,
}

/// What the snapshots of one mix and one set of device classes share.
#[derive(Default)]
pub(crate) struct RankingCache {
    pub verdicts: Recent<CacheKey, CachedVerdicts, MAX_KINDS>,
    pub classes: Recent<u64, NodeClasses, MAX_WAYS_OF_LOOKING>,
}

/// A value for each of the `N` most recent keys. Each has a lock of its own, so that callers wait only for the same question.
#[derive(Debug, SmartDefault)]
pub(crate) struct Recent<K: Hash + Eq, V, const N: usize>(
    #[default(Mutex::new(LruCache::sparse(const { NonZeroUsize::new(N).unwrap() })))]
    Mutex<LruCache<K, Arc<Mutex<V>>>>,
);

impl<K: Hash + Eq, V: Default, const N: usize> Recent<K, V, N> {
    /// The least recently used key makes room for a new one.
    pub fn of(&self, key: K) -> Arc<Mutex<V>> {
        self.0.lock().get_or_insert(key, Arc::default).clone()
    }
}

/// What the pod's claims ask for, if nothing else about them matters. Only then can other pods share
/// its verdicts.
pub(crate) fn plain_specs(needs: &Needs, ledger: &Ledger) -> Option<Vec<Arc<ClaimSpec>>> {
    let spec = |(i, need): (usize, &Need)| {
        let repeated = needs.entries[..i].iter().any(|other| other.key == need.key);
        plain_spec(need, ledger).filter(|_| !repeated).cloned()
    };
    let awaits_claim = needs.extended_key.is_some() && needs.pod.unbound().placed.is_some();
    if needs.earmarked.is_empty() && needs.pod.node.is_none() && !awaits_claim {
        needs.entries.iter().enumerate().map(spec).collect()
    } else {
        None
    }
}

pub(crate) fn plain_spec<'a>(need: &'a Need, ledger: &Ledger) -> Option<&'a Arc<ClaimSpec>> {
    let is_under_way = |key: &ClaimKey| {
        ledger.hold(key).is_some() || ledger.earmarked_claims().any(|(claim, _)| claim == key)
    };
    let spec = match &need.supply {
        Supply::Template(template) if !(need.for_group && is_under_way(&need.key)) => &template.spec,
        Supply::Claim(claim)
            if claim.allocation.is_none()
                && !claim.deleting
                && claim.unreadable.is_none()
                && !is_under_way(&claim.key) =>
        {
            &claim.spec
        }
        _ => return None,
    };
    spec.as_ref().ok().filter(|_| need.entry.is_some() && need.controller().is_none())
}

/// Changes when the pod or its claims do, in a way that could change where it fits.
pub fn fingerprint(needs: &Needs) -> u64 {
    let state = |need: &Need| {
        digest((need.spec(), &need.group_use, need.claim().map(|claim| (&claim.uid, claim.version))))
    };
    let group = needs.group.as_ref().map(|group| (&group.uid, group.min_count, &group.topology_key));
    digest((needs.pod.scheduling(), group, needs.entries.iter().map(state).collect::<Vec<_>>()))
}

/// Equal for pods that fit on the same nodes. None if more about the pod matters than what it asks for.
pub fn kind_of(needs: &Needs, ledger: &Ledger) -> Option<u64> {
    let pod = &needs.pod;
    let Scheduling { affinity, anti_affinity, spread, labels, .. } = pod.scheduling();
    let specs = plain_specs(needs, ledger).filter(|_| affinity.is_empty() && anti_affinity.is_empty())?;
    // Other pods' anti-affinity selects by these. Each Job has labels of its own, and would otherwise be a kind of its own.
    let labels = (ledger.has_anti_affinity() || !spread.is_empty()).then_some(labels);
    Some(digest((
        pod.requirements(),
        Filters::local(pod, ledger, Checks::All),
        volumes_digest(pod, ledger, &Default::default()),
        specs,
        &pod.key.namespace,
        labels,
        spread,
        // Nominees count only for pods that do not outrank them.
        ledger.foreign_nominees().filter(|it| ledger.priority_of(&it.pod) >= ledger.priority_of(pod)).count(),
    )))
}

/// The same for the members of groups that have yet to start, and need them all.
pub fn kind_of_group(pods: &[Needs], ledger: &Ledger) -> Option<u64> {
    let rules = group_rules(pods, ledger, None).ok()?;
    let is_plain = rules.running.is_empty()
        && rules.segments.is_empty()
        && still_needed(pods, ledger) == pods.len()
        && !ledger.has_reservation_for(&pods.first()?.pod.group_key()?);
    let kinds: Option<Vec<_>> =
        pods.iter().map(|needs| kind_of(needs, ledger).filter(|_| is_plain)).collect();
    Some(digest((kinds?, rules.topology)))
}

/// What a successful search says of every node with the same signature.
#[derive(Debug, Default)]
pub(crate) struct DeviceSummary {
    pub preference: u32,
    pub classes: Vec<ClassWithPod>,
    /// Some devices were chosen, not found in a claim.
    pub fresh: bool,
    /// What the devices take of the node's CPU and memory.
    pub node_load: Resources,
    /// What the node has left afterwards, if the pod takes any device and the strategy looks at that.
    pub stock: Option<Stock>,
}
