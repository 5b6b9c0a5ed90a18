//! What a tenant's pinned pods can and cannot get, with the guard on and the stock controller at its defaults.

use std::sync::Arc;

use anyhow::{Result, ensure};
use claimant_e2e::{
    ControlPlane, Launch, OtherWebhook, Release, Sandbox, Setup, objects::*, process::free_port, run_in_turn,
    run_scenarios, scenarios,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::stage::*;

#[tokio::test]
async fn get_their_due_and_no_more() -> Result<()> {
    let plane = ControlPlane::start(Setup::all_features()).await?;
    plane.install_guard().await?;
    let _stock = plane.controller_manager(&[]).await?;
    let port = free_port()?;
    let launch = Launch::new(&plane)
        .await?
        .flags(["--leader-elect=false", "--backstop-interval=0s"])
        .guard(port, port);
    let claimant = launch.start().await?;
    run_in_turn(&plane.api, &plane, scenarios![healthy_pods_get_no_warning]).await?;
    let scenarios = scenarios![
        a_dedicated_node_is_kept_from_others,
        a_cordon_takes_nothing_and_gives_nothing,
        an_allocation_says_when_it_was_made,
        a_monitor_sees_every_partition,
    ];
    run_scenarios(&plane.api, &(), scenarios.into_iter().chain(crate::broken_devices::all()).collect())
        .await?;
    run_in_turn(&plane.api, &claimant, crate::broken_devices::counted()).await?;
    claimant.stop().await?;
    run_in_turn(&plane.api, &plane, scenarios![taints_can_be_ignored]).await
}

#[tokio::test]
async fn a_conflict_over_a_quota_is_tried_again() -> Result<()> {
    let plane = ControlPlane::start(Setup::of(Release::V1_34)).await?;
    let _claimant = Launch::solo(&plane).await?.flags(["--backstop-interval=0s"]).start().await?;
    let s = Sandbox::new(&plane.api, "quota").await?;
    let node = s.add_node("a", gpus(1)).await?;
    // Quota admission answers so when it loses a race for the quota's status, which no test can time.
    let details = json!({"name": "quota", "kind": "resourcequotas"});
    let conflict = json!({"allowed": false, "status": {"code": 409, "reason": "Conflict", "message": "try again", "details": details}});
    let once = Arc::new(Mutex::new(Some(conflict)));
    let answer = move |_| std::future::ready(once.lock().take().unwrap_or(json!({})));
    let quota =
        OtherWebhook::start(&s, "Validating", OtherWebhook::on("CREATE", "resourceclaims"), answer).await?;
    s.serve(pod("p").on(&node).template("gpu")).await?;
    quota.until_called(2).await
}

async fn healthy_pods_get_no_warning(s: &Sandbox, _: &ControlPlane) -> Result<()> {
    let node = s.add_node("a", gpus(11)).await?;
    // The first shows that both controllers are at work.
    s.create(pod("first").template("gpu")).await?;
    s.claims().until_all("the stock controller", |claims| !claims.is_empty()).await?;
    barrier(s).await?;
    for index in 0..10 {
        s.serve(pod(&format!("p{index}")).on(&node).template("gpu")).await?;
    }
    s.event("p9", "Allocated").await?;
    let events = s.events().list().await?;
    let warned: Vec<_> =
        events.iter().filter(|event| event["reason"] == "FailedResourceClaimCreation").collect();
    // On a starved machine the stock controller can fall a second behind now and then.
    ensure!(warned.len() <= 2, "{warned:?}");
    Ok(())
}

async fn taint(s: &Sandbox, node: &str, keys: &[&str]) -> Result<()> {
    let taints = Value::from_iter(keys.iter().map(|key| json!({"key": key, "effect": "NoSchedule"})));
    s.nodes().patch(node, json!({"spec": {"taints": taints}})).await?;
    barrier(s).await
}

async fn a_dedicated_node_is_kept_from_others(s: &Sandbox, _: &()) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    let exempt = ["claimant/serve", "node.kubernetes.io/disk-pressure"];
    taint(s, &node, &[exempt[0], exempt[1], "example.com/team"]).await?;
    // A tenant can write our mark too.
    let marked = json!({"metadata": {"annotations": {"claimant/binding": format!("{node}@1")}}});
    s.create(pod("intruder").on(&node).template("gpu").with(marked)).await?;
    s.waiting("intruder", "NodeTainted", &["example.com/team:NoSchedule", &node]).await?;
    ensure!(!claims_of(s, "intruder").await?.iter().any(is_allocated));

    let tolerating = json!({"spec": {"tolerations": [{"key": "example.com/team", "operator": "Exists"}]}});
    s.serve(pod("member").on(&node).template("gpu").with(tolerating)).await?;
    taint(s, &node, &exempt).await?;
    s.served("intruder").await.map(drop)
}

async fn a_cordon_takes_nothing_and_gives_nothing(s: &Sandbox, _: &()) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    let before = s.serve(pod("before").on(&node).template("gpu")).await?;
    s.nodes().patch(&node, json!({"spec": {"unschedulable": true}})).await?;
    stays_untouched(s, &before.claims[0]).await?;
    s.create(pod("after").on(&node).template("gpu")).await?;
    s.waiting("after", "NodeUnschedulable", &["cordoned"]).await?;
    s.served("before").await?;
    s.nodes().patch(&node, json!({"spec": {"unschedulable": false}})).await?;
    s.served("after").await.map(drop)
}

async fn taints_can_be_ignored(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let _claimant = Launch::solo(plane).await?.flags(["--ignore-node-taints"]).start().await?;
    let node = s.add_node("a", gpus(1)).await?;
    s.nodes().patch(&node, json!({"spec": {"unschedulable": true}})).await?;
    taint(s, &node, &["example.com/team"]).await?;
    s.serve(pod("p").on(&node).template("gpu")).await.map(drop)
}

/// Otherwise kube-scheduler adds the time with its next consumer, and the API server refuses the change.
async fn an_allocation_says_when_it_was_made(s: &Sandbox, _: &()) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    let served = s.serve(pod("p").on(&node).template("gpu")).await?;
    ensure!(served.claims[0]["status"]["allocation"]["allocationTimestamp"].is_string(), "{served:?}");
    Ok(())
}

async fn a_monitor_sees_every_partition(s: &Sandbox, _: &()) -> Result<()> {
    let label = json!({"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}});
    s.collection("v1", "namespaces").patch(&s.name, label).await?;
    let node = s.add_node("a", vec![]).await?;
    s.create(partitioned_gpu(&s.driver, &node, vec![])).await?;
    let all = json!({"name": "all", "exactly": {"deviceClassName": s.name, "allocationMode": "All", "adminAccess": true}});
    s.until("the label to be known", async || s.create(claim("monitor", [all.clone()])).await).await?;
    assert_eq!(s.serve(pod("monitor").on(&node).claim("monitor").template("gpu")).await?.devices().len(), 4);
    Ok(())
}
