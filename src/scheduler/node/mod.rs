//! One node of a snapshot, with its devices and the pods on it.

pub(super) mod class_usage;
pub(super) mod device_load;
pub(super) mod infos;
pub(super) mod signature;
pub(super) mod stock;
mod volumes;
pub(super) mod zones;

use std::{
    collections::BTreeMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
};

use self::{signature::DeviceDigests, stock::NodeStock, volumes::NodeVolumes, zones::ZoneUsage};
use crate::{
    fragmentation::{Room, Waste},
    ledger::{Ledger, NodeView, PoolView},
    model::{
        CPU, Fault, Layout, MEMORY, Name, Node, PODS, Phase, PluginDevices, Pod, PodKey, Resources,
        Toleration, Topology,
    },
    selector::Selectors,
};

/// Identifies one state of one node, in whichever snapshot. A later state has a greater one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Generation(u64);

impl Generation {
    pub(crate) fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

#[derive(Clone, Debug)]
struct PodOnNode {
    pod: Arc<Pod>,
    /// What we placed, and the node's topology object does not show yet.
    zone_usage: ZoneUsage,
    /// What its devices take of the node, beside its requests.
    device_load: Resources,
}

/// One resource of a node.
#[derive(Clone, Copy, Debug, Default)]
struct Amounts {
    allocatable: u64,
    requested: u64,
}

/// A node as filters and scores read it.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodeInfo {
    /// The node's position in each table of cached verdicts.
    pub slot: usize,
    pub generation: Generation,
    /// That of the last change that could make a pod fit.
    pub eased: Generation,
    pub node: Arc<Node>,
    pub topology: Option<Arc<Topology>>,
    pub volumes: NodeVolumes,
    /// None if claimant does not serve the node.
    view: Option<NodeView>,
    digests: OnceLock<Arc<DeviceDigests>>,
    /// For the mix of the snapshot that this is in.
    stock: OnceLock<NodeStock>,
    /// What it wastes as it is, at that snapshot's prices.
    waste: OnceLock<Waste>,
    pods: Vec<PodOnNode>,
    requested: Resources,
    /// Those of `--extended-resources` that its device plugins offer.
    device_resources: Vec<Name>,
    /// Every pod asks for these three. They are copied here because a ranking mostly waits for memory.
    cpu: Amounts,
    memory: Amounts,
    pod_limit: Option<u64>,
    has_pods_with_anti_affinity: bool,
    /// False if no taint is `PreferNoSchedule`, which spares a ranking the look at the node.
    may_discourage: bool,
}

impl NodeInfo {
    pub fn new(slot: usize) -> Self {
        Self { slot, ..Self::default() }
    }

    /// Catches up with the ledger. The generation moves only if a verdict could.
    pub fn update(&mut self, ledger: &Ledger, node: &Arc<Node>, view: Option<NodeView>) {
        let running = ledger.pods_on(&node.name).filter(|pod| pod.phase != Phase::Finished);
        let being_bound = || ledger.bindings_to(&node.name);
        let mut arrivals: BTreeMap<_, _> = running
            .chain(being_bound().map(|binding| &binding.pod))
            .map(|pod| (pod.key.clone(), pod))
            .collect();
        let mut eased = !Arc::ptr_eq(&self.node, node)
            || self.topology.as_ref().map(Arc::as_ptr) != ledger.topology(&node.name).map(Arc::as_ptr);
        self.pods.retain_mut(|known| {
            let is_same = arrivals.get(&known.pod.key).is_some_and(|pod| pod.uid == known.pod.uid);
            let current = is_same.then(|| arrivals.remove(&known.pod.key)).flatten();
            eased |= current.is_none_or(|pod| pod.requirements() != known.pod.requirements());
            current.map(|pod| known.pod = pod.clone()).is_some()
        });
        eased |= self.volumes.update(ledger, &node.name);
        self.node = node.clone();
        self.may_discourage = node.discourages(&[]);
        self.device_resources = ledger.extended_resources.offered_by(node).cloned().collect();
        self.set_topology(ledger.topology(&node.name).cloned());
        if !is_same_view(self.view(), view.as_ref()) {
            self.set_view(view);
            eased = true;
        }
        if eased || !arrivals.is_empty() {
            self.generation = Generation::next();
        }
        if eased {
            self.eased = self.generation;
        }
        for pod in arrivals.into_values() {
            let is_being_bound = being_bound().any(|binding| binding.pod.key == pod.key);
            let zone_usage = if is_being_bound { self.zone_usage(pod) } else { ZoneUsage::default() };
            self.pods.push(PodOnNode { pod: pod.clone(), zone_usage, device_load: Resources::default() });
        }
        let view = self.view.as_ref().filter(|view| device_load::has_such_devices(view));
        for entry in &mut self.pods {
            entry.device_load =
                view.map(|view| device_load::in_ledger(&entry.pod, view, ledger)).unwrap_or_default();
        }
        self.add_up();
    }

    /// The way to try something on a node, so that no cached verdict outlives what it rests on.
    pub fn edit(info: &mut Arc<Self>) -> &mut Self {
        let info = Arc::make_mut(info);
        info.generation = Generation::next();
        info
    }

    /// Its devices. None if claimant does not serve the node.
    pub fn view(&self) -> Option<&NodeView> {
        self.view.as_ref()
    }

    /// Also forgets what was worked out from the old one.
    pub fn set_view(&mut self, view: Option<NodeView>) {
        self.digests.take();
        self.forget_stock();
        self.view = view;
    }

    pub fn digests(&self, view: &NodeView, selectors: &Selectors) -> &DeviceDigests {
        self.digests.get_or_init(|| Arc::new(DeviceDigests::of(view, selectors)))
    }

    pub fn forget_stock(&mut self) {
        self.stock.take();
        self.waste.take();
    }

    pub fn stock(&self, of: impl FnOnce() -> NodeStock) -> &NodeStock {
        self.stock.get_or_init(of)
    }

    pub fn waste(&self, of: impl FnOnce() -> Waste) -> Waste {
        *self.waste.get_or_init(of)
    }

    /// See [`Node::discourages`].
    pub fn discourages(&self, tolerations: &[Toleration]) -> bool {
        self.may_discourage && self.node.discourages(tolerations)
    }

    /// What the node has free beside these requests.
    pub fn room(&self, requests: &Resources) -> Room {
        [CPU, MEMORY].map(|name| {
            (self.allocatable(name) > 0).then(|| self.free(name).saturating_sub(requests.get(name)))
        })
    }

    /// What its device plugins have of `--extended-resources`, beside these requests.
    pub fn plugin_devices<'a>(&'a self, requests: &'a Resources) -> impl Iterator<Item = PluginDevices<'a>> {
        self.device_resources.iter().map(|resource| PluginDevices {
            resource,
            total: self.allocatable(resource),
            free: self.free(resource).saturating_sub(requests.get(resource)),
            is_taken_from: self.free(resource).min(requests.get(resource)) > 0,
        })
    }

    /// The resources of [`Self::plugin_devices`].
    pub fn device_resources(&self) -> &[Name] {
        &self.device_resources
    }

    /// Those that run or are being bound here.
    pub fn pods(&self) -> impl ExactSizeIterator<Item = &Pod> {
        self.pods.iter().map(|entry| &*entry.pod)
    }

    /// Each pod, with what its devices take of the node.
    pub fn pods_with_device_load(&self) -> impl Iterator<Item = (&Arc<Pod>, &Resources)> {
        self.pods.iter().map(|entry| (&entry.pod, &entry.device_load))
    }

    pub fn has_pods_with_anti_affinity(&self) -> bool {
        self.has_pods_with_anti_affinity
    }

    /// What its pods and their devices take in all.
    pub fn all_requested(&self) -> &Resources {
        &self.requested
    }

    /// Every real node states one. One that was written by hand may not.
    pub fn pod_limit(&self) -> Option<u64> {
        self.pod_limit
    }

    fn amounts(&self, resource: &str) -> Amounts {
        match resource {
            CPU => self.cpu,
            MEMORY => self.memory,
            _ => self.look_up(resource),
        }
    }

    fn look_up(&self, resource: &str) -> Amounts {
        Amounts { allocatable: self.node.allocatable.get(resource), requested: self.requested.get(resource) }
    }

    pub fn allocatable(&self, resource: &str) -> u64 {
        self.amounts(resource).allocatable
    }

    pub fn requested(&self, resource: &str) -> u64 {
        self.amounts(resource).requested
    }

    /// What its pods leave of the resource.
    pub fn free(&self, resource: &str) -> u64 {
        let Amounts { allocatable, requested } = self.amounts(resource);
        allocatable.saturating_sub(requested)
    }

    /// `device_load` is what the pod's devices take of the node.
    pub fn add_pod(&mut self, pod: &Arc<Pod>, device_load: Resources) {
        self.pods.push(PodOnNode { pod: pod.clone(), zone_usage: self.zone_usage(pod), device_load });
        self.add_up();
    }

    pub fn remove_pod(&mut self, pod: &PodKey) {
        self.pods.retain(|entry| entry.pod.key != *pod);
        self.add_up();
    }

    /// Sums saturate, so they are made anew and never subtracted from.
    fn add_up(&mut self) {
        self.requested = Resources::default();
        for entry in &self.pods {
            self.requested.add(&entry.pod.requirements().requests);
            self.requested.add(&entry.device_load);
        }
        self.volumes.add_up(self.pods.iter().map(|entry| &*entry.pod));
        self.cpu = self.look_up(CPU);
        self.memory = self.look_up(MEMORY);
        self.pod_limit = self.node.allocatable.listed(PODS);
        self.waste.take();
        let has_any = self.pods().any(|pod| !pod.scheduling().anti_affinity.is_empty());
        self.has_pods_with_anti_affinity = has_any;
    }

    fn zone_usage(&self, pod: &Pod) -> ZoneUsage {
        let layout = self.layout().and_then(Result::ok);
        layout.map(|layout| ZoneUsage::of(pod.requirements(), &layout)).unwrap_or_default()
    }

    /// The topology, less what we placed since it was published.
    pub fn layout(&self) -> Option<Result<Layout, &Fault>> {
        let published = self.topology.as_ref()?.layout.as_ref();
        Some(published.cloned().map(|mut layout| {
            self.pods.iter().for_each(|entry| entry.zone_usage.charge(&mut layout.zones));
            layout
        }))
    }

    /// A topology object has caught up with a pod if it is newer than the pod's start, or if what it
    /// shows as available has fallen by the pod's amount.
    fn set_topology(&mut self, new: Option<Arc<Topology>>) {
        let total = |topology: &Arc<Topology>| {
            let mut sum = Resources::default();
            topology.layout.as_ref().ok()?.zones.iter().for_each(|zone| sum.add(&zone.available));
            Some(sum)
        };
        if let Some((old, new)) =
            self.topology.as_ref().zip(new.as_ref()).filter(|(old, new)| !Arc::ptr_eq(old, new))
            && let Some((mut fall, now)) = total(old).zip(total(new))
        {
            fall.subtract(&now);
            for entry in &mut self.pods {
                let owed = entry.zone_usage.total();
                let shown = owed.nonzero().any(|(name, amount)| fall.get(name) >= amount);
                if shown || entry.pod.phase != Phase::Pending {
                    fall.subtract(&owed);
                    entry.zone_usage = ZoneUsage::default();
                }
            }
        }
        self.topology = new;
    }
}

/// The ledger copies what it changes while a view shares it, so equal pointers mean equal content.
fn is_same_view(old: Option<&NodeView>, new: Option<&NodeView>) -> bool {
    let Some((old, new)) = old.zip(new) else { return old.is_none() && new.is_none() };
    let same_pool = |(a, b): (&PoolView, &PoolView)| {
        Arc::ptr_eq(&a.pool, &b.pool) && Arc::ptr_eq(&a.usage, &b.usage) && a.shared_with == b.shared_with
    };
    Arc::ptr_eq(&old.node, &new.node)
        && Arc::ptr_eq(&old.classes, &new.classes)
        && Arc::ptr_eq(&old.taint_rules, &new.taint_rules)
        && old.pools.len() == new.pools.len()
        && old.pools.iter().zip(&new.pools).all(same_pool)
}
