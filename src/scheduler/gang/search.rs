//! The state of one search: the kinds of pod, the nodes that each fits alone, and the budget.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    rc::Rc,
    sync::Arc,
};

use fixedbitset::FixedBitSet;

use super::{
    kinds::{KindId, PodKind, kinds},
    open_segment::OpenSegment,
    sums::{NodeSupply, Sums, requested_resources},
};
use crate::{
    allocator::{Budget, Exhausted},
    claims::{Needs, Verdict},
    model::{ClaimKey, Name, Node, NodeName, sums},
    scheduler::{
        CachedVerdicts, Checks, Evaluator, NodeInfo, Query, RESERVED_FOR_DEVICES, RefusalReason, Segment,
        Snapshot, digest, plain_specs,
    },
};

/// Pairs of a kind and a node that it fits. A group with more is undecided.
const MAX_FITS: usize = 2_000_000;
const MAX_RESOURCES: usize = 64;

/// Work is counted in steps of some 20 ns, so that no outcome depends on the speed of the machine.
pub(super) type Steps = u64;
/// One search for devices.
pub(super) const SEARCH_STEPS: Steps = 2_000;
/// One whose own budget ran out: the quick one, or the full one.
const QUICK_STEPS: Steps = 2_000_000;
const FULL_STEPS: Steps = 50_000_000;

/// A position in [`GangSearch::nodes`].
pub(super) type NodeId = usize;

/// One node, with the kinds that fit it alone.
pub(super) struct NodeEntry<'a> {
    pub info: &'a NodeInfo,
    /// In order of kind.
    pub fits: Vec<KindFit>,
    /// Empty if nothing fits.
    pub supply: NodeSupply,
}

/// One pod of a kind fits a node.
pub(super) struct KindFit {
    pub kind: KindId,
    pub rank: i64,
    pub spare: Option<u32>,
    /// A digest of the pod's claims and the node's devices. Zero if the pod asks for none.
    pub devices: u64,
    /// The kind's topology spread lets the node's domains take no more such pods.
    pub spread_limit: u32,
    /// How many such pods fit together, once that has been asked.
    pub most: Cell<Option<u32>>,
}

/// The search for one group's placement. Its steps are spread over the files of this folder.
pub(super) struct GangSearch<'a> {
    /// Without any of the pods.
    pub snapshot: &'a Snapshot,
    pub pods: &'a [Needs],
    pub query: Query<'a>,
    pub kinds: Vec<PodKind<'a>>,
    /// By name.
    pub nodes: Vec<NodeEntry<'a>>,
    pub sums: Sums<'a>,
    /// The largest first, and alike ones together by rank.
    pub segments: Vec<OpenSegment<'a>>,
    /// Some pod of the group has a rule about other pods, such as an affinity.
    pub has_terms: bool,
    /// Some pod of the group has a topology spread.
    pub has_spread: bool,
    /// Some filter may keep two of the pods from sharing a node.
    pub may_clash: bool,
    /// For now, these kinds may use only these nodes.
    pub restriction: Option<Restriction>,
    /// Something was ruled out without proof, so a search that fails is undecided.
    pub is_inexact: Cell<bool>,
    pub steps: Cell<Steps>,
    /// Whether pods get their devices together, by the sum of their [`KindFit::devices`].
    pub known_loads: RefCell<HashMap<u64, bool>>,
    /// By kind.
    pub known_searches: Vec<Rc<RefCell<CachedVerdicts>>>,
}

/// Keeps some kinds of pod to some nodes.
#[derive(Clone)]
pub(super) struct Restriction {
    pub kinds: FixedBitSet,
    pub nodes: FixedBitSet,
    /// The claim that they share, which must reach all those nodes.
    pub claim: Option<ClaimKey>,
}

impl<'a> GangSearch<'a> {
    /// Ranks every node for each kind. Fails if the group is too large to search.
    pub fn new(
        snapshot: &'a Snapshot,
        pods: &'a [Needs],
        segments: &'a [Segment],
        query: Query<'a>,
    ) -> Result<Self, Exhausted> {
        let kinds = kinds(pods, segments, snapshot, query.checks);
        if requested_resources(&kinds).len() > MAX_RESOURCES {
            return Err(Exhausted);
        }
        let mut search = Self {
            snapshot,
            pods,
            query,
            nodes: snapshot
                .nodes_in(query.nodes)
                .map(|info| NodeEntry { info, fits: Vec::new(), supply: NodeSupply::default() })
                .collect(),
            sums: Sums::new(pods, &kinds, snapshot),
            segments: Vec::new(),
            has_terms: kinds.iter().any(|kind| kind.cluster_wide.has_terms(&kind.needs.pod)),
            has_spread: kinds.iter().any(|kind| !kind.cluster_wide.spread().is_empty()),
            may_clash: kinds.iter().any(|kind| {
                kind.local.may_clash(&kind.needs.pod) || kind.cluster_wide.may_clash(&kind.needs.pod)
            }),
            restriction: None,
            is_inexact: Cell::new(false),
            steps: Cell::new(0),
            known_loads: Default::default(),
            known_searches: kinds.iter().map(|_| Default::default()).collect(),
            kinds,
        };
        search.segments = search.open_segments(segments);
        let mut fits = 0;
        for kind in 0..search.kinds.len() {
            fits += search.add_fits(kind);
            if fits > MAX_FITS || query.is_stopped() {
                return Err(Exhausted);
            }
        }
        for node in search.nodes.iter_mut().filter(|node| !node.fits.is_empty()) {
            node.supply =
                search.sums.supply(node.info, query.checks == Checks::All && !node.info.node.implied);
        }
        Ok(search)
    }

    /// A segment may list pods that the request leaves out.
    fn open_segments(&self, segments: &'a [Segment]) -> Vec<OpenSegment<'a>> {
        let keys = self.pods.iter().map(|needs| &needs.pod.key).filter(|_| !segments.is_empty());
        let positions: HashMap<_, _> = keys.zip(0..).collect();
        let open = |segment: &'a Segment| {
            self.open_segment(
                &segment.label,
                segment.pods.iter().filter_map(|pod| positions.get(pod)).copied().collect(),
            )
        };
        let mut all: Vec<_> = segments.iter().filter(|segment| segment.domain.is_none()).map(open).collect();
        all.retain(|segment| !segment.pods.is_empty());
        all.sort_by(|a, b| a.likeness().cmp(&b.likeness()));
        all
    }

    /// The pods at these positions, as one segment.
    pub fn open_segment<'l>(&self, label: &'l Name, pods: Vec<usize>) -> OpenSegment<'l> {
        let kind_of = |pod| self.kinds.iter().position(|kind| kind.members.binary_search(pod).is_ok());
        let load = sums(pods.iter().filter_map(kind_of).map(|kind| (kind, 1)));
        OpenSegment { label, pods, load: load.into_iter().collect() }
    }

    fn add_fits(&mut self, kind: KindId) -> usize {
        let Self { snapshot, query, .. } = *self;
        let needs = self.kinds[kind].needs;
        let PodKind { cluster_wide, claims, .. } = &self.kinds[kind];
        // An affinity asks only whether some pod is to come, and a spread how many.
        let times = |kind: &PodKind| if cluster_wide.spread().is_empty() { 1 } else { kind.members.len() };
        let members =
            self.kinds.iter().flat_map(|other| std::iter::repeat_n(&*other.needs.pod, times(other)));
        let expecting = cluster_wide.expecting(&needs.pod, members, snapshot.ledger());
        let ranking = snapshot.rank_among(needs, query, &expecting);
        // Another kind could take the idle devices for which the node keeps its CPU.
        let may_pass = |reason| {
            reason == RefusalReason::UNDECIDED || (reason == RESERVED_FOR_DEVICES && self.kinds.len() > 1)
        };
        if ranking.refused.iter().any(|(_, refusal)| may_pass(refusal.reason)) {
            self.is_inexact.set(true);
        }
        let mut evaluator =
            Evaluator::new(snapshot, needs, query, plain_specs(needs, snapshot.ledger()).is_some());
        for candidate in &ranking.fits {
            let Some(node) = self.node_id(&candidate.node) else { continue };
            let node = &mut self.nodes[node];
            if !self.kinds[kind].admits(&node.info.node) {
                continue;
            }
            let view = node.info.view().filter(|_| needs.pod.may_need_devices());
            let devices = view.map_or(0, |view| digest((claims, evaluator.signature(node.info, view))));
            let rooms = expecting.spread().iter().filter_map(|counts| {
                counts.rule.domain(&node.info.node).map(|domain| counts.room(domain, counts.limit(domain)))
            });
            node.fits.push(KindFit {
                kind,
                spread_limit: rooms.min().unwrap_or(u32::MAX),
                rank: candidate.rank(),
                spare: candidate.spare,
                devices,
                most: Cell::new(None),
            });
        }
        ranking.fits.len()
    }

    pub fn node_id(&self, name: &NodeName) -> Option<NodeId> {
        self.nodes.binary_search_by(|node| node.info.node.name.cmp(name)).ok()
    }

    pub fn node(&self, id: NodeId) -> &'a Arc<Node> {
        &self.nodes[id].info.node
    }

    fn is_allowed(&self, node: NodeId, kind: KindId) -> bool {
        self.restriction.as_ref().is_none_or(|only| !only.kinds.contains(kind) || only.nodes.contains(node))
    }

    /// The kinds that fit the node alone, and may use it now.
    pub fn fits(&self, node: NodeId) -> impl Iterator<Item = &KindFit> {
        self.nodes[node].fits.iter().filter(move |fit| self.is_allowed(node, fit.kind))
    }

    /// None unless the kind fits the node alone, and may use it now.
    pub fn fit(&self, node: NodeId, kind: KindId) -> Option<&KindFit> {
        let fits = &self.nodes[node].fits;
        let at = fits.binary_search_by_key(&kind, |fit| fit.kind).ok()?;
        self.is_allowed(node, kind).then(|| &fits[at])
    }

    /// Fails once the budget is used up, or the caller has stopped the search.
    pub fn spend(&self, steps: Steps) -> Result<(), Exhausted> {
        let left = self.steps.get().checked_sub(steps).filter(|_| !self.query.is_stopped());
        self.steps.set(left.unwrap_or(0));
        left.map(drop).ok_or(Exhausted)
    }

    /// Lets `work` spend at most `allowance`, so that one hard question leaves budget for the others.
    pub fn within<T>(&self, allowance: Steps, work: impl FnOnce() -> T) -> T {
        let withheld = self.steps.get().saturating_sub(allowance);
        self.steps.set(self.steps.get() - withheld);
        let result = work();
        self.steps.set(self.steps.get() + withheld);
        result
    }

    /// Takes in why pods did not get their devices.
    pub fn note_refusal(&self, verdict: Verdict, budget: Budget) -> Result<(), Exhausted> {
        if verdict != Verdict::Undecided {
            return Ok(());
        }
        self.is_inexact.set(true);
        self.spend(if budget > Budget::QUICK { FULL_STEPS } else { QUICK_STEPS })
    }

    /// Enough to place every pod a few times over.
    pub fn steps_to_place(&self) -> Steps {
        8 * SEARCH_STEPS * self.pods.len() as Steps + 20 * (self.nodes.len() * self.kinds.len()) as Steps
    }
}
