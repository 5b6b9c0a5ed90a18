//! Starts the pods that are bound, and stops those that are deleted.

use anyhow::Result;
use claimant_e2e::objects::name_of;
use claimant_e2e::{Api, Sandbox, items};
use serde_json::{Value, json};

use crate::placing::node_of;

/// A pod with this annotation does not start.
pub const SLOW_TO_START: &str = "example.com/slow-to-start";
/// A pod with this annotation does not stop.
pub const SLOW_TO_STOP: &str = "example.com/slow-to-stop";

/// Sets one of those annotations on a pod, or takes it off.
pub async fn mark(s: &Sandbox, pod: &Value, annotation: &str, is_set: bool) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {annotation: is_set.then_some("")}}});
    s.pods().patch(name_of(pod), patch).await.map(drop)
}

pub(super) async fn sync(api: &Api, pod: &Value) -> Result<()> {
    let metadata = &pod["metadata"];
    let lacks = |annotation: &str| metadata["annotations"][annotation].is_null();
    let set_status = async |status: Value| {
        let patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status});
        api.pods().patch(&format!("{}/status", name_of(pod)), patch).await
    };
    let is_stopping = metadata["deletionGracePeriodSeconds"].as_u64() > Some(0);
    if is_stopping && lacks(SLOW_TO_STOP) {
        set_status(json!({"phase": "Failed"})).await?;
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
        api.pods().delete_with(name_of(pod), options).await?;
    } else if pod["status"]["phase"] == "Pending" && !node_of(pod).is_empty() && lacks(SLOW_TO_START) {
        let ready = json!({"type": "Ready", "status": "True"});
        let conditions = [items(&pod["status"]["conditions"]), &[ready]].concat();
        set_status(json!({"phase": "Running", "conditions": conditions})).await?;
    }
    Ok(())
}
