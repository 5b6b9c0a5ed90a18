//! The missing pods of a LeaderWorkerSet.

use std::collections::{BTreeMap, HashMap};

use smol_str::{ToSmolStr, format_smolstr};

use super::{
    batch::{Batch, Deferred, MissingPod, Role, unique_key},
    existing::{Controlled, Existing, ordinal},
    spec::LeaderWorkerSet,
};
use crate::{
    model::{LEADER_WORKER_SET_LABEL, Name, Phase, Pod, REPLICA_INDEX_LABEL, WorkloadKind},
    wire::{Controller, POD_INDEX_LABEL, WORKER_INDEX_LABEL},
};

/// The leaders belong to one StatefulSet, and the workers of each replica to one that is named after their leader.
pub fn leader_worker_set(id: &Controller, set: &LeaderWorkerSet, existing: &Existing) -> Vec<Batch> {
    let present = by_replica(id, set, existing.pods_of(id));
    let why_deferred = (set.awaits_leader && set.leader.shares_group_with(&set.worker)).then(|| {
        format_smolstr!(
            "LeaderWorkerSet {} makes workers only once their leader is ready: set its startupPolicy to LeaderCreated.",
            id.name
        )
    });
    let mut batches = Vec::new();
    for replica in 0..set.replicas {
        let pod = |worker| present.get(&(replica, worker));
        let new = |worker| {
            pod(worker)
                .is_none()
                .then(|| MissingPod { number: replica * set.size + worker, role: Role::Worker(worker) })
        };
        let of_workers = id.beside(WorkloadKind::StatefulSet, format!("{}-{replica}", id.name));
        let labels = vec![
            (LEADER_WORKER_SET_LABEL, id.name.clone()),
            (REPLICA_INDEX_LABEL, replica.to_smolstr()),
            ("leaderworkerset.sigs.k8s.io/group-key", unique_key(&of_workers)),
        ];

        let of_leaders = id.beside(WorkloadKind::StatefulSet, id.name.clone());
        // Pods that lack the labels or annotations of a replica are in no group, and could never make one whole.
        let are_members = (0..set.size).filter_map(pod).all(|pod| pod.membership().is_some());
        let replica_size = Some(set.size).filter(|size| *size > 1 && are_members);
        let mut leader = Batch { replica_size, ..Batch::new(&set.leader, of_leaders, new(0).into_iter()) };
        leader.labels = [&labels[..], &[(POD_INDEX_LABEL, replica.to_smolstr())]].concat();
        batches.push(leader);

        if set.size > 1 {
            let workers = Batch::new(&set.worker, of_workers, (1..set.size).filter_map(new));
            let why =
                why_deferred.clone().filter(|_| pod(0).is_none_or(|leader| leader.phase != Phase::Running));
            let deferred = why.map(|why| Deferred { after: 0, why });
            batches.push(Batch { labels, deferred, replica_size, ..workers });
        }
    }
    batches
}

/// By replica and worker index. Replicas that are known by a hash take the numbers that are free.
fn by_replica<'a>(
    id: &Controller,
    set: &LeaderWorkerSet,
    pods: &[Controlled<'a>],
) -> HashMap<(u64, u64), &'a Pod> {
    let mut replicas = BTreeMap::<Name, Vec<(u64, &Pod)>>::new();
    for &Controlled { pod, controller } in pods {
        let labels = &pod.scheduling().labels;
        let (replica, worker) = if controller.name == id.name {
            (ordinal(&pod.key.name), Some(0))
        } else {
            (ordinal(&controller.name), ordinal(&pod.key.name))
        };
        let replica = labels.get(REPLICA_INDEX_LABEL).cloned().or(replica.map(|it| it.to_smolstr()));
        let worker = labels.get(WORKER_INDEX_LABEL).and_then(|index| index.parse().ok()).or(worker);
        if let Some((replica, worker)) = replica.zip(worker) {
            replicas.entry(replica).or_default().push((worker, pod));
        }
    }
    let mut free = (0..set.replicas).filter(|number| !replicas.contains_key(&number.to_smolstr()));
    let mut present = HashMap::new();
    for (name, pods) in &replicas {
        if let Some(replica) = name.parse().ok().or_else(|| free.next()) {
            present.extend(pods.iter().map(|&(worker, pod)| ((replica, worker), pod)));
        }
    }
    present
}
