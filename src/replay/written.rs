//! What each [`Write`] makes of its object in the model API server. An error is why a real server would refuse it.

use std::{sync::Arc, time::Duration};

use crate::model::{
    Claim, ClaimOwner, ClaimSource, Ending, FINALIZER, JobTracking, Name, Owner, Phase, Pod, Purpose,
    Timestamp, Uid, Write, after,
};

type Written<T> = Result<T, &'static str>;

const NOT_FOR_THIS_OBJECT: &str = "the write is not one to such an object";

/// The claim that the write creates.
pub(super) fn created_claim(uid: Uid, write: &Write) -> Written<Claim> {
    let finalizers = |has_one: bool| Vec::from_iter(has_one.then(|| FINALIZER.into()));
    let owned_by = |name: &Name, uid: &Uid| Some(Owner { name: name.clone(), uid: uid.clone() });
    match write {
        Write::CreatePlaceholder { key, placeholder } => Ok(Claim {
            uid,
            finalizers: finalizers(placeholder.nomination.is_none()),
            purpose: Purpose::Placeholder(placeholder.clone().into()),
            ..Claim::new(key.clone(), Ok(Arc::default()))
        }),
        Write::CreateClaim { key, owner, source, finalizer, .. } => {
            let mut claim = match source {
                ClaimSource::Template { entry, template } => Claim {
                    purpose: Purpose::Entry(entry.clone()),
                    controller: template.controller.clone(),
                    ..Claim::new(key.clone(), template.spec.clone())
                },
                ClaimSource::Extended(spec) => {
                    Claim { purpose: Purpose::ExtendedResources, ..Claim::new(key.clone(), Ok(spec.clone())) }
                }
            };
            match owner {
                ClaimOwner::Pod(pod) => claim.owner = owned_by(&pod.key.name, &pod.uid),
                ClaimOwner::Group(group) => claim.owning_group = owned_by(&group.key.name, &group.uid),
            }
            Ok(Claim { uid, finalizers: finalizers(*finalizer), ..claim })
        }
        _ => Err(NOT_FOR_THIS_OBJECT),
    }
}

/// The claim after the write.
pub(super) fn written_claim(mut claim: Claim, write: &Write) -> Written<Claim> {
    match write {
        Write::AddFinalizer(_) => claim.finalizers.push(FINALIZER.into()),
        Write::RemoveFinalizer(_) if claim.allocation.is_some() => {
            return Err("the claim is still allocated");
        }
        Write::RemoveFinalizer(_) => claim.finalizers.retain(|name| name != FINALIZER),
        Write::Allocate { allocation, .. } | Write::AllocatePlaceholder { allocation, .. } => {
            if !claim.has_finalizer() || claim.allocation.is_some() {
                return Err("the claim is not ready to be allocated");
            }
            claim.allocation = Some(allocation.clone());
            if let Write::Allocate { consumer, .. } = write {
                claim.reserved_for = vec![consumer.clone()];
            }
        }
        Write::Reserve { consumers, .. } => claim.reserved_for.extend(consumers.clone()),
        Write::Release { leaving, .. } => {
            if Ending::of(&claim, leaving) == Ending::Deallocate {
                claim.allocation = None;
                claim.device_status.clear();
            }
            claim.reserved_for.retain(|consumer| !leaving.contains(consumer));
        }
        Write::Unreserve { consumer, .. } => claim.reserved_for.retain(|other| other != consumer),
        Write::DeleteClaim(_) => claim.deleting = true,
        Write::MarkGivenBack(_) => claim.is_given_back = true,
        Write::UpdatePlaceholder { placeholder, .. } => {
            claim.purpose = Purpose::Placeholder(placeholder.clone().into())
        }
        Write::Fence(_) => {}
        _ => return Err(NOT_FOR_THIS_OBJECT),
    }
    Ok(claim)
}

/// The pod after the write.
pub(super) fn written_pod(mut pod: Pod, write: &Write, now: Timestamp) -> Written<Pod> {
    match write {
        Write::Report { report, .. } => {
            pod.condition = report.condition.clone().map(Box::new);
            pod.recorded = report.recorded.clone();
            pod.wake = report.wake.clone();
            pod.is_marked = report.marked.unwrap_or(pod.is_marked);
            if let Some(unbound) = pod.unbound.as_mut().filter(|_| report.nominated.is_some()) {
                unbound.nominated = report.nominated.clone();
            }
        }
        Write::ForgetClaims { entries, .. } => {
            pod.recorded = entries.iter().map(|entry| (entry.clone(), None)).collect()
        }
        Write::RecordExtended { claim, .. } => {
            pod.extended_claim = claim.as_ref().map(|(name, _)| name.clone())
        }
        Write::GiveUp { .. } => pod.phase = Phase::Finished,
        Write::Untrack(_) => pod.job_tracking = JobTracking::Suspended,
        Write::Track(_) if pod.deleting => return Err("a pod that is being deleted takes no new finalizer"),
        Write::Track(_) => {
            pod.job_tracking = JobTracking::By(pod.maker().map_or("job".into(), |job| job.name.clone()))
        }
        Write::SetBindToken { bind_token, .. } => pod.bind_token = bind_token.clone(),
        Write::Bind { .. } if pod.unbound().is_gated() => return Err("the pod is gated"),
        Write::Bind { node, .. } => {
            pod.node = Some(node.clone());
            pod.unbound = None;
        }
        Write::Nominate { .. } if pod.node.is_some() => {}
        Write::Nominate { node, .. } => pod.unbound.get_or_insert_default().nominated = node.clone(),
        Write::Place { placed, .. } => pod.unbound.get_or_insert_default().placed = placed.clone(),
        Write::Ungate { .. } if !pod.unbound().has_our_gate => return Err("the pod has no gate to lift"),
        Write::Ungate { placed, affinity, is_first_start, .. } => {
            let unbound = pod.unbound.get_or_insert_default();
            unbound.has_our_gate = false;
            unbound.is_first_start = *is_first_start;
            unbound.placed = placed.clone();
            if affinity.is_some() {
                let scheduling = Arc::make_mut(pod.scheduling.get_or_insert_default());
                Arc::make_mut(&mut scheduling.requirements).node_affinity = affinity.clone();
            }
        }
        Write::Evict { .. } | Write::EndLoan { .. } => delete(&mut pod, now),
        _ => return Err(NOT_FOR_THIS_OBJECT),
    }
    Ok(pod)
}

/// With the grace period of its spec. A second deletion can only shorten the first.
fn delete(pod: &mut Pod, now: Timestamp) {
    let grace = if pod.node.is_some() { pod.scheduling().run_time.grace() } else { Duration::ZERO };
    let leaves_by = after(now, grace);
    pod.leaves_by = Some(pod.leaves_by.map_or(leaves_by, |earlier| earlier.min(leaves_by)));
    pod.grace_seconds = pod.grace_seconds.min(pod.scheduling().run_time.grace_seconds);
    pod.deleting = true;
}
