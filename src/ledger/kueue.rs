//! Kueue's objects, and which pods truly belong to a Workload.

use std::sync::Arc;

use imbl::OrdMap;

use super::{
    Ledger, MultiMap,
    multimap::{old_and_new, put},
};
use crate::model::{
    AdmissionCheck, GroupKey, KueueKey, KueueKind, KueueObject, KueueWorkload, Maker, Pod, PodKey,
    ResourceFlavor, WorkloadKind,
};

/// Every cached object, and the pods that name each Workload.
#[derive(Clone, Debug, Default)]
pub(super) struct Kueue {
    pub by_key: OrdMap<KueueKey, KueueObject>,
    pods: MultiMap<KueueKey, PodKey>,
}

fn named_by(pod: &Pod) -> Option<KueueKey> {
    let name = pod.scheduling().kueue.as_ref()?.workload.as_ref()?;
    Some(KueueKey::new(KueueKind::Workload, &pod.key.namespace, name))
}

impl Ledger {
    /// Stores or removes an object. A check or a flavor may concern any Workload.
    pub(super) fn set_kueue_object(&mut self, key: &KueueKey, new: Option<KueueObject>) {
        put(&mut self.kueue.by_key, key, new);
        match key.kind {
            KueueKind::Workload => self.effects.gated_pods.extend(self.kueue.pods.get(key).cloned()),
            _ => self.effects.kueue.extend(self.kueue.by_key.keys().cloned()),
        }
        self.effects.kueue.insert(key.clone());
    }

    /// Updates the index for a change to a pod. One that is bound may have taken a place of its Workload.
    pub(super) fn index_kueue_pod(&mut self, old: Option<&Pod>, new: Option<&Pod>) {
        for (pod, is_in) in old_and_new(old, new) {
            let Some(key) = named_by(pod) else { continue };
            if is_in && pod.node.is_some() && self.has_reservation_for(&key.group_key()) {
                self.effects.kueue.insert(key.clone());
            }
            self.kueue.pods.set(key, &pod.key, is_in);
        }
    }

    /// The object, if it is cached.
    pub fn kueue_object(&self, key: &KueueKey) -> Option<&KueueObject> {
        self.kueue.by_key.get(key)
    }

    /// The Workload, unless it is gone or over.
    pub fn kueue_workload(&self, key: &KueueKey) -> Option<&Arc<KueueWorkload>> {
        if let KueueObject::Workload(workload) = self.kueue_object(key)? { Some(workload) } else { None }
    }

    /// Every Workload.
    pub fn kueue_workloads(&self) -> impl Iterator<Item = &Arc<KueueWorkload>> {
        self.kueue.by_key.keys().filter_map(|key| self.kueue_workload(key))
    }

    /// The ResourceFlavor of this name.
    pub fn flavor(&self, name: &str) -> Option<&Arc<ResourceFlavor>> {
        let object = self.kueue_object(&KueueKey::new(KueueKind::ResourceFlavor, "", name))?;
        if let KueueObject::ResourceFlavor(flavor) = object { Some(flavor) } else { None }
    }

    /// The AdmissionChecks that claimant answers.
    pub fn own_checks(&self) -> impl Iterator<Item = &Arc<AdmissionCheck>> {
        let checks = self.kueue.by_key.values().map_while(|object| match object {
            KueueObject::AdmissionCheck(check) => Some(check),
            _ => None,
        });
        checks.filter(|check| check.is_ours)
    }

    /// The positions of those among the Workload's entries.
    pub fn own_entries(&self, workload: &KueueWorkload) -> Vec<usize> {
        let is_ours = |at: &usize| self.own_checks().any(|check| check.key.name == workload.checks[*at].name);
        (0..workload.checks.len()).filter(is_ours).collect()
    }

    /// The Workload that the pod names, if the pod comes from that Workload's owner. One without an owner has only its
    /// pod sets to go by.
    pub fn kueue_workload_of(&self, pod: &Pod) -> Option<&Arc<KueueWorkload>> {
        let workload = self.kueue_workload(&named_by(pod)?)?;
        let controller = pod.scheduling().kueue.as_ref()?.controller.as_ref();
        let is_true = match workload.owners.is_empty() {
            true => workload.pod_sets.iter().flatten().any(|set| set.template.pod.entries == pod.entries),
            false => {
                workload.owners.contains_key(&pod.uid)
                    || controller.is_some_and(|controller| self.comes_from_owner(controller, workload))
            }
        };
        is_true.then_some(workload)
    }

    /// Only a Job's own controller is known. Other kinds in between, such as a RayJob's cluster, are told by their names.
    fn comes_from_owner(&self, controller: &Maker, workload: &KueueWorkload) -> bool {
        let job =
            self.job(&workload.key.namespace, &controller.name).filter(|_| controller.is(WorkloadKind::Job));
        let highest = job.map_or(Some(controller), |job| job.controller.as_ref());
        let is_below = |lower: &Maker, owner: &Maker| {
            ![lower.kind.as_str(), "Job", "Pod"].contains(&owner.kind.as_str())
                && lower.name.starts_with(owner.name.as_str())
        };
        workload.owners.contains_key(&controller.uid)
            || highest.is_some_and(|highest| {
                workload.owners.contains_key(&highest.uid)
                    || workload.owners.values().any(|owner| is_below(highest, owner))
            })
    }

    /// The pods whose link to the Workload is true.
    pub fn pods_of_workload<'a>(
        &'a self,
        workload: &KueueWorkload,
    ) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        let naming = self.kueue.pods.get(&workload.key).filter_map(|key| self.any_pod(key));
        naming.filter(|pod| self.kueue_workload_of(pod).is_some())
    }

    /// The key of the reservation that the pod may take a place of, as one of its Workload's.
    pub(super) fn workload_reservation_for(&self, pod: &Pod) -> Option<GroupKey> {
        let workload =
            (pod.node.is_none() && self.saves_anything()).then(|| self.kueue_workload_of(pod))??;
        Some(workload.key.group_key()).filter(|key| self.has_reservation_for(key))
    }
}
