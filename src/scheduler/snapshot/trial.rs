//! Puts pods on nodes on top of a snapshot, so that the next pod of a group sees them there.
//!
//! A search for a group makes millions of these, so unlike a scenario it leaves the ledger alone. Only the nodes that get a pod are copied. What is taken from a pool that spans nodes is kept once, and
//! shown to a node when that node is asked for.

use std::{borrow::Cow, collections::BTreeSet, sync::Arc};

use imbl::{OrdMap, Vector};

use super::Snapshot;
use crate::{
    allocator::Budget,
    claims::{Grant, Misfit, Needs},
    ledger::{NodeView, PoolUsage, PoolView},
    model::{ClaimKey, ClassName, NodeName, Pod, PoolId, Resources},
    scheduler::{Candidate, NodeInfo, choices, node::device_load},
};

/// One pod of a trial, with its node and devices.
#[derive(Clone, Debug)]
pub(crate) struct PlacedPod {
    /// Its position in the request.
    pub pod: usize,
    pub candidate: Candidate,
    pub grants: Vec<Grant>,
    /// The classes through which its requests are met.
    pub classes: BTreeSet<ClassName>,
}

/// A clone takes constant time.
#[derive(Clone)]
pub(crate) struct Trial<'a> {
    snapshot: &'a Snapshot,
    changed: OrdMap<NodeName, Arc<NodeInfo>>,
    spanning_pools: OrdMap<PoolId, Arc<PoolUsage>>,
    granted: OrdMap<ClaimKey, Grant>,
    pub placed: Vector<Arc<PlacedPod>>,
}

impl<'a> Trial<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self {
            snapshot,
            changed: OrdMap::new(),
            spanning_pools: OrdMap::new(),
            granted: OrdMap::new(),
            placed: Vector::new(),
        }
    }

    pub fn has_pods_on(&self, node: &NodeName) -> bool {
        self.changed.contains_key(node)
    }

    /// The node with everything that is placed so far.
    pub fn node(&self, name: &NodeName) -> Option<Arc<NodeInfo>> {
        let mut info = self.changed.get(name).or_else(|| self.snapshot.nodes.get(name))?.clone();
        let newer = |pool: &PoolView| {
            self.spanning_pools.get(&pool.pool.id).filter(|usage| !Arc::ptr_eq(usage, &pool.usage))
        };
        if let Some(view) = info.view().filter(|view| view.pools.iter().any(|pool| newer(pool).is_some())) {
            let mut view = view.clone();
            for pool in &mut view.pools {
                pool.usage = newer(pool).unwrap_or(&pool.usage).clone();
            }
            NodeInfo::edit(&mut info).set_view(Some(view));
        }
        Some(info)
    }

    /// The node with its pods, but with nothing taken from the pools that span nodes. None if that is no different.
    pub fn node_with_untouched_pools(&self, name: &NodeName) -> Option<Arc<NodeInfo>> {
        let original = self.snapshot.nodes.get(name)?;
        let pools = &original.view()?.pools;
        let is_touched = |pool: &PoolView| self.spanning_pools.contains_key(&pool.pool.id);
        if !pools.iter().any(is_touched) {
            return None;
        }
        let Some(mut info) = self.changed.get(name).cloned() else { return Some(original.clone()) };
        let mut view = info.view()?.clone();
        for (pool, untouched) in view.pools.iter_mut().zip(pools).filter(|(pool, _)| is_touched(pool)) {
            pool.usage = untouched.usage.clone();
        }
        NodeInfo::edit(&mut info).set_view(Some(view));
        Some(info)
    }

    /// The pod's needs, with the claims that it shares with placed pods as allocated.
    pub fn needs<'n>(&self, needs: &'n Needs) -> Cow<'n, Needs> {
        needs.with_grants(|claim| self.granted.get(claim))
    }

    /// Finds the pod's devices on the candidate's node, and places it there.
    pub fn place(
        &mut self,
        pod: usize,
        needs: &Needs,
        candidate: Candidate,
        binding: bool,
    ) -> Result<(), Misfit> {
        let info = self.node(&candidate.node);
        let grants = match info.as_ref().and_then(|info| info.view()) {
            Some(view) => self.snapshot.fit(needs, view, candidate.zone, binding, Budget::FULL)?,
            None => Vec::new(),
        };
        self.add(pod, needs, candidate, grants);
        Ok(())
    }

    /// Places the pod with devices that were chosen already.
    pub fn add(&mut self, pod: usize, needs: &Needs, candidate: Candidate, mut grants: Vec<Grant>) {
        let Some(mut node) = self.node(&candidate.node) else { return };
        // The devices of a shared claim are new only for its first pod.
        for grant in &mut grants {
            grant.fresh &= self.granted.insert(grant.claim.clone(), grant.clone()).is_none();
        }
        let info = NodeInfo::edit(&mut node);
        let mut load = Resources::default();
        let mut classes = BTreeSet::new();
        if let Some(before) = info.view() {
            load =
                device_load::of(needs, before, grants.iter().map(|grant| (&grant.claim, &grant.allocation)));
            classes = choices(needs, before, &grants).1;
            let after = with_grants(before, &grants);
            for (old, new) in before.pools.iter().zip(&after.pools) {
                if !Arc::ptr_eq(&old.usage, &new.usage) && new.pool.spans_nodes() {
                    self.spanning_pools.insert(new.pool.id.clone(), new.usage.clone());
                }
            }
            info.set_view(Some(after));
        }
        info.add_pod(&needs.pod, load);
        self.changed.insert(candidate.node.clone(), node);
        self.placed.push_back(Arc::new(PlacedPod { pod, candidate, grants, classes }));
    }

    /// Counts the pod's requests on the node, and not its devices.
    pub fn add_load(&mut self, node: &NodeName, pod: &Arc<Pod>) {
        if let Some(mut info) = self.node(node) {
            NodeInfo::edit(&mut info).add_pod(pod, Resources::default());
            self.changed.insert(node.clone(), info);
        }
    }

    /// A snapshot in which these nodes, and those that have got pods, are as in this trial.
    pub fn snapshot<'n>(&'n self, nodes: impl Iterator<Item = &'n NodeName>) -> Snapshot {
        let mut snapshot = self.snapshot.clone();
        // Verdicts on states that never existed are of use to nobody else.
        snapshot.cache = Arc::default();
        for name in nodes.chain(self.changed.keys()) {
            self.node(name).into_iter().for_each(|info| snapshot.nodes.insert(name.clone(), info));
        }
        snapshot
    }
}

fn with_grants(view: &NodeView, grants: &[Grant]) -> NodeView {
    let fresh = || grants.iter().filter(|grant| grant.fresh);
    let mut view = view.clone();
    view.forget(|used| fresh().any(|grant| grant.claim == used.holder));
    fresh().for_each(|grant| view.assume(&grant.claim, &grant.allocation));
    view
}
