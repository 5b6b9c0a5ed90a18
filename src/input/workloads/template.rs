//! A pod template, decoded once for all its pods.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    input::runtime_classes::RuntimeClassUse,
    model::{
        Fault, GROUP_LABEL, GroupName, Labels, NO_EXECUTE, NO_SCHEDULE, Name, Pod, Requirement, Scheduling,
        VolumeClaimSource,
    },
    wire::{self, Detail, RawClaimTemplate},
};

/// Stands for the value of a label that `matchLabelKeys` names, and that a controller may add.
const UNKNOWN_VALUE: &str = "\0";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// A decoded pod template.
#[derive(Clone)]
pub struct PodTemplate {
    /// What all its pods have in common.
    pub pod: Pod,
    /// None if the template states a priority.
    pub priority_class: Option<Name>,
    pub runtime_class: Option<RuntimeClassUse>,
    /// About how many values each pod may need a copy of.
    pub copied_values: u64,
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
        let pod = wire::decode_pod(&json!({"metadata": metadata, "spec": spec}).to_string(), Detail::Scoring);
        let class = spec["priorityClassName"].as_str().unwrap_or_default();
        Ok(Arc::new(Self {
            pod: pod.map_err(|error| error.fault.within(at))?,
            priority_class: spec["priority"].is_null().then(|| class.into()),
            runtime_class: RuntimeClassUse::of(spec),
            copied_values: copied_values(template),
        }))
    }

    /// Like [`Self::read`], with `volumeClaimTemplates`. Each takes the place of the template's volume of its name.
    pub fn read_with_claims(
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

    /// The controller's kind and name are empty here.
    pub fn group(&self) -> Option<&GroupName> {
        Some(&self.pod.scheduling().membership.as_ref()?.name)
    }

    /// The size that its annotation gives its group.
    pub fn group_size(&self) -> Option<u64> {
        self.pod.scheduling().membership.as_ref()?.size.as_ref()?.trim().parse().ok()
    }

    /// Whether the pods of both templates are in one group, whichever controllers they have.
    pub fn shares_group_with(&self, other: &Self) -> bool {
        self.group().is_some_and(GroupName::is_stated) && self.group() == other.group()
    }

    /// For a pod to which its controller adds these labels. Those of the template prevail.
    pub fn scheduling_with(&self, added: impl Iterator<Item = (Name, Name)>) -> Scheduling {
        let mut scheduling = self.pod.scheduling().clone();
        let own = scheduling.labels.iter().filter(|(_, value)| *value != UNKNOWN_VALUE);
        let labels: Labels = added.chain(own.map(|(key, value)| (key.clone(), value.clone()))).collect();
        scheduling.pod_selectors_mut().for_each(|selector| fill_in_matched_keys(selector, &labels));
        Scheduling { labels, ..scheduling }
    }
}

/// Refuses a part at the path `at` that is missing, or is no mapping.
pub fn require_mapping(part: &Value, at: &str) -> Result<(), Fault> {
    let cause = if part.is_null() { "is required" } else { "must be a mapping" };
    if part.is_object() { Ok(()) } else { Err(Fault::new(at, cause)) }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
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
            labels.entry(key).or_insert_with(|| UNKNOWN_VALUE.into());
        }
    }
    labels.into()
}

/// The API server passes over a key that the pod has no label for.
fn fill_in_matched_keys(selector: &mut Vec<Requirement>, labels: &Labels) {
    selector.retain_mut(|requirement| {
        if requirement.values != [UNKNOWN_VALUE] {
            return true;
        }
        requirement.values = Vec::from_iter(labels.get(&requirement.key).cloned());
        !requirement.values.is_empty()
    });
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
fn append(template: &mut Value, list: &str, entry: Value) {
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

/// Whether an object of a kind that we do not know describes pods.
pub fn holds_pod_template(json: &str) -> bool {
    fn has_containers(value: &Value) -> bool {
        match value {
            Value::Object(fields) => {
                value["containers"][0].is_object() || fields.values().any(has_containers)
            }
            Value::Array(items) => items.iter().any(has_containers),
            _ => false,
        }
    }
    json.contains("\"containers\"")
        && serde_json::from_str::<Value>(json)
            .is_ok_and(|object| has_containers(&object["spec"]) || has_containers(&object["template"]))
}
