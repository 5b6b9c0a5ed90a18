//! A pod template, decoded once for all its pods.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Detail, decode_pod, volume::RawClaimTemplate};
use crate::model::{
    Fault, GROUP_LABEL, NO_EXECUTE, NO_SCHEDULE, PodTemplate, RuntimeClassUse, VolumeClaimSource,
};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

impl RuntimeClassUse {
    /// None for a pod's spec that names no class.
    pub fn of(spec: &Value) -> Option<Self> {
        let name = spec["runtimeClassName"].as_str().filter(|name| !name.is_empty())?;
        Some(Self { name: name.into(), states_overhead: !spec["overhead"].is_null() })
    }
}

impl PodTemplate {
    /// `workload` is the metadata of the object that holds the template at the path `at`.
    pub fn read(template: &Value, at: &str, workload: &Value) -> Result<Arc<Self>, Fault> {
        require_mapping(template, at)?;
        require_mapping(&template["spec"], &format!("{at}.spec"))?;
        if !template["metadata"].is_null() {
            require_mapping(&template["metadata"], &format!("{at}.metadata"))?;
        }
        let spec = &template["spec"];
        let metadata = json!({
            "name": workload["name"],
            "namespace": workload["namespace"],
            "creationTimestamp": workload["creationTimestamp"],
            "labels": with_matched_keys(template),
            "annotations": template["metadata"]["annotations"],
            "ownerReferences": [{"controller": true}],
        });
        let pod = decode_pod(&json!({"metadata": metadata, "spec": spec}).to_string(), Detail::Scoring);
        let class = spec["priorityClassName"].as_str().unwrap_or_default();
        Ok(Arc::new(Self {
            pod: pod.map_err(|error| error.fault.within(at))?,
            priority_class: spec["priority"].is_null().then(|| class.into()),
            runtime_class: RuntimeClassUse::of(spec),
            copied_values: copied_values(template),
        }))
    }

    /// Like [`Self::read`], with `volumeClaimTemplates`. Each takes the place of the template's volume of its name.
    pub(super) fn read_with_claims(
        template: &Value,
        claims: &[RawClaimTemplate],
        at: &str,
        workload: &Value,
    ) -> Result<Arc<Self>, Fault> {
        let claims: Vec<_> = claims.iter().map(RawClaimTemplate::by_own_name).collect();
        let mut template = template.clone();
        if let Some(Value::Array(volumes)) = template.pointer_mut("/spec/volumes") {
            volumes.retain(|volume| claims.iter().all(|claim| volume["name"] != claim.name.as_str()));
        }
        let mut read = Self::read(&template, at, workload)?;
        let own = Arc::make_mut(&mut read);
        own.copied_values += claims.len() as u64;
        let volumes = &mut Arc::make_mut(own.pod.scheduling.get_or_insert_default()).volumes;
        volumes.claims.extend(claims.into_iter().map(VolumeClaimSource::StatefulSet));
        Ok(read)
    }
}

/// Refuses a part at the path `at` that is missing, or is no mapping.
pub fn require_mapping(part: &Value, at: &str) -> Result<(), Fault> {
    let cause = if part.is_null() { "is required" } else { "must be a mapping" };
    if part.is_object() { Ok(()) } else { Err(Fault::new(at, cause)) }
}

/// The items of a list. Anything else has none.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The template's labels, and a stand-in for each other one that an affinity term or a spread takes from its pod.
fn with_matched_keys(template: &Value) -> Value {
    let mut labels = match &template["metadata"]["labels"] {
        Value::Object(labels) => labels.clone(),
        Value::Null => serde_json::Map::new(),
        faulty => return faulty.clone(),
    };
    let affinity = &template["spec"]["affinity"];
    let terms = ["podAffinity", "podAntiAffinity"].into_iter().flat_map(|kind| {
        let preferred = items(&affinity[kind][PREFERRED]).map(|weighted| &weighted["podAffinityTerm"]);
        items(&affinity[kind][REQUIRED]).chain(preferred)
    });
    for term in terms.chain(items(&template["spec"]["topologySpreadConstraints"])) {
        let keys = items(&term["matchLabelKeys"]).chain(items(&term["mismatchLabelKeys"]));
        for key in keys.filter_map(Value::as_str).filter(|key| *key != GROUP_LABEL) {
            labels.entry(key).or_insert_with(|| PodTemplate::UNKNOWN_VALUE.into());
        }
    }
    labels.into()
}

fn copied_values(template: &Value) -> u64 {
    fn count(value: &Value) -> u64 {
        match value {
            Value::Null => 0,
            Value::Array(items) => items.iter().map(|item| count(item).max(1)).sum(),
            Value::Object(fields) => fields.values().map(count).sum(),
            _ => 1,
        }
    }
    let spec = &template["spec"];
    let containers = items(&spec["initContainers"]).chain(items(&spec["containers"]));
    let of_containers = containers.map(|it| 1 + count(&it["resources"]) + count(&it["ports"]));
    let of_pod = [
        "resourceClaims",
        "resources",
        "overhead",
        "tolerations",
        "affinity",
        "nodeSelector",
        "topologySpreadConstraints",
        "volumes",
    ];
    let of_pod = of_pod.iter().map(|field| count(&spec[field]));
    count(&template["metadata"]["labels"]) + of_containers.chain(of_pod).sum::<u64>()
}

/// Adds an entry to a list in the template's spec. A template of the wrong shape stays as it is.
pub fn append(template: &mut Value, list: &str, entry: Value) {
    let Some(Value::Object(spec)) = template.get_mut("spec") else { return };
    match spec.entry(list).or_insert(Value::Null) {
        Value::Array(entries) => entries.push(entry),
        missing @ Value::Null => *missing = json!([entry]),
        _ => {}
    }
}

/// What the DaemonSet controller adds, so that its pods also run on nodes that are unwell or cordoned.
pub fn add_daemon_tolerations(template: &mut Value) {
    let on_host_network = template["spec"]["hostNetwork"] == true;
    let taints = [
        ("not-ready", NO_EXECUTE),
        ("unreachable", NO_EXECUTE),
        ("disk-pressure", NO_SCHEDULE),
        ("memory-pressure", NO_SCHEDULE),
        ("pid-pressure", NO_SCHEDULE),
        ("unschedulable", NO_SCHEDULE),
    ];
    for (name, effect) in
        taints.into_iter().chain(on_host_network.then_some(("network-unavailable", NO_SCHEDULE)))
    {
        let key = format!("node.kubernetes.io/{name}");
        append(template, "tolerations", json!({"key": key, "operator": "Exists", "effect": effect}));
    }
}

/// Lays a patch over a value as a strategic merge does: lists of named items are merged by name. A null changes nothing.
pub fn merge(value: &mut Value, patch: &Value) {
    match (value, patch) {
        (_, Value::Null) => {}
        (Value::Object(fields), Value::Object(changes)) => {
            changes.iter().for_each(|(key, change)| merge(fields.entry(key).or_insert(Value::Null), change))
        }
        (Value::Array(known), Value::Array(changes)) if changes.iter().all(|it| it["name"].is_string()) => {
            for change in changes {
                match known.iter_mut().find(|item| item["name"] == change["name"]) {
                    Some(item) => merge(item, change),
                    None => known.push(change.clone()),
                }
            }
        }
        (value, _) => *value = patch.clone(),
    }
}
