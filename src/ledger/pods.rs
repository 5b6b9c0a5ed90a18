//! Pods, indexed by what they refer to.
//!
//! Pods that the controller may write for are kept apart from those that only count as load, so that waking all stays cheap.

use std::sync::Arc;

use imbl::OrdMap;

use super::{
    AssumedPod, Ledger, MultiMap,
    journal::Entry,
    multimap::in_namespace,
    pending::{Pending, PendingKey},
};
use crate::model::{ClaimKey, GroupKey, Name, NodeName, Pod, PodKey, TemplateKey};

/// Every cached pod, with its indexes.
#[derive(Clone, Debug, Default)]
pub(super) struct Pods {
    /// Those that [take turns](Pod::takes_turns).
    pub by_key: OrdMap<PodKey, Arc<Pod>>,
    /// The others, which matter only as load. The watch passes them on only where nodes are chosen.
    pub without_devices: OrdMap<PodKey, Arc<Pod>>,
    pub by_claim: MultiMap<ClaimKey, PodKey>,
    pub by_template: MultiMap<TemplateKey, PodKey>,
    /// Pods that have no node are under the empty name.
    pub by_node: MultiMap<NodeName, PodKey>,
    pub by_group: MultiMap<GroupKey, PodKey>,
    /// By namespace, the gated pods that have a topology spread.
    gated_with_spread: MultiMap<Name, PodKey>,
    /// By node, the pods that another scheduler has nominated to it.
    foreign_nominees: MultiMap<NodeName, PodKey>,
    with_anti_affinity: usize,
}

impl Pods {
    /// Stores or removes a pod, and returns the old one.
    fn replace(&mut self, key: &PodKey, new: Option<&Arc<Pod>>) -> Option<Arc<Pod>> {
        let old = self.by_key.remove(key).or_else(|| self.without_devices.remove(key));
        for (pod, is_in) in old.iter().map(|pod| (pod, false)).chain(new.map(|pod| (pod, true))) {
            pod.named_claims().for_each(|claim| self.by_claim.set(claim, key, is_in));
            pod.templates().for_each(|template| self.by_template.set(template, key, is_in));
            self.by_node.set(pod.node.clone().unwrap_or_default(), key, is_in);
            pod.group_key().into_iter().for_each(|group| self.by_group.set(group, key, is_in));
            if pod.unbound().has_our_gate && !pod.scheduling().spread.is_empty() {
                self.gated_with_spread.set(key.namespace.clone(), key, is_in);
            }
            foreign_nomination(pod)
                .into_iter()
                .for_each(|node| self.foreign_nominees.set(node.clone(), key, is_in));
        }
        if let Some(pod) = new {
            let pods = if pod.takes_turns() { &mut self.by_key } else { &mut self.without_devices };
            pods.insert(key.clone(), pod.clone());
        }
        old
    }
}

fn has_anti_affinity(pod: &Pod) -> bool {
    !pod.scheduling().anti_affinity.is_empty()
}

fn foreign_nomination(pod: &Pod) -> Option<&NodeName> {
    pod.unbound().foreign_nomination().filter(|_| !pod.is_done())
}

impl Ledger {
    /// Stores or removes a pod, and notes whom that concerns.
    pub(super) fn set_pod(&mut self, key: &PodKey, pod: Option<Pod>) {
        let new = pod.map(Arc::new);
        let old = self.pods.replace(key, new.as_ref());
        self.index_member(old.as_deref(), new.as_deref());
        self.index_volume_user(old.as_deref(), new.as_deref());
        self.index_kueue_pod(old.as_deref(), new.as_deref());
        self.index_leaving(key, old.as_deref(), new.as_deref());
        self.index_limit(key, old.as_deref(), new.as_deref());
        self.pods.with_anti_affinity += usize::from(new.as_deref().is_some_and(has_anti_affinity));
        self.pods.with_anti_affinity -= usize::from(old.as_deref().is_some_and(has_anti_affinity));
        let standing = |pod: &Option<Arc<Pod>>| {
            pod.as_ref().filter(|pod| pod.may_need_devices()).map(|pod| (pod.node.is_some(), pod.is_done()))
        };
        self.demand_changes += u64::from(standing(&old) != standing(&new));
        self.follow_binding(key, old.as_ref(), new.as_ref());
        let load_on = |pod: &Option<Arc<Pod>>| {
            let pod = pod.as_ref().filter(|pod| !pod.is_done())?;
            Some((pod.node.as_ref().or(foreign_nomination(pod))?.clone(), pod.requirements().clone()))
        };
        let vacated = load_on(&old).filter(|_| load_on(&old) != load_on(&new));
        self.effects.vacated_nodes.named.extend(vacated.map(|(node, _)| node));
        self.note_spread_change(key, old.as_deref(), new.as_deref());
        for pod in old.iter().chain(&new).filter(|pod| pod.scheduling.is_some()) {
            self.accounts.journal.note(pod.node.clone().map_or(Entry::NoNode, Entry::Node));
        }
        self.effects
            .claims
            .extend(self.claims.by_pod.get(key).chain(self.placeholders.by_pod.get(key)).cloned());
        for pod in old.iter().chain(&new).filter(|pod| pod.takes_turns()) {
            self.effects.pods.insert(key.clone());
            for claim in pod.named_claims() {
                // Pods on other nodes may be leaving an unused allocation to this one.
                if self.claim(&claim).is_some_and(|c| c.allocation.is_some() && c.reserved_for.is_empty()) {
                    self.effects.pods.extend(self.pods.by_claim.get(&claim).cloned());
                }
                self.effects.claims.insert(claim);
            }
        }
    }

    /// A pod that comes to a node, is relabelled or begins to terminate frees nothing, but may let a spread admit another.
    fn note_spread_change(&mut self, key: &PodKey, old: Option<&Pod>, new: Option<&Pod>) {
        let [before, after] = [old, new].map(|pod| {
            pod.filter(|pod| !pod.deleting)
                .and_then(|pod| Some((pod.node.as_ref()?, &pod.scheduling().labels)))
        });
        if self.pods.gated_with_spread.get(&key.namespace).next().is_some() && before != after {
            self.effects.vacated_nodes.named.extend(before.or(after).map(|(node, _)| node.clone()));
        }
    }

    /// Whether any pod keeps others away by their labels.
    pub fn has_anti_affinity(&self) -> bool {
        self.pods.with_anti_affinity > 0
    }

    /// The unbound pods that another scheduler has nominated, each with that node.
    pub fn foreign_nominees(&self) -> impl Iterator<Item = AssumedPod> {
        let pods = self.pods.foreign_nominees.values().filter_map(|key| self.any_pod(key));
        pods.filter_map(|pod| Some(AssumedPod { pod: pod.clone(), node: foreign_nomination(pod)?.clone() }))
    }

    /// Looks at the pod's placement again after a change to one of its claims, since a reservation is what makes it count.
    pub(super) fn follow_reservation(&mut self, key: &PodKey) {
        let is_out_of_date = |pod: &&Arc<Pod>| {
            pod.unbound().placed.is_some() && self.placement_of(pod).is_some() != self.binding(key).is_some()
        };
        if let Some(pod) = self.pod(key).filter(is_out_of_date).cloned() {
            self.follow_binding(key, Some(&pod), Some(&pod));
        }
    }

    /// A pod counts on the node that it is placed on, and stops counting as about to be bound once it cannot be.
    fn follow_binding(&mut self, key: &PodKey, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
        let was_placed = old.is_some_and(|pod| pod.unbound().placed.is_some());
        let waiting = new.filter(|pod| pod.node.is_none() && !pod.is_done());
        let known = self.binding(key);
        let binding = match (waiting, waiting.and_then(|pod| self.placement_of(pod))) {
            (Some(pod), Some(placed)) if !pod.unbound().is_gated() => {
                Some(AssumedPod { pod: pod.clone(), node: placed.node.clone() })
            }
            (Some(pod), _) if known.is_none_or(|known| known.pod.uid == pod.uid) && !was_placed => return,
            _ => None,
        };
        self.set_pending(PendingKey::AssumedPod(key.clone()), binding.map(Pending::AssumedPod));
    }

    /// The pod, if it [takes turns](Pod::takes_turns).
    pub fn pod(&self, key: &PodKey) -> Option<&Arc<Pod>> {
        self.pods.by_key.get(key)
    }

    /// The pod, whether or not it needs devices.
    pub fn any_pod(&self, key: &PodKey) -> Option<&Arc<Pod>> {
        self.pod(key).or_else(|| self.pods.without_devices.get(key))
    }

    /// The cached form of this very pod, unless it is gone or another has taken its name.
    pub fn latest(&self, pod: &Pod) -> Option<&Arc<Pod>> {
        self.any_pod(&pod.key).filter(|cached| cached.uid == pod.uid)
    }

    /// The same, but only for a pod that [takes turns](Pod::takes_turns).
    pub fn latest_taking_turns(&self, pod: &Pod) -> Option<&Arc<Pod>> {
        self.pod(&pod.key).filter(|cached| cached.uid == pod.uid)
    }

    /// Whether the pod takes turns, and is cached at this very version.
    pub fn has_version_of(&self, pod: &Pod) -> bool {
        self.latest_taking_turns(pod).is_some_and(|cached| cached.version == pod.version)
    }

    /// The pods on the node, whether or not they need devices.
    pub fn pods_on(&self, node: &NodeName) -> impl Iterator<Item = &Arc<Pod>> + use<'_> {
        self.pods.by_node.get(node).filter_map(|key| self.any_pod(key))
    }

    /// The pods of a group, which are known only where nodes are chosen.
    pub fn members_of(&self, group: &GroupKey) -> impl Iterator<Item = &Arc<Pod>> + use<'_> {
        self.pods.by_group.get(group).filter_map(|key| self.any_pod(key))
    }

    /// The pods that have no node.
    pub fn unbound_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods_on(&NodeName::default())
    }

    /// The pods of one namespace that have no node.
    pub fn unbound_pods_in<'a>(&'a self, namespace: &'a Name) -> impl Iterator<Item = &'a Arc<Pod>> {
        let keys = self.pods.by_node.get_from(&NodeName::default(), PodKey::new(namespace.clone(), ""));
        keys.take_while(move |key| key.namespace == *namespace).filter_map(|key| self.any_pod(key))
    }

    /// The pods of one namespace, whether or not they need devices.
    pub fn pods_in<'a>(&'a self, namespace: &'a Name) -> impl Iterator<Item = &'a Arc<Pod>> {
        in_namespace(&self.pods.by_key, namespace).chain(in_namespace(&self.pods.without_devices, namespace))
    }

    /// Every pod.
    pub fn all_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.by_key.values().chain(self.pods.without_devices.values())
    }

    /// The pods that take turns.
    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.by_key.values()
    }

    /// The pods whose spec or status names the claim.
    pub fn pods_naming(&self, claim: &ClaimKey) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.by_claim.get(claim).filter_map(|key| self.pod(key))
    }

    /// The pods whose kubelet may have prepared the claim, even if it is no longer reserved for them. A placed
    /// pod can be bound just before its reservation is taken back.
    pub fn pods_given(&self, claim: &ClaimKey) -> impl Iterator<Item = &Arc<Pod>> {
        let was_given = |pod: &&Arc<Pod>| {
            !pod.is_done()
                && (pod.unbound().placed.is_some() || (pod.node.is_some() && pod.is_reported(true)))
        };
        self.pods_naming(claim).filter(was_given)
    }
}
