//! Which pods are gated and deferred.

use anyhow::{Result, ensure};
use claimant_e2e::objects::{Pod, With, pod};
use claimant_e2e::{
    ControlPlane, Launch, OptIn, Sandbox, Setup, is_gated, items, run_scenarios, scenarios, text,
};
use serde_json::{Value, json};

#[tokio::test]
async fn only_pods_that_are_ours_to_hold_back_are_changed() -> Result<()> {
    let plane = ControlPlane::start(Setup::all_features()).await?;
    let claimant = Launch::placing(&plane).await?.start().await?;
    run_scenarios(&plane.api, &(), scenarios![gating, deferring, without_a_label]).await?;
    assert_eq!(claimant.metric("claimant_guard_reviews_total", &[("verdict", "malformed")]).await?, 0.0);
    Ok(())
}

fn gpu_pod() -> Pod {
    pod("p").template("gpu")
}

fn annotated(pod: impl Into<Value>, key: &str, value: &str) -> Value {
    pod.with(json!({"metadata": {"annotations": {key: value}}}))
}

fn of_daemon_set(pod: Pod) -> Value {
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1", "controller": true});
    pod.with(json!({"metadata": {"ownerReferences": [owner]}}))
}

fn asking_for(pod: Pod, resource: &str) -> Value {
    let container = json!({"name": "init", "image": "busybox", "resources": {"limits": {resource: 1}}});
    pod.with(json!({"spec": {"initContainers": [container]}}))
}

fn with_gates(pod: Pod, gates: &[&str]) -> Value {
    let gates: Vec<_> = gates.iter().map(|name| json!({"name": name})).collect();
    pod.with(json!({"spec": {"schedulingGates": gates}}))
}

async fn gating(s: &Sandbox, _: &()) -> Result<()> {
    const OURS: &str = "claimant/placement";
    const OTHER: &str = "example.com/quota";
    s.opt_in(OptIn::Place).await?;
    let classes = s.dra("deviceclasses");
    classes.patch(&s.name, json!({"spec": {"extendedResourceName": "example.com/gpu"}})).await?;
    let is_backed = async || {
        ensure!(is_gated(&s.admitted(asking_for(pod("p"), "example.com/gpu")).await?), "it has no gate");
        Ok(())
    };
    s.until("a pod with an extended resource to be gated", is_backed).await?;
    let cases: [(&str, Value, &[&str]); 11] = [
        (
            "a generated name",
            gpu_pod().with(json!({"metadata": {"name": "", "generateName": "p-"}})),
            &[OURS],
        ),
        ("a large pod", annotated(gpu_pod(), "example.com/notes", &"x".repeat(100_000)), &[OURS]),
        ("a group without devices", annotated(pod("p"), "claimant/group-size", "2"), &[OURS]),
        ("another gate", with_gates(gpu_pod(), &[OTHER]), &[OTHER, OURS]),
        ("our gate already", with_gates(gpu_pod(), &[OURS, OTHER]), &[OURS, OTHER]),
        ("no devices", pod("p").into(), &[]),
        ("a device plugin's resource", asking_for(pod("p"), "example.com/other"), &[]),
        ("a node", gpu_pod().on("a").into(), &[]),
        ("a node after the gate", with_gates(gpu_pod().on("a"), &[OURS]), &[]),
        ("our scheduler", gpu_pod().with(json!({"spec": {"schedulerName": "claimant"}})), &[]),
        ("a DaemonSet", of_daemon_set(gpu_pod()), &[]),
    ];
    for (what, pod, expected) in cases {
        let pod = s.admitted(pod).await?;
        let gates: Vec<_> =
            items(&pod["spec"]["schedulingGates"]).iter().map(|gate| text(&gate["name"])).collect();
        assert_eq!(gates, expected, "{what}");
    }
    let copy = s.admitted(annotated(gpu_pod(), "claimant/placed", "a@2099-01-01T00:00:00Z")).await?;
    assert!(is_gated(&copy) && copy["metadata"]["annotations"]["claimant/placed"].is_null(), "{copy}");
    Ok(())
}

async fn deferring(s: &Sandbox, _: &()) -> Result<()> {
    const NODE: &str = "claimant/pinned-node";
    s.opt_in(OptIn::DeferPinned).await?;
    s.opt_in(OptIn::Place).await?;
    let deferred = json!([null, "claimant", "a", false]);
    let pinned = json!(["a", "default-scheduler", null, false]);
    let class = format!("deviceclass.resource.kubernetes.io/{}", s.name);
    let cases: [(&str, Value, &Value); 8] = [
        ("a claim", gpu_pod().on("a").into(), &deferred),
        ("an extended resource", asking_for(pod("p").on("a"), &class), &deferred),
        ("another node in the annotation", annotated(gpu_pod().on("a"), NODE, "b"), &deferred),
        ("another scheduler after the deferral", annotated(gpu_pod(), NODE, "a"), &deferred),
        ("no devices", pod("p").on("a").into(), &pinned),
        ("a DaemonSet", of_daemon_set(gpu_pod().on("a")), &pinned),
        (
            "a mirror",
            annotated(asking_for(pod("p").on("a"), &class), "kubernetes.io/config.mirror", "1"),
            &pinned,
        ),
        ("no node", gpu_pod().into(), &json!([null, "default-scheduler", null, true])),
    ];
    for (what, pod, expected) in cases {
        let pod = s.admitted(pod).await?;
        let spec = &pod["spec"];
        let found = json!([
            spec["nodeName"],
            spec["schedulerName"],
            pod["metadata"]["annotations"][NODE],
            is_gated(&pod)
        ]);
        assert_eq!(&found, expected, "{what}");
    }
    Ok(())
}

async fn without_a_label(s: &Sandbox, _: &()) -> Result<()> {
    assert!(!is_gated(&s.admitted(gpu_pod()).await?));
    assert_eq!(s.admitted(gpu_pod().on("a")).await?["spec"]["nodeName"], "a");
    Ok(())
}
