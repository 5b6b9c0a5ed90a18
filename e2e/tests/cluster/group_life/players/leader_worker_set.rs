//! Makes one StatefulSet for a LeaderWorkerSet's leaders, and one for the workers of each, which its pod owns.
//!
//! When a worker is deleted, so is its leader, which stays until all its workers have gone.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use claimant_e2e::objects::{With, name_of, object};
use claimant_e2e::{Api, OtherWebhook, text};
use serde_json::{Value, json};

use super::{in_foreground, owned_by};
use crate::group_life::{is_deleted, runs};

pub const API: &str = "leaderworkerset.x-k8s.io/v1";
const SET_LABEL: &str = "leaderworkerset.sigs.k8s.io/name";
const REPLICA_LABEL: &str = "leaderworkerset.sigs.k8s.io/group-index";
const WORKER_LABEL: &str = "leaderworkerset.sigs.k8s.io/worker-index";

/// A pod's ordinal is the number of a leader's replica, or that of a worker in its own. No template can say that.
pub(super) async fn label_pods(api: &Api) -> Result<OtherWebhook> {
    let in_a_set = json!({"matchExpressions": [{"key": SET_LABEL, "operator": "Exists"}]});
    let entry = OtherWebhook::on("CREATE", "pods").with(json!({"objectSelector": in_a_set}));
    let answer = async |request: Value| {
        let pod = &request["object"];
        let label = if is_leader(pod) { REPLICA_LABEL } else { WORKER_LABEL };
        let path = format!("/metadata/labels/{}", label.replace('/', "~1"));
        let patch = json!([{"op": "add", "path": path, "value": name_of(pod).rsplit('-').next()}]);
        json!({"patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())})
    };
    OtherWebhook::start(api, "Mutating", entry, answer).await
}

pub(super) async fn reconcile(api: &Api, set: &Value, pods: &[Value]) -> Result<()> {
    let spec = &set["spec"];
    let templates = &spec["leaderWorkerTemplate"];
    let size = templates["size"].as_u64().unwrap_or(1);
    let stateful_set = |name: &str, labels: Value, template: &Value| {
        let labels = labels.with(json!({SET_LABEL: name_of(set)}));
        let metadata =
            json!({"labels": labels, "annotations": {"leaderworkerset.sigs.k8s.io/size": size.to_string()}});
        let template = template.clone().with(json!({"metadata": metadata}));
        let spec = json!({"podManagementPolicy": "Parallel", "selector": {"matchLabels": labels}, "template": template});
        object("apps/v1", "StatefulSet", name).with(json!({"spec": spec}))
    };
    let template = templates.get("leaderTemplate").unwrap_or(&templates["workerTemplate"]);
    let leaders = stateful_set(name_of(set), json!({WORKER_LABEL: "0"}), template)
        .with(json!({"spec": {"replicas": spec["replicas"]}}));
    ensure_exists(api, leaders.with(owned_by(API, "LeaderWorkerSet", set))).await?;

    let is_own = |pod: &&Value| {
        pod["metadata"]["namespace"] == set["metadata"]["namespace"] && label(pod, SET_LABEL) == name_of(set)
    };
    for leader in pods.iter().filter(is_own).filter(|pod| is_leader(pod) && !is_deleted(pod)) {
        let replica = label(leader, REPLICA_LABEL);
        if pods.iter().filter(is_own).any(|pod| label(pod, REPLICA_LABEL) == replica && is_deleted(pod)) {
            api.pods().delete_with(name_of(leader), in_foreground(leader)).await?;
        } else if spec["startupPolicy"] != "LeaderReady" || runs(leader) {
            let workers =
                stateful_set(name_of(leader), json!({REPLICA_LABEL: replica}), &templates["workerTemplate"])
                    .with(json!({"spec": {"replicas": size - 1, "ordinals": {"start": 1}}}));
            ensure_exists(api, workers.with(owned_by("v1", "Pod", leader))).await?;
        }
    }
    Ok(())
}

async fn ensure_exists(api: &Api, stateful_set: Value) -> Result<()> {
    if api.collection("apps/v1", "statefulsets").find(name_of(&stateful_set)).await?.is_none() {
        api.create(stateful_set).await?;
    }
    Ok(())
}

fn label<'a>(pod: &'a Value, key: &str) -> &'a str {
    text(&pod["metadata"]["labels"][key])
}

fn is_leader(pod: &Value) -> bool {
    label(pod, WORKER_LABEL) == "0"
}
