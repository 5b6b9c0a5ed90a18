//! The index of all nodes and their load.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroUsize,
    sync::Arc,
};

use lru::LruCache;

use super::{
    Config, Stamp,
    assess::{Answers, Question},
    site::{Seat, Site},
    topology::Debit,
};
use crate::{
    allocator::Placement,
    ledger::{Classes, Cursor, Ledger, NodeView, PoolView},
    model::*,
    selector::Selectors,
};

/// How many kinds of pod have their verdicts cached.
const QUESTIONS: NonZeroUsize = NonZeroUsize::new(32).unwrap();

/// An object of any kind that the fleet keeps.
#[derive(Clone, Debug)]
pub enum Fact {
    Workload(Arc<Workload>),
    Host(Host),
    Namespace(Namespace),
    Topology(Topology),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FactKind {
    Workload,
    Host,
    Namespace,
    Topology,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FactKey {
    Workload(PodKey),
    Host(NodeName),
    Namespace(Name),
    Topology(NodeName),
}

impl Fact {
    pub fn key(&self) -> FactKey {
        match self {
            Self::Workload(workload) => FactKey::Workload(workload.key.clone()),
            Self::Host(host) => FactKey::Host(host.node.name.clone()),
            Self::Namespace(namespace) => FactKey::Namespace(namespace.name.clone()),
            Self::Topology(topology) => FactKey::Topology(topology.node.clone()),
        }
    }
}

/// Where a pod counts as load.
#[derive(Debug)]
struct Residence {
    node: NodeName,
    uid: Uid,
    /// We placed the pod, and no watch has shown it on the node yet.
    assumed: bool,
}

/// What a node has left.
#[derive(Debug, PartialEq, Eq)]
pub struct Remainder<'a> {
    pub node: &'a NodeName,
    pub allocatable: &'a Resources,
    pub free: Resources,
}

pub struct Fleet {
    pub(super) config: Config,
    pub(super) placement: Placement,
    pub(super) selectors: Arc<Selectors>,
    pub(super) sites: BTreeMap<NodeName, Site>,
    pub(super) namespaces: BTreeMap<Name, Labels>,
    pub(super) classes: Arc<Classes>,
    pub(super) cache: LruCache<Question, Answers>,
    residences: BTreeMap<PodKey, Residence>,
    free_slots: Vec<usize>,
    clock: Stamp,
    cursor: Option<Cursor>,
}

impl Fleet {
    pub fn new(config: Config, placement: Placement, selectors: Arc<Selectors>) -> Self {
        Self {
            config,
            placement,
            selectors,
            sites: BTreeMap::new(),
            namespaces: BTreeMap::new(),
            classes: Arc::default(),
            cache: LruCache::new(QUESTIONS),
            residences: BTreeMap::new(),
            free_slots: Vec::new(),
            clock: Stamp::default(),
            cursor: None,
        }
    }

    /// Takes in a new or changed object. Only pods that are on a node, and not finished, are kept.
    pub fn apply(&mut self, fact: Fact) {
        match fact {
            Fact::Workload(workload) => self.set_workload(workload),
            Fact::Host(host) => {
                let name = host.node.name.clone();
                if self.sites.get(&name).and_then(|site| site.host.as_ref()) != Some(&host) {
                    self.ease(&name, |site| site.host = Some(host));
                }
            }
            Fact::Namespace(Namespace { name, labels }) => drop(self.namespaces.insert(name, labels)),
            Fact::Topology(Topology { node, layout }) => {
                self.ease(&node, |site| site.set_topology(Some(layout)))
            }
        }
    }

    pub fn delete(&mut self, key: &FactKey) {
        match key {
            FactKey::Workload(pod) => {
                if let Some(residence) = self.residences.remove(pod) {
                    self.ease(&residence.node, |site| site.unseat(pod));
                }
            }
            FactKey::Host(node) => self.change(node, |site| site.host = None),
            FactKey::Namespace(name) => drop(self.namespaces.remove(name)),
            FactKey::Topology(node) => self.ease(node, |site| site.set_topology(None)),
        }
    }

    /// Ends a list: deletes every object of one kind that was not in it.
    pub fn retain(&mut self, kind: FactKind, listed: &BTreeSet<FactKey>) {
        let nodes = |has: fn(&Site) -> bool| {
            self.sites.iter().filter(move |(_, site)| has(site)).map(|(name, _)| name.clone())
        };
        let known: Vec<_> = match kind {
            FactKind::Workload => self.residences.keys().cloned().map(FactKey::Workload).collect(),
            FactKind::Host => nodes(|site| site.host.is_some()).map(FactKey::Host).collect(),
            FactKind::Namespace => self.namespaces.keys().cloned().map(FactKey::Namespace).collect(),
            FactKind::Topology => nodes(|site| site.topology.is_some()).map(FactKey::Topology).collect(),
        };
        known.iter().filter(|key| !listed.contains(key)).for_each(|key| self.delete(key));
    }

    /// Brings the nodes' devices up to date. It is brief: it takes views of the changed nodes only.
    pub fn sync(&mut self, ledger: &Ledger) {
        self.sync_serving(ledger, |_| true);
    }

    /// Like [`Self::sync`]. Nodes that are not served have no devices to offer.
    pub fn sync_serving(&mut self, ledger: &Ledger, serves: impl Fn(&str) -> bool) {
        if !Arc::ptr_eq(&self.classes, ledger.classes()) {
            self.classes = ledger.classes().clone();
            self.cache.clear();
        }
        let changed = self.cursor.replace(ledger.cursor()).map(|cursor| ledger.changed_since(cursor));
        let names = match changed {
            Some(changed) if !changed.all => changed.named,
            _ => ledger.nodes().map(|node| &node.name).chain(self.sites.keys()).cloned().collect(),
        };
        for name in &names {
            let view = ledger.node(name).filter(|_| serves(name)).map(|node| ledger.view(node));
            if !is_same(self.sites.get(name).and_then(Site::view), view.as_ref()) {
                self.ease(name, |site| site.set_view(view));
            }
        }
    }

    /// Counts a pod that is being bound as load, until a watch shows it bound or [`Self::forget`].
    /// A pod that counts already stays as it is, and the answer is false.
    pub fn assume(&mut self, workload: &Arc<Workload>, node: &NodeName, zone: Option<i64>) -> bool {
        if self.residences.get(&workload.key).is_some_and(|known| known.uid == workload.uid) {
            return false;
        }
        self.delete(&FactKey::Workload(workload.key.clone()));
        self.seat(workload, node, zone);
        let residence = Residence { node: node.clone(), uid: workload.uid.clone(), assumed: true };
        self.residences.insert(workload.key.clone(), residence);
        true
    }

    /// Takes back [`Self::assume`], after a bind failed.
    pub fn forget(&mut self, workload: &Workload) {
        if self.residences.get(&workload.key).is_some_and(|known| known.assumed && known.uid == workload.uid)
        {
            self.delete(&FactKey::Workload(workload.key.clone()));
        }
    }

    /// Whether a pod that needs no device can be refused by more than the ordinary node filters.
    pub fn restricts_plain_pods(&self) -> bool {
        !self.config.proportional.is_empty() || self.sites.values().any(|site| site.topology.is_some())
    }

    pub fn stamp(&self) -> Stamp {
        self.clock
    }

    /// The nodes where a pod that did not fit at `stamp` may fit now.
    pub fn eased_since(&self, stamp: Stamp) -> Vec<NodeName> {
        self.sites.iter().filter(|(_, site)| site.eased > stamp).map(|(name, _)| name.clone()).collect()
    }

    /// In name order.
    pub fn remainders(&self) -> impl Iterator<Item = Remainder<'_>> {
        self.sites.iter().filter_map(|(node, site)| {
            let allocatable = &site.host.as_ref()?.allocatable;
            let left = |(name, amount): (&Name, u64)| match name.as_str() {
                PODS => (name.clone(), amount.saturating_sub(site.workloads().len() as u64)),
                _ => (name.clone(), site.free(name)),
            };
            Some(Remainder { node, allocatable, free: allocatable.iter().map(left).collect() })
        })
    }

    fn set_workload(&mut self, workload: Arc<Workload>) {
        let key = &workload.key;
        let known = self.residences.get(key).filter(|known| known.uid == workload.uid);
        let (stays, assumed) =
            known.map_or((false, false), |k| (Some(&k.node) == workload.node.as_ref(), k.assumed));
        let live = workload.phase != Phase::Finished;
        let Some(node) = workload.node.as_ref().filter(|_| live) else {
            if !(assumed && live) {
                self.delete(&FactKey::Workload(key.clone()));
            }
            return;
        };
        if !stays {
            self.delete(&FactKey::Workload(key.clone()));
        }
        let resized = self.change(node, |site| {
            let old = site.unseat(key);
            let resized = old.as_ref().is_some_and(|old| old.workload.footprint != workload.footprint);
            site.seat(Seat {
                workload: workload.clone(),
                debit: old.map(|old| old.debit).unwrap_or_default(),
            });
            resized
        });
        if resized {
            self.ease(node, |_| ());
        }
        self.residences
            .insert(key.clone(), Residence { node: node.clone(), uid: workload.uid.clone(), assumed: false });
    }

    pub(super) fn seat(&mut self, workload: &Arc<Workload>, node: &NodeName, zone: Option<i64>) {
        self.change(node, |site| {
            let layout = site.layout().and_then(Result::ok);
            let debit =
                layout.map(|layout| Debit::of(&workload.footprint, &layout, zone)).unwrap_or_default();
            site.seat(Seat { workload: workload.clone(), debit });
        });
    }

    /// Runs `ask` as if these pods were on no node, so that none is in its own way.
    pub(super) fn without<'a, T>(
        &mut self,
        pods: impl Iterator<Item = &'a PodKey>,
        ask: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let mut lifted = Vec::new();
        for pod in pods {
            if let Some(node) = self.residences.get(pod).map(|residence| residence.node.clone()) {
                lifted.extend(self.change(&node, |site| site.unseat(pod)).map(|seat| (node, seat)));
            }
        }
        let answer = ask(self);
        lifted.into_iter().for_each(|(node, seat)| self.change(&node, |site| site.seat(seat)));
        answer
    }

    /// The only way to change a site, so that no cached verdict outlives what it rests on.
    pub(super) fn change<T>(&mut self, name: &NodeName, edit: impl FnOnce(&mut Site) -> T) -> T {
        let next = self.sites.len();
        let site = self
            .sites
            .entry(name.clone())
            .or_insert_with(|| Site::new(self.free_slots.pop().unwrap_or(next)));
        site.changed = self.clock.advance();
        let result = edit(site);
        if site.is_vacant() {
            self.free_slots.push(site.slot);
            self.sites.remove(name);
        }
        result
    }

    fn ease<T>(&mut self, name: &NodeName, edit: impl FnOnce(&mut Site) -> T) {
        self.change(name, |site| {
            site.eased = site.changed;
            edit(site);
        });
    }
}

/// The ledger copies what it changes while a view shares it, so equal pointers mean equal content.
fn is_same(old: Option<&NodeView>, new: Option<&NodeView>) -> bool {
    let (Some(old), Some(new)) = (old, new) else { return old.is_none() && new.is_none() };
    let same_pool = |(a, b): (&PoolView, &PoolView)| {
        Arc::ptr_eq(&a.pool, &b.pool) && Arc::ptr_eq(&a.usage, &b.usage) && a.shared_with == b.shared_with
    };
    Arc::ptr_eq(&old.node, &new.node)
        && Arc::ptr_eq(&old.classes, &new.classes)
        && Arc::ptr_eq(&old.taint_rules, &new.taint_rules)
        && old.pools.len() == new.pools.len()
        && old.pools.iter().zip(&new.pools).all(same_pool)
}
