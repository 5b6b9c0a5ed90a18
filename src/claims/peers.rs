//! The claims of the other members of a pod's group.

use std::collections::BTreeSet;

use crate::{
    ledger::Ledger,
    model::{ClaimKey, GroupKey, Pod},
};

/// Of the members that have the same node as the pod. Unlike a whole group, these are few enough to look up for every pod.
pub(super) fn claims_of_peers_on_its_node(pod: &Pod, ledger: &Ledger) -> Vec<ClaimKey> {
    let Some(group) = pod.group_key() else { return Vec::new() };
    let being_bound_to = || ledger.binding(&pod.key).map(|binding| &binding.node);
    let Some(node) = pod.node.as_ref().or_else(being_bound_to).or_else(|| ledger.destination(pod)) else {
        return Vec::new();
    };
    let on_node = ledger.pods_on(node).chain(ledger.bindings_to(node).map(|binding| &binding.pod));
    let group = [group].into();
    let mut claims = Vec::new();
    for member in on_node.filter(|other| other.key != pod.key && stays_in(other, &group)) {
        claims.extend(member.named_claims());
        claims.extend(ledger.claims_of(&member.key).map(|claim| claim.key.clone()));
        claims.extend(ledger.earmarks_of(&member.key).iter().map(|(key, _)| key.clone()));
    }
    claims
}

/// A member that is leaving will free its devices, so it counts as any other holder.
pub(super) fn stays_in(pod: &Pod, groups: &BTreeSet<GroupKey>) -> bool {
    pod.is_live() && pod.group_key().is_some_and(|group| groups.contains(&group))
}
