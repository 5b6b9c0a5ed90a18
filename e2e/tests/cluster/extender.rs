//! The real kube-scheduler, with the config in `examples/`, placing pods through claimant.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use claimant_e2e::objects::{With, gpus, name_of, object, pod, slice};
use claimant_e2e::process::{Process, free_port};
use claimant_e2e::{
    Authority, ControlPlane, Launch, OverlapWatcher, Sandbox, Setup, items, repository, run_scenarios,
    scenarios, text,
};
use serde_json::{Value, json};

use crate::api::{control_plane, node_of, report, reserved_claim, slow_gpu};

/// The schedulers' names: one with `nodeCacheCapable`, and one without.
const BY_NAME: &str = "by-name";
const WHOLE_NODES: &str = "whole-nodes";

#[tokio::test]
async fn kube_scheduler_extender() -> Result<()> {
    let plane = control_plane(Setup::all_features()).await?;
    let overlaps = OverlapWatcher::start(&plane.api).await?;
    let port = free_port()?;
    let folder = plane.path("api");
    Authority::new()?.issue_into("claimant", &folder)?;
    let launch = Launch::solo(&plane).await?.flags([
        format!("--api-listen=127.0.0.1:{port}"),
        format!("--api-cert-dir={}", folder.display()),
        format!("--api-client-ca={}", folder.join("ca.crt").display()),
    ]);
    let claimant = launch.start().await?;
    let _schedulers =
        tokio::try_join!(scheduler(&plane, BY_NAME, port), scheduler(&plane, WHOLE_NODES, port))?;
    plane
        .api
        .create(object("scheduling.k8s.io/v1", "PriorityClass", "high").with(json!({"value": 100})))
        .await?;
    let scenarios = scenarios![
        fills_the_cluster_by_name,
        fills_the_cluster_with_whole_nodes,
        evicts_only_for_a_device_by_name,
        evicts_only_for_a_device_with_whole_nodes,
        a_pod_without_claims_passes_through,
        a_late_template_wakes_its_pod,
        a_slow_device_is_bound_on_the_retry,
        an_extended_resource_is_served,
    ];
    run_scenarios(&plane.api, &(), scenarios).await?;

    let s = &Sandbox::new(&plane.api, "restart").await?;
    let node = s.add_node("a", vec![]).await?;
    s.create(scheduled(s, BY_NAME, pod("p").template("gpu"))).await?;
    refused(s, "p", "NoMatchingDevices").await?;
    claimant.kill();
    s.create(slice(&s.driver, &node, gpus(1))).await?;
    let _successor = launch.start().await?;
    bound(s, "p").await?;
    overlaps.ensure_clean().await.map(drop)
}

async fn scheduler(plane: &ControlPlane, name: &str, port: u16) -> Result<Process> {
    let yaml = std::fs::read_to_string(repository("examples/scheduler/kube-scheduler.yaml"))?;
    let yaml = yaml.replace("claimant-api.claimant-system.svc", &format!("127.0.0.1:{port}"));
    let mut config: Value =
        serde_saphyr::from_str(&yaml.replace("/etc/claimant", &plane.path("api").to_string_lossy()))?;
    config["profiles"][0]["schedulerName"] = name.into();
    config["extenders"][0]["nodeCacheCapable"] = (name == BY_NAME).into();
    plane.scheduler(config).await
}

fn scheduled(s: &Sandbox, scheduler: &str, pod: impl Into<Value>) -> Value {
    pod.with(json!({"spec": {"schedulerName": scheduler, "nodeSelector": {"sandbox": s.name}}}))
}

async fn bound(s: &Sandbox, name: &str) -> Result<Value> {
    s.pods().until(name, "to be bound", |pod| !node_of(pod).is_empty()).await
}

async fn refused(s: &Sandbox, name: &str, words: &str) -> Result<Value> {
    let says_so = |c: &Value| {
        c["type"] == "PodScheduled" && c["status"] == "False" && text(&c["message"]).contains(words)
    };
    s.pods()
        .until(name, &format!("to be refused with {words}"), |pod| {
            items(&pod["status"]["conditions"]).iter().any(says_so)
        })
        .await
}

/// Eight pods for six devices. One that is left over gets a freed device, and the other a new one.
pub async fn fills_every_device_once(s: &Sandbox, scheduler: &str) -> Result<()> {
    for suffix in ["a", "b", "c"] {
        s.add_node(suffix, gpus(2)).await?;
    }
    let late = s.add_node("late", vec![]).await?;
    s.create_all((0..8).map(|n| scheduled(s, scheduler, pod(&format!("p{n}")).template("gpu")))).await?;
    let placed = async |count: usize| {
        let is_bound = |pod: &&Value| !node_of(pod).is_empty();
        let pods = s
            .pods()
            .until_all(&format!("{count} bound pods"), |pods| pods.iter().filter(is_bound).count() == count)
            .await?;
        let mut devices = BTreeSet::new();
        for pod in pods.iter().filter(is_bound) {
            devices.extend(s.served(name_of(pod)).await?.devices());
        }
        ensure!(devices.len() == count, "{count} pods have {devices:?}");
        pods.iter().find(is_bound).cloned().context("no pod is bound")
    };
    let first = placed(6).await?;
    if scheduler != "example" {
        for pod in s.pods().list().await?.iter().filter(|pod| node_of(pod).is_empty()) {
            refused(s, name_of(pod), "0/").await?;
        }
    }
    s.pods().delete(name_of(&first)).await?;
    placed(6).await?;
    s.create(slice(&s.driver, &late, gpus(1))).await?;
    placed(7).await.map(drop)
}

async fn fills_the_cluster_by_name(s: &Sandbox, (): &()) -> Result<()> {
    fills_every_device_once(s, BY_NAME).await
}

async fn fills_the_cluster_with_whole_nodes(s: &Sandbox, (): &()) -> Result<()> {
    fills_every_device_once(s, WHOLE_NODES).await
}

/// The node is short of CPU because of one pod, and short of a device because of another.
async fn evicts_only_for_a_device(s: &Sandbox, scheduler: &str) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    let hungry = |mut pod: Value| {
        pod["spec"]["containers"][0]["resources"]["requests"] = json!({"cpu": "40"});
        pod
    };
    let high = || json!({"spec": {"priorityClassName": "high"}});
    s.serve(pod("holder").on(&node).template("gpu").with(high())).await?;
    s.create(hungry(pod("filler").on(&node).into())).await?;
    s.create(hungry(scheduled(s, scheduler, pod("urgent").template("gpu")).with(high()))).await?;
    let urgent = refused(s, "urgent", "Insufficient cpu").await?;
    ensure!(urgent["status"]["nominatedNodeName"].is_null(), "{urgent}");
    ensure!(s.pods().get("filler").await?["metadata"]["deletionTimestamp"].is_null(), "evicted for nothing");

    s.pods().delete("holder").await?;
    s.pods().until("filler", "to be evicted", |pod| pod["metadata"]["deletionTimestamp"].is_string()).await?;
    s.pods().delete("filler").await?;
    bound(s, "urgent").await?;
    s.served("urgent").await.map(drop)
}

async fn evicts_only_for_a_device_by_name(s: &Sandbox, (): &()) -> Result<()> {
    evicts_only_for_a_device(s, BY_NAME).await
}

async fn evicts_only_for_a_device_with_whole_nodes(s: &Sandbox, (): &()) -> Result<()> {
    evicts_only_for_a_device(s, WHOLE_NODES).await
}

async fn a_pod_without_claims_passes_through(s: &Sandbox, (): &()) -> Result<()> {
    s.add_node("a", vec![]).await?;
    s.add_node("b", vec![]).await?;
    for scheduler in [BY_NAME, WHOLE_NODES] {
        s.create(scheduled(s, scheduler, pod(scheduler))).await?;
        ensure!(bound(s, scheduler).await?["metadata"]["annotations"].is_null(), "the pod was written to");
    }
    Ok(())
}

async fn a_late_template_wakes_its_pod(s: &Sandbox, (): &()) -> Result<()> {
    s.add_node("a", gpus(1)).await?;
    s.create(scheduled(s, BY_NAME, pod("p").template("late"))).await?;
    refused(s, "p", "ResourceClaimTemplate late does not exist").await?;
    s.create(claimant_e2e::objects::template("late", [s.request(1)])).await?;
    bound(s, "p").await.map(drop)
}

async fn a_slow_device_is_bound_on_the_retry(s: &Sandbox, (): &()) -> Result<()> {
    s.add_node("a", slow_gpu()).await?;
    s.create(scheduled(s, BY_NAME, pod("p").template("gpu"))).await?;
    refused(s, "p", "DevicesNotReady").await?;
    report(s, &reserved_claim(s).await?, "Attached").await?;
    bound(s, "p").await?;
    s.served("p").await.map(drop)
}

async fn an_extended_resource_is_served(s: &Sandbox, (): &()) -> Result<()> {
    s.add_node("a", vec![]).await?;
    let node = s.add_node("b", gpus(1)).await?;
    let resource = format!("{}/gpu", s.driver);
    s.dra("deviceclasses").patch(&s.name, json!({"spec": {"extendedResourceName": resource}})).await?;
    let container = json!({"name": "main", "image": "busybox", "resources": {"limits": {resource: 1}}});
    s.create(scheduled(s, BY_NAME, pod("p").with(json!({"spec": {"containers": [container]}})))).await?;
    let pod = bound(s, "p").await?;
    assert_eq!(node_of(&pod), node);
    assert_eq!(
        pod["status"]["extendedResourceClaimStatus"]["resourceClaimName"],
        name_of(&reserved_claim(s).await?)
    );
    Ok(())
}
