//! `claimant/defer-pinned`.

use anyhow::Result;
use claimant_e2e::objects::{With, gpus, pod};
use claimant_e2e::{OptIn, Sandbox, Scenario, condition, scenarios};
use serde_json::json;

use super::{cpu, node_of, running};
use crate::api::{report, reserved_claim, slow_gpu};
use crate::stage::barrier;

pub fn scenarios() -> Vec<Scenario<&'static str>> {
    scenarios![
        it_is_bound_once_it_has_devices_and_room,
        it_waits_for_binding_conditions,
        it_gets_an_extended_resource,
        the_annotation_gives_a_tenant_nothing,
        taking_the_label_off_binds_it,
    ]
}

async fn it_is_bound_once_it_has_devices_and_room(s: &Sandbox, _: &&str) -> Result<()> {
    s.opt_in(OptIn::DeferPinned).await?;
    let node = s.add_node("a", gpus(1)).await?;
    s.create(pod("first").on(&node).template("gpu")).await?;
    assert_eq!(node_of(&running(s, "first").await?), node);

    s.create(pod("second").on(&node).template("gpu").with(cpu("40"))).await?;
    s.waiting("second", "DevicesInUse", &[]).await?;
    s.create(pod("load").on(&node).with(cpu("40"))).await?;
    s.finish("first").await?;
    s.waiting("second", "InsufficientResources", &["cpu"]).await?;
    assert_eq!(node_of(&s.pods().get("second").await?), "");
    s.finish("load").await?;
    assert_eq!(node_of(&running(s, "second").await?), node);
    Ok(())
}

async fn it_waits_for_binding_conditions(s: &Sandbox, _: &&str) -> Result<()> {
    s.opt_in(OptIn::DeferPinned).await?;
    let node = s.add_node("a", slow_gpu()).await?;
    s.create(pod("p").on(&node).template("gpu")).await?;
    s.waiting("p", "DevicesNotReady", &["Attached"]).await?;
    report(s, &reserved_claim(s).await?, "Attached").await?;
    running(s, "p").await.map(drop)
}

async fn it_gets_an_extended_resource(s: &Sandbox, _: &&str) -> Result<()> {
    s.opt_in(OptIn::DeferPinned).await?;
    let node = s.add_node("a", gpus(1)).await?;
    let mut wanting = pod("p").on(&node).with(json!({}));
    wanting["spec"]["containers"][0]["resources"] =
        json!({"limits": {format!("deviceclass.resource.kubernetes.io/{}", s.name): 1}});
    s.create(wanting).await?;
    let bound = running(s, "p").await?;
    assert_eq!(
        bound["status"]["extendedResourceClaimStatus"]["resourceClaimName"],
        reserved_claim(s).await?["metadata"]["name"]
    );
    Ok(())
}

async fn the_annotation_gives_a_tenant_nothing(s: &Sandbox, _: &&str) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    let as_deferred = json!({"metadata": {"annotations": {"claimant/pinned-node": node}}, "spec": {"schedulerName": "claimant"}});
    s.create(pod("forged").template("gpu").with(as_deferred)).await?;
    barrier(s).await?;
    let forged = s.pods().get("forged").await?;
    assert!(node_of(&forged).is_empty() && condition(&forged).is_null(), "{forged}");

    s.nodes()
        .patch(
            &node,
            json!({"spec": {"taints": [{"key": "team", "value": "other", "effect": "NoSchedule"}]}}),
        )
        .await?;
    barrier(s).await?;
    s.opt_in(OptIn::DeferPinned).await?;
    s.waiting("forged", "NodeTainted", &["team"]).await.map(drop)
}

async fn taking_the_label_off_binds_it(s: &Sandbox, _: &&str) -> Result<()> {
    s.opt_in(OptIn::DeferPinned).await?;
    let node = s.add_node("a", Vec::new()).await?;
    s.create(pod("p").on(&node).template("gpu")).await?;
    s.waiting("p", "NoMatchingDevices", &[]).await?;
    s.label("claimant/defer-pinned", None).await?;
    s.pods().until("p", "to be bound", |pod| node_of(pod) == node).await.map(drop)
}
