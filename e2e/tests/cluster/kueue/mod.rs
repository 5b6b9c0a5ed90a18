//! claimant as an AdmissionCheck, with the real Job controller and a stand-in for Kueue.

mod admitting;
mod making_room;
mod player;
mod restarts;

use anyhow::Result;
use claimant_e2e::objects::{With, name_of, object};
use claimant_e2e::{Sandbox, items, repository, run_in_turn, run_scenarios, text};
use serde_json::{Value, json};

use crate::group_life::Cluster;
use crate::placing::{STOCK, job};
use player::{API, CHECK, has, workloads};

/// Kueue comes after claimant has started.
#[tokio::test]
async fn only_what_fits_is_admitted() -> Result<()> {
    let cluster = Cluster::start(&["--kueue", "--preemption"]).await?;
    let api = &cluster.plane.api;
    api.create_from(&repository("manifests/components/kueue/rbac.yaml")).await?;
    let claimant = cluster.launch.start().await?;
    let _kueue = player::install(api).await?;
    api.create(object(API, "ResourceFlavor", "any")).await?;
    for (name, controller) in [("other", "example.com/other"), (CHECK, "claimant/fit")] {
        api.create(object(API, "AdmissionCheck", name).with(json!({"spec": {"controllerName": controller}})))
            .await?;
    }
    let checks = api.collection(API, "admissionchecks");
    checks.until(CHECK, "to be active", |check| has(check, "Active")).await?;
    let together = [admitting::scenarios(), making_room::scenarios()];
    run_scenarios(api, &cluster, together.into_iter().flatten().collect()).await?;
    assert!(!has(&checks.get("other").await?, "Active"));
    cluster.overlaps.ensure_clean().await?;
    claimant.stop().await?;
    run_in_turn(api, &cluster, restarts::scenarios()).await?;
    cluster.overlaps.ensure_safe().await
}

/// A Job of so many pods with one GPU each, in one rack.
fn gang(s: &Sandbox, name: &str, size: usize) -> Value {
    job(s, name, size, STOCK).with(json!({"spec": {"backoffLimit": 0}}))
}

fn reference(api_version: &str, kind: &str, owner: &Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "name": name_of(owner), "uid": owner["metadata"]["uid"]})
}

/// Creates the Job suspended, and returns the Workload that Kueue would make for it.
async fn workload_for(s: &Sandbox, job: Value, priority: i32) -> Result<Value> {
    let set =
        json!({"name": "main", "count": job["spec"]["parallelism"], "template": job["spec"]["template"]});
    let job = s.create(job.with(json!({"spec": {"suspend": true}}))).await?;
    Ok(object(API, "Workload", name_of(&job)).with(json!({
        "metadata": {"ownerReferences": [reference("batch/v1", "Job", &job)]},
        "spec": {"active": true, "priority": priority, "podSets": [set]},
    })))
}

async fn submit(s: &Sandbox, job: Value, priority: i32) -> Result<()> {
    s.create(workload_for(s, job, priority).await?).await.map(drop)
}

/// Deletes the Workload and its Job.
async fn remove(s: &Sandbox, name: &str) -> Result<()> {
    workloads(s).delete(name).await?;
    s.collection("batch/v1", "jobs").delete_with(name, json!({"propagationPolicy": "Background"})).await
}

/// claimant's state and message, as in `Ready Reserved: …`.
fn answer(workload: &Value) -> String {
    let entry = items(&workload["status"]["admissionChecks"]).iter().find(|check| check["name"] == CHECK);
    entry.map(|it| format!("{} {}", text(&it["state"]), text(&it["message"]))).unwrap_or_default()
}

fn is_active(workload: &Value) -> bool {
    workload["spec"]["active"] == true
}

async fn until_told(s: &Sandbox, name: &str, words: &str) -> Result<Value> {
    workloads(s).until(name, &format!("to be told {words:?}"), |it| answer(it).contains(words)).await
}

async fn until_deactivated(s: &Sandbox, name: &str) -> Result<Value> {
    workloads(s).until(name, "to give its quota back", |it| !is_active(it) && !has(it, "QuotaReserved")).await
}

/// Waits until as many devices are allocated to placeholders for the sandbox, and without any, until those are gone.
async fn until_saved(s: &Sandbox, devices: usize) -> Result<()> {
    let is_own = |claim: &&Value| {
        text(&claim["metadata"]["annotations"]["claimant/saved-for-pod"]).starts_with(&format!("{}/", s.name))
    };
    let count = |claim: &Value| items(&claim["status"]["allocation"]["devices"]["results"]).len();
    let are_saved = |claims: &[Value]| {
        let own: Vec<_> = claims.iter().filter(is_own).map(count).collect();
        own.iter().sum::<usize>() == devices && (devices > 0 || own.is_empty())
    };
    let claims = s.namespaced(claimant_e2e::SYSTEM_NAMESPACE).claims();
    claims.until_all(&format!("{devices} saved devices"), are_saved).await.map(drop)
}
