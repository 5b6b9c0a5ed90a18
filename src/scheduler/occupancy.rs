//! What other pods keep from one pod on each node, for whoever looks for pods to evict.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Checks, Generation, Query, Snapshot,
    affinity::{Neighbours, avoided_keys, has_terms},
    cache::plain_specs,
    evaluate::Evaluator,
    filter,
    node_info::NodeInfo,
    signature::UseDigest,
};
use crate::{
    claims::Needs,
    ledger::NodeView,
    model::{Name, NodeName, PODS, Pod, Resources},
};

/// The pod must not count as load in the snapshot.
pub struct Occupancy<'a> {
    snapshot: &'a Snapshot,
    needs: &'a Needs,
    evaluator: Evaluator<'a>,
    /// None where the node is given, and only the room of a pod that has yet to get there is checked.
    checks: Option<Checks>,
    neighbours: Neighbours,
    /// By topology key and value, the pods that anti-affinity does not let the pod be with.
    conflicts: BTreeMap<&'a Name, BTreeMap<&'a Name, Vec<&'a Arc<Pod>>>>,
}

/// A node that the pod could be on, were it not for other pods.
pub struct OccupiedNode<'a> {
    info: &'a NodeInfo,
    /// Equal for nodes whose devices are the same to the pod.
    pub signature: u64,
    /// How much others must give up of each resource, places for pods included.
    pub lacking: Resources,
    /// They must all go, because of a host port or anti-affinity. Some may be on other nodes.
    pub conflicts: Vec<&'a Arc<Pod>>,
}

impl<'a> Occupancy<'a> {
    pub fn new(snapshot: &'a Snapshot, needs: &'a Needs, checks: Option<Checks>) -> Self {
        let ledger = snapshot.ledger();
        let pod = &*needs.pod;
        let mut occupancy = Self {
            snapshot,
            needs,
            evaluator: Evaluator::new(
                snapshot,
                needs,
                Query::default(),
                plain_specs(needs, ledger).is_some(),
            ),
            checks,
            neighbours: Neighbours::default(),
            conflicts: BTreeMap::new(),
        };
        if checks != Some(Checks::All) {
            return occupancy;
        }
        occupancy.neighbours = Neighbours::of(pod, snapshot);
        for info in
            snapshot.nodes.values().filter(|info| has_terms(pod) || info.has_pods_with_anti_affinity())
        {
            for (other, _) in info.pods_with_device_load() {
                for key in avoided_keys(pod, other, ledger).chain(avoided_keys(other, pod, ledger)) {
                    if let Some(value) = info.node.labels.get(key) {
                        occupancy.conflicts.entry(key).or_default().entry(value).or_default().push(other);
                    }
                }
            }
        }
        occupancy
    }

    /// Those of the named nodes that exist, or all.
    pub fn generations(
        snapshot: &'a Snapshot,
        names: Option<&[NodeName]>,
    ) -> Vec<(&'a NodeName, Generation)> {
        let nodes = &snapshot.nodes;
        let generation = |(name, info): (&'a NodeName, &Arc<NodeInfo>)| (name, info.generation);
        match names {
            Some(names) => {
                names.iter().filter_map(|name| nodes.get_key_value(name)).map(generation).collect()
            }
            None => nodes.iter().map(generation).collect(),
        }
    }

    /// None if the node would refuse the pod even when empty.
    pub fn node(&mut self, name: &NodeName) -> Option<OccupiedNode<'a>> {
        let info = &**self.snapshot.nodes.get(name)?;
        let pod = &**self.needs.pod.requirements();
        let checks = if info.node.implied { Some(Checks::Ours) } else { self.checks };
        let is_unsuitable =
            matches!(checks, Some(Checks::All | Checks::Lasting)) && filter::suits(pod, &info.node).is_err();
        if is_unsuitable || !self.neighbours.attract_to(&info.node.labels) {
            return None;
        }
        let signature = match info.view() {
            Some(view) => self.evaluator.fit_signature(info, view),
            None if self.needs.entries.is_empty() => 0,
            None => return None,
        };
        let nearby =
            self.conflicts.iter().filter_map(|(key, by_value)| by_value.get(info.node.labels.get(key)?));
        let mut node = OccupiedNode {
            info,
            signature,
            lacking: Resources::default(),
            conflicts: nearby.flatten().copied().collect(),
        };
        if checks.map_or(self.needs.pod.node.is_some(), |checks| checks != Checks::All) {
            return Some(node);
        }
        for (name, amount) in pod.requests.nonzero() {
            if amount > info.free(name) && !filter::is_backed(name, info) {
                let left_to_others = info.allocatable(name).checked_sub(amount)?;
                node.lacking.set(name, info.requested(name).saturating_sub(left_to_others));
            }
        }
        let pods = info.pods().len() as u64;
        if let Some(limit) = info.pod_limit().filter(|limit| pods >= *limit) {
            node.lacking.set(&Name::new_static(PODS), pods + 1 - limit);
        }
        for port in &pod.ports {
            let has_it =
                |other: &&Arc<Pod>| other.requirements().ports.iter().any(|taken| port.collides_with(taken));
            node.conflicts.extend(node.pods().filter(has_it));
        }
        Some(node)
    }

    pub fn uses(&self, node: &OccupiedNode<'a>) -> Vec<UseDigest<'a>> {
        node.view().map(|view| self.evaluator.use_digests(node.info, view)).unwrap_or_default()
    }
}

impl<'a> OccupiedNode<'a> {
    pub fn view(&self) -> Option<&'a NodeView> {
        self.info.view()
    }

    pub fn pods(&self) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        self.info.pods_with_device_load().map(|(pod, _)| pod)
    }

    /// Each pod, with what it has of each resource that is lacking.
    pub fn loads(&self) -> impl Iterator<Item = (&'a Arc<Pod>, Vec<u64>)> {
        self.info.pods_with_device_load().map(|(pod, device_load)| {
            let amount = |(name, _): (&Name, u64)| match name.as_str() {
                PODS => 1,
                _ => pod.requirements().requests.get(name).saturating_add(device_load.get(name)),
            };
            (pod, self.lacking.iter().map(amount).collect())
        })
    }
}
