//! The workloads that make the pods of groups.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

use super::{Ledger, multimap::put};
use crate::model::{Job, Name, Pod, Workload, WorkloadKey, WorkloadKind, WorkloadShape};

/// Every cached workload.
#[derive(Clone, Debug, Default)]
pub(super) struct Workloads {
    pub by_key: OrdMap<WorkloadKey, Arc<Workload>>,
    /// The kinds of which the cache has every object.
    complete: OrdSet<WorkloadKind>,
}

impl Ledger {
    /// Stores or removes a workload. Most changes to its status change nothing that is kept.
    pub(super) fn set_workload(&mut self, key: &WorkloadKey, new: Option<Workload>) {
        if self.workload(key).map(Arc::as_ref) != new.as_ref() {
            let new = new.map(Arc::new);
            let old = put(&mut self.workloads.by_key, key, new.clone());
            self.index_workload_limit(old.as_deref(), new.as_deref());
            self.effects.workloads.insert(key.clone());
        }
    }

    /// Says whether the cache has every workload of a kind, so that one which it lacks does not exist.
    pub fn set_has_every(&mut self, kind: WorkloadKind, has_every: bool) {
        if has_every {
            self.workloads.complete.insert(kind)
        } else {
            self.workloads.complete.remove(&kind)
        };
    }

    /// The workload, if it is cached.
    pub fn workload(&self, key: &WorkloadKey) -> Option<&Arc<Workload>> {
        self.workloads.by_key.get(key)
    }

    /// Whether the workload is known not to exist.
    pub fn is_gone(&self, key: &WorkloadKey) -> bool {
        self.workloads.complete.contains(&key.kind) && self.workload(key).is_none()
    }

    /// Those of the pod's JobSet and its maker that are cached.
    pub fn workloads_above(&self, pod: &Pod) -> impl Iterator<Item = &Arc<Workload>> {
        pod.workloads_above().filter_map(|key| self.workload(&key))
    }

    /// Whether a controller is known to make the pod again once it is evicted.
    pub fn will_make_again(&self, pod: &Pod) -> bool {
        // Once one of the pods that share a queue of work has succeeded, their Job makes no more.
        let is_winding_down = |job: &Job| job.completions.is_none() && job.ended > 0;
        !pod.is_node_bound
            && pod.is_replaced()
            && !pod.workloads_above().any(|key| self.is_gone(&key))
            && !self.workloads_above(pod).any(|it| it.is_at_rest || as_job(it).is_some_and(is_winding_down))
    }

    /// The Job of this name, if it is cached.
    pub fn job(&self, namespace: &Name, name: &Name) -> Option<&Job> {
        as_job(self.workload(&WorkloadKind::Job.named(namespace, name))?)
    }

    /// The Jobs of a namespace, by name.
    pub fn jobs_in<'a>(&'a self, namespace: &'a Name) -> impl Iterator<Item = (&'a Name, &'a Job)> {
        let first = WorkloadKind::Job.named(namespace, "");
        let from_first = self.workloads.by_key.range(first..);
        from_first.map_while(move |(key, workload)| {
            Some((&key.name, as_job(workload).filter(|_| key.namespace == *namespace)?))
        })
    }
}

fn as_job(workload: &Workload) -> Option<&Job> {
    if let WorkloadShape::Job(job) = &workload.shape { Some(job) } else { None }
}
