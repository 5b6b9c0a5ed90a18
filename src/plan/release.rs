//! The next step for a claim: releasing it, and sweeping what others left behind.

use std::sync::Arc;

use super::{Action, Premise, pinned::has_forgotten};
use crate::{
    ledger::Ledger,
    model::{Claim, ObjectKey, Write},
};

/// Cheap enough to run under the state lock, so it reads the ledger itself.
pub(super) fn next(ledger: &Ledger, claim: &Arc<Claim>) -> Option<Action> {
    if claim.unreadable.is_some() || ledger.hold(&claim.key).is_some() {
        return None;
    }
    if !claim.reserved_for.is_empty() {
        return drop_consumers(ledger, claim);
    }
    let write = match (claim.has_finalizer(), &claim.allocation) {
        (true, Some(_)) if claim.deleting => Write::Release { claim: claim.clone(), leaving: Vec::new() },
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
    let premise = (!unseen.is_empty()).then_some(Premise::Gone(unseen));
    (!leaving.is_empty()).then(|| Action { write: Write::Release { claim: claim.clone(), leaving }, premise })
}

/// Whether someone may be about to allocate the claim, and has added the finalizer for that.
fn is_wanted(ledger: &Ledger, claim: &Claim) -> bool {
    let owner = claim.pods().filter_map(|key| ledger.pod(&key)).filter(|pod| claim.is_owned_by(pod));
    owner.chain(ledger.pods_naming(&claim.key)).any(|pod| !pod.is_done())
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
    Some(Action {
        write,
        premise: Some(Premise::Unchanged(ObjectKey::Pod(pod.key.clone()), Some(pod.version))),
    })
}
