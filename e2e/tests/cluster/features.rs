//! Structured features on a 1.34 server with their gates on. Each assertion reads what the server stored.

use anyhow::{Result, ensure};
use claimant_e2e::objects::*;
use claimant_e2e::{
    ControlPlane, Launch, OverlapWatcher, Sandbox, Setup, condition, run_scenarios, scenarios,
};
use serde_json::{Value, json};

use crate::stage::*;

#[tokio::test]
async fn are_allocated_and_stored() -> Result<()> {
    let plane = ControlPlane::start(Setup::all_features()).await?;
    let watcher = OverlapWatcher::start(&plane.api).await?;
    let claimant = Launch::solo(&plane).await?.flags(["--backstop-interval=0s"]).start().await?;
    let scenarios = scenarios![
        partitions_share_counters,
        a_burst_of_shares_fills_the_device_exactly,
        a_share_is_rounded_by_policy,
        alternatives_are_tried_in_order,
        taints_need_tolerations,
        a_taint_rule_comes_and_goes,
        a_taint_rule_selects_by_class_and_expression,
        binding_conditions_are_not_for_pinned_pods,
        an_extended_resource_is_only_warned_of,
    ];
    run_scenarios(&plane.api, &(), scenarios).await?;
    watcher.ensure_clean().await?;
    claimant.stop().await
}

async fn partitions_share_counters(s: &Sandbox, _: &()) -> Result<()> {
    let node = s.add_node("a", vec![]).await?;
    s.create(partitioned_gpu(&s.driver, &node, vec![])).await?;
    s.create_all(
        ["half", "whole"].map(|name| template(name, [s.request_where(&format!("profile == '{name}'"))])),
    )
    .await?;
    let first = s.serve(pod("first").on(&node).template("half")).await?;
    s.create(pod("large").on(&node).template("whole")).await?;
    s.waiting("large", "DevicesInUse", &["memory", first.claim_name()]).await?;
    assert_ne!(s.serve(pod("second").on(&node).template("half")).await?.devices(), first.devices());

    s.finish("first").await?;
    s.finish("second").await?;
    assert_eq!(s.served("large").await?.devices(), [format!("{node}/whole")]);
    Ok(())
}

async fn a_burst_of_shares_fills_the_device_exactly(s: &Sandbox, _: &()) -> Result<()> {
    let node = s.add_node("a", vec![shared_nic()]).await?;
    s.create(template("share", [share_of(&s.name, "2G")])).await?;
    s.create_all((0..8).map(|index| pod(&format!("p{index}")).on(&node).template("share"))).await?;
    let with = |pods: &[Value], reason: &str| -> Vec<String> {
        pods.iter().filter(|pod| condition(pod)["reason"] == reason).map(|pod| name_of(pod).into()).collect()
    };
    let is_full =
        |pods: &[Value]| with(pods, "Allocated").len() == 5 && with(pods, "DevicesInUse").len() == 3;
    let served = with(&s.pods().until_all("five shares", is_full).await?, "Allocated");

    let mut ids = std::collections::BTreeSet::new();
    for name in &served {
        let result = s.served(name).await?.results()[0].clone();
        assert_eq!(result["consumedCapacity"], json!({"speed": "2G"}));
        ids.extend(result["shareID"].as_str().map(str::to_owned));
    }
    assert_eq!(ids.len(), 5);
    s.pods().delete(&served[0]).await?;
    s.pods().until_all("the share to pass on", |pods| with(pods, "Allocated").len() == 5).await.map(drop)
}

async fn a_share_is_rounded_by_policy(s: &Sandbox, _: &()) -> Result<()> {
    let policy = json!({"default": "1G", "validValues": ["1G", "4G", "10G"]});
    let node = s
        .add_node("a", vec![shared_nic().with(json!({"capacity": {"speed": {"requestPolicy": policy}}}))])
        .await?;
    s.create(template("share", [share_of(&s.name, "1500M")])).await?;
    let served = s.serve(pod("p").on(&node).template("share").template("gpu")).await?;
    let consumed: Vec<_> =
        served.results().iter().map(|result| &result["consumedCapacity"]["speed"]).collect();
    assert_eq!(consumed, ["4G", "1G"]);
    Ok(())
}

async fn alternatives_are_tried_in_order(s: &Sandbox, _: &()) -> Result<()> {
    let node = s.add_node("a", gpus(3)).await?;
    let alternative = |name, count| json!({"name": name, "deviceClassName": s.name, "count": count});
    s.create(template(
        "either",
        [json!({"name": "gpu", "firstAvailable": [alternative("two", 2), alternative("one", 1)]})],
    ))
    .await?;
    for (name, expected) in [("first", &["gpu/two", "gpu/two"][..]), ("second", &["gpu/one"])] {
        let served = s.serve(pod(name).on(&node).template("either")).await?;
        assert_eq!(served.results().iter().map(|result| &result["request"]).collect::<Vec<_>>(), expected);
    }
    Ok(())
}

async fn taints_need_tolerations(s: &Sandbox, _: &()) -> Result<()> {
    let taint = json!({"taints": [{"key": "example.com/hot", "effect": "NoSchedule"}]});
    let node = s.add_node("a", vec![gpus(1).remove(0).with(taint)]).await?;
    s.create(pod("fussy").on(&node).template("gpu")).await?;
    s.waiting("fussy", "DevicesTainted", &["example.com/hot"]).await?;

    let tolerations = json!([{"key": "example.com/hot", "operator": "Exists"}]);
    s.create(template("tolerant", [s.request(1).with(json!({"exactly": {"tolerations": tolerations}}))]))
        .await?;
    let served = s.serve(pod("tolerant").on(&node).template("tolerant")).await?;
    assert_eq!(served.results()[0]["tolerations"], tolerations);
    Ok(())
}

async fn a_taint_rule_comes_and_goes(s: &Sandbox, _: &()) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    s.create(template("two", [s.request(2)])).await?;
    s.create(pod("probe").on(&node).template("two")).await?;
    let spec = json!({"deviceSelector": {"driver": s.driver}, "taint": {"key": "example.com/repair", "effect": "NoSchedule"}});
    s.create(object("resource.k8s.io/v1alpha3", "DeviceTaintRule", &s.name).with(json!({"spec": spec})))
        .await?;
    // A pod that can never fit shows when claimant has seen the rule.
    s.waiting("probe", "NoMatchingDevices", &["example.com/repair"]).await?;

    s.create(pod("p").on(&node).template("gpu")).await?;
    s.waiting("p", "DevicesTainted", &["example.com/repair"]).await?;
    s.collection("resource.k8s.io/v1alpha3", "devicetaintrules").delete(&s.name).await?;
    s.served("p").await.map(drop)
}

async fn a_taint_rule_selects_by_class_and_expression(s: &Sandbox, _: &()) -> Result<()> {
    let marked = |device: Value, hot: bool| device.with(json!({"attributes": {"hot": {"bool": hot}}}));
    let node = s
        .add_node(
            "a",
            gpus(2).into_iter().zip([true, false]).map(|(gpu, hot)| marked(gpu, hot)).collect::<Vec<_>>(),
        )
        .await?;
    let expression = format!("device.attributes['{}'].hot", s.driver);
    let selector = json!({"deviceClassName": s.name, "selectors": [{"cel": {"expression": expression}}]});
    let spec =
        json!({"deviceSelector": selector, "taint": {"key": "example.com/hot", "effect": "NoSchedule"}});
    s.create(object("resource.k8s.io/v1alpha3", "DeviceTaintRule", &s.name).with(json!({"spec": spec})))
        .await?;
    s.create(template("three", [s.request(3)])).await?;
    s.create(pod("probe").on(&node).template("three")).await?;
    s.waiting("probe", "NoMatchingDevices", &["example.com/hot"]).await?;

    s.create(pod("first").on(&node).template("gpu")).await?;
    s.served("first").await?;
    s.create(pod("second").on(&node).template("gpu")).await?;
    s.waiting("second", "DevicesInUse", &["example.com/hot"]).await.map(drop)
}

async fn binding_conditions_are_not_for_pinned_pods(s: &Sandbox, _: &()) -> Result<()> {
    let mut devices = gpus(2);
    let conditions = json!({"bindingConditions": ["Attached"], "bindingFailureConditions": ["Failed"]});
    devices[0] = devices[0].take().with(conditions);
    let node = s.add_node("a", devices).await?;
    let first = s.serve(pod("first").on(&node).template("gpu")).await?;
    assert_eq!(first.devices(), [format!("{node}/gpu-1")]);
    s.create(template("attached", [s.request_where("index == 0")])).await?;
    s.create(pod("second").on(&node).template("attached")).await?;
    s.waiting("second", "BindingRequired", &["binding conditions"]).await.map(drop)
}

async fn an_extended_resource_is_only_warned_of(s: &Sandbox, _: &()) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    let resource = format!("{}/gpu", s.driver);
    s.dra("deviceclasses").patch(&s.name, json!({"spec": {"extendedResourceName": resource}})).await?;
    barrier(s).await?;
    let container = json!({"name": "main", "image": "busybox", "resources": {"limits": {&resource: "1"}}});
    s.create(pod("p").on(&node).with(json!({"spec": {"containers": [container]}}))).await?;
    s.waiting("p", "ExtendedResourceUnserved", &[&resource]).await?;
    ensure!(claims_of(s, "p").await?.is_empty(), "a device would be wasted");
    Ok(())
}
