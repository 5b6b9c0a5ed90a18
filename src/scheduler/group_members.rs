//! Which pods count toward a group: those that live, and those that have finished in this run.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    ledger::Ledger,
    model::{GroupKey, GroupName, Maker, Name, Pod, Timestamp, Uid, WorkloadKind},
};

/// The members that neither have ended nor are about to.
pub fn live_members<'a>(group: &GroupKey, ledger: &'a Ledger) -> Vec<&'a Arc<Pod>> {
    let mut live: Vec<_> = ledger.members_of(group).filter(|pod| pod.is_live()).collect();
    let next_to_go = next_to_go(&live, ledger);
    live.retain(|pod| !next_to_go.contains(&pod.uid));
    // A replica's workers belong to their leader's pod, so those of an earlier one are about to be collected.
    if let Some(since) = live.iter().find(|pod| is_leader(pod)).map(|leader| leader.created) {
        live.retain(|pod| pod.created >= since);
    }
    live
}

/// Whether the pod leads a replica of a LeaderWorkerSet, and that is its group.
pub(super) fn is_leader(pod: &Pod) -> bool {
    pod.scheduling().index == Some(0)
        && pod.membership().is_some_and(|membership| matches!(membership.name, GroupName::Replica { .. }))
}

/// The victims of each plan that has begun to evict these members' group. A replacement must not count on them.
fn next_to_go<'a>(members: &[&Arc<Pod>], ledger: &'a Ledger) -> BTreeSet<&'a Uid> {
    let plans: BTreeSet<_> = members.iter().flat_map(|pod| ledger.nominations_naming(&pod.key)).collect();
    let plans = plans.into_iter().filter_map(|key| ledger.nomination(key)).map(|(_, plan)| plan);
    let mut going = BTreeSet::new();
    for plan in plans.filter(|plan| plan.means.evicts()) {
        let removed = plan.victims.iter().filter(|victim| ledger.was_removed(victim));
        let begun: BTreeSet<_> = removed.filter_map(|victim| victim.group).collect();
        let following =
            plan.victims.iter().filter(|victim| victim.group.is_some_and(|it| begun.contains(&it)));
        going.extend(following.map(|victim| &victim.uid));
    }
    going
}

/// How many of the group's `size` have succeeded in the run that its `live` members belong to.
///
/// A Job's status says that, since its finished pods may be collected. Workloads without a live pod count only where
/// the others could not make the group whole by themselves, and only once those have started.
pub fn finished_members(group: &GroupKey, live: &[&Pod], size: usize, ledger: &Ledger) -> usize {
    let makers: BTreeSet<_> = live.iter().filter_map(|pod| pod.maker()).collect();
    let makers: BTreeMap<_, _> =
        makers.into_iter().map(|maker| ((&maker.kind, &maker.name), maker)).collect();
    let succeeded: Vec<_> =
        ledger.members_of(group).filter(|pod| pod.succeeded).map(|pod| pod.maker()).collect();
    let job_of =
        |maker: &Maker| ledger.job(&group.namespace, &maker.name).filter(|_| maker.is(WorkloadKind::Job));
    let mut own = 0;
    let mut at_once = 0;
    for maker in makers.values() {
        let pods = succeeded.iter().flatten().filter(|other| other.is_same(maker)).count();
        own += job_of(maker).map_or(pods, |job| job.no_longer_run(pods));
        at_once += job_of(maker).map_or(0, |job| job.at_once());
    }
    if makers.is_empty() {
        // Nothing tells one run of bare pods from the next, but that a run has `size` pods.
        return succeeded.iter().filter(|maker| maker.is_none()).count() % size.max(1);
    }
    let has_started = own > 0 || live.iter().any(|pod| pod.node.is_some() || is_retried(pod, ledger));
    if !has_started || at_once >= size {
        return own;
    }
    let is_other = |name: &Name| makers.keys().all(|(_, live)| *live != name);
    let of_pods = succeeded.iter().filter(|maker| maker.is_none_or(|maker| is_other(&maker.name))).count();
    let is_sibling =
        |label: &Option<Name>| matches!(&group.name, GroupName::Label(own) if label.as_ref() == Some(own));
    let siblings =
        ledger.jobs_in(&group.namespace).filter(|(name, job)| is_sibling(&job.group) && is_other(name));
    let of_jobs = siblings.map(|(_, job)| job.no_longer_run(0)).sum();
    own + of_pods.max(of_jobs).min(size - at_once)
}

fn is_retried(pod: &Pod, ledger: &Ledger) -> bool {
    let job = pod
        .maker()
        .filter(|maker| maker.is(WorkloadKind::Job))
        .and_then(|it| ledger.job(&pod.key.namespace, &it.name));
    job.is_some_and(|job| job.has_failures)
}

/// When the pods' workload last started or resumed. Where that is not known, when the oldest of their group was created.
pub fn group_age(pods: &[Arc<Pod>], ledger: &Ledger) -> Option<Timestamp> {
    let group = pods.first().and_then(|first| first.group_key());
    let live = group.map(|group| live_members(&group, ledger)).unwrap_or_default();
    let age = |pod: &Arc<Pod>| {
        let started = pod.workloads().find_map(|key| ledger.workload(&key)?.started);
        started.or(Some(pod.created).filter(|created| *created != Timestamp::default()))
    };
    pods.iter().chain(live).filter_map(age).min()
}
