//! The rules for volumes that depend on other pods: `ReadWriteOncePod`, and the volumes and the capacity that unbound
//! claims compete for.
//!
//! None of its verdicts is cached, since they change with claims and capacities while the node stays the same.

use std::{
    collections::BTreeSet,
    hash::{Hash, Hasher},
    sync::Arc,
};

use super::{Filter, Obstruction};
use crate::{
    ledger::{AssumedPod, Ledger, volume_claims_of},
    model::{Name, Node, Pod, PodKey, Reach, VolumeClaimKey},
    scheduler::{
        NodeInfo, NodeInfos, Refusal, digest, refusals,
        volumes::{
            Bindings, ClaimState, NO_VOLUME, PROMISED_ELSEWHERE, UnboundClaim, claims_of, unbound_claims,
        },
    },
};

refusals! {
    IN_USE: VolumeClaimInUse as InsufficientResources =
        "Another pod has a ReadWriteOncePod claim of this one.";
}

/// What the pod's volumes need, and what other pods have of that.
#[derive(Clone, Debug)]
pub(crate) struct VolumeUse {
    /// The smallest first.
    unbound: Arc<[UnboundClaim]>,
    /// Its `ReadWriteOncePod` claims.
    exclusive: Arc<[VolumeClaimKey]>,
    /// The other pods that have one of those.
    holders: Vec<PodKey>,
    bindings: Bindings,
    /// The claims that several members of the pod's group have. One member stands for all of its kind, so no other
    /// claim may be remembered by its name.
    shared: Arc<BTreeSet<VolumeClaimKey>>,
}

/// Only local filters are part of a key, so this one is never compared.
impl PartialEq for VolumeUse {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for VolumeUse {}

impl Hash for VolumeUse {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl Filter for VolumeUse {
    const IS_LOCAL: bool = false;
    const IS_CURABLE: bool = true;

    fn prepare(pod: &Pod, ledger: &Ledger) -> Option<Self> {
        let storage = ledger.storage();
        let exclusive = claims_of(pod, storage).filter(|claim| claim.is_exclusive && !claim.is_ephemeral);
        let exclusive: Vec<_> = exclusive.map(|claim| claim.key).collect();
        let unbound = unbound_claims(pod, storage);
        // A claim that has a problem is the reason on every node.
        let has_problem =
            || claims_of(pod, storage).any(|claim| matches!(claim.state, ClaimState::Unusable(_)));
        if (exclusive.is_empty() && unbound.is_empty()) || has_problem() {
            return None;
        }
        Some(Self {
            unbound: unbound.into(),
            exclusive: exclusive.into(),
            holders: Vec::new(),
            bindings: Bindings::new(storage),
            shared: Arc::default(),
        })
    }

    fn check(&self, _: &Pod, node: &NodeInfo) -> Result<(), Refusal> {
        self.bindings.check(&self.unbound, &node.node)?;
        IN_USE.unless(self.holders.is_empty())
    }

    fn add_obstruction(&self, _: &Pod, node: &NodeInfo, sum: &mut Obstruction) -> bool {
        sum.conflicts.extend(self.holders.iter().cloned());
        self.bindings.check(&self.unbound, &node.node).is_ok()
    }

    fn has_terms(&self, _: &Pod) -> bool {
        self.depends_on_members()
    }

    fn survey(&mut self, pod: &Pod, nodes: &NodeInfos, ledger: &Ledger) {
        let is_on =
            |other: &Pod, node| nodes.get(node).is_some_and(|it| it.pods().any(|it| it.key == other.key));
        let users = self.exclusive.iter().flat_map(|claim| ledger.other_users(claim, &pod.key));
        self.holders =
            users.filter(|(other, node)| is_on(other, *node)).map(|(other, _)| other.key.clone()).collect();
        let has_users = |key| ledger.has_other_users(key, &pod.key);
        if !(self.is_contended() || self.own_keys().any(has_users)) {
            return;
        }
        for node in nodes.values().filter(|node| node.volumes.has_assumed_users) {
            for other in node.pods().filter(|other| other.node.is_none()) {
                self.bindings.promise(&unbound_claims(other, ledger.storage()), &node.node, |_| true);
            }
        }
    }

    fn add_pod(&mut self, _: &Pod, other: &Pod, node: &Node, _: &Ledger) {
        if self.depends_on_members() {
            self.add_member(other, node);
        }
    }

    fn likeness(&self, _: &Pod, node: &Node, _: &dyn Fn(&Name) -> bool) -> u64 {
        digest(self.depends_on_members().then_some(&node.name))
    }
}

impl VolumeUse {
    /// Whether the claims of other members of its group can make a difference to the pod, on whichever node they are.
    pub fn depends_on_members(&self) -> bool {
        self.is_contended() || self.own_keys().any(|key| self.shared.contains(key))
    }

    /// Takes in that a member of the pod's group has been put on a node.
    pub fn add_member(&mut self, other: &Pod, node: &Node) {
        let is_shared = |key: &VolumeClaimKey| self.shared.contains(key);
        if volume_claims_of(other).any(|key| is_shared(&key) && self.exclusive.contains(&key)) {
            self.holders.push(other.key.clone());
        }
        self.bindings.promise(&unbound_claims(other, &self.bindings.storage), node, is_shared);
    }

    /// Whether the pod's claims are its to use and get volumes on the node.
    pub fn has_volumes_on(&self, node: &Node) -> bool {
        self.holders.is_empty() && self.bindings.check(&self.unbound, node).is_ok()
    }

    /// For a member of a group, whose members have these claims in common.
    pub fn share(&mut self, shared: &Arc<BTreeSet<VolumeClaimKey>>) {
        self.shared = shared.clone();
    }

    /// At most how many pods like this one get their volumes on these nodes. It stops counting at `enough`.
    pub fn most_pods<'a>(&'a self, nodes: impl Iterator<Item = &'a Node> + Clone, enough: u32) -> u32 {
        if self.exclusive.iter().any(|key| self.shared.contains(key)) {
            return 1;
        }
        let own = self
            .unbound
            .iter()
            .filter(|claim| self.bindings.is_open(claim) && !self.shared.contains(&claim.key));
        own.map(|claim| self.bindings.supply(claim, nodes.clone(), enough.into()) as u32)
            .min()
            .unwrap_or(enough)
    }

    /// An unbound claim that the pod shares with other members, and that has yet to be promised a volume.
    pub fn open_shared_claim(&self) -> Option<&VolumeClaimKey> {
        let open = self.unbound.iter().filter(|claim| self.bindings.is_open(claim));
        open.map(|claim| &claim.key).find(|key| self.shared.contains(key))
    }

    /// The nodes on which pods can share the claim, if this pod is the first and goes to that node.
    pub fn reach_from(&self, claim: &VolumeClaimKey, node: &Node) -> Option<Reach> {
        self.bindings.reach_from(&self.unbound, claim, node)
    }

    /// The check at commit, against the pods that have been placed since the search began.
    ///
    /// Which volume a claim gets depends on the order of the pods, and here that is not the order of the search. So it
    /// refuses only what fails in every order. Otherwise the same choice could be made and refused without end.
    pub(super) fn recheck(pod: &Pod, node: &NodeInfo, ledger: &Ledger) -> Result<(), Refusal> {
        let Some(mut filter) = Self::prepare(pod, ledger) else { return Ok(()) };
        IN_USE
            .unless(filter.exclusive.iter().all(|key| ledger.other_users(key, &pod.key).next().is_none()))?;
        let mut own = Vec::new();
        for claim in filter.unbound.iter() {
            let users = ledger.other_users(&claim.key, &pod.key).filter(|(other, _)| other.node.is_none());
            let mut nodes = users.map(|(_, node)| node).peekable();
            if nodes.peek().is_none() {
                NO_VOLUME.unless(!filter.is_outnumbered(pod, claim, &node.node, ledger))?;
                own.push(claim.clone());
            } else if !claim.request.properties.access_modes.allow_many_nodes() {
                PROMISED_ELSEWHERE.unless(nodes.any(|other| *other == node.node.name))?;
            }
        }
        filter.unbound = own.into();
        filter.check(pod, node)
    }

    /// Whether the claim needs one of some existing volumes, and as many other claims depend on just those.
    fn is_outnumbered(&self, pod: &Pod, claim: &UnboundClaim, node: &Node, ledger: &Ledger) -> bool {
        let Some(options) = self.bindings.only_options(claim, node) else { return false };
        let reaches = |node: &Node| options.first().is_some_and(|volume| volume.reach.includes(node));
        let mut rivals = Vec::new();
        for AssumedPod { pod: other, node } in ledger.bindings().filter(|other| other.pod.key != pod.key) {
            let Some(node) = ledger.node(node).filter(|node| reaches(node)) else { continue };
            rivals.extend(unbound_claims(other, ledger.storage()).into_iter().map(|rival| (rival, node)));
        }
        if rivals.len() < options.len() {
            return false;
        }
        rivals.retain(|(rival, node)| {
            self.bindings.only_options(rival, node).is_some_and(|theirs| theirs == options)
        });
        BTreeSet::from_iter(rivals.iter().map(|(rival, _)| &rival.key)).len() >= options.len()
    }

    fn is_contended(&self) -> bool {
        self.unbound.iter().any(|claim| self.bindings.is_contended(claim))
    }

    /// The claims for which it matters where their other users are.
    fn own_keys(&self) -> impl Iterator<Item = &VolumeClaimKey> {
        self.unbound.iter().map(|claim| &claim.key).chain(self.exclusive.iter())
    }
}
