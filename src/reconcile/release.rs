//! The next step for a claim: releasing it, sweeping what others left behind, and naming it in its
//! PodGroup's status.

use std::sync::Arc;

use super::{Action, Premise, phase::finished::has_forgotten};
use crate::{
    ledger::Ledger,
    model::{Claim, Consumer, Pod, Purpose, Write, named},
};

/// The claim's next write, if it needs one. This is cheap enough to run under the state lock, so it reads the ledger
/// itself.
pub(super) fn next(ledger: &Ledger, claim: &Arc<Claim>) -> Option<Action> {
    if claim.unreadable.is_some() || ledger.hold(&claim.key).is_some() {
        return None;
    }
    release(ledger, claim).or_else(|| record_in_group(ledger, claim))
}

fn release(ledger: &Ledger, claim: &Arc<Claim>) -> Option<Action> {
    if !claim.reserved_for.is_empty() {
        return drop_consumers(ledger, claim);
    }
    // Pods that share the claim can each leave it to another, and lose their placements at the same time.
    let may_use = |pod: &Arc<Pod>| pod.node.is_some() || pod.unbound().placed.is_some();
    let is_over = claim.deleting || (claim.is_given_back && !wanting(ledger, claim).any(may_use));
    let write = match (claim.has_finalizer(), &claim.allocation) {
        (true, Some(_)) if is_over && ledger.pods_given(&claim.key).next().is_none() => {
            Write::Release { claim: claim.clone(), leaving: Vec::new() }
        }
        (true, None) if claim.deleting || !is_wanted(ledger, claim) => Write::RemoveFinalizer(claim.clone()),
        _ => return delete_orphan(ledger, claim),
    };
    Some(write.into())
}

fn drop_consumers(ledger: &Ledger, claim: &Arc<Claim>) -> Option<Action> {
    let mut leaving = Vec::new();
    let mut unseen = Vec::new();
    for consumer in claim.reserved_for.iter().filter(|consumer| consumer.is_pod()) {
        match ledger.pod(&claim.pod_key(&consumer.name)).filter(|pod| pod.uid == consumer.uid) {
            Some(pod) if !pod.is_done() => continue,
            Some(_) => {}
            None => unseen.push(consumer.clone()),
        }
        leaving.push(consumer.clone());
    }
    for group in claim.reserved_for.iter().filter(|consumer| is_former_group(ledger, claim, consumer)) {
        unseen.push(group.clone());
        leaving.push(group.clone());
    }
    let premise = (!unseen.is_empty()).then_some(Premise::Gone(unseen));
    (!leaving.is_empty()).then(|| Action { write: Write::Release { claim: claim.clone(), leaving }, premise })
}

/// Whether the consumer is a PodGroup that is gone or replaced. Its reservation stays for as long as a member
/// runs on the devices, unless a successor has the claim reserved too.
fn is_former_group(ledger: &Ledger, claim: &Claim, consumer: &Consumer) -> bool {
    if !consumer.is_pod_group() || !ledger.features.pod_groups {
        return false;
    }
    let key = claim.pod_group_key(&consumer.name);
    let runs_on_it =
        |pod: &Arc<Pod>| pod.pod_group_key().as_ref() == Some(&key) && pod.has_started() && !pod.is_done();
    match ledger.pod_group(&key) {
        Some(group) if group.reservation_in(claim).is_some() => !group.is_consumer(consumer),
        _ => !ledger.pods_naming(&claim.key).any(runs_on_it),
    }
}

/// It is the claim's step, so that no member waits for this write.
fn record_in_group(ledger: &Ledger, claim: &Arc<Claim>) -> Option<Action> {
    let group = ledger.pod_group(&claim.pod_group_key(&claim.owning_group.as_ref()?.name))?;
    let Purpose::Entry(entry) = &claim.purpose else { return None };
    let is_due = group.entries.iter().any(|known| known.name == *entry)
        && ledger.generated_claim(group, entry) == Some(claim)
        && named(&group.recorded, entry)
            .is_none_or(|name| name.as_ref().is_some_and(|name| *name != claim.key.name));
    let others = group.recorded.iter().filter(|(other, _)| other != entry).cloned();
    let recorded = others.chain([(entry.clone(), Some(claim.key.name.clone()))]);
    is_due.then(|| Write::RecordGroupClaims { group: group.clone(), recorded: recorded.collect() }.into())
}

/// Whether someone may be about to allocate the claim, and has added the finalizer for that.
fn is_wanted(ledger: &Ledger, claim: &Claim) -> bool {
    wanting(ledger, claim).next().is_some()
}

fn wanting<'a>(ledger: &'a Ledger, claim: &'a Claim) -> impl Iterator<Item = &'a Arc<Pod>> {
    let owner = claim.pods().filter_map(|key| ledger.pod(&key)).filter(|pod| claim.is_owned_by(pod));
    let group = claim.pod_groups().filter_map(|key| ledger.pod_group(&key)).filter(|group| group.owns(claim));
    let members = group.flat_map(|group| ledger.pod_group_members(&group.key));
    owner.chain(members).chain(ledger.pods_naming(&claim.key)).filter(|pod| !pod.is_done())
}

/// A claim whose pod is absent is left to the garbage collector.
fn delete_orphan(ledger: &Ledger, claim: &Arc<Claim>) -> Option<Action> {
    let owner = claim.owner.as_ref().filter(|_| !claim.deleting)?;
    let pod = ledger.pod(&claim.pod_key(&owner.name))?;
    let write = Write::DeleteClaim(claim.clone());
    if pod.uid == owner.uid {
        return (pod.is_done() && has_forgotten(pod)).then(|| write.into());
    }
    // The cached pod may be the owner's predecessor rather than its successor.
    Some(Action { write, premise: Some(Premise::pod_unchanged(pod)) })
}
