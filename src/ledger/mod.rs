//! The one state: every watched object, and which devices are in use.
//!
//! Only watches feed it. A device counts as used from the moment a write that allocates it may be
//! sent (a *hold*) until the watch shows it released, so no decision rests on a write's reply.
//!
//! ```text
//! Slice ──> Pool ──┐                     Pod ──names──> Claim ──has──> Hold
//! Node, Class,     ├──> NodeView                          │              │
//! TaintRule ───────┤                                      v              v
//! PoolUsage ───────┘ <──────────────────────────────────  Use <──────────┘
//! ```

mod accounts;
mod balance;
mod change;
mod claims;
mod dedicated;
mod device_state;
mod hold;
mod inventory;
mod journal;
mod multimap;
mod overdraft;
mod pods;
mod pool;
mod room;
#[cfg(test)]
mod tests;
mod usage;
mod view;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use balance::{Balance, Counter, Group, SetBalance, Shortfall, consumed, groups};
pub use change::{Effects, Kind, Object, ObjectKey};
pub use device_state::DeviceState;
pub use hold::{Hold, Moment};
pub use inventory::Nodes;
pub use journal::Cursor;
pub use multimap::MultiMap;
pub use overdraft::{Overdraft, Overdrawn};
pub use pool::{Defect, Pool};
pub use room::Refusal;
pub use usage::{PoolUsage, Standing, Use};
pub use view::{Classes, NodeView, PoolView, TaintRules};

use crate::model::*;

/// What differs between the releases of Kubernetes, beyond the shape of objects.
#[derive(Clone, Copy, Debug)]
pub struct Features {
    /// PodSchedulingContext is served, so classic claims can be put to their drivers.
    pub scheduling_contexts: bool,
    /// The most entries that `reservedFor` may have.
    pub max_consumers: usize,
}

impl Default for Features {
    fn default() -> Self {
        Self { scheduling_contexts: false, max_consumers: 256 }
    }
}

#[derive(Debug, Default)]
pub struct Ledger {
    pub features: Features,
    nodes: BTreeMap<NodeName, Arc<Node>>,
    classes: Arc<Classes>,
    taint_rules: Arc<TaintRules>,
    templates: BTreeMap<TemplateKey, Arc<Template>>,
    contexts: BTreeMap<PodKey, Arc<SchedulingContext>>,
    inventory: inventory::Inventory,
    pods: pods::Pods,
    claims: claims::Claims,
    accounts: accounts::Accounts,
    /// Pools whose stored usage or slices changed since they were last checked for overlaps.
    unaudited: BTreeSet<PoolId>,
    /// The node selector, if only dedicated nodes' pools are offered.
    dedicated: Option<Vec<Requirement>>,
    /// The pools that this rules out, each with a node that is not dedicated.
    shared_pools: BTreeMap<PoolId, NodeName>,
    effects: Effects,
}

impl Ledger {
    /// Takes in a new or changed object.
    pub fn apply(&mut self, object: Object) {
        self.note_change(object.key().kind());
        match object {
            Object::Pod(pod) => self.set_pod(&pod.key.clone(), Some(pod)),
            Object::Claim(claim) => self.set_claim(&claim.key.clone(), Some(claim)),
            Object::Slice(slice) => self.set_slice(&slice.name.clone(), Some(slice)),
            Object::Template(template) => {
                self.effects.pods.extend(self.pods.by_template.get(&template.key).cloned());
                self.templates.insert(template.key.clone(), Arc::new(template));
            }
            Object::Class(class) => {
                Arc::make_mut(&mut self.classes).insert(class.name.clone(), Arc::new(class));
                self.effects.helped.all = true;
            }
            Object::TaintRule(rule) => {
                Arc::make_mut(&mut self.taint_rules).insert(rule.name.clone(), rule);
                self.effects.helped.all = true;
            }
            // A node's status changes all the time, and the parts that we keep hardly ever.
            Object::Node(node) if self.node(&node.name).is_some_and(|known| **known == node) => {}
            Object::Node(node) => {
                let name = node.name.clone();
                self.nodes.insert(name.clone(), Arc::new(node));
                self.touch_node(&name);
            }
            Object::Context(context) => {
                self.effects.pods.insert(context.key.clone());
                self.contexts.insert(context.key.clone(), Arc::new(context));
            }
        }
    }

    pub fn delete(&mut self, key: &ObjectKey) {
        self.note_change(key.kind());
        match key {
            ObjectKey::Pod(key) => self.set_pod(key, None),
            ObjectKey::Claim(key) => self.set_claim(key, None),
            ObjectKey::Slice(name) => self.set_slice(name, None),
            ObjectKey::Template(key) => {
                self.effects.pods.extend(self.pods.by_template.get(key).cloned());
                self.templates.remove(key);
            }
            ObjectKey::Class(name) => {
                self.effects.helped.all |= Arc::make_mut(&mut self.classes).remove(name).is_some()
            }
            ObjectKey::TaintRule(name) => {
                self.effects.helped.all |= Arc::make_mut(&mut self.taint_rules).remove(name).is_some();
            }
            ObjectKey::Node(name) => {
                self.nodes.remove(name);
                self.touch_node(name);
            }
            ObjectKey::Context(key) => {
                self.effects.pods.insert(key.clone());
                self.contexts.remove(key);
            }
        }
    }

    /// Replaces every object of one kind with the result of a list.
    pub fn reset(&mut self, kind: Kind, objects: Vec<Object>) {
        let listed: BTreeSet<_> = objects.iter().map(Object::key).collect();
        for key in self.keys(kind).iter().filter(|key| !listed.contains(key)) {
            self.delete(key);
        }
        objects.into_iter().for_each(|object| self.apply(object));
    }

    pub fn keys(&self, kind: Kind) -> Vec<ObjectKey> {
        fn keys<K: Clone, V>(map: &BTreeMap<K, V>, wrap: fn(K) -> ObjectKey) -> Vec<ObjectKey> {
            map.keys().cloned().map(wrap).collect()
        }
        match kind {
            Kind::Pod => keys(&self.pods.by_key, ObjectKey::Pod),
            Kind::Claim => keys(&self.claims.by_key, ObjectKey::Claim),
            Kind::Template => keys(&self.templates, ObjectKey::Template),
            Kind::Slice => keys(&self.inventory.slices, ObjectKey::Slice),
            Kind::Class => keys(&self.classes, ObjectKey::Class),
            Kind::Node => keys(&self.nodes, ObjectKey::Node),
            Kind::TaintRule => keys(&self.taint_rules, ObjectKey::TaintRule),
            Kind::Context => keys(&self.contexts, ObjectKey::Context),
        }
    }

    /// Overlaps are looked for here, so that the steps of a relist show none that never existed.
    pub fn take_effects(&mut self) -> Effects {
        for id in std::mem::take(&mut self.unaudited) {
            let pool = self.inventory.pools.get(&id).map(Arc::as_ref);
            self.effects.overlaps.extend(self.accounts.audit(&id, pool));
        }
        std::mem::take(&mut self.effects)
    }

    fn set_slice(&mut self, name: &Name, slice: Option<Slice>) {
        let (pools, nodes) = self.inventory.set(name, slice);
        self.accounts.journal.note_nodes(&nodes);
        self.effects.helped.merge(nodes);
        pools.iter().for_each(|id| self.check_dedication(id));
        self.unaudited.extend(pools.into_iter().filter(|id| !self.accounts.usage(id).is_empty()));
    }

    /// Slices, nodes and usage are noted where their reach is known.
    fn note_change(&mut self, kind: Kind) {
        match kind {
            Kind::Class | Kind::TaintRule => self.accounts.journal.note(journal::Entry::Everything),
            Kind::Claim | Kind::Template => self.accounts.journal.note(journal::Entry::Demand),
            Kind::Pod | Kind::Slice | Kind::Node | Kind::Context => {}
        }
    }

    fn touch_node(&mut self, name: &NodeName) {
        self.accounts.journal.note(journal::Entry::Node(name.clone()));
        self.effects.helped.named.insert(name.clone());
        self.effects.pods.extend(self.pods.by_node.get(name).cloned());
        self.check_dedication_around(name);
    }

    /// The cached version of a slice, or of an object of a kind that we write to.
    pub fn version(&self, key: &ObjectKey) -> Option<Version> {
        match key {
            ObjectKey::Pod(key) => self.pod(key).map(|pod| pod.version),
            ObjectKey::Claim(key) => self.claim(key).map(|claim| claim.version),
            ObjectKey::Context(key) => self.context(key).map(|context| context.version),
            ObjectKey::Slice(name) => self.inventory.slices.get(name).map(|slice| slice.version),
            _ => None,
        }
    }

    pub fn node(&self, name: &str) -> Option<&Arc<Node>> {
        self.nodes.get(name)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.values()
    }

    pub fn classes(&self) -> &Arc<Classes> {
        &self.classes
    }

    pub fn taint_rules(&self) -> &Arc<TaintRules> {
        &self.taint_rules
    }

    pub fn template(&self, key: &TemplateKey) -> Option<&Arc<Template>> {
        self.templates.get(key)
    }

    pub fn context(&self, key: &PodKey) -> Option<&Arc<SchedulingContext>> {
        self.contexts.get(key)
    }

    pub fn pool(&self, id: &PoolId) -> Option<&Arc<Pool>> {
        self.inventory.pools.get(id)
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
        self.inventory.forget_old_pools(now);
    }

    /// The cached version of every claim, or of every slice.
    pub fn versions(&self, kind: Kind) -> BTreeMap<ObjectKey, Version> {
        self.keys(kind)
            .into_iter()
            .filter_map(|key| self.version(&key).map(|version| (key, version)))
            .collect()
    }

    /// The overdrafts among stored allocations, as of the last [`Self::take_effects`].
    pub fn overlaps(&self) -> impl Iterator<Item = &Overdraft> {
        self.accounts.overlaps.values().flatten()
    }

    pub fn view(&self, node: &Arc<Node>) -> NodeView {
        NodeView {
            node: node.clone(),
            lacks_serve_taint: self.dedicated.is_some() && !node.has_serve_taint,
            pools: self.inventory.visible_from(node).into_iter().map(|pool| self.pool_view(pool)).collect(),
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
