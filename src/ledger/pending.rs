//! What is taken, though no stored object shows it yet: holds, earmarks, and the room of pods that are being bound.
//!
//! Each entry says what is taken, by whom, and until what. All are in one index, and
//! [`Ledger::set_pending`] alone adds and removes them, so usage and wake-ups always follow.

use std::sync::Arc;

use imbl::OrdMap;

use super::{Ledger, MultiMap, Standing, journal::Entry, usage::pools_of};
use crate::model::{Allocation, Claim, ClaimKey, Moment, NodeName, Pod, PodKey};

/// Devices, each set under the name of the claim that it is for. That claim may not exist yet.
pub type Earmarks = Vec<(ClaimKey, Arc<Allocation>)>;

/// The claim or pod that an entry is for. Each has at most one entry of a kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum PendingKey {
    Hold(ClaimKey),
    Earmark(PodKey),
    AssumedPod(PodKey),
}

/// One entry.
#[derive(Clone, Debug)]
pub(super) enum Pending {
    /// The devices of a write that may land, until the watch shows another version of its claim.
    Hold(Hold),
    /// The devices chosen for a pod whose claims are still being readied, until its next step.
    Earmark(Earmarks),
    /// A pod's room on a node, until the watch shows the pod bound or gone, or its bind call
    /// fails. A pod with `claimant/placed` has one for as long as it has that.
    AssumedPod(AssumedPod),
}

impl Pending {
    fn binding(&self) -> Option<&AssumedPod> {
        match self {
            Self::AssumedPod(binding) => Some(binding),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct AssumedPod {
    pub pod: Arc<Pod>,
    pub node: NodeName,
}

/// Every entry, and the pods that are being bound to each node.
#[derive(Clone, Debug, Default)]
pub(super) struct PendingIndex {
    entries: OrdMap<PendingKey, Pending>,
    bindings_by_node: MultiMap<NodeName, PodKey>,
}

/// The devices that an entry takes.
fn allocations<'a>(
    key: &'a PendingKey,
    entry: Option<&'a Pending>,
) -> Vec<(&'a ClaimKey, Standing, &'a Allocation)> {
    match (key, entry) {
        (PendingKey::Hold(claim), Some(Pending::Hold(hold))) => {
            vec![(claim, Standing::Held, &hold.allocation)]
        }
        (_, Some(Pending::Earmark(earmarks))) => {
            earmarks.iter().map(|(claim, allocation)| (claim, Standing::Earmarked, &**allocation)).collect()
        }
        _ => Vec::new(),
    }
}

impl Ledger {
    /// Replaces or ends an entry, and returns the old one.
    pub(super) fn set_pending(&mut self, key: PendingKey, new: Option<Pending>) -> Option<Pending> {
        let old = match &new {
            Some(entry) => self.pending.entries.insert(key.clone(), entry.clone()),
            None if self.pending.entries.contains_key(&key) => self.pending.entries.remove(&key),
            None => return None,
        };
        let taken = allocations(&key, new.as_ref());
        for (claim, standing, allocation) in allocations(&key, old.as_ref()) {
            let successor = taken.iter().find(|(other, ..)| *other == claim).map(|(.., next)| *next);
            self.end_use(claim, standing, allocation, successor);
        }
        for (claim, standing, allocation) in taken {
            let is_saving = self.claim(claim).is_some_and(|claim| self.is_saving(claim));
            self.accounts.charge(claim, standing, is_saving, allocation);
        }
        if let Some(Pending::AssumedPod(AssumedPod { pod, node, .. })) = &old {
            self.pending.bindings_by_node.remove(node.clone(), &pod.key);
            self.effects.arrivals.extend(new.is_none().then(|| pod.key.clone()));
            let stays_on = new.as_ref().and_then(Pending::binding).map(|binding| &binding.node);
            if stays_on.or_else(|| self.any_pod(&pod.key)?.node.as_ref()) != Some(node) {
                self.effects.vacated_nodes.named.insert(node.clone());
                // Pinned pods may wait for the devices that were kept for its claim.
                self.effects.changed_nodes.named.extend((!pod.containers.is_empty()).then(|| node.clone()));
            }
            self.accounts.journal.note(Entry::Node(node.clone()));
        }
        if let Some(Pending::AssumedPod(AssumedPod { pod, node, .. })) = &new {
            self.pending.bindings_by_node.insert(node.clone(), &pod.key);
            self.accounts.journal.note(Entry::Node(node.clone()));
        }
        self.index_assumed_member(
            old.as_ref().and_then(Pending::binding),
            new.as_ref().and_then(Pending::binding),
        );
        old
    }

    /// Ends a use. Its devices are free for others unless the claim still has the same ones: stored,
    /// held, or in `successor`.
    pub(super) fn end_use(
        &mut self,
        claim: &ClaimKey,
        standing: Standing,
        allocation: &Allocation,
        successor: Option<&Allocation>,
    ) {
        self.accounts.refund(claim, standing, allocation);
        let stored = self.claim(claim).and_then(|claim| claim.allocation.as_deref());
        let held = self.hold(claim).map(|hold| &*hold.allocation);
        if ![stored, held, successor].into_iter().flatten().any(|kept| kept.occupies_same(allocation)) {
            self.effects.freed_pools.extend(pools_of(allocation));
        }
    }

    /// The claim's open hold.
    pub fn hold(&self, claim: &ClaimKey) -> Option<&Hold> {
        match self.pending.entries.get(&PendingKey::Hold(claim.clone()))? {
            Pending::Hold(hold) => Some(hold),
            _ => None,
        }
    }

    /// The hold on this version of the claim. Its allocation must stay as it is.
    pub fn hold_mut(&mut self, claim: &Claim) -> Option<&mut Hold> {
        let key = self.is_current(claim).then(|| PendingKey::Hold(claim.key.clone()))?;
        match self.pending.entries.get_mut(&key)? {
            Pending::Hold(hold) => Some(hold),
            _ => None,
        }
    }

    /// Every open hold, with the version of the claim that it is on.
    pub fn holds(&self) -> impl Iterator<Item = (&Arc<Claim>, &Hold)> {
        self.pending.entries.range(..PendingKey::Earmark(PodKey::default())).filter_map(|entry| match entry {
            (PendingKey::Hold(key), Pending::Hold(hold)) => Some((self.claim(key)?, hold)),
            _ => None,
        })
    }

    /// Replaces the pod's earmarks. An empty list ends them.
    pub fn earmark(&mut self, pod: &PodKey, earmarks: Earmarks) {
        let entry = (!earmarks.is_empty()).then_some(Pending::Earmark(earmarks));
        self.set_pending(PendingKey::Earmark(pod.clone()), entry);
    }

    /// The devices that are earmarked for the pod.
    pub fn earmarks_of(&self, pod: &PodKey) -> &[(ClaimKey, Arc<Allocation>)] {
        match self.pending.entries.get(&PendingKey::Earmark(pod.clone())) {
            Some(Pending::Earmark(earmarks)) => earmarks,
            _ => &[],
        }
    }

    /// Every claim that has devices earmarked, with the pod that they are for.
    pub fn earmarked_claims(&self) -> impl Iterator<Item = (&ClaimKey, &PodKey)> {
        let earmarks = self.pending.entries.iter().filter_map(|entry| match entry {
            (PendingKey::Earmark(pod), Pending::Earmark(earmarks)) => Some((pod, earmarks)),
            _ => None,
        });
        earmarks.flat_map(|(pod, earmarks)| earmarks.iter().map(move |(claim, _)| (claim, pod)))
    }

    /// Counts a pod as load on the node that it is being bound to. Returns false, and changes nothing,
    /// if the pod counts somewhere already.
    pub fn assume_bound(&mut self, binding: AssumedPod) -> bool {
        let pod = &binding.pod;
        let is_bound = self.latest(pod).is_some_and(|known| known.node.is_some());
        if is_bound || self.binding(&pod.key).is_some_and(|known| known.pod.uid == pod.uid) {
            return false;
        }
        self.set_pending(PendingKey::AssumedPod(pod.key.clone()), Some(Pending::AssumedPod(binding)));
        true
    }

    /// Takes back [`Self::assume_bound`].
    pub fn forget_binding(&mut self, pod: &Pod) {
        if self.binding(&pod.key).is_some_and(|known| known.pod.uid == pod.uid) {
            self.set_pending(PendingKey::AssumedPod(pod.key.clone()), None);
        }
    }

    pub fn binding(&self, pod: &PodKey) -> Option<&AssumedPod> {
        self.pending.entries.get(&PendingKey::AssumedPod(pod.clone()))?.binding()
    }

    /// The node that the pod is on, or is assumed on.
    pub fn node_of<'a>(&'a self, pod: &'a Pod) -> Option<&'a NodeName> {
        pod.node.as_ref().or_else(|| Some(&self.binding(&pod.key)?.node))
    }

    /// Every pod that is assumed on a node.
    pub fn bindings(&self) -> impl Iterator<Item = &AssumedPod> {
        let from_first = self.pending.entries.range(PendingKey::AssumedPod(PodKey::default())..);
        from_first.filter_map(|(_, entry)| entry.binding())
    }

    pub fn bindings_to(&self, node: &NodeName) -> impl Iterator<Item = &AssumedPod> {
        self.pending.bindings_by_node.get(node).filter_map(|pod| self.binding(pod))
    }

    pub(super) fn pods_being_bound(&self) -> impl Iterator<Item = &PodKey> {
        self.pending.bindings_by_node.values()
    }
}

/// Devices that count as used, because a write that allocates them may land.
#[derive(Clone, Debug)]
pub struct Hold {
    pub allocation: Arc<Allocation>,
    /// When a write under this hold was last sent or admitted.
    pub since: Moment,
    /// The guard has let a write through under this hold, so no reply of ours can end it.
    pub admitted: bool,
    /// None while our own write has yet to be sent or answered.
    pub fence_at: Option<Moment>,
    /// Why the last fence failed.
    pub fence_failure: Option<Arc<str>>,
}
