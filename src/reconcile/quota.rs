//! Gives a namespace's quota to the first in line that fits both it and the cluster.
//!
//! A claim is charged when it is created, and the stock controller creates those of gated pods too. Groups that wait could
//! each hold a part of the quota for ever. So the unallocated claims of gated pods count as free, and are deleted for
//! whoever can start.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use crate::{
    claims::{Needs, QuotaDemand, QuotaShortage},
    ledger::Ledger,
    model::{Cause, Claim, Pod, Purpose, Reason},
    scheduler::first_needed,
};

/// Whether the claims of pods that wait may be deleted. They may if we can keep the stock controller from making them again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WaitingClaims {
    Deletable,
    Kept,
}

/// Claims that must go before those of some pods can be created.
#[derive(Clone, Debug)]
pub(super) struct ClaimsInTheWay {
    pub claims: Vec<Arc<Claim>>,
    /// What the pods are told meanwhile.
    pub cause: Cause,
}

/// The first pods for which the quotas have room: all of them, or else as many as make their group whole.
pub(super) fn admitted<'a>(
    pods: &'a [Needs],
    ledger: &Ledger,
    waiting: WaitingClaims,
) -> Result<&'a [Needs], Cause> {
    let check = |pods| make_room(pods, ledger, waiting).map(|_| pods);
    check(pods).or_else(|_| check(first_needed(pods, ledger)))
}

/// None if the quotas have room for the pods as things are. Fails if deleting claims would not help.
pub(super) fn make_room(
    pods: &[Needs],
    ledger: &Ledger,
    waiting: WaitingClaims,
) -> Result<Option<ClaimsInTheWay>, Cause> {
    let namespace = pods.first().map(|first| &first.pod.key.namespace);
    let Some(namespace) = namespace.filter(|namespace| ledger.quotas_in(namespace).next().is_some()) else {
        return Ok(None);
    };
    let own: BTreeSet<_> = pods.iter().map(|needs| &needs.pod.key).collect();
    let others = ledger.unbound_pods_in(namespace).filter(|pod| !own.contains(&pod.key));
    let (starting, mut waiting_pods): (Vec<_>, Vec<_>) =
        others.partition(|pod| ledger.binding(&pod.key).is_some());
    let wanted = QuotaDemand::of_missing(pods);
    let mut change = claims_to_come(&starting, ledger);
    let first = &pods[0].pod;
    let own_places = Vec::from_iter(first.group_key().into_iter().chain(ledger.landing_for(first).cloned()));
    change.add(&QuotaDemand::of_places(namespace, &own_places, ledger));
    let mut shortages = wanted.shortages(&change, namespace, ledger);
    let Some(first) = shortages.first().cloned() else { return Ok(None) };

    // A nominee's plan rests on its claims.
    waiting_pods.retain(|pod| {
        waiting == WaitingClaims::Deletable
            && pod.unbound().has_our_gate
            && ledger.nomination_for(pod).is_none()
    });
    waiting_pods.sort_by_key(|pod| (ledger.priority_of(pod), Reverse(pod.created)));
    let mut claims = Vec::new();
    for claim in waiting_pods.into_iter().flat_map(|pod| unallocated_claims(pod, ledger)) {
        let Ok(charged) = claim.spec.as_deref().map(QuotaDemand::of_claim) else { continue };
        if shortages.iter().any(|shortage| charged.has(&shortage.resource)) {
            claims.push(claim.clone());
            change.add(&charged.negated());
            shortages = wanted.shortages(&change, namespace, ledger);
        }
    }
    let describe = |shortage: &QuotaShortage| {
        shortage.describe(if pods.len() == 1 { "the pod needs" } else { "the group needs" })
    };
    if shortages.is_empty() {
        let message =
            format!("{} The claims of pods that cannot start yet are being deleted.", describe(&first));
        return Ok(Some(ClaimsInTheWay { claims, cause: Cause::new(Reason::QuotaExceeded, message) }));
    }
    Err(Cause::new(Reason::QuotaExceeded, Vec::from_iter(shortages.iter().map(describe)).join(" ")))
}

/// What the claims will count for that are yet to be created for pods which have their nodes.
fn claims_to_come(starting: &[&Arc<Pod>], ledger: &Ledger) -> QuotaDemand {
    let mut pods = Needs::of_all(ledger, starting.iter().copied());
    pods.retain(|needs| needs.uncreated().next().is_some());
    QuotaDemand::of_missing(&pods)
}

/// The pod's own, which can be made again from their templates.
fn unallocated_claims<'a>(pod: &'a Pod, ledger: &'a Ledger) -> impl Iterator<Item = &'a Arc<Claim>> {
    ledger.claims_of(&pod.key).filter(move |claim| {
        claim.is_owned_by(pod)
            && matches!(claim.purpose, Purpose::Entry(_))
            && claim.allocation.is_none()
            && !claim.deleting
            && ledger.hold(&claim.key).is_none()
    })
}
