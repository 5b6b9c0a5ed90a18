//! The missing pods of a LeaderWorkerSet.

use std::collections::{BTreeMap, HashMap};

use smol_str::ToSmolStr;

use super::{
    batch::{Batch, MissingPod},
    existing::{Controlled, Existing, ordinal},
};
use crate::{
    model::{LeaderWorkerSetSpec, Name, Pod, PodSet, REPLICA_INDEX_LABEL, WORKER_INDEX_LABEL},
    wire::Controller,
};

/// Replica by replica, each with its leader first.
pub fn leader_worker_set(id: &Controller, set: &LeaderWorkerSetSpec, existing: &Existing) -> Vec<Batch> {
    let present = by_replica(id, set, existing.pods_of(id));
    let mut batches = Vec::new();
    for replica in 0..set.replicas {
        let pod = |worker| present.get(&(replica, worker));
        let new = |worker| {
            pod(worker)
                .is_none()
                .then(|| MissingPod { number: replica * set.size + worker, ..MissingPod::at(worker) })
        };
        // Pods that lack the labels or annotations of a replica are in no group, and could never make one whole.
        let are_members = (0..set.size).filter_map(pod).all(|pod| pod.membership().is_some());
        let sized = |pods: PodSet| PodSet { replica_size: pods.replica_size.filter(|_| are_members), ..pods };
        batches.push(Batch::new(sized(set.leader_of(replica)), new(0).into_iter()));

        if set.size > 1 {
            batches.push(Batch::new(sized(set.workers_of(replica)), (1..set.size).filter_map(new)));
        }
    }
    batches
}

/// By replica and worker index. Replicas that are known by a hash take the numbers that are free.
fn by_replica<'a>(
    id: &Controller,
    set: &LeaderWorkerSetSpec,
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
