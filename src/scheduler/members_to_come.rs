//! The members that a workload makes only once the first ones are bound or ready.
//!
//! A group is placed with a stand-in for each, made from the workload's templates. Whoever acts on the answer keeps the
//! stand-ins' places. As each pod arrives, the same is done for it and the rest, who alone see those places as free.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use smol_str::format_smolstr;

use super::{group_members::is_leader, live_members, still_needed};
use crate::{
    claims::Needs,
    ledger::Ledger,
    model::{
        GroupName, JobSetSpec, LeaderWorkerSetSpec, MAX_GROUP, Maker, Name, Numbering, Pod, PodKey, PodSet,
        PodTemplate, REPLICA_INDEX_LABEL, Scheduling, StatefulSetSpec, Timestamp, Uid, Unbound, Version,
        WORKER_INDEX_LABEL, WorkloadKey, WorkloadKind, WorkloadSpec, grouped, time_between,
    },
};

/// Where a LeaderWorkerSet cannot be read, a leader that has been alone for so long is taken to come before its workers.
pub const LONE_LEADER: Duration = Duration::from_secs(10);

/// Pods of one set that are made later, but for those that exist.
struct LaterPods<'a> {
    set: PodSet,
    indexes: Range<u64>,
    present: Vec<&'a Pod>,
}

/// Stand-ins for as many members as these waiting ones lack. There are none unless they would make the group whole.
pub fn members_to_come(pods: &[Arc<Pod>], ledger: &Ledger, now: Timestamp) -> Vec<Arc<Pod>> {
    let Some((first, group)) = pods.first().and_then(|first| Some((first, first.group_key()?))) else {
        return Vec::new();
    };
    let mut by_workload = BTreeMap::<_, Vec<_>>::new();
    for pod in live_members(&group, ledger) {
        pod.workloads().take(1).for_each(|key| by_workload.entry(key).or_default().push(&**pod));
    }
    let later: Vec<_> =
        by_workload.iter().flat_map(|(key, live)| later_pods(key, live, ledger, now)).collect();
    if later.is_empty() {
        return Vec::new();
    }
    let lacking = still_needed(&Needs::of_all(ledger, pods), ledger).saturating_sub(pods.len());
    let missing = later.iter().flat_map(|LaterPods { set, indexes, present }| {
        let waiting = present.iter().copied().find(|pod| pod.unbound().has_our_gate);
        let missing = set.missing(indexes.clone(), present.iter().copied());
        missing.map(move |index| stand_in(set, index, waiting, first))
    });
    Some(Vec::from_iter(missing.take(lacking))).filter(|all| all.len() == lacking).unwrap_or_default()
}

/// The pods, and then the members that the controller would place with them sooner or later.
pub fn with_members_to_come(pods: &[Arc<Pod>], ledger: &Ledger) -> Vec<Arc<Pod>> {
    [pods, &members_to_come(pods, ledger, Timestamp::MAX)].concat()
}

/// `live` has the workload's members of the group, and is not empty.
fn later_pods<'a>(
    key: &WorkloadKey,
    live: &[&'a Pod],
    ledger: &Ledger,
    now: Timestamp,
) -> Vec<LaterPods<'a>> {
    let Some(workload) = ledger.workload(key) else {
        return match live {
            [leader] if is_leader(leader) && time_between(leader.created, now) >= LONE_LEADER => {
                vec![workers_like(leader)]
            }
            _ => Vec::new(),
        };
    };
    match workload.spec.as_deref().filter(|_| !workload.is_at_rest) {
        Some(WorkloadSpec::StatefulSet(spec)) => Vec::from_iter(of_stateful_set(&key.name, spec, live)),
        Some(WorkloadSpec::LeaderWorkerSet(spec)) => of_leader_worker_set(spec, live),
        Some(WorkloadSpec::JobSet(spec)) => of_job_set(spec, live, ledger),
        _ => Vec::new(),
    }
}

fn of_stateful_set<'a>(name: &Name, spec: &StatefulSetSpec, live: &[&'a Pod]) -> Option<LaterPods<'a>> {
    spec.is_ordered.then(|| LaterPods {
        set: spec.pods(name),
        indexes: spec.ordinals(),
        present: live.to_vec(),
    })
}

/// Once a replica has a worker, the others are being made.
fn of_leader_worker_set<'a>(spec: &LeaderWorkerSetSpec, live: &[&'a Pod]) -> Vec<LaterPods<'a>> {
    let replica_of = |pod: &Pod| pod.scheduling().labels.get(REPLICA_INDEX_LABEL)?.parse::<u64>().ok();
    let leads =
        |pod: &&Pod| pod.scheduling().labels.get(WORKER_INDEX_LABEL).is_some_and(|index| index == "0");
    let (leaders, workers): (Vec<_>, Vec<_>) = live.iter().copied().partition(leads);
    let with_workers: BTreeSet<_> = workers.into_iter().filter_map(replica_of).collect();
    let workers_of = |leader: &Pod| {
        let replica = replica_of(leader).filter(|replica| !with_workers.contains(replica))?;
        // During a rollout, a replica's size may be another than the spec's.
        let size = if is_leader(leader) { MAX_GROUP as u64 } else { spec.size };
        let set = spec.workers_of(replica).beside(leader);
        (is_leader(leader) || spec.leader.shares_group_with(&spec.worker)).then(|| LaterPods {
            set,
            indexes: 1..size,
            present: Vec::new(),
        })
    };
    let are_later = spec.awaits_leader || spec.exclusive_topology.is_some();
    leaders.into_iter().filter(|_| are_later).filter_map(workers_of).collect()
}

fn workers_like(leader: &Pod) -> LaterPods<'static> {
    let labels = leader.scheduling().labels.iter().filter(|(key, _)| *key != WORKER_INDEX_LABEL);
    let labels = labels.map(|(key, value)| (key.clone(), value.clone())).collect();
    let scheduling = Some(Arc::new(Scheduling { labels, ..leader.scheduling().clone() }));
    let template = PodTemplate { pod: Pod { scheduling, ..leader.clone() }, ..PodTemplate::default() };
    let controller = Maker::named(WorkloadKind::StatefulSet, &leader.key.name);
    let set = PodSet::new(&Arc::new(template), controller, Numbering::Worker);
    LaterPods { set, indexes: 1..MAX_GROUP as u64, present: Vec::new() }
}

/// The Jobs that wait for others, and the followers of each leader under `exclusive-topology`.
fn of_job_set<'a>(spec: &JobSetSpec, live: &[&'a Pod], ledger: &Ledger) -> Vec<LaterPods<'a>> {
    let by_job = grouped(live.iter().map(|pod| (pod.maker().map(|job| &job.name), *pod)));
    let jobs: Vec<_> = by_job.keys().flatten().filter_map(|name| spec.job_named(name)).collect();
    let jobs = match live[0].membership().map(|it| &it.name) {
        Some(GroupName::Controller { .. }) => jobs,
        _ => {
            let entries = spec.running_with(&Vec::from_iter(jobs.iter().map(|(entry, _)| *entry)));
            let all =
                entries.into_iter().flat_map(|entry| (0..entry.replicas).map(move |index| (entry, index)));
            all.take(MAX_GROUP).collect()
        }
    };
    let mut later = Vec::new();
    for (entry, index) in jobs {
        let set = spec.pods(entry, index);
        let job = &set.controller.name;
        let has_begun = ledger.job(&live[0].key.namespace, job).is_some_and(|job| job.ended > 0);
        let present = by_job.get(&Some(job)).cloned().unwrap_or_default();
        let set = match present[..] {
            [] if !entry.after.is_empty() && !has_begun => set,
            [leader] if entry.exclusive_topology.is_some() && set.index_of(leader) == Some(0) => {
                set.beside(leader)
            }
            _ => continue,
        };
        later.push(LaterPods { set, indexes: 0..entry.job.at_once(), present });
    }
    later
}

/// A pod of the set that is `waiting` shows what admission adds to the template. `first` leads those that it is placed with.
fn stand_in(set: &PodSet, index: u64, waiting: Option<&Pod>, first: &Pod) -> Arc<Pod> {
    let admitted = waiting.unwrap_or(&set.template.pod);
    let mut scheduling =
        Scheduling { requirements: admitted.requirements().clone(), ..set.scheduling(index) };
    if let Some((own, first)) = scheduling.membership.as_mut().zip(first.membership()) {
        own.name = first.name.clone();
        own.size = first.size.clone();
    }
    let name = format_smolstr!("{}-{index}", set.controller.name);
    Arc::new(Pod {
        uid: Uid(format_smolstr!("{}-{name}", first.uid)),
        key: PodKey::new(first.key.namespace.clone(), name),
        version: Version::default(),
        is_to_come: true,
        priority: first.priority,
        unbound: Some(Box::new(Unbound { nominated: None, placed: None, ..first.unbound().clone() })),
        scheduling: Some(Arc::new(scheduling)),
        ..admitted.clone().made_again()
    })
}
