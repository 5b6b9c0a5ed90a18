//! Reads Kueue's objects, and turns each [`KueueWrite`] into a request.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{
    FIELD_MANAGER, Request,
    json::{each, optional_fields, parse},
    meta::{Metadata, OwnerReference},
};
use crate::model::{
    AdmissionCheck, CHECK_CONTROLLER, CheckEntry, DEACTIVATED_ANNOTATION, Deactivation, Fault, KueueKey,
    KueueKind, KueueObject, KueuePodSet, KueueWorkload, KueueWrite, Labels, Name, PodSetAssignment,
    PodTemplate, ResourceFlavor, Timestamp, Toleration, long_digest, whole_seconds,
};

optional_fields! {
    /// The fields of all three kinds.
    struct Raw { metadata: Metadata, spec: Spec, status: Status }
    struct Spec {
        controller_name: Name,
        node_labels: Labels,
        tolerations: Vec<Toleration>,
        topology_name: Name,
        active: Option<bool>,
        priority: i32,
        priority_class_ref: ClassReference,
        pod_sets: Vec<RawPodSet>,
    }
    struct ClassReference { kind: Name }
    struct RawPodSet { name: Name, count: Option<usize>, min_count: Option<usize>, template: Value }
    struct Status { conditions: Vec<Condition>, admission: Admission, admission_checks: Vec<CheckEntry> }
    struct Condition { r#type: Name, status: Name, last_transition_time: Timestamp }
    struct Admission { pod_set_assignments: Vec<RawAssignment> }
    struct RawAssignment { name: Name, count: Option<usize>, flavors: BTreeMap<Name, Name> }

    /// The metadata that only a Workload is read for.
    struct Marked { metadata: Marks }
    struct Marks { annotations: Annotations, owner_references: Vec<OwnerReference>, managed_fields: Vec<Manager> }
    struct Annotations { #[serde(rename = "claimant/deactivated")] deactivated: Option<String> }
    struct Manager { manager: Name, fields_v1: ManagedFields }
    struct ManagedFields { #[serde(rename = "f:spec")] spec: ManagedSpec }
    struct ManagedSpec { #[serde(rename = "f:active")] active: Option<IgnoredAny> }
}

impl Status {
    /// Since when the condition has been true.
    fn since(&self, condition: &str) -> Option<Timestamp> {
        let found = self.conditions.iter().find(|it| it.r#type == condition && it.status == "True");
        found.map(|it| it.last_transition_time)
    }
}

/// Reads an object of this kind.
pub(super) fn object(kind: KueueKind, json: &str) -> Result<KueueObject, Fault> {
    let raw: Raw = parse(json, "")?;
    let key = KueueKey::new(kind, &raw.metadata.namespace(), &raw.metadata.name()?);
    Ok(match kind {
        KueueKind::AdmissionCheck => KueueObject::AdmissionCheck(Arc::new(AdmissionCheck {
            key,
            version: raw.metadata.version()?,
            uid: raw.metadata.uid,
            is_ours: raw.spec.controller_name == CHECK_CONTROLLER,
            is_active: raw.status.since("Active").is_some(),
        })),
        KueueKind::ResourceFlavor => KueueObject::ResourceFlavor(Arc::new(ResourceFlavor {
            key,
            node_labels: raw.spec.node_labels,
            tolerations: raw.spec.tolerations,
            has_topology: !raw.spec.topology_name.is_empty(),
        })),
        KueueKind::Workload => {
            KueueObject::Workload(Arc::new(workload(key, raw, parse::<Marked>(json, "")?.metadata)?))
        }
    })
}

fn workload(
    key: KueueKey,
    Raw { metadata, spec, status }: Raw,
    marks: Marks,
) -> Result<KueueWorkload, Fault> {
    let texts: Vec<_> =
        spec.pod_sets.iter().map(|set| json!([set.count, set.template]).to_string()).collect();
    let holder =
        json!({"name": key.name, "namespace": key.namespace, "creationTimestamp": metadata.created()});
    let pod_set = |set: RawPodSet| {
        Ok(KueuePodSet {
            template: PodTemplate::read(&set.template, "template", &holder)?,
            name: set.name,
            count: set.count.unwrap_or(1),
            may_shrink: set.min_count.is_some(),
        })
    };
    let assignment = |raw: &RawAssignment| PodSetAssignment {
        name: raw.name.clone(),
        count: raw.count,
        flavors: BTreeSet::from_iter(raw.flavors.values().cloned()).into_iter().collect(),
    };
    let sets_active = |it: &Manager| it.manager != FIELD_MANAGER && it.fields_v1.spec.active.is_some();
    Ok(KueueWorkload {
        key,
        version: metadata.version()?,
        created: metadata.created(),
        owners: marks.owner_references.iter().map(|owner| (owner.uid.clone(), owner.as_maker())).collect(),
        priority: spec.priority,
        has_pod_priority: spec.priority_class_ref.kind == "PriorityClass",
        pod_sets_digest: long_digest(texts.iter().map(String::as_str)),
        pod_sets: each("spec.podSets", spec.pod_sets, pod_set),
        is_active: spec.active.unwrap_or(true),
        deactivation: marks
            .annotations
            .deactivated
            .map(|text| serde_json::from_str(&text).unwrap_or_default()),
        is_active_set_by_another: marks.managed_fields.iter().any(sets_active),
        is_over: metadata.deleting() || status.since("Finished").is_some(),
        quota_since: status.since("QuotaReserved"),
        admitted_since: status.since("Admitted"),
        is_evicted: status.since("Evicted").or(status.since("DeactivationTarget")).is_some(),
        assignments: status.admission.pod_set_assignments.iter().map(assignment).collect(),
        checks: status.admission_checks,
        uid: metadata.uid,
    })
}

/// The request that makes a write to the object at this path.
pub(super) fn request(write: &KueueWrite, object: String) -> Request {
    let status = format!("{object}/status");
    let version = write.object().version().to_string();
    let set_active = |active: bool, note: Option<String>| {
        let metadata = json!({"resourceVersion": version, "annotations": {DEACTIVATED_ANNOTATION: note}});
        Request::merge(object, json!({"metadata": metadata, "spec": {"active": active}}))
    };
    match write {
        KueueWrite::Activate { check, at } => {
            let message = "claimant answers this check.";
            let active = json!({"type": "Active", "status": "True", "reason": "Active", "message": message, "lastTransitionTime": whole_seconds(*at)});
            let metadata = json!({"uid": check.uid, "resourceVersion": version});
            Request::merge(status, json!({"metadata": metadata, "status": {"conditions": [active]}}))
        }
        // No other kind of patch changes one entry and leaves the others alone, whatever the schema says of the list.
        KueueWrite::Answer { positions, state, message, at, .. } => {
            let set = |path: String, value: &Value| json!({"op": "add", "path": path, "value": value});
            let fields = [
                ("state", json!(state)),
                ("message", json!(message)),
                ("lastTransitionTime", json!(whole_seconds(*at))),
            ];
            let mut operations = vec![set("/metadata/resourceVersion".into(), &json!(version))];
            for position in positions {
                let of_entry = |(field, value): &(&str, Value)| {
                    set(format!("/status/admissionChecks/{position}/{field}"), value)
                };
                operations.extend(fields.iter().map(of_entry));
            }
            Request::json_patch(status, operations)
        }
        KueueWrite::Deactivate { workload, at, .. } => {
            let note = Deactivation { since: whole_seconds(*at), assignments: workload.assignments.clone() };
            set_active(false, Some(json!(note).to_string()))
        }
        KueueWrite::Wake(_) => set_active(true, None),
    }
}
