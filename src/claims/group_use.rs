//! Whether any member uses a claim that is reserved for its PodGroup.

use crate::{
    ledger::Ledger,
    model::{Claim, Name, NodeName, Pod, PodGroupKey, Purpose, Source},
};

/// What rests on a PodGroup's reservation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum GroupUse {
    /// No member is where the allocation reaches, so it can be made anew.
    #[default]
    Idle,
    /// This member is to be bound there, and has yet to be told that it has its devices.
    Awaited(Name),
    /// This member's kubelet may have prepared the claim, or be about to. One that is only assumed has no name.
    Used(Name),
}

impl GroupUse {
    /// Counts the members that are on a node, and those that are being bound to one.
    pub fn of(ledger: &Ledger, group: &PodGroupKey, claim: &Claim) -> Self {
        let mut assumed = ledger.assumed_members(group);
        match Self::by_stored_pods(ledger, group, claim) {
            Self::Idle => assumed
                .find(|binding| wants(&binding.pod, claim) && reaches(ledger, claim, &binding.node))
                .map_or(Self::Idle, |binding| Self::Awaited(binding.pod.key.name.clone())),
            in_use => in_use,
        }
    }

    /// Leaves out the bind calls that have not marked their pods.
    pub fn by_stored_pods(ledger: &Ledger, group: &PodGroupKey, claim: &Claim) -> Self {
        let user = ledger.placed_members(group).find(|(pod, member)| {
            wants(pod, claim) && (member.started || reaches(ledger, claim, &member.node))
        });
        match user {
            Some((_, member)) if member.committed => Self::Used(member.name),
            Some((_, member)) => Self::Awaited(member.name),
            None => Self::Idle,
        }
    }

    /// The member that uses or awaits the allocation.
    pub fn member(&self) -> Option<&Name> {
        match self {
            Self::Idle => None,
            Self::Awaited(member) | Self::Used(member) => Some(member),
        }
    }
}

/// A member's status may not name a generated claim yet.
fn wants(member: &Pod, claim: &Claim) -> bool {
    let is_generated = member.entries.iter().any(|entry| {
        matches!((&entry.source, &claim.purpose), (Source::Template(_), Purpose::Entry(name)) if *name == entry.name)
    });
    is_generated || member.named_claims().any(|key| key == claim.key)
}

/// A node that we do not know may be one that the allocation admits.
pub(super) fn reaches(ledger: &Ledger, claim: &Claim, node: &NodeName) -> bool {
    let allocation = claim.allocation.as_ref();
    allocation.is_some_and(|allocation| ledger.node(node).is_none_or(|node| allocation.admits(node)))
}
