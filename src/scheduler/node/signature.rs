//! A digest of all that a search can tell about a node's devices.
//!
//! Names of nodes, pools and devices are left out, as are attributes that the pod does not look at,
//! such as serial numbers. Nodes with one signature then share one search. A collision could only
//! mislead a ranking: whoever allocates searches the node itself.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::{BuildHasher, Hash, Hasher},
    sync::Arc,
};

use parking_lot::Mutex;

use super::class_usage::reachable;
use crate::{
    claims::{Need, Needs},
    ledger::{Balance, Classes, NodeView, PoolUsage, PoolView, consumed},
    model::{ClaimKey, ClaimSpec, ClassName, Device, NUMA_NODE, Name, Node, PoolId, Slice, hashing::digest},
    selector::{Selector, SelectorSet, Selectors, Tainter},
};

/// How many signatures a node remembers: one for each way in which recent pods have looked at devices.
const REMEMBERED: usize = 4;

fn new_hasher() -> impl Hasher {
    foldhash::quality::FixedState::default().build_hasher()
}

/// The part that is the same for every pod, worked out once per change to the node.
#[derive(Debug)]
pub(crate) struct DeviceDigests {
    /// In the order of the view. None for a pool that [looks the same from many nodes](is_common).
    pools: Vec<Option<PoolDigests>>,
    /// By [`Signer::id`], newest first. Pods of different sizes mostly look at devices in the same way.
    signatures: Mutex<[Option<(u64, u64)>; REMEMBERED]>,
}

#[derive(Debug)]
struct PoolDigests {
    pool: u64,
    /// One per reachable device.
    devices: Vec<u64>,
}

impl DeviceDigests {
    pub fn of(view: &NodeView, selectors: &Selectors) -> Self {
        let digests = |pool| (!is_common(pool, &view.node)).then(|| PoolDigests::of(pool, view, selectors));
        Self { pools: view.pools.iter().map(digests).collect(), signatures: Mutex::default() }
    }
}

/// Whether the pool spans nodes, and this one sees all of it. Such a pool is digested once for all of them.
fn is_common(pool: &PoolView, node: &Node) -> bool {
    pool.pool.spans_nodes()
        && pool.pool.slices.iter().all(|slice| slice.reach.includes(node) && slice.is_supported_by(node))
}

impl PoolDigests {
    fn of(pool: &PoolView, view: &NodeView, selectors: &Selectors) -> Self {
        let tainter = Tainter::new(&view.taint_rules, &view.classes, selectors);
        let of_device = |(slice, _, device): (&Slice, usize, &Device)| {
            let uses = pool.usage.of(&device.name);
            let zone = device.attribute(&pool.pool.id.driver, NUMA_NODE);
            let taints: Vec<_> = tainter.taints(slice, device).collect();
            let shares: Vec<_> = device.capacity.iter().map(|(name, _)| consumed(uses, name)).collect();
            let state = (uses.is_empty(), uses.iter().any(|u| u.share.is_none()), shares, taints);
            let kind = (&device.capacity, &device.consumes, device.shareable, &device.binding_conditions);
            let on_node = (&device.node_resources, slice.is_supported_by(&view.node));
            digest((state, kind, &device.binding_failure_conditions, zone, on_node))
        };
        Self {
            pool: pool_digest(pool, &view.node),
            devices: reachable(pool, &view.node).map(of_device).collect(),
        }
    }
}

fn pool_digest(view: &PoolView, node: &Node) -> u64 {
    let mut hasher = new_hasher();
    let balance = Balance::of(&view.pool, &view.usage);
    (&view.pool.id.driver, view.defect(node).is_some()).hash(&mut hasher);
    for (name, set) in &balance.sets {
        (name, &set.common_groups, set.unlisted.is_some()).hash(&mut hasher);
        set.counters
            .iter()
            .for_each(|(name, counter)| (name, counter.limit, counter.drawn).hash(&mut hasher));
    }
    hasher.finish()
}

/// What ending one use does. Nodes with one signature stay alike if the digests of the uses that end have one sum.
pub struct UseDigest<'a> {
    pub holder: &'a ClaimKey,
    /// The position of its pool in the view.
    pub pool: usize,
    pub device: &'a Name,
    pub digest: u64,
}

/// Makes signatures from what one pod looks at in a device.
pub(crate) struct Signer<'a> {
    /// Equal for pods that look at the same things.
    pub id: u64,
    needs: &'a Needs,
    selector_sets: Vec<SelectorSet>,
    attributes: Vec<&'a Name>,
    derived: Vec<Arc<Selector>>,
    selectors: &'a Selectors,
    /// The signature of each common pool, with the usage that it was made for.
    common_pools: HashMap<PoolId, (Arc<PoolUsage>, u64)>,
}

impl<'a> Signer<'a> {
    pub fn new(
        needs: &'a Needs,
        asked: &BTreeSet<ClassName>,
        classes: &Classes,
        selectors: &'a Selectors,
    ) -> Self {
        let specs = || needs.specs();
        let alternatives = || specs().flat_map(ClaimSpec::alternatives);
        let narrowed = alternatives().filter(|alternative| !alternative.selectors.is_empty());
        let expressions = alternatives().flat_map(|alternative| &alternative.derived_attributes);
        let inputs: Vec<_> =
            alternatives().map(|a| (&a.class, &a.selectors, &a.derived_attributes)).collect();
        let constrained: Vec<_> =
            specs().flat_map(|spec| &spec.constraints).map(|constraint| &constraint.attribute).collect();
        Self {
            id: digest((asked, inputs, &constrained)),
            needs,
            selector_sets: narrowed
                .map(|a| SelectorSet::new(classes.get(&a.class), &a.selectors, selectors))
                .collect(),
            attributes: constrained,
            derived: expressions.filter_map(|(_, text)| selectors.compile(text).ok()).collect(),
            selectors,
            common_pools: HashMap::new(),
        }
    }

    /// Equal for nodes on which the pod's search would go alike. `plain` says that only the pod's requests matter.
    pub fn signature(
        &mut self,
        view: &NodeView,
        digests: &DeviceDigests,
        classes: &[(ClassName, SelectorSet)],
        plain: bool,
    ) -> u64 {
        let known = digests.signatures.lock().iter().flatten().find(|(id, _)| *id == self.id).copied();
        let of_devices = known.map(|(_, signature)| signature).unwrap_or_else(|| {
            let signature = self.of_devices(view, digests, classes);
            let mut remembered = digests.signatures.lock();
            remembered.rotate_right(1);
            remembered[0] = Some((self.id, signature));
            signature
        });
        if plain {
            return of_devices;
        }
        let mut hasher = new_hasher();
        of_devices.hash(&mut hasher);
        self.hash_ties(view, &mut hasher);
        hasher.finish()
    }

    fn of_devices(
        &mut self,
        view: &NodeView,
        digests: &DeviceDigests,
        classes: &[(ClassName, SelectorSet)],
    ) -> u64 {
        let mut hasher = new_hasher();
        for (pool, digests) in view.pools.iter().zip(&digests.pools) {
            let signature = match digests {
                Some(digests) => self.of_pool(pool, &view.node, digests, classes),
                None => self.of_common_pool(pool, view, classes),
            };
            signature.hash(&mut hasher);
        }
        (&view.node.plugin_resources, view.lacks_serve_taint).hash(&mut hasher);
        hasher.finish()
    }

    fn of_common_pool(
        &mut self,
        pool: &PoolView,
        view: &NodeView,
        classes: &[(ClassName, SelectorSet)],
    ) -> u64 {
        if let Some((usage, signature)) = self.common_pools.get(&pool.pool.id)
            && Arc::ptr_eq(usage, &pool.usage)
        {
            return *signature;
        }
        let signature = self.of_pool(pool, &view.node, &PoolDigests::of(pool, view, self.selectors), classes);
        self.common_pools.insert(pool.pool.id.clone(), (pool.usage.clone(), signature));
        signature
    }

    fn of_pool(
        &self,
        pool: &PoolView,
        node: &Node,
        digests: &PoolDigests,
        classes: &[(ClassName, SelectorSet)],
    ) -> u64 {
        let mut hasher = new_hasher();
        // Which of several equal devices are taken makes no difference, so their order is left out.
        let mut taken = 0u64;
        for ((slice, index, device), state) in reachable(pool, node).zip(&digests.devices) {
            let seen = self.of_device((slice, index, device), *state, classes);
            if pool.usage.of(&device.name).iter().any(|u| u.share.is_none()) {
                taken = taken.wrapping_add(seen);
            } else {
                seen.hash(&mut hasher);
            }
        }
        (digests.pool, taken).hash(&mut hasher);
        hasher.finish()
    }

    fn of_device(
        &self,
        (slice, index, device): (&Slice, usize, &Device),
        state: u64,
        classes: &[(ClassName, SelectorSet)],
    ) -> u64 {
        let mut seen = new_hasher();
        state.hash(&mut seen);
        let selector_sets = classes.iter().map(|(_, selector_set)| selector_set).chain(&self.selector_sets);
        selector_sets.for_each(|selector_set| selector_set.passes(slice, index).hash(&mut seen));
        self.attributes.iter().for_each(|name| device.attribute(&slice.pool.driver, name).hash(&mut seen));
        self.derived.iter().for_each(|selector| selector.derive(slice, index).ok().hash(&mut seen));
        seen.finish()
    }

    /// Every use that can be in the way of a pod on this node.
    pub fn uses<'v>(
        &self,
        view: &'v NodeView,
        digests: &DeviceDigests,
        classes: &[(ClassName, SelectorSet)],
    ) -> Vec<UseDigest<'v>> {
        let mut found = Vec::new();
        for (position, (pool, digests)) in view.pools.iter().zip(&digests.pools).enumerate() {
            let common = digests.is_none().then(|| PoolDigests::of(pool, view, self.selectors));
            let states = digests.iter().chain(&common).flat_map(|digests| &digests.devices);
            let mut described = BTreeMap::new();
            // A signature has the devices that are not taken whole in their order, so that tells them apart.
            let mut untaken = 0;
            for (listed, state) in reachable(pool, &view.node).zip(states) {
                let uses = pool.usage.of(&listed.2.name);
                let is_taken = uses.iter().any(|u| u.share.is_none());
                untaken += usize::from(!is_taken);
                if !uses.is_empty() && (!is_taken || uses.len() == 1) {
                    let place = (!is_taken).then_some((untaken, uses.len()));
                    described
                        .insert(&listed.2.name, digest((self.of_device(listed, *state, classes), place)));
                }
            }
            for (device, uses) in pool.usage.iter() {
                for used in uses {
                    let is_elsewhere = || {
                        let mut listed = pool.pool.device(device).into_iter();
                        listed.any(|listed| listed.consumes.is_empty())
                            && uses.len() == 1
                            && !described.contains_key(device)
                    };
                    let digest = match described.get(device).filter(|_| used.extra.is_none()) {
                        Some(described) => digest((position, described, &used.share)),
                        None if used.extra.is_none() && is_elsewhere() => continue,
                        None => digest((&view.node.name, position, device, &used.holder)),
                    };
                    found.push(UseDigest { holder: &used.holder, pool: position, device, digest });
                }
            }
        }
        found
    }

    /// How the node stands to what the pod's claims have already.
    fn hash_ties(&self, view: &NodeView, hasher: &mut impl Hasher) {
        let entries = &self.needs.entries;
        (self.needs.pod.node.as_ref() == Some(&view.node.name)).hash(hasher);
        entries
            .iter()
            .filter_map(Need::allocation)
            .for_each(|allocation| allocation.admits(&view.node).hash(hasher));
        if entries.iter().any(|need| need.controller().is_some()) {
            let suitable = view.classes.values().filter_map(|class| class.suitable_nodes.as_ref());
            suitable.for_each(|selector| selector.matches(&view.node).hash(hasher));
        }
        // The pod may take back what these claims have here, which no digest shows.
        let is_settled = |need: &Need| {
            need.claim().is_some_and(|claim| !claim.reserved_for.is_empty())
                && need.allocation().is_some_and(|allocation| allocation.admits(&view.node))
        };
        let unsettled = entries.iter().filter(|need| !is_settled(need)).map(|need| &need.key);
        let own: Vec<_> = unsettled.chain(&self.needs.earmarked).chain(&self.needs.extended_key).collect();
        if view.uses().any(|u| own.contains(&&u.holder)) {
            view.node.name.hash(hasher);
        }
    }
}
