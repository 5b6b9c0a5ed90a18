//! The one cache: every watched object, and which devices are in use.
//!
//! Only watches feed it. A device counts as used from the moment a write that allocates it may be
//! sent (a *hold*) until the watch shows it released, so no decision rests on a write's reply.
//!
//! All its maps are persistent, so a clone takes constant time and shares their memory. Whoever needs
//! longer than an instant works on a clone, and keeps nobody waiting.
//!
//! ```text
//! Slice ──> Pool ──┐                     Pod ──names──> Claim ──has──> Hold
//! Node, Class,     ├──> NodeView                          │              │
//! TaintRule ───────┤                                      v              v
//! PoolUsage ───────┘ <──────────────────────────────────  Use <──────────┘
//! ```

mod accounts;
mod awaited;
mod balance;
mod claims;
mod dedicated;
mod destination;
mod device_state;
mod disruption;
mod effects;
mod ends;
mod hold;
mod inventory;
mod journal;
mod kueue;
mod landings;
mod leaving;
mod multimap;
mod overdraft;
mod pending;
mod placeholders;
mod pod_groups;
mod pods;
mod pool;
mod quotas;
mod reach;
mod reservations;
mod room;
mod savers;
mod storage;
#[cfg(test)]
mod tests;
mod usage;
mod view;
mod workloads;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use imbl::OrdMap;
use smart_default::SmartDefault;

use self::{
    journal::Entry,
    multimap::{put, put_shared},
};
use crate::model::{
    Allocation, DeviceResult, DisruptionBudget, DisruptionBudgetKey, ExtendedResources, Kind, Labels, Moment,
    Name, Namespace, Node, NodeName, Object, ObjectKey, OptIn, PodKey, PoolId, Quota, QuotaKey, Requirement,
    SchedulingContext, Slice, Template, TemplateKey, Topology, Version,
};

pub use awaited::AwaitedClaim;
pub use balance::{Balance, CompatibilityGroup, Counter, SetBalance, Shortfall, consumed, groups};
pub use device_state::DeviceState;
pub use disruption::SeveralBudgets;
pub use effects::{Effects, Nodes};
pub use ends::OVERDUE_AFTER;
pub use journal::Cursor;
pub use multimap::MultiMap;
pub use overdraft::{Overdraft, Overdrawn};
pub use pending::{AssumedPod, Earmarks, Hold};
pub use pool::{Defect, Pool};
pub use room::HoldRefusal;
pub use storage::{Storage, volume_claims_of};
pub use usage::{PoolUsage, Standing, Use};
pub use view::{Classes, NodeView, PoolView, TaintRules};

/// What differs between the releases of Kubernetes, beyond the shape of objects.
#[derive(Clone, Copy, Debug, SmartDefault)]
pub struct Features {
    /// PodSchedulingContext is served, so classic claims can be put to their drivers.
    pub scheduling_contexts: bool,
    /// PodGroups are served and have been read, or the files have one. One that we lack does not exist.
    pub pod_groups: bool,
    /// The most entries that `reservedFor` may have.
    #[default = 256]
    pub max_consumers: usize,
}

/// The cached objects, the uses of devices, and the effects of changes that have yet to be taken.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub features: Features,
    /// `--ignore-node-taints`.
    pub ignores_node_taints: bool,
    pub extended_resources: ExtendedResources,
    nodes: OrdMap<NodeName, Arc<Node>>,
    classes: Arc<Classes>,
    taint_rules: Arc<TaintRules>,
    templates: OrdMap<TemplateKey, Arc<Template>>,
    contexts: OrdMap<PodKey, Arc<SchedulingContext>>,
    namespaces: OrdMap<Name, Labels>,
    topologies: OrdMap<NodeName, Arc<Topology>>,
    storage: Arc<Storage>,
    volume_users: storage::VolumeUsers,
    budgets: OrdMap<DisruptionBudgetKey, Arc<DisruptionBudget>>,
    workloads: workloads::Workloads,
    quotas: OrdMap<QuotaKey, Arc<Quota>>,
    kueue: kueue::Kueue,
    leaving: leaving::Leaving,
    limits: ends::Limits,
    pending: pending::PendingIndex,
    inventory: inventory::Inventory,
    placeholders: placeholders::Placeholders,
    pods: pods::Pods,
    pod_groups: pod_groups::PodGroups,
    claims: claims::Claims,
    accounts: accounts::Accounts,
    /// Pools whose stored usage or slices changed since they were last checked for overlaps.
    unaudited: BTreeSet<PoolId>,
    /// The node selector, if only dedicated nodes' pools are offered.
    dedicated: Option<Vec<Requirement>>,
    /// The pools that this rules out, each with a node that is not dedicated.
    shared_pools: OrdMap<PoolId, NodeName>,
    effects: Effects,
    demand_changes: u64,
}

impl Ledger {
    /// Takes in a new or changed object.
    pub fn apply(&mut self, object: Object) {
        self.set(&object.key(), Some(object));
    }

    /// Removes an object, if it is cached.
    pub fn delete(&mut self, key: &ObjectKey) {
        self.set(key, None);
    }

    fn set(&mut self, key: &ObjectKey, new: Option<Object>) {
        fn typed<T: TryFrom<Object>>(object: Option<Object>) -> Option<T> {
            object?.downcast()
        }
        self.note_change(key);
        match key {
            ObjectKey::Pod(key) => self.set_pod(key, typed(new)),
            ObjectKey::Claim(key) => self.set_claim(key, typed(new)),
            ObjectKey::Slice(name) => self.set_slice(name, typed(new)),
            ObjectKey::PodGroup(key) => self.set_pod_group(key, typed(new)),
            ObjectKey::Template(key) => _ = put(&mut self.templates, key, typed(new).map(Arc::new)),
            ObjectKey::Class(name) => put_shared(&mut self.classes, name, typed(new).map(Arc::new)),
            ObjectKey::TaintRule(name) => put_shared(&mut self.taint_rules, name, typed(new)),
            ObjectKey::Node(name) => self.set_node(name, typed(new)),
            ObjectKey::Namespace(name) => self.set_namespace(name, typed(new).map(|it: Namespace| it.labels)),
            ObjectKey::VolumeClaim(key) => self.set_volume_claim(key, typed(new)),
            ObjectKey::Volume(name) => self.set_volume(name, typed(new)),
            ObjectKey::StorageClass(name) => self.set_storage_class(name, typed(new)),
            ObjectKey::CsiDriver(name) => self.set_csi_driver(name, typed(new)),
            ObjectKey::CsiNode(name) => self.set_csi_node(name, typed(new)),
            ObjectKey::StorageCapacity(key) => self.set_capacity(key, typed(new)),
            ObjectKey::VolumeAttachment(name) => self.set_attachment(name, typed(new)),
            ObjectKey::DisruptionBudget(key) => _ = put(&mut self.budgets, key, typed(new).map(Arc::new)),
            ObjectKey::Workload(key) => self.set_workload(key, typed(new)),
            ObjectKey::Quota(key) => self.set_quota(key, typed(new)),
            ObjectKey::Kueue(key) => self.set_kueue_object(key, typed(new)),
            ObjectKey::Topology(node) => _ = put(&mut self.topologies, node, typed(new).map(Arc::new)),
            ObjectKey::Context(key) => _ = put(&mut self.contexts, key, typed(new).map(Arc::new)),
        }
    }

    /// The keys of all cached objects of a kind.
    pub fn keys(&self, kind: Kind) -> Vec<ObjectKey> {
        fn keys<'a, K: Clone + 'a>(
            keys: impl Iterator<Item = &'a K>,
            wrap: fn(K) -> ObjectKey,
        ) -> Vec<ObjectKey> {
            keys.cloned().map(wrap).collect()
        }
        match kind {
            Kind::Pod => {
                let watched = self.pods.by_key.keys().chain(self.pods.without_devices.keys());
                keys(watched.chain(self.pods_being_bound()), ObjectKey::Pod)
            }
            Kind::Claim => keys(self.claims.by_key.keys(), ObjectKey::Claim),
            Kind::Template => keys(self.templates.keys(), ObjectKey::Template),
            Kind::Slice => keys(self.inventory.slices.keys(), ObjectKey::Slice),
            Kind::Class => keys(self.classes.keys(), ObjectKey::Class),
            Kind::Node => keys(self.nodes.keys(), ObjectKey::Node),
            Kind::TaintRule => keys(self.taint_rules.keys(), ObjectKey::TaintRule),
            Kind::Context => keys(self.contexts.keys(), ObjectKey::Context),
            Kind::PodGroup => keys(self.pod_groups.by_key.keys(), ObjectKey::PodGroup),
            Kind::Namespace => keys(self.namespaces.keys(), ObjectKey::Namespace),
            Kind::Topology => keys(self.topologies.keys(), ObjectKey::Topology),
            Kind::VolumeClaim => keys(self.storage.claims.keys(), ObjectKey::VolumeClaim),
            Kind::Volume => keys(self.storage.volumes.keys(), ObjectKey::Volume),
            Kind::StorageClass => keys(self.storage.classes.keys(), ObjectKey::StorageClass),
            Kind::CsiDriver => keys(self.storage.drivers.keys(), ObjectKey::CsiDriver),
            Kind::CsiNode => keys(self.storage.nodes.keys(), ObjectKey::CsiNode),
            Kind::StorageCapacity => keys(self.storage.capacities.keys(), ObjectKey::StorageCapacity),
            Kind::VolumeAttachment => keys(self.storage.attachments.keys(), ObjectKey::VolumeAttachment),
            Kind::DisruptionBudget => keys(self.budgets.keys(), ObjectKey::DisruptionBudget),
            Kind::Workload(kind) => {
                keys(self.workloads.by_key.keys().filter(|key| key.kind == kind), ObjectKey::Workload)
            }
            Kind::Quota => keys(self.quotas.keys(), ObjectKey::Quota),
            Kind::Kueue(kind) => {
                keys(self.kueue.by_key.keys().filter(|key| key.kind == kind), ObjectKey::Kueue)
            }
        }
    }

    /// The objects of a kind that a list did not have, and that are therefore gone.
    pub fn missing_from(&self, kind: Kind, listed: &BTreeSet<ObjectKey>) -> Vec<ObjectKey> {
        self.keys(kind).into_iter().filter(|key| !listed.contains(key)).collect()
    }

    /// Whether this very claim or slice is cached. Its version alone cannot tell, after a restore of etcd.
    pub fn has_unchanged(&self, object: &Object) -> bool {
        match object {
            Object::Claim(claim) => self.claim(&claim.key).is_some_and(|cached| **cached == *claim),
            Object::Slice(slice) => self
                .inventory
                .slices
                .get(&slice.name)
                .is_some_and(|cached| **cached == Slice { revision: cached.revision, ..slice.clone() }),
            _ => false,
        }
    }

    /// Returns whom the changes since the last call concern. Overlaps are looked for only here, so that the steps of a
    /// relist show none that never existed.
    pub fn take_effects(&mut self) -> Effects {
        for id in std::mem::take(&mut self.unaudited) {
            self.inventory.note_use(&id, !self.accounts.usage(&id).is_empty());
            let pool = self.inventory.pools.get(&id).map(Arc::as_ref);
            self.effects.overlaps.extend(self.accounts.audit(&id, pool));
        }
        std::mem::take(&mut self.effects)
    }

    fn set_slice(&mut self, name: &Name, slice: Option<Slice>) {
        for id in self.inventory.set_slice(name, slice) {
            let nodes = self.inventory.rebuild(&id, self.accounts.usage(&id), &self.nodes);
            self.note_changed_nodes(nodes);
            self.check_dedication(&id);
            if !self.accounts.usage(&id).is_empty() {
                self.unaudited.insert(id);
            }
        }
    }

    /// Notes what follows from any change to the object. What depends on its content is noted where it is stored.
    fn note_change(&mut self, key: &ObjectKey) {
        self.demand_changes += u64::from(matches!(key.kind(), Kind::Class | Kind::Template | Kind::Slice));
        let journal = &mut self.accounts.journal;
        match key {
            ObjectKey::Class(_) | ObjectKey::TaintRule(_) => {
                journal.note(Entry::Everything);
                self.effects.changed_nodes.all = true;
            }
            ObjectKey::Template(key) => {
                journal.note(Entry::NoNode);
                self.effects.pods.extend(self.pods.by_template.get(key).cloned());
            }
            ObjectKey::Topology(node) => {
                journal.note(Entry::Node(node.clone()));
                self.effects.vacated_nodes.all = true;
            }
            ObjectKey::Claim(_) | ObjectKey::PodGroup(_) => journal.note(Entry::NoNode),
            ObjectKey::Context(pod) => drop(self.effects.pods.insert(pod.clone())),
            _ => {}
        }
    }

    /// Notes that the devices which these nodes can use have changed.
    fn note_changed_nodes(&mut self, nodes: Nodes) {
        if nodes.all {
            self.accounts.journal.note(Entry::Everything);
        }
        nodes.named.iter().for_each(|node| self.accounts.journal.note(Entry::Node(node.clone())));
        self.effects.changed_nodes.merge(nodes);
    }

    fn set_namespace(&mut self, name: &Name, labels: Option<Labels>) {
        if self.namespaces.get(name) == labels.as_ref() {
            return;
        }
        put(&mut self.namespaces, name, labels);
        let held_back = self.unbound_pods_in(name).filter(|pod| pod.unbound().concerns_us());
        let held_back: Vec<_> = held_back.map(|pod| pod.key.clone()).collect();
        self.effects.pods.extend(held_back);
    }

    fn set_node(&mut self, name: &NodeName, node: Option<Node>) {
        // A node's status changes all the time, and the parts that we keep hardly ever.
        if node.is_some() && self.node(name).map(Arc::as_ref) == node.as_ref() {
            return;
        }
        let pools_before = self.inventory.pools_of(name).map(|pool| pool.id.clone()).collect();
        self.inventory.reach.set_node(name, node.as_ref());
        put(&mut self.nodes, name, node.map(Arc::new));
        self.note_changed_nodes(Nodes { all: false, named: [name.clone()].into() });
        let pods = self.pods.by_node.get(name).filter(|pod| self.pods.by_key.contains_key(*pod));
        self.effects.pods.extend(pods.cloned());
        if self.dedicated.is_some() {
            self.check_dedication_around(name, pools_before);
        }
    }

    /// The cached version of a slice, or of an object of a kind that we write to.
    pub fn version(&self, key: &ObjectKey) -> Option<Version> {
        match key {
            ObjectKey::Pod(key) => self.any_pod(key).map(|pod| pod.version),
            ObjectKey::Claim(key) => self.claim(key).map(|claim| claim.version),
            ObjectKey::Context(key) => self.context(key).map(|context| context.version),
            ObjectKey::PodGroup(key) => self.pod_group(key).map(|group| group.version),
            ObjectKey::Kueue(key) => self.kueue_object(key).map(|object| object.version()),
            ObjectKey::Slice(name) => self.inventory.slices.get(name).map(|slice| slice.version),
            _ => None,
        }
    }

    /// Counts the pods with devices that have come, gone or been bound, and the changes to devices and their use.
    pub fn demand_changes(&self) -> u64 {
        self.demand_changes
    }

    /// How many nodes there are.
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// The node of this name.
    pub fn node(&self, name: &str) -> Option<&Arc<Node>> {
        self.nodes.get(name)
    }

    /// Every node, in name order.
    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.values()
    }

    /// Every DeviceClass. The pointer changes whenever one does.
    pub fn classes(&self) -> &Arc<Classes> {
        &self.classes
    }

    /// Every DeviceTaintRule. The pointer changes whenever one does.
    pub fn taint_rules(&self) -> &Arc<TaintRules> {
        &self.taint_rules
    }

    /// The ResourceClaimTemplate of this name.
    pub fn template(&self, key: &TemplateKey) -> Option<&Arc<Template>> {
        self.templates.get(key)
    }

    /// The pod's PodSchedulingContext.
    pub fn context(&self, key: &PodKey) -> Option<&Arc<SchedulingContext>> {
        self.contexts.get(key)
    }

    /// The labels of a namespace, if it is cached.
    pub fn namespace_labels(&self, name: &str) -> Option<&Labels> {
        self.namespaces.get(name)
    }

    /// Whether the namespace is known to have this label.
    pub fn has_opted_in(&self, namespace: &str, opt_in: OptIn) -> bool {
        self.namespace_labels(namespace).is_some_and(|labels| opt_in.is_in(labels))
    }

    /// The node's NUMA zones, if it publishes them.
    pub fn topology(&self, node: &str) -> Option<&Arc<Topology>> {
        self.topologies.get(node)
    }

    /// Whether any node publishes its NUMA zones.
    pub fn has_topologies(&self) -> bool {
        !self.topologies.is_empty()
    }

    /// The nodes that can use some device of the pool.
    pub fn nodes_reached_by(&self, pool: &PoolId) -> Nodes {
        self.inventory.reach.nodes_of(self.pool(pool).map(Arc::as_ref))
    }

    /// The pool, if it has any slice.
    pub fn pool(&self, id: &PoolId) -> Option<&Arc<Pool>> {
        self.inventory.pools.get(id)
    }

    /// The pool together with the uses of its devices.
    pub fn pool_with_usage(&self, id: &PoolId) -> Option<PoolView> {
        self.pool(id).map(|pool| self.pool_view(pool))
    }

    /// Every pool in the cluster, with its usage.
    pub fn pools(&self) -> impl Iterator<Item = PoolView> {
        self.inventory.pools.values().map(|pool| self.pool_view(pool))
    }

    /// Every pool, and what those that are being republished last had.
    pub fn pools_past_and_present(&self) -> impl Iterator<Item = &Arc<Pool>> {
        self.inventory.pools.values().chain(self.inventory.last_complete.values().map(|last| &last.pool))
    }

    /// Forgets what pools had that have long been missing or incomplete.
    pub fn forget_old_pools(&mut self, now: Moment) {
        for id in self.inventory.forget_old_pools(now) {
            self.accounts.journal.note(Entry::NoNode);
            self.accounts.usage(&id).clone().all().for_each(|used| self.touch_claim(&used.holder));
        }
    }

    /// Whether an allocated device has left its pool. A pool that is being republished has lost nothing.
    pub fn has_lost(&self, result: &DeviceResult) -> bool {
        let id = result.pool_id();
        match self.pool(&id) {
            Some(pool) => pool.is_sound() && pool.device(&result.device).is_none(),
            None => self.inventory.is_withdrawn(&id),
        }
    }

    /// The cached version of every claim, or of every slice.
    pub fn versions(&self, kind: Kind) -> BTreeMap<ObjectKey, Version> {
        self.keys(kind).into_iter().filter_map(|key| Some((key.clone(), self.version(&key)?))).collect()
    }

    /// The overdrafts among stored allocations, as of the last [`Self::take_effects`].
    pub fn overlaps(&self) -> impl Iterator<Item = &Overdraft> {
        self.accounts.overlaps.values().flatten()
    }

    /// Copies out all that the node can allocate from.
    pub fn view(&self, node: &Arc<Node>) -> NodeView {
        NodeView {
            node: node.clone(),
            lacks_serve_taint: self.dedicated.is_some() && !node.has_serve_taint,
            pools: self.inventory.pools_of(&node.name).map(|pool| self.pool_view(pool)).collect(),
            awaited: self.claims_awaited_on(&node.name),
            classes: self.classes.clone(),
            taint_rules: self.taint_rules.clone(),
        }
    }

    /// Whether an allocation that was chosen from this view would be as eligible today.
    pub fn still_offers(&self, view: &NodeView, allocation: &Allocation) -> bool {
        let is_used =
            |pool: &&Arc<Pool>| allocation.results().iter().any(|result| result.pool_id() == pool.id);
        let is_current = |pool: &Arc<Pool>| {
            self.pool(&pool.id).is_some_and(|now| Arc::ptr_eq(now, pool))
                && !self.shared_pools.contains_key(&pool.id)
        };
        Arc::ptr_eq(&self.classes, &view.classes)
            && Arc::ptr_eq(&self.taint_rules, &view.taint_rules)
            && self.node(&view.node.name) == Some(&view.node)
            && view.pools.iter().map(|view| &view.pool).filter(is_used).all(is_current)
    }

    fn pool_view(&self, pool: &Arc<Pool>) -> PoolView {
        PoolView {
            pool: pool.clone(),
            usage: self.accounts.usage(&pool.id).clone(),
            shared_with: self.shared_pools.get(&pool.id).cloned(),
        }
    }
}
