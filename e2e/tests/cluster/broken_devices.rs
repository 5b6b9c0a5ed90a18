//! Devices that are tainted, or leave their slice, while they are allocated. They run with the guard on.

use anyhow::{Result, ensure};
use claimant_e2e::{Claimant, Sandbox, Scenario, objects::*, scenarios, text};
use serde_json::{Value, json};

use crate::stage::*;

pub fn all() -> Vec<Scenario<()>> {
    scenarios![
        a_claim_on_an_evicting_device_heals,
        a_lost_card_blocks_only_its_own_partitions,
        a_republished_pool_loses_nothing
    ]
}

/// These read a metric of the whole cluster.
pub fn counted() -> Vec<Scenario<Claimant>> {
    scenarios![holders_are_told]
}

async fn publish(s: &Sandbox, node: &str, devices: &[Value]) -> Result<()> {
    s.slices().patch(&format!("{node}-{}", s.driver), json!({"spec": {"devices": devices}})).await?;
    barrier(s).await
}

fn tainted(device: &Value, effect: &str) -> Value {
    device.clone().with(json!({"taints": [{"key": "example.com/xid", "effect": effect}]}))
}

async fn holders_are_told(s: &Sandbox, claimant: &Claimant) -> Result<()> {
    let count = async |problem| claimant.metric("claimant_broken_devices", &[("problem", problem)]).await;
    let before = [count("tainted").await?, count("gone").await?];
    let devices = gpus(2);
    let node = s.add_node("a", devices.clone()).await?;
    let first = s.serve(pod("first").on(&node).template("gpu")).await?;
    s.serve(pod("second").on(&node).template("gpu")).await?;
    publish(s, &node, &[tainted(&devices[0], "NoSchedule")]).await?;

    ensure!(text(&s.event("first", "DeviceTainted").await?["message"]).contains("example.com/xid"));
    s.event(first.claim_name(), "DeviceTainted").await?;
    ensure!(text(&s.event("second", "DeviceGone").await?["message"]).contains("gpu-1"));
    assert_eq!([count("tainted").await?, count("gone").await?], before.map(|count| count + 1.0));
    s.served("first").await?;
    s.served("second").await.map(drop)
}

async fn a_claim_on_an_evicting_device_heals(s: &Sandbox, _: &()) -> Result<()> {
    let devices = gpus(2);
    let node = s.add_node("a", devices.clone()).await?;
    s.create(claim("shared", [s.request(1)])).await?;
    s.serve(pod("old").on(&node).claim("shared")).await?;
    publish(s, &node, &[tainted(&devices[0], "NoExecute"), devices[1].clone()]).await?;
    s.create(pod("new").on(&node).claim("shared")).await?;
    s.waiting("new", "ClaimUnusable", &["gpu-0", "NoExecute"]).await?;

    let scheduled = s.create(pod("scheduled").claim("shared")).await?;
    let both = [consumer(&s.pods().get("old").await?), consumer(&scheduled)];
    let joined = s.claims().patch_status("shared", json!({"reservedFor": both})).await;
    ensure!(joined.is_err_and(|error| format!("{error:#}").contains("takes no new consumer")));

    s.pods().delete("old").await?;
    assert_eq!(s.served("new").await?.devices(), [format!("{node}/gpu-1")]);
    Ok(())
}

async fn a_lost_card_blocks_only_its_own_partitions(s: &Sandbox, _: &()) -> Result<()> {
    let memory = |amount: &str| json!({"memory": {"value": amount}});
    let half = |name: &str| json!({"name": name, "consumesCounters": [{"counterSet": &name[..1], "counters": memory("40Gi")}]});
    let halves = ["a0", "a1", "b0"].map(half);
    let cards = ["a", "b"].map(|name| json!({"name": name, "counters": memory("80Gi")}));
    let node = s.add_node("a", vec![]).await?;
    s.create(slice(&s.driver, &node, halves[..2].to_vec()).with(json!({"spec": {"sharedCounters": cards}})))
        .await?;
    assert_eq!(s.serve(pod("holder").on(&node).template("gpu")).await?.devices(), [format!("{node}/a0")]);
    publish(s, &node, &halves[1..]).await?;
    assert_eq!(s.serve(pod("next").on(&node).template("gpu")).await?.devices(), [format!("{node}/b0")]);
    s.create(pod("last").on(&node).template("gpu")).await?;
    s.waiting("last", "PoolUnavailable", &["a0"]).await.map(drop)
}

async fn a_republished_pool_loses_nothing(s: &Sandbox, _: &()) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    s.create(claim("shared", [s.request(1)])).await?;
    s.serve(pod("first").on(&node).claim("shared")).await?;
    let name = format!("{node}-{}", s.driver);
    let incomplete = json!({"spec": {"devices": [], "pool": {"generation": 2, "resourceSliceCount": 2}}});
    s.slices().patch(&name, incomplete).await?;
    barrier(s).await?;
    s.serve(pod("second").on(&node).claim("shared")).await?;
    s.slices().delete(&name).await?;
    barrier(s).await?;
    s.serve(pod("third").on(&node).claim("shared")).await.map(drop)
}
