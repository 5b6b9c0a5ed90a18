//! Pods that must wait their turn.

use std::time::Duration;

use anyhow::Result;
use claimant_e2e::objects::*;
use claimant_e2e::{Release, Sandbox, Scenario, condition, scenarios, text};
use serde_json::{Value, json};

use super::Job;
use crate::stage::*;

pub fn all() -> Vec<Scenario<Job>> {
    scenarios![
        a_freed_device_is_handed_over,
        a_holder_elsewhere_is_only_counted,
        priority_then_age_decides,
        a_pod_gets_all_its_claims_or_none,
        rivals_do_not_get_one_device_each,
        a_new_generation_of_the_pool_helps,
        a_node_label_helps,
    ]
}

/// These count writes, so they run apart: another scenario's cluster-wide device would alter their messages.
pub fn quiet() -> Vec<Scenario<Job>> {
    scenarios![
        an_unchanged_state_writes_nothing,
        a_handover_leaves_a_crowd_alone,
        a_copied_wake_annotation_causes_no_writes,
    ]
}

pub fn crowd() -> Vec<Scenario<Job>> {
    scenarios![one_consumer_too_many_waits]
}

pub fn smoke() -> Vec<Scenario<Job>> {
    scenarios![a_freed_device_is_handed_over]
}

async fn a_freed_device_is_handed_over(s: &Sandbox, _: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    let first = s.serve(pod("first").on(&node).template("gpu")).await?;
    s.create(pod("second").on(&node).template("gpu")).await?;
    s.waiting("second", "DevicesInUse", &[first.claim_name()]).await?;
    assert_eq!(s.event("second", "DevicesInUse").await?["type"], "Warning");
    let wake = |pod: &Value| pod["metadata"]["annotations"]["claimant/wake"].clone();
    let asleep = wake(&s.pods().get("second").await?);

    s.finish("first").await?;
    let second = s.served("second").await?;
    assert_eq!(second.devices(), first.devices());
    assert_ne!(wake(&second.pod), asleep, "only a changed annotation wakes the kubelet");
    Ok(())
}

async fn a_holder_elsewhere_is_only_counted(s: &Sandbox, _: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    let other = Sandbox::new(s, &format!("{}-hidden", s.name)).await?;
    other.create(claim("secret", [s.request(1)])).await?;
    other.serve(pod("secret").on(&node).claim("secret")).await?;

    s.create(pod("p").on(&node).template("gpu")).await?;
    let message = s.waiting("p", "DevicesInUse", &["1 claim"]).await?;
    assert!(!message.contains("secret") && !message.contains("hidden"), "{message}");
    other.pods().delete("secret").await?;
    s.served("p").await.map(drop)
}

async fn an_unchanged_state_writes_nothing(s: &Sandbox, job: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    let holder = s.serve(pod("quiet-holder").on(&node).template("gpu")).await?;
    s.create(pod("quiet").on(&node).template("gpu")).await?;
    s.waiting("quiet", "DevicesInUse", &[holder.claim_name()]).await?;
    s.event("quiet", "DevicesInUse").await?;
    barrier(s).await?;
    let before = job.writes(s, "quiet")?;

    // Each of these makes claimant look again, and none changes the answer.
    let touch = json!({"metadata": {"labels": {"touched": "yes"}}});
    s.pods().patch("quiet", touch.clone()).await?;
    s.pods().patch("quiet-holder", touch.clone()).await?;
    s.claims().patch(holder.claim_name(), touch.clone()).await?;
    s.nodes().patch(&node, touch).await?;
    s.slices().patch(&format!("{node}-{}", s.driver), json!({"spec": {"pool": {"generation": 2}}})).await?;
    barrier(s).await?;
    assert_eq!(job.writes(s, "quiet")?, before);
    assert_eq!(s.events().list().await?.iter().filter(|event| event["reason"] == "DevicesInUse").count(), 1);
    Ok(())
}

async fn a_handover_leaves_a_crowd_alone(s: &Sandbox, job: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    let holder = s.serve(pod("holder").on(&node).template("gpu")).await?;
    for name in ["early-0", "early-1", "early-2", "early-3"] {
        s.create(pod(name).on(&node).template("gpu")).await?;
        s.waiting(name, "DevicesInUse", &[holder.claim_name()]).await?;
    }
    s.create(pod("late").on(&node).template("gpu")).await?;
    s.waiting("late", "DevicesInUse", &["Held by 1 claim (see `claimant explain`)"]).await?;
    barrier(s).await?;
    let before = job.writes(s, "late")?;

    s.finish("holder").await?;
    s.served("early-0").await?;
    // These named the old holder, so they must change. The late one's count is still true.
    for name in ["early-1", "early-2", "early-3"] {
        let is_current = |pod: &Value| !text(&condition(pod)["message"]).contains(holder.claim_name());
        s.pods().until(name, "to stop naming the old holder", is_current).await?;
    }
    barrier(s).await?;
    assert_eq!(job.writes(s, "late")?, before);
    Ok(())
}

/// As in a manifest made from `kubectl get -o yaml`. Applying cannot remove what another manager wrote.
async fn a_copied_wake_annotation_causes_no_writes(s: &Sandbox, job: &Job) -> Result<()> {
    let node = s.add_node("a", vec![]).await?;
    s.create(template("other", [s.request(1)])).await?;
    let copied = json!({"metadata": {"annotations": {"claimant/wake": "copied"}}});
    s.create(pod("copy").on(&node).template("gpu").template("other").with(copied)).await?;
    s.waiting("copy", "NoMatchingDevices", &[]).await?;
    barrier(s).await?;
    let before = job.writes(s, "copy")?;
    barrier(s).await?;
    assert_eq!(job.writes(s, "copy")?, before);

    s.create(slice(&s.driver, &node, gpus(2))).await?;
    assert_ne!(s.served("copy").await?.pod["metadata"]["annotations"]["claimant/wake"], "copied");
    Ok(())
}

async fn priority_then_age_decides(s: &Sandbox, _: &Job) -> Result<()> {
    s.create(object("scheduling.k8s.io/v1", "PriorityClass", &s.name).with(json!({"value": 100}))).await?;
    let node = s.add_node("a", gpus(1)).await?;
    s.serve(pod("holder").on(&node).template("gpu")).await?;
    // The names sort against the right order.
    for (name, class) in [("y-old", ""), ("x-young", ""), ("z-urgent", &s.name)] {
        let pod = pod(name).on(&node).template("gpu").with(json!({"spec": {"priorityClassName": class}}));
        s.until("the priority class to be known", async || s.create(pod.clone()).await).await?;
        s.waiting(name, "DevicesInUse", &[]).await?;
        // Creation times are whole seconds.
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    for (leaving, next) in [("holder", "z-urgent"), ("z-urgent", "y-old"), ("y-old", "x-young")] {
        s.finish(leaving).await?;
        s.served(next).await?;
    }
    Ok(())
}

async fn a_pod_gets_all_its_claims_or_none(s: &Sandbox, _: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    s.create(claim("named", [s.request(1)])).await?;
    s.create(pod("greedy").on(&node).claim("named").template("gpu")).await?;
    s.waiting("greedy", "RequestsConflict", &["named"]).await?;
    assert!(s.claims().list().await?.iter().all(is_released));
    s.serve(pod("modest").on(&node).template("gpu")).await.map(drop)
}

async fn rivals_do_not_get_one_device_each(s: &Sandbox, _: &Job) -> Result<()> {
    let node = s.add_node("a", vec![]).await?;
    s.create_all([
        template("zero", [s.request_where("index == 0")]),
        template("one", [s.request_where("index == 1")]),
    ])
    .await?;
    let rival = |name, first, second| pod(name).on(&node).template(first).template(second);
    s.create_all([rival("left", "zero", "one"), rival("right", "one", "zero")]).await?;
    for name in ["left", "right"] {
        s.waiting(name, "NoMatchingDevices", &[]).await?;
    }

    s.create(slice(&s.driver, &node, gpus(2))).await?;
    let is_served = |pod: &Value| condition(pod)["status"] == "True";
    let pods = s.pods().until_all("a winner", |pods| pods.iter().any(is_served)).await?;
    let (winner, loser) = if is_served(&pods[0]) { ("left", "right") } else { ("right", "left") };
    s.served(winner).await?;
    s.waiting(loser, "DevicesInUse", &[]).await?;
    assert!(!claims_of(s, loser).await?.iter().any(is_allocated));
    s.finish(winner).await?;
    s.served(loser).await.map(drop)
}

async fn a_new_generation_of_the_pool_helps(s: &Sandbox, _: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    let half = |name: &str, devices: &[Value]| {
        let newer = json!({"pool": {"generation": 2, "resourceSliceCount": 2}});
        slice(&s.driver, &node, devices.to_vec())
            .with(json!({"metadata": {"name": format!("{node}-{name}")}, "spec": newer}))
    };
    s.create(template("two", [s.request(2)])).await?;
    s.create(pod("p").on(&node).template("two")).await?;
    s.waiting("p", "NoMatchingDevices", &["2 devices"]).await?;
    s.create(half("first", &gpus(3)[1..2])).await?;
    s.waiting("p", "PoolUnavailable", &[&node]).await?;
    s.create(half("second", &gpus(3)[2..])).await?;
    assert_eq!(s.served("p").await?.devices(), [format!("{node}/gpu-1"), format!("{node}/gpu-2")]);
    Ok(())
}

async fn a_node_label_helps(s: &Sandbox, _: &Job) -> Result<()> {
    let node = s.add_node("a", vec![]).await?;
    let in_rack = json!({"key": "rack", "operator": "In", "values": [s.name]});
    let selector = json!({"nodeSelectorTerms": [{"matchExpressions": [in_rack]}]});
    s.create(
        slice(&s.driver, "rack", gpus(1)).with(json!({"spec": {"nodeName": null, "nodeSelector": selector}})),
    )
    .await?;
    s.create(pod("p").on(&node).template("gpu")).await?;
    s.waiting("p", "NoMatchingDevices", &[]).await?;
    s.nodes().patch(&node, json!({"metadata": {"labels": {"rack": s.name}}})).await?;
    assert_eq!(s.served("p").await?.claims[0]["status"]["allocation"]["nodeSelector"], selector);
    Ok(())
}

async fn one_consumer_too_many_waits(s: &Sandbox, job: &Job) -> Result<()> {
    let limit = if job.plane.setup().release == Release::V1_31 { 32 } else { 256 };
    let node = s.add_node("a", gpus(1)).await?;
    // Most places go to consumers of another kind, which cost the API server nothing.
    let other = |index| json!({"apiGroup": "example.com", "resource": "jobs", "name": "job", "uid": format!("{index}")});
    allocated_claim(s, "popular", &node, &(8..limit).map(other).collect::<Vec<_>>()).await?;
    s.create_all((0..8).map(|index| pod(&format!("p{index}")).on(&node).claim("popular"))).await?;
    s.claims().until("popular", "to be full", |claim| consumers(claim).len() == limit).await?;

    s.create(pod("last").on(&node).claim("popular")).await?;
    s.waiting("last", "TooManyConsumers", &["popular", &limit.to_string()]).await?;
    job.leave(s, "p3").await?;
    assert_eq!(consumers(&s.served("last").await?.claims[0]).len(), limit);
    Ok(())
}
