//! Stands in for Kueue, as the real one was seen to treat Workloads and their Jobs. Its quota has no limit.

use std::time::Duration;

use anyhow::Result;
use claimant_e2e::objects::{With, name_of, object};
use claimant_e2e::{Api, Collection, items, text};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::task::JoinSet;

pub const API: &str = "kueue.x-k8s.io/v1beta2";
/// The name of claimant's check.
pub const CHECK: &str = "devices";
/// A Workload with this annotation has a second check, which the test answers.
pub const OTHER_CHECK: &str = "example.com/other-check";
/// The flavor that a Workload with this annotation is assigned.
pub const FLAVOR: &str = "example.com/flavor";
pub const WORKLOAD: &str = "kueue.x-k8s.io/workload";
pub const GATE: &str = "kueue.x-k8s.io/admission";

const PAUSE: Duration = Duration::from_millis(100);

pub fn workloads(api: &Api) -> Collection {
    api.collection(API, "workloads")
}

/// Whether the condition is true.
pub fn has(object: &Value, condition: &str) -> bool {
    items(&object["status"]["conditions"]).iter().any(|it| it["type"] == condition && it["status"] == "True")
}

/// Defines a kind that has a status, and any fields.
pub async fn define(api: &Api, api_version: &str, kind: &str, scope: &str) -> Result<()> {
    let (group, version) = api_version.split_once('/').unwrap_or_default();
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    let spec = json!({"group": group, "scope": scope, "versions": [version], "names": {"kind": kind, "plural": plural}});
    let definition =
        object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("{plural}.{group}"));
    api.create(definition.with(json!({"spec": spec}))).await?;
    api.until(kind, async || api.collection(api_version, &plural).list().await).await.map(drop)
}

/// Defines Kueue's kinds, and plays until the result is dropped.
pub async fn install(api: &Api) -> Result<JoinSet<()>> {
    for (kind, scope) in
        [("AdmissionCheck", "Cluster"), ("ResourceFlavor", "Cluster"), ("Workload", "Namespaced")]
    {
        define(api, API, kind, scope).await?;
    }
    let api = api.clone();
    let mut rounds = JoinSet::new();
    rounds.spawn(async move {
        loop {
            // A write that loses a race is made again in the next round.
            for workload in workloads(&api).list().await.unwrap_or_default() {
                step(&api.namespaced(text(&workload["metadata"]["namespace"])), &workload).await.ok();
            }
            tokio::time::sleep(PAUSE).await;
        }
    });
    Ok(rounds)
}

async fn step(api: &Api, workload: &Value) -> Result<()> {
    let now = format!("{:.0}", Timestamp::now());
    let set = async |conditions: &[&str], status: Value| {
        let condition = |it: &&str| json!({"type": it, "status": "True", "lastTransitionTime": now});
        let status = status.with(json!({"conditions": Vec::from_iter(conditions.iter().map(condition))}));
        let patch = json!({"metadata": {"resourceVersion": workload["metadata"]["resourceVersion"]}, "status": status});
        workloads(api).patch(&format!("{}/status", name_of(workload)), patch).await.map(drop)
    };
    let pending =
        |name: &str| json!({"name": name, "state": "Pending", "message": "", "lastTransitionTime": now});
    let checks = items(&workload["status"]["admissionChecks"]);
    let is_active = workload["spec"]["active"] != false;
    let has_quota = has(workload, "QuotaReserved");
    if checks.is_empty() {
        let other = workload["metadata"]["annotations"][OTHER_CHECK].as_str();
        set(&[], json!({"admissionChecks": Vec::from_iter(other.into_iter().chain([CHECK]).map(pending))}))
            .await
    } else if has_quota && has(workload, "Evicted") {
        if stop(api, workload).await? { set(&["Evicted"], json!({"admission": null})).await } else { Ok(()) }
    } else if has_quota && (!is_active || checks.iter().any(|check| check["state"] == "Retry")) {
        let reset = |check: &Value| {
            if check["state"] == "Pending" { check.clone() } else { pending(text(&check["name"])) }
        };
        let conditions = ["QuotaReserved", "Evicted", "Admitted"];
        let kept = &conditions[..2 + usize::from(has(workload, "Admitted"))];
        set(kept, json!({"admissionChecks": Vec::from_iter(checks.iter().map(reset))})).await
    } else if is_active && !has_quota {
        let flavors = json!({"cpu": workload["metadata"]["annotations"][FLAVOR].as_str().unwrap_or("any")});
        let assign = |set: &Value| json!({"name": set["name"], "count": count_of(set), "flavors": flavors});
        let assignments = Vec::from_iter(items(&workload["spec"]["podSets"]).iter().map(assign));
        set(&["QuotaReserved"], json!({"admission": {"podSetAssignments": assignments}})).await
    } else if has_quota && !has(workload, "Admitted") && checks.iter().all(|check| check["state"] == "Ready")
    {
        set(&["QuotaReserved", "Admitted"], json!({})).await?;
        start(api, workload).await
    } else {
        Ok(())
    }
}

/// A pod set that may shrink is admitted in part.
fn count_of(set: &Value) -> &Value {
    if set["minCount"].is_null() { &set["count"] } else { &set["minCount"] }
}

async fn start(api: &Api, workload: &Value) -> Result<()> {
    let link = json!({"annotations": {WORKLOAD: name_of(workload)}});
    for owner in items(&workload["metadata"]["ownerReferences"]) {
        let name = text(&owner["name"]);
        if owner["kind"] == "Job" {
            let count = count_of(&workload["spec"]["podSets"][0]);
            let spec = json!({"suspend": false, "parallelism": count, "template": {"metadata": link}});
            api.collection("batch/v1", "jobs").patch(name, json!({"spec": spec})).await?;
        } else {
            let pod = api.pods().get(name).await?;
            let others =
                Vec::from_iter(items(&pod["spec"]["schedulingGates"]).iter().filter(|it| it["name"] != GATE));
            api.pods().patch(name, json!({"metadata": link, "spec": {"schedulingGates": others}})).await?;
        }
    }
    Ok(())
}

/// Suspends its Job, and says whether that has no active pods. Plain pods that have not started are left alone.
async fn stop(api: &Api, workload: &Value) -> Result<bool> {
    let owner = &workload["metadata"]["ownerReferences"][0];
    if owner["kind"] != "Job" {
        return Ok(true);
    }
    let jobs = api.collection("batch/v1", "jobs");
    let job = jobs.patch(text(&owner["name"]), json!({"spec": {"suspend": true}})).await?;
    Ok(job["status"]["active"].as_u64().unwrap_or(0) == 0)
}
