//! Adds the objects of a cluster to those of the files, which win where names are the same.

use super::Intake;
use crate::{
    model::{Object, ObjectKey},
    wire::{self, PodDetails},
};

impl Intake {
    /// Whether the files have this object.
    pub fn has(&self, key: &ObjectKey) -> bool {
        self.seen.contains_key(&key.to_string())
    }

    /// Adds an object of a cluster, unless a file has one of its name. `json` is what it was decoded from.
    pub fn take_stored(&mut self, object: Object, json: &str) {
        if !self.has(&object.key()) {
            if matches!(object, Object::Pod(_)) {
                self.workloads.note_pod(self.contents.objects.len(), PodDetails::of(json).controller);
            }
            self.contents.objects.push(object);
        } else if matches!(object.key(), ObjectKey::VolumeClaim(_) | ObjectKey::Volume(_)) {
            // Applying it again leaves it bound, and the later object is the one that counts.
            self.contents.objects.push(object);
        } else if let Object::Claim(stored) = object {
            // Applying a claim as it is leaves its devices allocated.
            let position = self.unallocated_claims.get(&stored.key);
            if let Some(Object::Claim(own)) = position.and_then(|at| self.contents.objects.get_mut(*at))
                && own.spec == stored.spec
            {
                *own = stored;
            }
        }
    }

    /// Adds a PriorityClass of a cluster, unless a file has one of its name.
    pub fn take_stored_priority_class(&mut self, json: &str) {
        match wire::parse(json, "") {
            Ok(class) => self.priorities.add_unless_known(class),
            Err(fault) => self.warnings.extend([format!("ignored a PriorityClass of the cluster: {fault}")]),
        }
    }

    /// Whether a pod or a workload of the files names a RuntimeClass.
    pub fn names_runtime_classes(&self) -> bool {
        !self.with_runtime_class.is_empty() || self.workloads.name_runtime_classes()
    }

    /// Adds a RuntimeClass of a cluster, unless a file has one of its name.
    pub fn take_stored_runtime_class(&mut self, json: &str) {
        match wire::parse(json, "") {
            Ok(class) => self.runtime_classes.add(class),
            Err(fault) => self.warnings.extend([format!("ignored a RuntimeClass of the cluster: {fault}")]),
        }
    }

    /// Whether the files have a TrainJob that needs its runtime.
    pub fn has_train_jobs(&self) -> bool {
        !self.train_jobs.jobs.is_empty()
    }

    /// Adds a TrainJob's runtime of a cluster, unless a file has one of its kind and name.
    pub fn take_stored_training_runtime(&mut self, kind: &str, json: &str) {
        self.train_jobs.add_runtime(kind, serde_json::from_str(json).unwrap_or_default());
    }
}
