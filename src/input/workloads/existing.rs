//! Who controls what among the pods and workloads of the input. Any link of a chain may be missing from it.

use std::collections::HashMap;

use super::workload::Workload;
use crate::{
    model::{LEADER_WORKER_SET_LABEL, Labels, Name, Pod, PodKey, TEMPLATE_HASH_LABEL, WorkloadKind},
    wire::Controller,
};

/// A pod with its controller.
#[derive(Clone, Copy)]
pub struct Controlled<'a> {
    pub pod: &'a Pod,
    pub controller: &'a Controller,
}

/// The pods and workloads of the input, indexed by their owners.
#[derive(Default)]
pub struct Existing<'a> {
    workloads: HashMap<&'a Controller, &'a Workload>,
    /// Of the workloads that each owner controls, the one with the latest revision.
    current: HashMap<&'a Controller, &'a Workload>,
    /// Every pod, with its controller.
    controllers: HashMap<&'a PodKey, Option<&'a Controller>>,
    /// Each pod is under its controller, and under the Deployment or LeaderWorkerSet above that.
    pods: HashMap<Controller, Vec<Controlled<'a>>>,
}

impl<'a> Existing<'a> {
    /// Indexes them. Each pod comes with its controller, if it has one.
    pub fn new(
        workloads: impl Iterator<Item = &'a Workload>,
        pods: impl Iterator<Item = (&'a Pod, Option<&'a Controller>)> + Clone,
    ) -> Self {
        let controllers = pods.clone().map(|(pod, controller)| (&pod.key, controller)).collect();
        let mut existing = Self { controllers, ..Self::default() };
        for workload in workloads {
            existing.workloads.insert(&workload.id, workload);
            if let Some(owner) = &workload.owner {
                let current = existing.current.entry(owner).or_insert(workload);
                if workload.revision > current.revision {
                    *current = workload;
                }
            }
        }
        for (pod, controller) in pods {
            let Some(controller) = controller else { continue };
            let labels = &pod.scheduling().labels;
            let above = [
                existing.deployment_of(controller, labels),
                existing.leader_worker_set_of(controller, labels),
            ];
            for owner in above.into_iter().flatten().filter(|it| it != controller).chain([controller.clone()])
            {
                existing.pods.entry(owner).or_default().push(Controlled { pod, controller });
            }
        }
        existing
    }

    /// A Deployment names each ReplicaSet after itself and the hash that it labels the pods with.
    fn deployment_of(&self, controller: &Controller, pod_labels: &Labels) -> Option<Controller> {
        if !controller.is(WorkloadKind::ReplicaSet) {
            return None;
        }
        if let Some(replica_set) = self.workloads.get(controller) {
            return replica_set.owner.clone().filter(|owner| owner.is(WorkloadKind::Deployment));
        }
        let (name, hash) = controller.name.rsplit_once('-')?;
        let agrees = pod_labels.get(TEMPLATE_HASH_LABEL).is_none_or(|label| label == hash);
        agrees.then(|| controller.beside(WorkloadKind::Deployment, name))
    }

    /// The set owns the StatefulSet of the leaders, and each leader that of its workers.
    fn leader_worker_set_of(&self, controller: &Controller, labels: &Labels) -> Option<Controller> {
        if let Some(name) = labels.get(LEADER_WORKER_SET_LABEL) {
            return Some(controller.beside(WorkloadKind::LeaderWorkerSet, name.clone()));
        }
        let mut owner = self.workloads.get(controller)?.owner.as_ref()?;
        if owner.kind == "Pod" {
            let leaders = self.controller_of(&PodKey::new(owner.namespace.clone(), owner.name.clone()))?;
            owner = self.workloads.get(leaders)?.owner.as_ref()?;
        }
        owner.is(WorkloadKind::LeaderWorkerSet).then(|| owner.clone())
    }

    /// Whether it is for this workload to make its missing pods, and not for one above or below it.
    pub fn makes_pods(&self, workload: &Workload) -> bool {
        let id = &workload.id;
        if workload.is_at_rest
            || self.leader_worker_set_of(id, &workload.labels).is_some_and(|set| set != *id && self.has(&set))
        {
            return false;
        }
        match &workload.owner {
            _ if id.is(WorkloadKind::CronJob) => self.current_of(id).is_none(),
            Some(owner) if owner.is(WorkloadKind::Deployment) => {
                !self.has(owner) && self.current_of(owner).is_none_or(|it| it.revision == workload.revision)
            }
            Some(owner) if owner.is(WorkloadKind::JobSet) => {
                self.workloads.get(owner).is_none_or(|job_set| !job_set.is_at_rest)
            }
            _ => true,
        }
    }

    /// Whether the input has this workload.
    pub fn has(&self, workload: &Controller) -> bool {
        self.workloads.contains_key(workload)
    }

    /// Of the workloads that `owner` controls, the one with the latest revision.
    pub fn current_of(&self, owner: &Controller) -> Option<&'a Workload> {
        self.current.get(owner).copied()
    }

    /// The pods that `owner` controls, also through a ReplicaSet or StatefulSet.
    pub fn pods_of(&self, owner: &Controller) -> &[Controlled<'a>] {
        self.pods.get(owner).map_or(&[], Vec::as_slice)
    }

    /// Whether the input has a pod of this name.
    pub fn has_pod(&self, pod: &PodKey) -> bool {
        self.controllers.contains_key(pod)
    }

    /// The controller of a pod of the input.
    pub fn controller_of(&self, pod: &PodKey) -> Option<&'a Controller> {
        *self.controllers.get(pod)?
    }
}

/// The number that ends a name, as it does those of a StatefulSet's pods.
pub fn ordinal(name: &Name) -> Option<u64> {
    name.rsplit_once('-')?.1.parse().ok()
}
