//! The next step for a pod without a node: one that a bind call is placing, or that one left behind.
//!
//! kube-scheduler also reserves before it binds, so we mark a pod before reserving for it and
//! release only for marked pods. A Binding carries the pod's version: changing the mark on a
//! version that shows the pod unbound makes every Binding that is still under way fail.

use std::sync::Arc;

use super::{
    Action, Premise, report,
    serve::serve,
    step::{BindTurn, PodInput, Progress, Step},
};
use crate::{
    fit::{extended, readiness},
    model::{Claim, Consumer, Name, ObjectKey, Pod, Purpose, Write},
    selector::Selectors,
};

/// The mark of a pod whose reservations are being released.
const ABANDONED: &str = "abandoned";

pub(super) fn bind(input: &PodInput, turn: &BindTurn, selectors: &Selectors) -> Step {
    let pod = &input.needs.pod;
    let mut step = serve(input, &turn.node, selectors);
    if pod.mark.as_ref() != Some(&turn.mark) && !matches!(step.progress, Progress::Waiting(_)) {
        // A reservation waits until the watch shows the mark. What prepares for it need not.
        step.actions
            .retain(|action| matches!(action.write, Write::CreateClaim { .. } | Write::AddFinalizer(_)));
        step.actions.insert(0, Write::Mark { pod: pod.clone(), mark: Some(turn.mark.clone()) }.into());
        return Step { progress: Progress::Working, ..step };
    }
    if step.progress != Progress::Served {
        return step;
    }
    if let Some(cause) = input.needs.claims().find_map(|claim| readiness(claim).err()) {
        return Step::waiting(cause);
    }
    let leftovers = discard_extended(input, input.needs.surplus.iter());
    if !leftovers.is_empty() {
        return Step::working(leftovers);
    }
    match record_extended(input).or_else(|| report::tell(input, report::served(input))) {
        Some(write) => Step::new(Progress::Working, [write]),
        None => Step::new(
            Progress::Served,
            turn.go.then(|| Write::Bind { pod: pod.clone(), node: turn.node.clone() }),
        ),
    }
}

fn record_extended(input: &PodInput) -> Option<Write> {
    let pod = &input.needs.pod;
    let name = input.needs.entries.iter().find(|need| need.entry.is_none()).map(|need| &need.key.name);
    let view = input.view().filter(|_| name != pod.extended_claim.as_ref())?;
    let claim = name.map(|name| (name.clone(), extended::requests(pod, view).1));
    Some(Write::RecordExtended { pod: pod.clone(), claim })
}

/// A claim of extended resources is made for one node, and is never used again.
fn discard_extended<'a>(input: &PodInput, claims: impl Iterator<Item = &'a Arc<Claim>>) -> Vec<Action> {
    let discard = |claim: &Arc<Claim>| match claim.reserved_for.is_empty() {
        true => (!claim.deleting).then(|| Write::DeleteClaim(claim.clone())),
        false => Some(Write::Release { claim: claim.clone(), leaving: claim.reserved_for.clone() }),
    };
    let extended = claims.filter(|claim| claim.purpose == Purpose::ExtendedResources);
    extended.filter_map(discard).map(|write| while_unbound(&input.needs.pod, write)).collect()
}

/// Anyone may bind the pod meanwhile, and its kubelet then prepares what is reserved.
fn while_unbound(pod: &Pod, write: Write) -> Action {
    Action { write, premise: Some(Premise::Unchanged(ObjectKey::Pod(pod.key.clone()), Some(pod.version))) }
}

/// Undoes a bind that failed, that its caller gave up, or that a crash cut short.
pub(super) fn unwind(input: &PodInput) -> Step {
    let needs = &input.needs;
    let pod = &input.needs.pod;
    let mark = |mark: Option<&str>| Write::Mark { pod: pod.clone(), mark: mark.map(Name::from) };
    match &pod.mark {
        None => return Step::default(),
        Some(_) if !input.fenced => return Step::default(),
        Some(current) if current != ABANDONED => return Step::new(Progress::Idle, [mark(Some(ABANDONED))]),
        Some(_) => {}
    }
    let claims = || needs.claims().chain(&needs.surplus);
    let own = Consumer::pod(pod);
    let reserved = claims().filter(|claim| claim.reserved_for.contains(&own));
    let release = |claim: &Arc<Claim>| {
        while_unbound(pod, Write::Release { claim: claim.clone(), leaving: vec![own.clone()] })
    };
    let mut actions: Vec<_> = reserved.map(release).collect();
    if let Some(members) = input.members.as_ref().filter(|_| actions.is_empty()) {
        actions = needs.claims().filter_map(|claim| members.undo(claim)).collect();
    }
    if actions.is_empty() {
        actions = discard_extended(input, claims());
    }
    if actions.is_empty() {
        // From Kubernetes 1.37 the record cannot be cleared, so a refusal does not hold up the rest.
        let record = pod.extended_claim.as_ref().filter(|_| !input.pod_write_failed);
        let unrecord = record.map(|_| Write::RecordExtended { pod: pod.clone(), claim: None });
        actions.push(unrecord.or_else(|| report::retract(input)).unwrap_or_else(|| mark(None)).into());
    }
    Step { actions, ..Step::default() }
}
