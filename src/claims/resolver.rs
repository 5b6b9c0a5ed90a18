//! Finds the claim behind one of a pod's entries.

use std::sync::Arc;

use super::{
    group_use::GroupUse,
    health::lost,
    need::{Need, Supply},
};
use crate::{
    ledger::Ledger,
    model::{
        Cause, Claim, ClaimKey, Consumer, Entry, Name, Phase, Pod, PodGroup, PodKey, Purpose, Reason, Source,
        generated_claim_name, named,
    },
};

pub(super) struct Resolver<'a> {
    pub ledger: &'a Ledger,
    pub pod: &'a Pod,
    pub group: Option<&'a PodGroup>,
    pub owned: &'a [&'a Arc<Claim>],
}

fn blocked(reason: Reason, message: String) -> Supply {
    Supply::Blocked(Cause::new(reason, message))
}

impl Resolver<'_> {
    pub fn entry(&self, entry: &Entry) -> Option<Need> {
        let name = &entry.name;
        let sharing = self.group.filter(|group| group.entries.contains(entry));
        // Without the group, we cannot tell whose entry it is.
        let unknown_group = self.pod.group.as_ref().filter(|_| self.group.is_none());
        let need = match (&entry.source, named(&self.pod.recorded, name)) {
            (Source::Claim(claim), _) => self.named(Some(name), claim),
            (Source::Template(_), Some(None)) => return None,
            // A member that runs keeps its claim, though the group may have been replaced.
            (Source::Template(_), Some(Some(claim)))
                if unknown_group.is_some() || (sharing.is_some() && self.pod.has_started()) =>
            {
                self.named(Some(name), claim)
            }
            (Source::Template(template), _) if let Some(group) = sharing => {
                self.of_group(group, name, template)?
            }
            (Source::Template(template), recorded) => {
                self.generated(name, template, recorded.and_then(Option::as_ref))
            }
        };
        Some(match unknown_group {
            Some(group) if self.ledger.features.pod_groups => self.without_group(group, need),
            _ => Need { for_group: sharing.is_some(), ..need },
        })
    }

    /// A pod whose group is missing keeps what it has, and gets nothing more.
    fn without_group(&self, group: &Name, need: Need) -> Need {
        let pod = self.pod;
        if pod.has_started() || pod.is_done() || need.claim().is_some_and(|claim| claim.lists(pod)) {
            return need;
        }
        let message = format!("PodGroup {group} does not exist in namespace {}.", pod.key.namespace);
        Need::new(need.entry.as_ref(), need.key, blocked(Reason::PodGroupNotFound, message))
    }

    /// None if the group's status says that the entry needs no claim.
    fn of_group(&self, group: &PodGroup, entry: &Name, template: &Name) -> Option<Need> {
        let recorded = match named(&group.recorded, entry) {
            Some(record) => Some(record.as_ref()?),
            None => None,
        };
        if let Some(claim) = self.ledger.generated_claim(group, entry) {
            return Some(self.existing(Some(entry), claim));
        }
        let name = &group.key.name;
        let key = self.pod.claim_key(&generated_claim_name(name, entry, &group.uid));
        let supply = match group.deleting {
            true => blocked(Reason::PodGroupNotFound, format!("PodGroup {name} is being deleted.")),
            false => self.template(template, &key, &format!("PodGroup {name}")),
        };
        Some(Need { unseen: self.unseen(recorded), ..Need::new(Some(entry), key, supply) })
    }

    pub fn named(&self, entry: Option<&Name>, name: &Name) -> Need {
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
        let supply = match (&self.pod.group, self.group) {
            (Some(group), None) => blocked(
                Reason::ClaimNotCreated,
                format!(
                    "The pod is in PodGroup {group}, and its status names no claim for entry {entry} yet. \
                     claimant cannot create one, because it sees no PodGroups or has no right to list them."
                ),
            ),
            _ => self.template(template, &key, "this pod"),
        };
        Need { unseen: self.unseen(recorded), ..Need::new(Some(entry), key, supply) }
    }

    /// What to create the claim `key` from.
    fn template(&self, template: &Name, key: &ClaimKey, owner: &str) -> Supply {
        match self.ledger.template(&self.pod.template_key(template)) {
            None => blocked(
                Reason::TemplateNotFound,
                format!("ResourceClaimTemplate {template} does not exist in namespace {}.", key.namespace),
            ),
            Some(_) if self.ledger.claim(key).is_some() => blocked(
                Reason::ClaimCreationFailed,
                format!("ResourceClaim {} exists, but does not belong to {owner}. Delete it.", key.name),
            ),
            Some(template) => Supply::Template(template.clone()),
        }
    }

    fn unseen(&self, recorded: Option<&Name>) -> Option<ClaimKey> {
        recorded.map(|name| self.pod.claim_key(name)).filter(|key| self.ledger.claim(key).is_none())
    }

    fn existing(&self, entry: Option<&Name>, claim: &Arc<Claim>) -> Need {
        if self.ledger.saves_anything() && self.ledger.refuses_consumers(claim, &[Consumer::pod(self.pod)]) {
            let message = format!(
                "ResourceClaim {} has borrowed devices that are saved for another pod, so it takes no further consumer.",
                claim.key.name
            );
            return Need::new(entry, claim.key.clone(), blocked(Reason::ClaimInUse, message));
        }
        let reserving = self.group.filter(|group| group.reservation_in(claim).is_some());
        Need {
            group_use: reserving.map(|group| GroupUse::of(self.ledger, &group.key, claim)),
            next_user: self.next_user(claim),
            lost: lost(claim, self.ledger).next(),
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
        let given = || {
            self.ledger
                .pods_given(&claim.key)
                .find(|pod| pod.uid != self.pod.uid && (pod.node.is_none() || admitted(pod)))
        };
        self.ledger.pods_naming(&claim.key).find(is_next_user).or_else(given).map(|pod| pod.key.clone())
    }
}
