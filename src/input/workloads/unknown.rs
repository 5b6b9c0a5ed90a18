//! Tells the objects of unknown kinds that make pods from those that make none.

use serde_json::Value;

use crate::model::is_extended_resource;

/// A kind with such an ending is a workload, wherever it keeps its pods' specs.
const ENDINGS: [&str; 7] =
    ["Job", "Deployment", "StatefulSet", "Workflow", "PipelineRun", "TaskRun", "InferenceService"];

/// Whether an object of a kind that claimant does not know seems to make pods.
pub fn is_workload(kind: &str, object: &Value) -> bool {
    // Policies and PodGroups describe others' pods, and so does what Kueue makes for each job.
    let describes_others = kind.ends_with("Policy")
        || kind == "PodGroup"
        || (kind == "Workload" && object["spec"]["podSets"].is_array());
    !describes_others
        && (ENDINGS.iter().any(|ending| kind.ends_with(ending)) || describes_pods(&object["spec"]))
}

/// Whether it has containers, an image or a request for devices, at any depth.
fn describes_pods(value: &Value) -> bool {
    let has_devices = |amounts: &Value| {
        amounts.as_object().is_some_and(|it| it.keys().any(|name| is_extended_resource(name)))
    };
    match value {
        Value::Object(fields) => {
            value["containers"][0].is_object()
                || value["resourceClaims"][0].is_object()
                || value["image"].is_string()
                || ["requests", "limits"].iter().any(|part| has_devices(&value["resources"][part]))
                || fields.values().any(describes_pods)
        }
        Value::Array(items) => items.iter().any(describes_pods),
        _ => false,
    }
}
