//! Pods that ask for an extended resource, under kube-scheduler: with a device plugin behind it, and with DRA.

use anyhow::Result;
use claimant_e2e::objects::{With, gpus, name_of, object, pod};
use claimant_e2e::{
    ControlPlane, Launch, OptIn, OtherWebhook, OverlapWatcher, SYSTEM_NAMESPACE, Sandbox, Setup, repository,
    run_in_turn, scenarios,
};
use serde_json::{Value, json};

use crate::placing::{node_of, placed, stock_components};

const GPU: &str = "nvidia.com/gpu";

#[tokio::test]
async fn whatever_is_behind_the_resource() -> Result<()> {
    let plane = ControlPlane::start(Setup::all_features()).await?;
    let _stock = stock_components(&plane).await?;
    let overlaps = OverlapWatcher::start(&plane.api).await?;
    plane
        .api
        .create(object("scheduling.k8s.io/v1", "PriorityClass", "urgent").with(json!({"value": 100})))
        .await?;
    plane.api.create_from(&repository("manifests/components/preemption/rbac.yaml")).await?;
    let flags = ["--preemption", "--save-up-after=1s", "--usage-metric"];
    let launch = Launch::placing(&plane).await?.flags(flags);
    let all = scenarios![
        a_plugins_gpus_are_packed_and_preempted,
        a_plugins_gpus_are_saved_up,
        backed_gpus_are_packed_and_preempted,
        backed_gpus_are_kept_until_the_pod_is_bound
    ];
    run_in_turn(&plane.api, &launch, all).await?;
    overlaps.ensure_safe().await
}

fn asking(s: &Sandbox, name: &str, count: usize) -> Value {
    let container =
        json!({"name": "main", "image": "busybox", "resources": {"limits": {GPU: count.to_string()}}});
    pod(name).with(json!({"spec": {"containers": [container], "nodeSelector": {"sandbox": s.name}}}))
}

async fn add_plugin_node(s: &Sandbox, suffix: &str) -> Result<String> {
    let node = s.add_node(suffix, Vec::new()).await?;
    s.nodes().patch_status(&node, json!({"capacity": {GPU: "4"}, "allocatable": {GPU: "4"}})).await?;
    Ok(node)
}

/// Only this scenario's class backs the resource. Of several, kube-scheduler 1.34 may take any.
async fn back_by_class(s: &Sandbox) -> Result<()> {
    let classes = s.dra("deviceclasses");
    for class in classes.list().await? {
        let resource = (name_of(&class) == s.name).then_some(GPU);
        classes.patch(name_of(&class), json!({"spec": {"extendedResourceName": resource}})).await?;
    }
    Ok(())
}

async fn bound_to(s: &Sandbox, name: &str) -> Result<String> {
    Ok(node_of(&s.pods().until(name, "to be bound", |pod| !node_of(pod).is_empty()).await?).to_owned())
}

async fn until_no_plan(s: &Sandbox) -> Result<()> {
    s.namespaced(SYSTEM_NAMESPACE).claims().until_all("the plans to end", <[Value]>::is_empty).await.map(drop)
}

/// On two nodes of four GPUs: three small pods share one, and a group that needs both evicts them. claimant is restarted
/// while the victims leave.
async fn pack_and_preempt(s: &Sandbox, launch: &Launch, class: &str) -> Result<()> {
    let claimant = launch.start().await?;
    s.opt_in(OptIn::Place).await?;
    let small = ["small0", "small1", "small2"];
    s.create_all(small.map(|name| asking(s, name, 1))).await?;
    let node = bound_to(s, small[0]).await?;
    for name in small {
        assert_eq!(bound_to(s, name).await?, node);
    }
    claimant
        .until_metric("claimant_class_devices", &[("class", class), ("state", "allocated")], |n| n == 3.0)
        .await?;
    claimant
        .until_metric("claimant_device_seconds_total", &[("class", class)], |seconds| seconds > 0.0)
        .await?;

    let group = json!({"labels": {"claimant/group": "job"}, "annotations": {"claimant/group-size": "2"}});
    let member =
        |name| asking(s, name, 4).with(json!({"metadata": group, "spec": {"priorityClassName": "urgent"}}));
    s.create_all(["member0", "member1"].map(member)).await?;
    let is_evicted = |pod: &&Value| pod["metadata"]["deletionTimestamp"].is_string();
    s.pods()
        .until_all("three evictions", |pods| pods.iter().filter(is_evicted).map(name_of).eq(small))
        .await?;
    s.waiting("member0", "WaitingForVictims", &[]).await?;
    claimant
        .until_metric("claimant_class_devices", &[("class", class), ("state", "saved")], |n| n == 5.0)
        .await?;
    drop(claimant);

    let _claimant = launch.start().await?;
    s.create(asking(s, "late", 1)).await?;
    s.pods()
        .until("late", "to be told why it waits", |pod| pod["status"].to_string().contains("No node fits"))
        .await?;
    for name in small {
        s.pods().delete(name).await?;
    }
    assert_ne!(bound_to(s, "member0").await?, bound_to(s, "member1").await?);
    until_no_plan(s).await?;
    assert_eq!(node_of(&s.pods().get("late").await?), "");
    s.finish("member1").await?;
    assert_eq!(bound_to(s, "late").await?, bound_to(s, "member1").await?);
    s.clear().await
}

async fn a_plugins_gpus_are_packed_and_preempted(s: &Sandbox, launch: &Launch) -> Result<()> {
    add_plugin_node(s, "a").await?;
    add_plugin_node(s, "b").await?;
    pack_and_preempt(s, launch, GPU).await
}

async fn a_plugins_gpus_are_saved_up(s: &Sandbox, launch: &Launch) -> Result<()> {
    add_plugin_node(s, "a").await?;
    let _claimant = launch.start().await?;
    s.opt_in(OptIn::Place).await?;
    s.create(asking(s, "holder", 2)).await?;
    bound_to(s, "holder").await?;
    s.create(asking(s, "large", 4)).await?;
    s.waiting("large", "SavingUp", &[]).await?;
    s.create(asking(s, "small", 1)).await?;
    s.waiting("small", "InsufficientResources", &[GPU]).await?;
    s.pods().delete("large").await?;
    bound_to(s, "small").await?;

    s.create(asking(s, "next", 4)).await?;
    s.waiting("next", "SavingUp", &[]).await?;
    s.finish("holder").await?;
    s.finish("small").await?;
    bound_to(s, "next").await?;
    until_no_plan(s).await
}

async fn backed_gpus_are_packed_and_preempted(s: &Sandbox, launch: &Launch) -> Result<()> {
    back_by_class(s).await?;
    s.add_node("a", gpus(4)).await?;
    s.add_node("b", gpus(4)).await?;
    pack_and_preempt(s, launch, &s.name).await
}

/// A webhook keeps kube-scheduler from making its claim, so the pod stays placed for as long as the test needs.
async fn backed_gpus_are_kept_until_the_pod_is_bound(s: &Sandbox, launch: &Launch) -> Result<()> {
    back_by_class(s).await?;
    let node = s.add_node("a", gpus(4)).await?;
    let claimant = launch.start().await?;
    s.opt_in(OptIn::Place).await?;
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": s.name}});
    let entry = OtherWebhook::on("CREATE", "resourceclaims").with(json!({"namespaceSelector": here}));
    let answer = async |request: Value| json!({"allowed": request["userInfo"]["username"].to_string().contains("claimant")});
    let refusing = OtherWebhook::start(s, "Validating", entry, answer).await?;
    s.create(asking(s, "first", 4)).await?;
    s.pods().until("first", "to be placed", |pod| placed(pod).starts_with(&node)).await?;
    drop(claimant);

    let _claimant = launch.start().await?;
    s.create(pod("pinned").on(&node).template("gpu")).await?;
    s.create(asking(s, "second", 1)).await?;
    s.waiting("pinned", "DevicesInUse", &[]).await?;
    s.waiting("second", "DevicesInUse", &[]).await?;
    refusing.remove().await?;
    assert_eq!(bound_to(s, "first").await?, node);
    s.finish("first").await?;
    s.served("pinned").await?;
    bound_to(s, "second").await.map(drop)
}
