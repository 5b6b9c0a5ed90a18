//! The workloads and events that tell why a pod does not start. They play no part in placing it, so the
//! ledger does not keep them.

use std::collections::HashMap;

use serde_json::Value;

use super::{json::optional_fields, workload::Controller};
use crate::model::{Name, PodKey, Uid, WorkloadKind};

/// The kubelet's event about a pod whose devices it cannot prepare.
pub const FAILED_PREPARE: &str = "FailedPrepareDynamicResources";
/// A controller's event about a workload whose pod was refused.
pub const FAILED_CREATE: &str = "FailedCreate";
/// A LeaderWorkerSet's workers have the longest chain of owners, of four. The bound ends a circle.
const MAX_OWNERS: usize = 8;

/// What has been read of these. Workloads stay as JSON.
#[derive(Default)]
pub struct Details {
    pub pods: HashMap<PodKey, PodDetails>,
    /// The controller of each workload, if it has one.
    owners: HashMap<Controller, Option<Controller>>,
    /// As JSON, which takes a tenth of the memory of a tree.
    workloads: HashMap<Controller, Box<str>>,
    /// By reason and the UID of the object, the time and message of the latest event.
    events: HashMap<(Name, Uid), (String, String)>,
}

/// The parts of a pod that only `explain` reads.
#[derive(Default, PartialEq)]
pub struct PodDetails {
    pub controller: Option<Controller>,
    pub gates: Vec<Name>,
    /// The message of a `PodScheduled` condition that is false.
    pub scheduler_message: Option<String>,
}

// These spare the rest of a pod from being built into a tree.
optional_fields! {
    struct RawPod { metadata: Metadata, spec: Spec, status: Status }
    struct Metadata { namespace: Value, owner_references: Value }
    struct Spec { scheduling_gates: Value }
    struct Status { conditions: Value }
}

impl PodDetails {
    /// Reads them from a pod. A pod that cannot be read has none.
    pub fn of(json: &str) -> Self {
        let RawPod { metadata, spec, status } = serde_json::from_str(json).unwrap_or_default();
        let owned = serde_json::json!({"namespace": metadata.namespace, "ownerReferences": metadata.owner_references});
        let gates = spec.scheduling_gates.as_array().into_iter().flatten();
        let mut conditions = status.conditions.as_array().into_iter().flatten();
        let refusal = conditions.find(|it| it["type"] == "PodScheduled" && it["status"] == "False");
        Self {
            controller: Controller::of(&owned),
            gates: gates.filter_map(|gate| gate["name"].as_str()).map(Into::into).collect(),
            scheduler_message: refusal.and_then(|it| it["message"].as_str()).map(Into::into),
        }
    }
}

impl Details {
    /// Keeps a workload or an Event.
    pub fn add(&mut self, kind: &str, object: &Value) {
        let text = |value: &Value| Name::from(value.as_str().unwrap_or_default());
        match kind {
            "Event" if [FAILED_PREPARE, FAILED_CREATE].iter().any(|reason| object["reason"] == *reason) => {
                let key = (text(&object["reason"]), Uid(text(&object["involvedObject"]["uid"])));
                let event =
                    (text(&object["lastTimestamp"]).to_string(), text(&object["message"]).to_string());
                let latest = self.events.entry(key).or_default();
                if event > *latest {
                    *latest = event;
                }
            }
            "Event" => {}
            _ => {
                let id = Controller::named(kind, object);
                self.owners.insert(id.clone(), Controller::of(&object["metadata"]));
                self.workloads.insert(id, object.to_string().into());
            }
        }
    }

    /// The workloads that were read.
    pub fn workloads(&self) -> impl Iterator<Item = &Controller> {
        self.workloads.keys()
    }

    /// One of them, whole.
    pub fn workload(&self, id: &Controller) -> Option<Value> {
        serde_json::from_str(self.workloads.get(id)?).ok()
    }

    /// The message of the latest such event about an object.
    pub fn event(&self, reason: &str, uid: &str) -> Option<&str> {
        self.events.get(&(Name::from(reason), Uid::from(uid))).map(|(_, message)| message.as_str())
    }

    /// The controller among a pod's owners.
    pub fn controller_of(&self, pod: &PodKey) -> Option<&Controller> {
        self.pods.get(pod)?.controller.as_ref()
    }

    /// Whether `object` is the workload, or is controlled by it through any others.
    pub fn is_under(&self, object: &Controller, workload: &Controller) -> bool {
        let chain = std::iter::successors(Some(object.clone()), |link| self.owner_of(link));
        chain.take(MAX_OWNERS).any(|link| link == *workload)
    }

    fn owner_of(&self, object: &Controller) -> Option<Controller> {
        if object.kind == "Pod" {
            return self.controller_of(&PodKey::new(object.namespace.clone(), object.name.clone())).cloned();
        }
        if let Some(owner) = self.owners.get(object) {
            return owner.clone();
        }
        // Where a ReplicaSet was not read, its name tells its Deployment.
        let (stem, _) = object.name.rsplit_once('-').filter(|_| object.is(WorkloadKind::ReplicaSet))?;
        Some(object.beside(WorkloadKind::Deployment, stem))
    }
}
