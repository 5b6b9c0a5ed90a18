//! Which claim stands behind each of a pod's entries.

use std::{borrow::Cow, sync::Arc};

use super::{
    group_use::{GroupUse, reaches},
    need::{Need, Supply},
    peers::claims_of_peers_on_its_node,
    resolver::Resolver,
};
use crate::{
    ledger::{Earmarks, Features, Ledger},
    model::{
        Allocation, Claim, ClaimKey, ClaimSpec, Consumer, Entry, Name, Pod, PodGroup, Purpose, Scheduling,
        Source, named,
    },
};

/// A snapshot of a pod and its claims. It holds for any node.
#[derive(Clone, Debug)]
pub struct Needs {
    pub pod: Arc<Pod>,
    pub group: Option<Arc<PodGroup>>,
    /// The pod is pinned to a node that a claim which its group has reserved does not reach.
    pub apart_from_group: bool,
    /// In pod order. An entry that needs no claim is left out.
    pub entries: Vec<Need>,
    /// Claims that the pod owns, but that stand behind no entry.
    pub surplus: Vec<Arc<Claim>>,
    /// The pod's reservations must stand: a kubelet may have prepared them, or a bind rests on them.
    pub committed: bool,
    /// Claims under whose names devices are earmarked, saved or lent for this pod.
    pub earmarked: Vec<ClaimKey>,
    /// The placeholders that save devices for this pod. Only messages use these.
    pub placeholders: Vec<ClaimKey>,
    /// The claims of the group's other members on the pod's node, while it lacks devices there. Only messages use these.
    pub peer_claims: Vec<ClaimKey>,
    /// The name for a claim of extended resources, should the node call for one.
    pub extended_key: Option<ClaimKey>,
    /// The pod's scheduler makes that claim, so we only see to it that there is room.
    pub leaves_extended_claim: bool,
    pub features: Features,
    pub ignores_node_taints: bool,
}

impl Needs {
    /// [`Self::of`] for each of the pods.
    pub fn of_all<'a>(ledger: &Ledger, pods: impl IntoIterator<Item = &'a Arc<Pod>>) -> Vec<Self> {
        pods.into_iter().map(|pod| Self::of(ledger, pod)).collect()
    }

    /// The pod itself need not be in the ledger.
    pub fn of(ledger: &Ledger, pod: &Arc<Pod>) -> Self {
        let unbound = pod.unbound();
        let placed_on =
            unbound.placed.as_ref().map(|placed| &*placed.node).or(unbound.deferred_to.as_deref());
        Self::in_attempt(ledger, pod, pod.bind_token.as_deref().or(placed_on).unwrap_or_default())
    }

    /// A claim of extended resources serves one attempt to bind, so it is named after its `mark`, or the node that it is placed on.
    pub fn in_attempt(ledger: &Ledger, pod: &Arc<Pod>, mark: &str) -> Self {
        let owned: Vec<_> = ledger.claims_of(&pod.key).filter(|claim| claim.is_owned_by(pod)).collect();
        let group = ledger.pod_group_of(pod);
        let resolver = Resolver { ledger, pod, group: group.map(Arc::as_ref), owned: &owned };
        let mut entries: Vec<_> = pod.entries.iter().filter_map(|entry| resolver.entry(entry)).collect();

        let unbound = pod.node.is_none();
        let extended_key = (unbound && !pod.containers.is_empty()).then(|| pod.extended_claim_key(mark));
        let extended = match &extended_key {
            Some(key) => ledger.claim(key).map(|_| &key.name),
            None => pod.extended_claim.as_ref(),
        };
        entries.extend(extended.map(|name| resolver.named(None, name)));

        let is_surplus = |claim: &&Arc<Claim>| {
            matches!(claim.purpose, Purpose::Entry(_) | Purpose::ExtendedResources)
                && !entries.iter().any(|need| need.key == claim.key)
        };
        let earmarks = ledger.earmarks_of(&pod.key).iter();
        let mut of_group = entries.iter().filter(|need| need.group_use.is_some()).filter_map(Need::claim);
        let waiting_on = pod.node.as_ref().filter(|_| !pod.has_started());
        let nomination = ledger.nomination_for(pod).map(|(claim, _)| claim);
        let may_lack_devices = unbound || entries.iter().any(|need| need.allocation().is_none());
        Self {
            pod: pod.clone(),
            group: group.cloned(),
            apart_from_group: waiting_on
                .is_some_and(|node| of_group.any(|claim| !reaches(ledger, claim, node))),
            surplus: owned.into_iter().filter(is_surplus).cloned().collect(),
            committed: unbound || pod.started || entries.iter().all(|need| need.allocation().is_some()),
            earmarked: earmarks
                .map(|(key, _)| key)
                .chain(nomination.map(|claim| &claim.key))
                .chain(ledger.loan_to(pod).map(|(lender, _)| lender))
                .cloned()
                .chain(ledger.reservation_open_to(pod))
                .chain(ledger.places_kept_for(pod).map(|key| ledger.reservation_key(&key)))
                .collect(),
            placeholders: ledger.placeholders_of(nomination),
            peer_claims: if may_lack_devices { claims_of_peers_on_its_node(pod, ledger) } else { Vec::new() },
            entries,
            extended_key,
            leaves_extended_claim: false,
            features: ledger.features,
            ignores_node_taints: ledger.ignores_node_taints,
        }
    }

    /// Takes the claims that another pod of a group was granted as allocated and in use by it.
    pub fn assume(&mut self, grants: &[Grant]) {
        for need in &mut self.entries {
            let Some(grant) = grants.iter().find(|grant| grant.claim == need.key) else { continue };
            if let Supply::Template(template) = &need.supply {
                need.supply = Supply::Claim(Arc::new(Claim::new(need.key.clone(), template.spec.clone())));
            }
            if let Supply::Claim(claim) = &mut need.supply {
                let claim = Arc::make_mut(claim);
                claim.allocation = Some(grant.allocation.clone());
                match self.group.as_ref().filter(|_| need.for_group) {
                    Some(group) => {
                        if group.reservation_in(claim).is_none() {
                            claim.reserved_for.push(group.consumer());
                        }
                        need.group_use = Some(GroupUse::Used(Name::default()));
                    }
                    None => {
                        claim.reserved_for.push(Consumer { uid: "assumed".into(), ..Consumer::default() })
                    }
                }
            }
        }
    }

    /// [`Self::assume`] on a copy, for whichever of its claims are `granted`.
    pub fn with_grants<'g>(&self, granted: impl Fn(&ClaimKey) -> Option<&'g Grant>) -> Cow<'_, Self> {
        let mut needs = Cow::Borrowed(self);
        for grant in self.distinct().filter_map(|need| granted(&need.key)) {
            needs.to_mut().assume(std::slice::from_ref(grant));
        }
        needs
    }

    /// As for a pod that is placed by itself, whatever group it is in.
    pub fn alone(&self) -> Self {
        let scheduling = Scheduling { membership: None, ..self.pod.scheduling().clone() };
        let pod = Pod { scheduling: Some(Arc::new(scheduling)), ..Pod::clone(&self.pod) };
        Self { pod: Arc::new(pod), ..self.clone() }
    }

    /// The claims that are yet to be made from their templates.
    pub fn uncreated(&self) -> impl Iterator<Item = &Need> {
        self.distinct().filter(|need| matches!(need.supply, Supply::Template(_)))
    }

    /// Whether a claim that can be used stands behind each entry.
    pub fn has_all_claims(&self) -> bool {
        self.entries.iter().all(|need| need.claim().is_some())
    }

    /// Whether the pod's status names each claim that was made for it.
    pub fn are_recorded(&self) -> bool {
        self.records().iter().all(|record| self.pod.recorded.contains(record))
    }

    /// What each entry asks for, as far as that can be read.
    pub fn specs(&self) -> impl Iterator<Item = &ClaimSpec> {
        self.entries.iter().filter_map(Need::valid_spec)
    }

    /// What this claim of the pod asks for.
    pub fn spec_of(&self, claim: &ClaimKey) -> Option<&ClaimSpec> {
        self.entries.iter().find(|need| need.key == *claim)?.valid_spec()
    }

    /// Each claim once, though two entries may name the same one.
    pub fn distinct(&self) -> impl Iterator<Item = &Need> {
        let is_first =
            |(i, need): &(usize, &Need)| self.entries[..*i].iter().all(|other| other.key != need.key);
        self.entries.iter().enumerate().filter(is_first).map(|(_, need)| need)
    }

    /// Those that exist, each once.
    pub fn claims(&self) -> impl Iterator<Item = &Arc<Claim>> {
        self.distinct().filter_map(Need::claim)
    }

    /// Every claim that the pod has, or may come to have.
    pub fn keys(&self) -> impl Iterator<Item = &ClaimKey> {
        let surplus = self.surplus.iter().map(|claim| &claim.key);
        self.entries.iter().map(|need| &need.key).chain(surplus).chain(&self.extended_key)
    }

    /// The PodGroup for which the claim is to be created and reserved, if not for the pod.
    pub fn group_for(&self, claim: &ClaimKey) -> Option<&Arc<PodGroup>> {
        self.group.as_ref().filter(|_| self.entries.iter().any(|need| need.for_group && need.key == *claim))
    }

    /// The entry of `reservedFor` that the pod needs in the claim.
    pub fn consumer(&self, claim: &ClaimKey) -> Consumer {
        self.group_for(claim).map_or_else(|| Consumer::pod(&self.pod), |group| group.consumer())
    }

    /// Whether the claim is reserved for the pod or its PodGroup. The reservation of an earlier group of
    /// that name covers only a pod that already runs on it.
    pub fn has_reservation(&self, claim: &Claim) -> bool {
        if !self.features.pod_groups || self.pod.has_started() {
            return claim.is_reserved_for(&self.pod);
        }
        claim.lists(&self.pod)
            || self.group.as_ref().is_some_and(|group| group.reservation_in(claim).is_some())
    }

    /// Whether every claim is allocated, and reserved for the pod or its PodGroup.
    pub fn are_reserved(&self) -> bool {
        let reserved = |claim: &Arc<Claim>| claim.allocation.is_some() && self.has_reservation(claim);
        self.entries.iter().all(|need| need.claim().is_some_and(reserved))
    }

    /// Whether the pod is on a node, with every claim allocated and reserved.
    pub fn is_served(&self) -> bool {
        self.pod.node.is_some() && !self.apart_from_group && self.are_reserved()
    }

    /// What `status.resourceClaimStatuses` should say, in pod order.
    pub fn records(&self) -> Vec<(Name, Option<Name>)> {
        let generated = self.pod.entries.iter().filter(|entry| matches!(entry.source, Source::Template(_)));
        let record = |entry: &Entry| {
            let need = self.entries.iter().find(|need| need.entry.as_ref() == Some(&entry.name));
            let name = match need.and_then(Need::claim) {
                Some(claim) => Some(claim.key.name.clone()),
                None if need.is_none() => None,
                None => named(&self.pod.recorded, &entry.name)?.clone(),
            };
            Some((entry.name.clone(), name))
        };
        generated.filter_map(record).collect()
    }
}

/// The devices of one claim. A classic claim that its driver has yet to allocate gets no grant.
#[derive(Clone, Debug)]
pub struct Grant {
    pub claim: ClaimKey,
    pub allocation: Arc<Allocation>,
    /// Chosen just now, not found in the claim.
    pub fresh: bool,
}

impl Grant {
    /// The devices that were chosen just now.
    pub fn earmarks(grants: &[Self]) -> Earmarks {
        let fresh = grants.iter().filter(|grant| grant.fresh);
        fresh.map(|grant| (grant.claim.clone(), grant.allocation.clone())).collect()
    }
}
