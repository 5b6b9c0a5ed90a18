//! Crashes, and objects that claimant cannot read or does not know.

use anyhow::{Result, ensure};
use claimant_e2e::objects::*;
use claimant_e2e::*;
use serde_json::{Value, json};

use crate::stage::*;

#[tokio::test]
async fn from_crashes_and_strange_objects() -> Result<()> {
    let plane = ControlPlane::start(Setup::of(Release::V1_34)).await?;
    let scenarios = scenarios![
        an_event_outlasts_two_failed_writes,
        leftovers_are_swept_at_start,
        an_unreadable_claim_keeps_its_device,
        an_unknown_field_is_named,
        a_classic_claim_needs_its_api,
        a_pod_group_keeps_its_claim,
        five_kills_during_two_hundred_arrivals,
    ];
    run_in_turn(&plane.api, &plane, scenarios).await
}

async fn an_event_outlasts_two_failed_writes(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    let proxy = FaultProxy::start(plane).await?;
    proxy.answer_with(503, &["/events"], 2);
    let launch = Launch::with_kubeconfig(plane, proxy.kubeconfig.clone())?;
    let _running = launch.flags(["--leader-elect=false", "--create-claims=always"]).start().await?;
    s.serve(pod("p").on(&node).template("gpu")).await?;
    s.event("p", "Allocated").await?;
    assert_eq!(proxy.exchanges().iter().filter(|sent| sent.status == 503).count(), 2);
    Ok(())
}

async fn leftovers_are_swept_at_start(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let node = async |name| s.add_node(name, gpus(1)).await;
    let gone = json!({"resource": "pods", "name": "gone", "uid": "1"});
    allocated_claim(s, "of-gone", &node("gone").await?, &[gone]).await?;
    s.create(claim("terminating", [s.request(1)]).with(protected())).await?;
    s.claims().delete("terminating").await?;

    let at = node("finished").await?;
    let finished = s.create(pod("finished").on(&at).template("gpu")).await?;
    allocated_claim(s, "of-finished", &at, &[consumer(&finished)]).await?;
    s.claims().patch("of-finished", generated_for(&finished, "gpu")).await?;
    s.finish("finished").await?;

    let at = node("asleep").await?;
    let asleep = s.create(pod("asleep").on(&at).claim("of-asleep")).await?;
    allocated_claim(s, "of-asleep", &at, &[consumer(&asleep)]).await?;

    let at = node("half").await?;
    s.create(claim("second-half", [s.request(1)])).await?;
    let half = s.create(pod("half").on(&at).claim("first-half").claim("second-half")).await?;
    allocated_claim(s, "first-half", &at, &[consumer(&half)]).await?;

    let _claimant = Launch::solo(plane).await?.start().await?;
    s.claims().until("of-gone", "to be released", is_released).await?;
    s.claims().until_gone("terminating").await?;
    s.claims().until_gone("of-finished").await?;
    assert!(s.served("asleep").await?.pod["metadata"]["annotations"]["claimant/wake"].is_string());
    s.claims().until("first-half", "to be given back", |claim| !is_allocated(claim)).await?;
    s.waiting("half", "RequestsConflict", &[]).await.map(drop)
}

/// Starts claimant behind a proxy that shows it `to` wherever the server says `from`.
async fn deceived(plane: &ControlPlane, from: &str, to: &str) -> Result<(Claimant, FaultProxy)> {
    let proxy = FaultProxy::start(plane).await?;
    proxy.rewrite(from, to);
    let launch = Launch::with_kubeconfig(plane, proxy.kubeconfig.clone())?;
    Ok((launch.flags(["--leader-elect=false", "--create-claims=always"]).start().await?, proxy))
}

async fn an_unreadable_claim_keeps_its_device(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    let consumer = json!({"resource": "garble", "name": "x", "uid": "1"});
    let held = allocated_claim(s, "garbled", &node, &[consumer]).await?;
    let (claimant, _proxy) = deceived(plane, r#""resource":"garble""#, r#""resource":[7]"#).await?;

    let served = s.serve(pod("first").on(&node).template("gpu")).await?;
    assert_eq!(served.devices(), [format!("{node}/gpu-1")]);
    s.create(pod("second").on(&node).template("gpu")).await?;
    s.waiting("second", "DevicesInUse", &["garbled"]).await?;
    let names_it = |line: &str| line.contains("WARN") && line.contains("garbled");
    ensure!(claimant.log().lines().any(names_it), "{}", claimant.tail());
    stays_untouched(s, &held).await
}

async fn an_unknown_field_is_named(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    let _running = deceived(plane, r#""name":"novel""#, r#""name":"novel","onlyOnTuesdays":true"#).await?;
    s.create(claim("future", [request("novel", &s.name, 1)])).await?;
    s.create(pod("p").on(&node).claim("future")).await?;
    s.waiting("p", "InvalidClaim", &["future", "onlyOnTuesdays"]).await.map(drop)
}

async fn a_classic_claim_needs_its_api(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    let spec = r#""devices":{"requests":[{"name":"old""#;
    let _running = deceived(plane, spec, &format!(r#""controller":"fpga.example.com",{spec}"#)).await?;
    s.create(claim("classic", [request("old", &s.name, 1)])).await?;
    s.create(pod("p").on(&node).claim("classic")).await?;
    s.waiting("p", "ClassicClaimUnsupported", &["fpga.example.com", "PodSchedulingContext"]).await.map(drop)
}

async fn a_pod_group_keeps_its_claim(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    let _running =
        deceived(plane, r#""hostname":"grouped""#, r#""schedulingGroup":{"podGroupName":"team"}"#).await?;
    s.create(pod("member").on(&node).template("gpu").with(json!({"spec": {"hostname": "grouped"}}))).await?;
    barrier(s).await?;
    assert!(claims_of(s, "member").await?.is_empty());

    let group = json!({"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": "team", "uid": "1"});
    let of_group = allocated_claim(s, "of-team", &node, &[group]).await?;
    let recorded = json!([{"name": "gpu", "resourceClaimName": "of-team"}]);
    s.pods().patch_status("member", json!({"resourceClaimStatuses": recorded})).await?;
    s.pods().until("member", "to be served", |pod| condition(pod)["status"] == "True").await?;
    s.finish("member").await?;
    stays_untouched(s, &of_group).await
}

async fn five_kills_during_two_hundred_arrivals(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let mut nodes = Vec::new();
    for index in 0..25 {
        nodes.push(s.add_node(&index.to_string(), gpus(8)).await?);
    }
    let watcher = OverlapWatcher::start(s).await?;
    let launch = Launch::solo(plane).await?.flags(["--backstop-interval=0s"]);
    let pods: Vec<_> =
        (0..200).map(|index| pod(&format!("p{index}")).on(&nodes[index % 25]).template("gpu")).collect();
    let mut claimant = launch.start().await?;
    for batch in pods.chunks(40) {
        // The kill comes while the batch is being served, and its rest arrives during the restart.
        let (early, late) = batch.split_at(30);
        s.create_all(early.to_vec()).await?;
        claimant.ensure_running()?;
        claimant.kill();
        (claimant, ()) = tokio::try_join!(launch.start(), s.create_all(late.to_vec()))?;
    }

    let is_served = |pod: &Value| condition(pod)["status"] == "True";
    let pods = s.pods().until_all("every pod to be served", |pods| pods.iter().all(is_served)).await?;
    let claims = s.claims().list().await?;
    assert_eq!((pods.len(), claims.len()), (200, 200));
    for pod in &pods {
        let name = &pod["status"]["resourceClaimStatuses"][0]["resourceClaimName"];
        let is_its = |claim: &Value| {
            *name == name_of(claim)
                && consumers(claim) == [name_of(pod)]
                && pod["spec"]["nodeName"] == pool_of(claim)
        };
        assert!(claims.iter().any(is_its), "{pod}");
    }
    assert_eq!(watcher.ensure_clean().await?.allocations, 200);
    Ok(())
}
