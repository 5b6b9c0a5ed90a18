//! The cluster at one moment, arranged by node, and the ways to try things out on it.

pub(super) mod cache;
pub(super) mod leaving;
pub(super) mod node_classes;
pub(super) mod scenario;
pub(super) mod trial;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
    time::Duration,
};

use imbl::Vector;

use self::cache::RankingCache;
use super::{Checks, Config, Filters, Generation, NodeInfo, NodeInfos, NodeSet, NodeStock};
use crate::{
    allocator::{Budget, Options, Placement},
    claims::{Grant, Misfit, Needs, fit, with_awaited_claims},
    fragmentation::{Breakdown, Layout, Mix, Prices},
    ledger::{Ledger, NodeView, Nodes},
    model::{ClassName, Name, NodeName, PODS, Pod, PodKey, Requirement, Resources, Timestamp},
    selector::{SelectorSet, Selectors},
};

/// How nodes are judged. It is the same for every snapshot.
#[derive(Default)]
pub struct Scorer {
    pub config: Config,
    pub placement: Placement,
    /// Nodes that do not meet all of these have no devices to offer.
    pub node_selector: Vec<Requirement>,
    /// A pod that has run for less is no victim.
    pub min_run_time: Duration,
    pub selectors: Arc<Selectors>,
}

/// A mix, with its prices once some node is scored by it.
#[derive(Default)]
struct Valuation {
    mix: Arc<Mix>,
    prices: OnceLock<Prices>,
}

/// A clone takes constant time, and is the way to try something out: what is done to it shows in no other.
/// It holds no object of its own, but shares the ledger's.
#[derive(Clone, Default)]
pub struct Snapshot {
    /// The time from which pods' limits and ages are seen.
    pub now: Timestamp,
    pub(crate) scorer: Arc<Scorer>,
    pub(crate) nodes: NodeInfos,
    pub(crate) cache: Arc<RankingCache>,
    /// None unless the strategy is `LeastFragmentation`.
    valuation: Option<Arc<Valuation>>,
    ledger: Arc<Ledger>,
    free_slots: Vector<usize>,
}

/// What a node has left.
#[derive(Debug, PartialEq, Eq)]
pub struct Remainder<'a> {
    pub node: &'a NodeName,
    pub allocatable: &'a Resources,
    pub free: Resources,
}

impl Snapshot {
    /// Of an empty cluster.
    pub fn new(scorer: Scorer) -> Self {
        let valuation = scorer.config.uses_mix().then(Arc::default);
        Self { valuation, scorer: Arc::new(scorer), ..Self::default() }
    }

    /// The objects that the snapshot was made from.
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// How nodes are judged.
    pub fn scorer(&self) -> &Scorer {
        &self.scorer
    }

    /// The selectors of a class, and then `more`.
    pub fn selector_set(&self, class: &ClassName, more: &[Name]) -> SelectorSet {
        SelectorSet::new(self.ledger.classes().get(class), more, &self.scorer.selectors)
    }

    /// Moves on to a later state of the same ledger. Only the nodes that have changed are looked at.
    pub fn update(&mut self, ledger: Ledger) {
        self.replace_ledger(ledger.changed_since(self.ledger.cursor()), ledger);
    }

    /// [`Self::update`], for a ledger that may also be an earlier state of this one.
    pub fn move_to(&mut self, ledger: Ledger) {
        match ledger.cursor() < self.ledger.cursor() {
            true => self.replace_ledger(self.ledger.changed_since(ledger.cursor()), ledger),
            false => self.update(ledger),
        }
    }

    fn replace_ledger(&mut self, changed: Nodes, ledger: Ledger) {
        if !Arc::ptr_eq(self.ledger.classes(), ledger.classes()) {
            self.cache = Arc::default();
        }
        let names: BTreeSet<_> = match changed.all {
            true => ledger.nodes().map(|node| &node.name).chain(self.nodes.keys()).cloned().collect(),
            false => changed.named,
        };
        self.ledger = Arc::new(ledger);
        names.into_iter().for_each(|name| self.update_node(name));
    }

    /// Scores by this mix from now on, if the strategy uses one.
    pub fn set_mix(&mut self, mix: &Arc<Mix>) {
        if self.valuation.as_ref().is_none_or(|known| Arc::ptr_eq(&known.mix, mix)) {
            return;
        }
        self.valuation = Some(Arc::new(Valuation { mix: mix.clone(), prices: OnceLock::new() }));
        self.cache = Arc::default();
        self.nodes.forget_stocks();
    }

    /// Those of the set that exist.
    pub(crate) fn nodes_in<'a>(&'a self, set: NodeSet<'_>) -> std::vec::IntoIter<&'a NodeInfo> {
        let infos: Vec<_> = match set.names() {
            Some(names) => names.iter().filter_map(|name| self.nodes.get(name)).map(Arc::as_ref).collect(),
            None => self.nodes.values().map(Arc::as_ref).collect(),
        };
        infos.into_iter()
    }

    /// The pod's devices on one node.
    pub(crate) fn fit(
        &self,
        needs: &Needs,
        view: &NodeView,
        zone: Option<i64>,
        binding: bool,
        budget: Budget,
    ) -> Result<Vec<Grant>, Misfit> {
        let options = Options { zone, budget, ..self.options(binding) };
        fit(needs, view, options, &self.scorer.selectors)
    }

    /// The filters that look at many nodes, prepared for the pod.
    pub(crate) fn cluster_wide(&self, pod: &Pod, checks: Checks) -> Filters {
        Filters::cluster_wide(pod, &self.nodes, &self.ledger, checks)
    }

    /// How the allocator is to choose devices.
    pub fn options(&self, binding: bool) -> Options<'_> {
        Options { placement: self.scorer.placement, binding, mix: self.mix(), ..Options::default() }
    }

    pub(crate) fn mix(&self) -> Option<&Mix> {
        self.valuation.as_ref().map(|valuation| &*valuation.mix)
    }

    /// What the node has left, if the strategy looks at that.
    pub(crate) fn stock<'a>(&self, info: &'a NodeInfo) -> Option<&'a NodeStock> {
        let mix = self.mix()?;
        Some(info.stock(|| {
            info.view()
                .map(|view| NodeStock::of(&Layout::new(mix, view, &self.scorer.selectors)))
                .unwrap_or_default()
        }))
    }

    pub(crate) fn prices(&self) -> Option<&Prices> {
        let Valuation { mix, prices } = self.valuation.as_deref()?;

        Some(prices.get_or_init(|| {
            let served =
                self.nodes.values().filter(|_| !mix.is_empty()).filter_map(|info| Some((info, info.view()?)));
            Prices::new(
                mix,
                served.map(|(info, view)| {
                    let layout = Layout::new(mix, view, &self.scorer.selectors);
                    let nothing = Resources::default();
                    let stock = &info.stock(|| NodeStock::of(&layout)).stock;
                    (layout, stock.with_plugins(mix, info.plugin_devices(&nothing)), info.room(&nothing))
                }),
            )
        }))
    }

    /// By driver, how much of the nodes' own devices is allocated, and how much of the rest is of no use to the mix.
    pub fn breakdown(&self, mix: &Mix) -> BTreeMap<Name, Breakdown> {
        let mut by_driver = BTreeMap::new();
        let nothing = Resources::default();
        for info in self.nodes.values() {
            let room = info.room(&nothing);
            if let Some(view) = info.view() {
                Layout::new(mix, view, &self.scorer.selectors).break_down(room, &mut by_driver);
            }
            info.plugin_devices(&nothing).for_each(|devices| mix.break_down(devices, room, &mut by_driver));
        }
        by_driver
    }

    fn update_node(&mut self, name: NodeName) {
        let Some(node) = self.ledger.node(&name) else {
            return self.free_slots.extend(self.nodes.remove(&name).map(|info| info.slot));
        };
        let is_served = node.labels.satisfy(&self.scorer.node_selector);
        if !self.nodes.contains_key(&name) {
            let slot = self.free_slots.pop_back().unwrap_or(self.nodes.len());
            self.nodes.insert(name.clone(), Arc::new(NodeInfo::new(slot)));
        }
        let view = is_served.then(|| self.ledger.view(node)).map(|view| match view.awaited.is_empty() {
            true => view,
            false => with_awaited_claims(&view, |_| false, &self.scorer.selectors).into_owned(),
        });
        self.nodes.change(&name, |info| Arc::make_mut(info).update(&self.ledger, node, view));
    }

    /// As if these pods were on no node, so that none is in its own way.
    pub fn without<'a>(&self, pods: impl IntoIterator<Item = &'a Needs>) -> Self {
        self.without_pods(pods.into_iter().map(|needs| &needs.pod.key))
    }

    /// [`Self::without`], by the pods' names.
    pub(crate) fn without_pods<'a>(&self, pods: impl Iterator<Item = &'a PodKey>) -> Self {
        let mut snapshot = self.clone();
        for key in pods {
            let bound = self.ledger.any_pod(key).and_then(|pod| pod.node.as_ref());
            for node in bound.into_iter().chain(self.ledger.binding(key).map(|binding| &binding.node)) {
                snapshot.nodes.change(node, |info| NodeInfo::edit(info).remove_pod(key));
            }
        }
        snapshot
    }

    /// Whether a pod that needs no device can be refused by more than the ordinary node filters.
    pub fn restricts_plain_pods(&self) -> bool {
        !self.scorer.config.proportional.is_empty() || self.ledger.has_topologies()
    }

    /// The nodes where a pod that did not fit at `since` may fit now, and the value of `since` that
    /// leaves them out next time.
    pub fn eased_since(&self, since: Generation) -> (Vec<NodeName>, Generation) {
        let eased = self.nodes.iter().filter(|(_, info)| info.eased > since).map(|(name, _)| name.clone());
        (eased.collect(), self.nodes.values().map(|info| info.eased).fold(since, Generation::max))
    }

    /// In name order.
    pub fn remainders(&self) -> impl Iterator<Item = Remainder<'_>> {
        self.nodes.iter().map(|(node, info)| {
            let allocatable = &info.node.allocatable;
            let left = |(name, amount): (&Name, u64)| match name.as_str() {
                PODS => (name.clone(), amount.saturating_sub(info.pods().len() as u64)),
                _ => (name.clone(), info.free(name)),
            };
            Remainder { node, allocatable, free: allocatable.iter().map(left).collect() }
        })
    }
}
