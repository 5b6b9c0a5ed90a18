//! Which claim stands behind each of a pod's entries.

use std::sync::Arc;

use super::health::{BrokenDevice, lost};
use crate::{
    ledger::{Features, Ledger},
    model::{
        Allocation, Cause, Claim, ClaimKey, ClaimSpec, Consumer, Entry, Fault, Name, Node, Phase, Pod,
        PodKey, Purpose, Reason, Source, Template, Uid, generated_claim_name, named,
    },
};

/// A snapshot of a pod and its claims. It holds for any node.
#[derive(Clone, Debug)]
pub struct Needs {
    pub pod: Arc<Pod>,
    /// In pod order. An entry that needs no claim is left out.
    pub entries: Vec<Need>,
    /// Claims that the pod owns, but that stand behind no entry.
    pub surplus: Vec<Arc<Claim>>,
    /// The pod's reservations must stand: a kubelet may have prepared them, or a bind rests on them.
    pub committed: bool,
    /// Claims under whose names devices are earmarked for this pod.
    pub earmarked: Vec<ClaimKey>,
    /// The name for a claim of extended resources, should the node call for one.
    pub extended_key: Option<ClaimKey>,
    pub features: Features,
    pub ignores_node_taints: bool,
}

#[derive(Clone, Debug)]
pub struct Need {
    /// The name of the pod's entry. The claim of extended resources has none.
    pub entry: Option<Name>,
    /// The claim's name, or the name that it would get.
    pub key: ClaimKey,
    pub supply: Supply,
    /// Another pinned pod that can use the claim where it is allocated, and is about to reserve it.
    pub next_user: Option<PodKey>,
    /// The claim that the pod names for this entry, if the cache lacks it. The cache may just be behind.
    pub unseen: Option<ClaimKey>,
    /// A device of the claim that has left its pool.
    pub lost: Option<BrokenDevice>,
    /// The nodes of the pods that are placed with this one and share the claim.
    pub also_on: Arc<[Arc<Node>]>,
}

#[derive(Clone, Debug)]
pub enum Supply {
    Claim(Arc<Claim>),
    /// The claim has yet to be created from this.
    Template(Arc<Template>),
    /// The claim has yet to be created for extended resources.
    Extended(Arc<ClaimSpec>),
    Blocked(Cause),
}

impl Need {
    pub fn new(entry: Option<&Name>, key: ClaimKey, supply: Supply) -> Self {
        Self {
            entry: entry.cloned(),
            key,
            supply,
            next_user: None,
            unseen: None,
            lost: None,
            also_on: Arc::default(),
        }
    }

    pub fn claim(&self) -> Option<&Arc<Claim>> {
        match &self.supply {
            Supply::Claim(claim) => Some(claim),
            _ => None,
        }
    }

    pub fn allocation(&self) -> Option<&Arc<Allocation>> {
        self.claim()?.allocation.as_ref()
    }

    /// The driver, if the claim is a classic one.
    pub fn controller(&self) -> Option<&Name> {
        match &self.supply {
            Supply::Claim(claim) => claim.controller.as_ref(),
            Supply::Template(template) => template.controller.as_ref(),
            Supply::Extended(_) | Supply::Blocked(_) => None,
        }
    }

    /// What the claim asks for, unless it is blocked.
    pub fn spec(&self) -> Option<Result<&ClaimSpec, &Fault>> {
        let spec = match &self.supply {
            Supply::Claim(claim) => &claim.spec,
            Supply::Template(template) => &template.spec,
            Supply::Extended(spec) => return Some(Ok(spec)),
            Supply::Blocked(_) => return None,
        };
        Some(spec.as_deref().map_err(Arc::as_ref))
    }
}

impl Needs {
    /// The pod itself need not be in the ledger.
    pub fn of(ledger: &Ledger, pod: &Arc<Pod>) -> Self {
        Self::in_attempt(ledger, pod, pod.mark.as_deref().unwrap_or_default())
    }

    /// A claim of extended resources serves one attempt to bind, so it is named after its `mark`.
    pub fn in_attempt(ledger: &Ledger, pod: &Arc<Pod>, mark: &str) -> Self {
        let owned: Vec<_> = ledger.claims_of(&pod.key).filter(|claim| claim.is_owned_by(pod)).collect();
        let resolver = Resolver { ledger, pod, owned: &owned };
        let mut entries: Vec<_> = pod.entries.iter().filter_map(|entry| resolver.entry(entry)).collect();

        let unbound = pod.node.is_none();
        let extended_key = (unbound && !pod.containers.is_empty()).then(|| {
            let attempt = Uid(format!("{}/{mark}", pod.uid).into());
            pod.claim_key(&generated_claim_name(&pod.key.name, "extended-resources", &attempt))
        });
        let extended = match &extended_key {
            Some(key) => ledger.claim(key).map(|_| &key.name),
            None => pod.extended_claim.as_ref(),
        };
        entries.extend(extended.map(|name| resolver.named(None, name)));

        let is_surplus = |claim: &&Arc<Claim>| {
            claim.purpose != Purpose::Standalone && !entries.iter().any(|need| need.key == claim.key)
        };
        let earmarks = ledger.earmarks_of(&pod.key).iter();
        Self {
            pod: pod.clone(),
            surplus: owned.into_iter().filter(is_surplus).cloned().collect(),
            committed: unbound || pod.started || entries.iter().all(|need| need.allocation().is_some()),
            earmarked: earmarks.map(|(key, _)| key.clone()).collect(),
            entries,
            extended_key,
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
                claim.reserved_for.push(Consumer { uid: "assumed".into(), ..Consumer::default() });
            }
        }
    }

    /// Each claim once, though two entries may name the same one.
    pub fn distinct(&self) -> impl Iterator<Item = &Need> {
        let is_first =
            |(i, need): &(usize, &Need)| self.entries[..*i].iter().all(|other| other.key != need.key);
        self.entries.iter().enumerate().filter(is_first).map(|(_, need)| need)
    }

    pub fn claims(&self) -> impl Iterator<Item = &Arc<Claim>> {
        self.distinct().filter_map(Need::claim)
    }

    /// Every claim that the pod has, or may come to have.
    pub fn keys(&self) -> impl Iterator<Item = &ClaimKey> {
        let surplus = self.surplus.iter().map(|claim| &claim.key);
        self.entries.iter().map(|need| &need.key).chain(surplus).chain(&self.extended_key)
    }

    pub fn are_reserved(&self) -> bool {
        let reserved = |claim: &Arc<Claim>| claim.allocation.is_some() && claim.is_reserved_for(&self.pod);
        self.entries.iter().all(|need| need.claim().is_some_and(reserved))
    }

    /// Whether the pod is on a node, with every claim allocated and reserved.
    pub fn is_served(&self) -> bool {
        self.pod.node.is_some() && self.are_reserved()
    }

    /// What `status.resourceClaimStatuses` should say, in pod order.
    pub fn records(&self) -> Vec<(Name, Option<Name>)> {
        let generated = self.pod.entries.iter().filter(|entry| matches!(entry.source, Source::Template(_)));
        let record = |entry: &Entry| {
            let need = self.entries.iter().find(|need| need.entry.as_ref() == Some(&entry.name));
            let name = match need.and_then(Need::claim) {
                Some(claim) => Some(claim.key.name.clone()),
                None => named(&self.pod.recorded, &entry.name)?.clone(),
            };
            Some((entry.name.clone(), name))
        };
        generated.filter_map(record).collect()
    }
}

struct Resolver<'a> {
    ledger: &'a Ledger,
    pod: &'a Pod,
    owned: &'a [&'a Arc<Claim>],
}

impl Resolver<'_> {
    fn entry(&self, entry: &Entry) -> Option<Need> {
        let name = &entry.name;
        match (&entry.source, named(&self.pod.recorded, name)) {
            (Source::Claim(claim), _) => Some(self.named(Some(name), claim)),
            (Source::Template(_), Some(None)) => None,
            // A group's claim belongs to the group, and is not ours to create.
            (Source::Template(_), Some(Some(claim))) if self.pod.group.is_some() => {
                Some(self.named(Some(name), claim))
            }
            (Source::Template(template), recorded) => {
                Some(self.generated(name, template, recorded.and_then(Option::as_ref)))
            }
        }
    }

    fn named(&self, entry: Option<&Name>, name: &Name) -> Need {
        let key = self.pod.claim_key(name);
        match self.ledger.claim(&key) {
            Some(claim) => self.existing(entry, claim),
            None => {
                let message = format!("ResourceClaim {name} does not exist in namespace {}.", key.namespace);
                let cause = Cause::new(Reason::ClaimNotFound, message);
                Need { unseen: Some(key.clone()), ..Need::new(entry, key, Supply::Blocked(cause)) }
            }
        }
    }

    fn generated(&self, entry: &Name, template: &Name, recorded: Option<&Name>) -> Need {
        let is_recorded = |claim: &Claim| Some(&claim.key.name) == recorded;
        let for_entry = |claim: &Claim| {
            is_recorded(claim) || matches!(&claim.purpose, Purpose::Entry(name) if name == entry)
        };
        // A reserved claim outranks even the pod's status, since the kubelet may be using it.
        let rank =
            |claim: &&&Arc<Claim>| (!claim.is_reserved_for(self.pod), !is_recorded(claim), claim.deleting);
        if let Some(claim) = self.owned.iter().filter(|claim| for_entry(claim)).min_by_key(rank) {
            return self.existing(Some(entry), claim);
        }
        let key = self.pod.claim_key(&generated_claim_name(&self.pod.key.name, entry, &self.pod.uid));
        let blocked = |reason, message: String| Supply::Blocked(Cause::new(reason, message));
        let supply = match (&self.pod.group, self.ledger.template(&self.pod.template_key(template))) {
            (Some(group), _) => blocked(
                Reason::ClaimNotCreated,
                format!(
                    "The pod is in PodGroup {group}, and its status names no claim for entry {entry} yet."
                ),
            ),
            (None, None) => blocked(
                Reason::TemplateNotFound,
                format!("ResourceClaimTemplate {template} does not exist in namespace {}.", key.namespace),
            ),
            (None, Some(_)) if self.ledger.claim(&key).is_some() => blocked(
                Reason::ClaimCreationFailed,
                format!("ResourceClaim {} exists, but does not belong to this pod. Delete it.", key.name),
            ),
            (None, Some(template)) => Supply::Template(template.clone()),
        };
        let unseen =
            recorded.map(|name| self.pod.claim_key(name)).filter(|key| self.ledger.claim(key).is_none());
        Need { unseen, ..Need::new(Some(entry), key, supply) }
    }

    fn existing(&self, entry: Option<&Name>, claim: &Arc<Claim>) -> Need {
        Need {
            next_user: self.next_user(claim),
            lost: claim.allocation.as_ref().and_then(|allocation| lost(allocation, self.ledger).next()),
            ..Need::new(entry, claim.key.clone(), Supply::Claim(claim.clone()))
        }
    }

    /// A driver's allocation comes without a reservation, so two pods on different nodes could take
    /// a classic claim from each other for ever. Ours comes with one, so a structured claim is not
    /// kept for a pod that is known to be waiting for something else.
    fn next_user(&self, claim: &Claim) -> Option<PodKey> {
        let allocation = claim.allocation.as_ref()?;
        if claim.reserved_for.iter().any(|consumer| consumer.uid != self.pod.uid) {
            return None;
        }
        let admitted = |pod: &Pod| {
            pod.node
                .as_ref()
                .and_then(|node| self.ledger.node(node))
                .is_some_and(|node| allocation.admits(node))
        };
        let is_next_user = |pod: &&Arc<Pod>| {
            pod.uid != self.pod.uid
                && pod.phase == Phase::Pending
                && !pod.deleting
                && admitted(pod)
                && (claim.is_classic() || !pod.is_reported(false))
        };
        self.ledger.pods_naming(&claim.key).find(is_next_user).map(|pod| pod.key.clone())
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
