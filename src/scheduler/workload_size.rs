//! What `claimant/group-size: all` comes to: as many pods as the members' workloads run at once.

use std::collections::BTreeMap;

use crate::{
    ledger::Ledger,
    model::{
        Cause, GROUP_SIZE_ANNOTATION, JobSetSpec, MAX_GROUP, Pod, Reason, ReplicatedJob, WorkloadKey,
        WorkloadKind, WorkloadShape, WorkloadSpec,
    },
};

/// The sum over the workloads of these members, which has at most one pod of each maker.
pub(super) fn size_of_workloads(members: &[&Pod], ledger: &Ledger) -> Result<usize, Cause> {
    let mut by_workload = BTreeMap::<_, Vec<_>>::new();
    for pod in members {
        by_workload.entry(counted_workload(pod, ledger)?).or_default().push(*pod);
    }
    let mut size = 0usize;
    for (key, pods) in &by_workload {
        size = size.saturating_add(at_once(key, pods, ledger).ok_or_else(|| unread(key, pods[0], ledger))?);
        if size > MAX_GROUP {
            let problem = format!("that is {size} pods, and at most {MAX_GROUP} are placed together");
            return Err(refusal(Reason::InvalidGroup, pods[0], &problem));
        }
    }
    Ok(size.max(1))
}

/// A JobSet's Job is a group by itself unless its pods name one. It may be unread, or in files unmade.
fn counted_workload(pod: &Pod, ledger: &Ledger) -> Result<WorkloadKey, Cause> {
    use WorkloadKind::{Deployment, Job, StatefulSet};
    let own = pod.workloads().last().filter(|key| matches!(key.kind, Deployment | Job | StatefulSet));
    let own = own.ok_or_else(|| {
        let whose = pod.maker().map_or("has no controller".into(), |maker| format!("belongs to {maker}"));
        let problem = format!(
            "the pod {whose}, and only Jobs, JobSets, StatefulSets and Deployments are counted: give a number"
        );
        refusal(Reason::InvalidGroup, pod, &problem)
    })?;
    let is_stated = pod.membership().is_some_and(|it| it.name.is_stated());
    let outer = pod.workloads().next().filter(|_| is_stated || ledger.workload(&own).is_none());
    Ok(outer.unwrap_or(own))
}

fn at_once(key: &WorkloadKey, pods: &[&Pod], ledger: &Ledger) -> Option<usize> {
    let workload = ledger.workload(key)?;
    match (&workload.shape, workload.spec.as_deref()) {
        (WorkloadShape::Replicas(count), _) => Some(*count),
        (WorkloadShape::Job(job), _) => Some(job.at_once()),
        (_, Some(WorkloadSpec::JobSet(spec))) => usize::try_from(of_job_set(spec, pods)?).ok(),
        _ => None,
    }
}

fn of_job_set(spec: &JobSetSpec, pods: &[&Pod]) -> Option<u64> {
    let entry_of = |pod: &&Pod| Some(spec.job_named(&pod.maker()?.name)?.0);
    let entries = pods.iter().map(entry_of).collect::<Option<Vec<_>>>()?;
    Some(match pods[0].membership()?.name.is_stated() {
        true => {
            spec.running_with(&entries).into_iter().map(ReplicatedJob::at_once).fold(0, u64::saturating_add)
        }
        false => entries[0].job.at_once(),
    })
}

/// The watch of a workload may be behind that of its pods.
fn unread(key: &WorkloadKey, pod: &Pod, ledger: &Ledger) -> Cause {
    let kind = key.kind.name();
    let name = &key.name;
    if ledger.is_gone(key) {
        return refusal(
            Reason::GroupIncomplete,
            pod,
            &format!("{kind} {name} has not been seen yet, or is gone"),
        );
    }
    let problem = format!(
        "{kind} {name} cannot be read: that takes the right to list and watch {kind}s, or in files the object itself"
    );
    refusal(Reason::InvalidGroup, pod, &problem)
}

fn refusal(reason: Reason, pod: &Pod, problem: &str) -> Cause {
    Cause::new(
        reason,
        format!("The annotation {GROUP_SIZE_ANNOTATION} of pod {} is \"all\", but {problem}.", pod.key.name),
    )
}
