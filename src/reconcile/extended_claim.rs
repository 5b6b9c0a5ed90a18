//! The claim that is made for a pod's extended resources: naming it in the pod's status, and taking it back.

use std::sync::Arc;

use super::{Action, step::PodInput};
use crate::{
    claims::extended,
    model::{Claim, Purpose, Write},
};

pub(super) fn record(input: &PodInput) -> Option<Write> {
    let pod = &input.needs.pod;
    let name = input.needs.entries.iter().find(|need| need.entry.is_none()).map(|need| &need.key.name);
    let view = input.view().filter(|_| name != pod.extended_claim.as_ref())?;
    let claim = name.map(|name| (name.clone(), extended::requests(pod, view).1));
    Some(Write::RecordExtended { pod: pod.clone(), claim })
}

/// A claim of extended resources is made for one node, and is never used again.
pub(super) fn discard<'a>(input: &PodInput, claims: impl Iterator<Item = &'a Arc<Claim>>) -> Vec<Action> {
    let discard = |claim: &Arc<Claim>| match claim.reserved_for.is_empty() {
        true => (!claim.deleting).then(|| Write::DeleteClaim(claim.clone())),
        false => Some(Write::Release { claim: claim.clone(), leaving: claim.reserved_for.clone() }),
    };
    let extended = claims.filter(|claim| claim.purpose == Purpose::ExtendedResources);
    extended.filter_map(discard).map(|write| Action::while_unchanged(&input.needs.pod, write)).collect()
}

/// Nothing, once all is undone.
pub(super) fn undo(input: &PodInput) -> Vec<Action> {
    let pod = &input.needs.pod;
    let actions = discard(input, input.needs.claims().chain(&input.needs.surplus));
    // From Kubernetes 1.37 the record cannot be cleared, so a refusal does not hold up the rest.
    if actions.is_empty() && pod.extended_claim.is_some() && !input.pod_write_failed {
        return vec![Write::RecordExtended { pod: pod.clone(), claim: None }.into()];
    }
    actions
}
