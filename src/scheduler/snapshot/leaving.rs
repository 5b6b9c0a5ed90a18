//! The ledger as it will be once some pods have gone.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use crate::{
    ledger::{Ledger, OVERDUE_AFTER},
    model::{Allowance, Claim, DisruptionBudget, Object, ObjectKey, Pod, Timestamp, Version, time_between},
};

/// A pod that stops within this long counts as leaving, and others are evicted beside it.
pub const SOON: Duration = Duration::from_secs(300);

/// Whether the pod may take longer than [`SOON`] to stop.
pub fn is_slow(pod: &Pod, now: Timestamp) -> bool {
    pod.time_to_stop(now) > SOON
}

/// Whether the pod has stayed so long past its grace period that nobody counts on its going.
pub fn is_stuck(pod: &Pod, now: Timestamp) -> bool {
    !pod.is_done() && pod.leaves_by.is_some_and(|due| time_between(due, now) > OVERDUE_AFTER)
}

/// The pods that must go for the claim to be released. None if it never will be.
pub(crate) fn holders<'a>(
    claim: &Claim,
    ledger: &'a Ledger,
    knows_every_pod: bool,
) -> Option<Vec<&'a Arc<Pod>>> {
    // A claim that no server has stored would have got the finalizer along with its allocation.
    let is_releasable = claim.has_finalizer() || claim.version == Version::default();
    if !is_releasable || claim.unreadable.is_some() || claim.reserved_for.is_empty() {
        return None;
    }
    let mut pods = Vec::new();
    for consumer in &claim.reserved_for {
        match ledger.consuming_pod(claim, consumer) {
            Some(pod) => pods.extend(Some(pod).filter(|pod| !pod.is_done())),
            None if knows_every_pod && consumer.is_pod() => {}
            None => return None,
        }
    }
    Some(pods)
}

pub(crate) fn released(claim: &Claim) -> Claim {
    Claim { allocation: None, reserved_for: Vec::new(), device_status: Vec::new(), ..claim.clone() }
}

/// Takes out just these pods, and releases the claims that only they use.
pub(crate) fn remove_pods(ledger: &mut Ledger, gone: &[Arc<Pod>], knows_every_pod: bool) {
    let ids: BTreeSet<_> = gone.iter().map(|pod| (&pod.key.name, &pod.uid)).collect();
    let claims: BTreeMap<_, _> = gone
        .iter()
        .flat_map(|pod| ledger.claims_of(&pod.key))
        .map(|claim| (claim.key.clone(), claim.clone()))
        .collect();
    for claim in claims.values() {
        let is_leaving = |pod: &&Arc<Pod>| ids.contains(&(&pod.key.name, &pod.uid));
        let after = match holders(claim, ledger, knows_every_pod) {
            Some(pods) if pods.iter().all(is_leaving) => released(claim),
            _ => {
                let mut claim = Claim::clone(claim);
                claim.reserved_for.retain(|consumer| !ids.contains(&(&consumer.name, &consumer.uid)));
                claim
            }
        };
        ledger.apply(Object::Claim(after));
    }
    ledger.detach_volumes_of(gone);
    for pod in gone {
        if ledger.any_pod(&pod.key).is_some_and(|known| known.uid == pod.uid) {
            ledger.delete(&ObjectKey::Pod(pod.key.clone()));
        }
    }
}

/// The ledger once these pods and those that are terminating and not [slow](is_slow) have gone, and the
/// claims that only they (or nobody any more) use are released. A pod that [is stuck](is_stuck) stays. A claim without the
/// finalizer, or with a consumer that is no pod, is never freed. The cost is in the pods that go, not in the cluster.
pub(super) fn after_leaving(
    ledger: &Ledger,
    gone: &[Arc<Pod>],
    now: Timestamp,
    knows_every_pod: bool,
) -> Ledger {
    let stays = |pod: &Pod| {
        ledger.any_pod(&pod.key).is_some_and(|known| known.uid == pod.uid && is_stuck(known, now))
    };
    let pods: Vec<_> = gone
        .iter()
        .chain(ledger.terminating_pods().filter(|pod| !is_slow(pod, now)))
        .filter(|pod| !stays(pod))
        .cloned()
        .collect();
    after_ending(ledger, &pods, knows_every_pod)
}

/// The ledger once just these pods have gone, and the claims that only they (or nobody any more) use are released.
pub(super) fn after_ending(ledger: &Ledger, pods: &[Arc<Pod>], knows_every_pod: bool) -> Ledger {
    let mut after = ledger.clone();
    for claim in ledger.abandoned_claims().filter(|claim| holders(claim, ledger, knows_every_pod).is_some()) {
        after.apply(Object::Claim(released(claim)));
    }
    remove_pods(&mut after, pods, knows_every_pod);
    after.finish_detaching();
    after
}

/// The ledger as if just these pods had been evicted and had gone: their budgets allow so many fewer.
pub fn after_evicting(ledger: &Ledger, gone: &[Arc<Pod>], knows_every_pod: bool) -> Ledger {
    let mut after = ledger.clone();
    let distinct: BTreeMap<_, _> = gone.iter().map(|pod| (&pod.key, pod)).collect();
    for budget in distinct.into_values().filter_map(|pod| ledger.budget_charged_for(pod).ok()?) {
        let allowance = Allowance::Stated(after.disruptions_allowed(&budget.key).saturating_sub(1));
        after.apply(Object::DisruptionBudget(DisruptionBudget {
            allowance,
            is_stated_met: ledger.is_met(budget),
            ..DisruptionBudget::clone(budget)
        }));
    }
    remove_pods(&mut after, gone, knows_every_pod);
    after
}
