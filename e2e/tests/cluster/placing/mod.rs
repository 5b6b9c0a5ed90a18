//! Gated and deferred pods, and Bindings that are checked, beside kube-scheduler with and without its DRA plugin.

mod checking;
mod deferring;
mod gates;
mod handing_over;
mod kills;
mod quotas;
mod segments;
mod volumes;

use anyhow::Result;
use claimant_e2e::objects::{With, gpus, pod, slice};
use claimant_e2e::process::Process;
use claimant_e2e::{
    ControlPlane, Launch, OverlapWatcher, Sandbox, Setup, items, run_in_turn, run_scenarios, text,
};
use serde_json::{Value, json};

use crate::stage::is_allocated;

pub use gates::job;

pub const STOCK: &str = "default-scheduler";
pub const BLIND: &str = "blind";
/// No scheduler has this name, so the test binds its pods, or nobody does.
pub const ABSENT: &str = "absent";

/// kube-scheduler with a profile of each kind, and the controllers for claims and Jobs.
pub async fn stock_components(plane: &ControlPlane) -> Result<[Process; 2]> {
    let without_dra = json!({"multiPoint": {"disabled": [{"name": "DynamicResources"}]}});
    let profiles = json!([{"schedulerName": STOCK}, {"schedulerName": BLIND, "plugins": without_dra}]);
    let controllers = "--controllers=resourceclaim-controller,garbage-collector-controller,job-controller,resourcequota-controller,persistentvolume-binder-controller,ephemeral-volume-controller";
    Ok([
        plane.scheduler(json!({"profiles": profiles})).await?,
        plane.controller_manager(&[controllers]).await?,
    ])
}

#[tokio::test]
async fn under_any_scheduler() -> Result<()> {
    let plane = ControlPlane::start(Setup::all_features()).await?;
    let _stock = stock_components(&plane).await?;
    let overlaps = OverlapWatcher::start(&plane.api).await?;
    let launch = Launch::placing(&plane).await?;
    let claimant =
        launch.clone().flags(["--placement-timeout=15s", "--group-repair-timeout=5s"]).start().await?;
    let all = [
        gates::under_both_schedulers(),
        gates::others(),
        handing_over::scenarios(),
        quotas::scenarios(),
        segments::scenarios(),
        volumes::scenarios(),
        checking::scenarios(),
        deferring::scenarios(),
    ];
    let stock = run_scenarios(&plane.api, &STOCK, all.into_iter().flatten().collect());
    let blind = run_scenarios(&plane.api, &BLIND, gates::under_both_schedulers());
    let (stock, blind) = tokio::join!(stock, blind);
    stock.and(blind)?;
    overlaps.ensure_clean().await?;
    claimant.stop().await?;
    run_in_turn(&plane.api, &launch, kills::scenarios()).await?;
    overlaps.ensure_safe().await
}

/// A pod for `scheduler` that asks for one GPU, and keeps to the sandbox's nodes.
pub fn gpu_pod(s: &Sandbox, name: &str, scheduler: &str) -> Value {
    pod(name)
        .template("gpu")
        .with(json!({"spec": {"schedulerName": scheduler, "nodeSelector": {"sandbox": s.name}}}))
}

pub fn in_one_rack(size: usize) -> Value {
    json!({"metadata": {
        "labels": {"claimant/group": "job"},
        "annotations": {"claimant/group-size": size.to_string(), "claimant/required-topology": "rack"},
    }})
}

/// The node is named after its rack.
pub async fn add_to_rack(s: &Sandbox, rack: &str, index: usize, devices: usize) -> Result<String> {
    let node = s.add_node(&format!("{rack}{index}"), Vec::new()).await?;
    s.nodes().patch(&node, json!({"metadata": {"labels": {"rack": rack}}})).await?;
    s.create(slice(&s.driver, &node, gpus(devices))).await?;
    Ok(node)
}

pub fn node_of(pod: &Value) -> &str {
    text(&pod["spec"]["nodeName"])
}

pub fn rack_of(pod: &Value) -> &str {
    let suffix = node_of(pod).rsplit('-').next().unwrap_or_default();
    suffix.trim_end_matches(|c: char| c.is_ascii_digit())
}

/// Waits until the pod is on a node, with its devices there.
pub async fn running(s: &Sandbox, name: &str) -> Result<Value> {
    s.pods().until(name, "to be bound", |pod| !node_of(pod).is_empty()).await?;
    Ok(s.served(name).await?.pod)
}

pub async fn allocated(s: &Sandbox) -> Result<usize> {
    Ok(s.claims().list().await?.iter().filter(|claim| is_allocated(claim)).count())
}

/// The one term of the pod's required node affinity, or null.
pub fn narrowing(pod: &Value) -> &Value {
    let required = &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    items(&required["nodeSelectorTerms"]).first().unwrap_or(&Value::Null)
}

pub fn placed(pod: &Value) -> &str {
    text(&pod["metadata"]["annotations"]["claimant/placed"])
}

pub async fn bind(s: &Sandbox, pod: &str, node: &str, query: &str) -> Result<()> {
    let binding =
        json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": pod}, "target": {"name": node}});
    s.pods().post(&format!("{pod}/binding{query}"), binding).await.map(drop)
}

pub fn cpu(amount: &str) -> Value {
    json!({"spec": {"resources": {"requests": {"cpu": amount}}}})
}
