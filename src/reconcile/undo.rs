//! Gives back what was reserved for a pod that has no node. The controller and `claimant release` both do it this way.
//!
//! A kubelet keeps a device that is deallocated under it, so nothing is deallocated while the pod may be bound and
//! reserved for. Our own Bindings can be fenced, and one write then releases a claim. Another scheduler's cannot, so it
//! takes two. [`unreserve`] removes only the reservation, after which no kubelet prepares the claim. [`deallocate`]
//! follows if a live read shows the pod still unbound. A pod that was bound meanwhile is reserved for again.

use std::sync::Arc;

use super::{Action, Premise, step::PodInput};
use crate::model::{Claim, Consumer, Ending, Pod, Purpose, Write};

/// Whether a Binding of the pod can still land.
pub(super) enum LateBinding<'a> {
    /// None of ours can, since the bind token has changed.
    Fenced,
    /// Another scheduler's can. Only the claims that the function picks are ours to give back.
    MayLand(&'a dyn Fn(&Claim) -> bool),
}

/// The next writes, or none once all is given back.
pub(super) fn next(input: &PodInput, binding: LateBinding) -> Vec<Action> {
    let pod = &input.needs.pod;
    let actions = match binding {
        LateBinding::Fenced => in_one_write(input),
        LateBinding::MayLand(is_ours) => in_two_writes(input, is_ours),
    };
    if !actions.is_empty() || input.all_claims().any(|claim| claim.lists(pod)) {
        return actions;
    }
    let actions = discard_extended(input, input.all_claims());
    // From Kubernetes 1.37 the record cannot be cleared, so a refusal does not hold up the rest.
    if actions.is_empty() && pod.extended_claim.is_some() && !input.pod_write_failed {
        return vec![Write::RecordExtended { pod: pod.clone(), claim: None }.into()];
    }
    actions
}

/// The pod's own reservations go before its PodGroup's.
fn in_one_write(input: &PodInput) -> Vec<Action> {
    let pod = &input.needs.pod;
    let own = Consumer::pod(pod);
    let reserved = input.all_claims().filter(|claim| claim.reserved_for.contains(&own));
    let releases = reserved.map(|claim| Write::Release { claim: claim.clone(), leaving: vec![own.clone()] });
    let actions: Vec<_> = releases.map(|write| Action::while_unchanged(pod, write)).collect();
    match input.members.as_ref().filter(|_| actions.is_empty()) {
        Some(members) => input.needs.claims().filter_map(|claim| members.undo(claim)).collect(),
        None => actions,
    }
}

fn in_two_writes(input: &PodInput, is_ours: &dyn Fn(&Claim) -> bool) -> Vec<Action> {
    let needs = &input.needs;
    let pod = &needs.pod;
    let claims = || input.all_claims().filter(|claim| is_ours(claim));
    let for_group = |claim: &Claim| input.members.as_ref().filter(|_| needs.group_for(&claim.key).is_some());
    let unreservation = |claim: &Arc<Claim>| {
        unreserve(claim, pod).map(Action::from).or_else(|| {
            let members = for_group(claim).filter(|members| members.is_only(pod))?;
            let consumer = members.reservation_in(claim)?.clone();
            Some(members.unless_advanced(Write::Unreserve { claim: claim.clone(), consumer }, None))
        })
    };
    // Should the pod go between the two writes, only the mark shows that the allocation is to follow.
    let first = |claim: &Arc<Claim>| {
        let is_marked = claim.is_given_back || claim.is_owned_by(pod);
        unreservation(claim)
            .map(|action| if is_marked { action } else { Write::MarkGivenBack(claim.clone()).into() })
    };
    let second = |claim: &Arc<Claim>| {
        // Another pod that was given the claim may have been bound too. The last to give it back deallocates.
        let is_last = needs.entries.iter().all(|need| need.key != claim.key || need.next_user.is_none());
        let write = deallocate(claim).filter(|_| is_last)?;
        match for_group(claim) {
            Some(members) => members
                .is_only(pod)
                .then(|| members.unless_advanced(write, Some(Premise::pod_unchanged(pod)))),
            None => Some(Action::while_unchanged(pod, write)),
        }
    };
    let actions: Vec<_> = claims().filter_map(first).collect();
    if actions.is_empty() { claims().filter_map(second).collect() } else { actions }
}

/// The write that removes the pod's reservation and keeps the allocation, if the pod has one.
pub fn unreserve(claim: &Arc<Claim>, pod: &Pod) -> Option<Write> {
    claim.lists(pod).then(|| Write::Unreserve { claim: claim.clone(), consumer: Consumer::pod(pod) })
}

/// The write that clears an allocation which nobody has reserved, or that asks a classic claim's driver to.
pub fn deallocate(claim: &Arc<Claim>) -> Option<Write> {
    let is_due = Ending::of(claim, &[]) != Ending::Keep && !claim.deallocation_requested;
    is_due.then(|| Write::Release { claim: claim.clone(), leaving: Vec::new() })
}

/// Releases and then deletes the claims of extended resources among these. Each is made for one node and never reused.
pub(super) fn discard_extended<'a>(
    input: &PodInput,
    claims: impl Iterator<Item = &'a Arc<Claim>>,
) -> Vec<Action> {
    let discard = |claim: &Arc<Claim>| match claim.reserved_for.is_empty() {
        true => (!claim.deleting).then(|| Write::DeleteClaim(claim.clone())),
        false => Some(Write::Release { claim: claim.clone(), leaving: claim.reserved_for.clone() }),
    };
    let extended = claims.filter(|claim| claim.purpose == Purpose::ExtendedResources);
    extended.filter_map(discard).map(|write| Action::while_unchanged(&input.needs.pod, write)).collect()
}
