//! `claimant release`, with pods as a controller that has died leaves them.

use std::process::Command;

use anyhow::Result;
use claimant_e2e::objects::{FINALIZER, With, allocation, claim, consumer, gpus, name_of, pod, request};
use claimant_e2e::process::run;
use claimant_e2e::{
    ControlPlane, Launch, Release, SYSTEM_NAMESPACE, Sandbox, Setup, claimant_binary, condition, is_gated,
    repository, text,
};
use serde_json::{Value, json};

use crate::stage::{allocated_claim, consumers, is_allocated};

/// The exit status, the standard output and the standard error.
fn release(plane: &ControlPlane, flags: &[&str]) -> Result<(Option<i32>, String, String)> {
    let mut command = Command::new(claimant_binary()?);
    let output = command.env("KUBECONFIG", plane.kubeconfig()).arg("release").args(flags).output()?;
    Ok((output.status.code(), String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?))
}

fn deferred(name: &str, node: &str) -> Value {
    let annotations = json!({"claimant/pinned-node": node});
    pod(name)
        .template("gpu")
        .with(json!({"metadata": {"annotations": annotations}, "spec": {"schedulerName": "claimant"}}))
}

async fn report_on(s: &Sandbox, pod: &str) -> Result<Value> {
    let condition = json!({"type": "claimant/DevicesAllocated", "status": "False", "reason": "DevicesInUse"});
    s.pods().patch_status(pod, json!({"conditions": [condition]})).await
}

#[tokio::test]
async fn frees_every_pod_but_a_forged_one() -> Result<()> {
    let plane = ControlPlane::start(Setup::of(Release::V1_34)).await?;
    let s = Sandbox::new(&plane.api, "labelled").await?;
    let other = Sandbox::new(&plane.api, "unlabelled").await?;
    s.label("claimant/defer-pinned", Some("true")).await?;
    let node = s.add_node("a", gpus(1)).await?;
    let placed =
        json!({"metadata": {"annotations": {"claimant/placed": format!("{node}@2099-01-01T00:00:00Z")}}});
    let ours = json!({"name": "claimant/placement"});
    let quota = json!({"name": "example.com/quota"});
    let gates = |gates: Value| json!({"spec": {"schedulingGates": gates}});
    let gated = pod("gated").claim("own").claim("shared").with(gates(json!([ours]))).with(placed.clone());
    let gated = s.create(gated).await?;
    report_on(&s, "gated").await?;
    s.create(pod("queued").template("gpu").with(gates(json!([quota, ours])))).await?;
    let running = s.create(pod("running").on(&node).claim("shared")).await?;
    let handed_over = s.create(pod("handed-over").claim("kept").with(placed)).await?;
    allocated_claim(&s, "own", &node, &[consumer(&gated)]).await?;
    allocated_claim(&s, "shared", &node, &[consumer(&gated), consumer(&running)]).await?;
    let kept = allocated_claim(&s, "kept", &node, &[consumer(&handed_over)]).await?;
    s.create(deferred("deferred", &node)).await?;
    other.create(deferred("forged", &node)).await?;
    other.create(deferred("seen", &node)).await?;
    report_on(&other, "seen").await?;
    let job =
        json!({"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "1", "controller": true});
    let untracked = json!({"annotations": {"claimant/untracked": "true"}, "ownerReferences": [job]});
    other.create(pod("untracked").on(&node).with(json!({"metadata": untracked}))).await?;

    let lines = |suffix: &str| {
        format!(
            "pod labelled/deferred bound to {node}{suffix}\npod labelled/gated ungated{suffix}\n\
             pod labelled/queued ungated{suffix}\npod unlabelled/seen bound to {node}{suffix}\n\
             pod unlabelled/untracked counted by its Job again{suffix}\n"
        )
    };
    let everything = async || anyhow::Ok([plane.api.pods().list().await?, plane.api.claims().list().await?]);
    let before = everything().await?;
    for (flags, suffix) in
        [(&["--dry-run"][..], " (dry run)"), (&["--dry-run=server"], " (server dry run)"), (&[], "")]
    {
        assert_eq!(everything().await?, before, "a dry run has changed something");
        let (status, output, errors) = release(&plane, flags)?;
        assert_eq!((status, output), (Some(1), lines(suffix)), "{errors}");
        assert!(errors.contains("pod unlabelled/forged: not bound"), "{errors}");
    }

    let gated = s.pods().get("gated").await?;
    assert!(!is_gated(&gated) && condition(&gated).is_null(), "{gated}");
    assert!(gated["metadata"]["annotations"]["claimant/placed"].is_null(), "{gated}");
    assert_eq!(s.pods().get("queued").await?["spec"]["schedulingGates"], json!([quota]));
    assert_eq!(s.pods().get("deferred").await?["spec"]["nodeName"], node);
    assert_eq!(other.pods().get("seen").await?["spec"]["nodeName"], node);
    assert!(other.pods().get("forged").await?["spec"]["nodeName"].is_null());
    let finalizers = &other.pods().get("untracked").await?["metadata"]["finalizers"];
    assert_eq!(*finalizers, json!(["batch.kubernetes.io/job-tracking"]));
    assert!(!is_allocated(&s.claims().get("own").await?));
    let shared = s.claims().get("shared").await?;
    assert!(is_allocated(&shared) && consumers(&shared) == ["running"], "{shared}");
    assert_eq!(s.claims().get("kept").await?, kept);
    assert_eq!(
        release(&plane, &["-n", "labelled"])?,
        (Some(0), "Nothing waits for claimant.\n".into(), String::new())
    );
    Ok(())
}

/// The two claims that keep a device for a stored pod, in the sandbox's namespace.
pub async fn placeholders(s: &Sandbox, pod: &Value) -> Result<()> {
    let uid = text(&pod["metadata"]["uid"]);
    let whom = format!("{}/{}", text(&pod["metadata"]["namespace"]), name_of(pod));
    let metadata = json!({"metadata": {"labels": {"claimant/saved-for": uid}, "annotations": {"claimant/saved-for-pod": whom}}});
    let placeholder = |name: &str| claim(name, [request("gpu", "saved", 1)]).with(metadata.clone());
    let name = format!("claimant-saved-{uid}");
    s.create(placeholder(&name)).await?;
    let name = format!("{name}-1");
    s.create(placeholder(&name).with(json!({"metadata": {"finalizers": [FINALIZER]}}))).await?;
    s.claims()
        .patch_status(&name, json!({"allocation": allocation(&s.driver, "elsewhere", "gpu-0")}))
        .await
        .map(drop)
}

#[tokio::test]
async fn deletes_our_placeholders_and_no_tenants() -> Result<()> {
    let plane = ControlPlane::start(Setup::of(Release::V1_34)).await?;
    plane.api.create_from(&repository("manifests/components/save-up/rbac.yaml")).await?;
    let claimant = Launch::solo(&plane).await?.flags(["--save-up-after=1s"]).start().await?;
    let s = Sandbox::new(&plane.api, "tenant").await?;
    let node = s.add_node("a", gpus(2)).await?;
    s.serve(pod("small").on(&node).template("gpu")).await?;
    s.create(claim("two", [s.request(2)])).await?;
    let large = s.create(pod("large").on(&node).claim("two")).await?;
    let ours = plane.api.namespaced(SYSTEM_NAMESPACE).claims();
    let saved = ours.until_all("a device to be saved", |claims| claims.iter().any(is_allocated)).await?;
    claimant.kill();
    let mut devices = Command::new(claimant_binary()?);
    devices.env("KUBECONFIG", plane.kubeconfig()).arg("devices");
    let table = run(devices)?;
    assert!(table.contains("1 saved") && table.contains("saved for tenant/large"), "{table}");
    placeholders(&s, &large).await?;
    let tenants = s.claims().list().await?;

    assert_eq!(release(&plane, &["-n", "other"])?.1, "Nothing waits for claimant.\n");
    for (flags, suffix) in [(&["--dry-run=server"][..], " (server dry run)"), (&[], "")] {
        assert_eq!(ours.list().await?, saved);
        let (status, output, errors) = release(&plane, flags)?;
        let line = |claim| {
            format!(
                "placeholder {SYSTEM_NAMESPACE}/{} for pod tenant/large deleted{suffix}\n",
                name_of(claim)
            )
        };
        assert_eq!((status, output), (Some(0), saved.iter().map(line).collect()), "{errors}");
        assert!(errors.contains("--controller-namespace=tenant"), "{errors}");
    }
    assert_eq!(ours.list().await?, [Value::Null; 0]);
    assert_eq!(s.claims().list().await?, tenants);

    assert_eq!(release(&plane, &["--controller-namespace=tenant"])?.0, Some(0));
    assert_eq!(s.claims().list().await?.len(), tenants.len() - 2);
    Ok(())
}
