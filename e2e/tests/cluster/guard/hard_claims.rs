//! Claims that refuse claimant's writes.

use anyhow::{Result, ensure};
use claimant_e2e::objects::*;
use claimant_e2e::*;
use serde_json::{Value, json};

use super::{Single, contender, denied, installed};
use crate::stage::*;

#[tokio::test]
async fn stop_nobody_else() -> Result<()> {
    let plane = installed(Setup::of(Release::V1_34)).await?;
    let _scheduler = plane.scheduler(json!({})).await?;
    let scenarios = scenarios![parameters_with_spaces, an_allocation_with_spaces, a_fence_is_refused,];
    run_in_turn(&plane.api, &plane, scenarios).await
}

/// Creates a claim with spaces in its opaque parameters, as the Python client does.
async fn claim_with_spaces(s: &Sandbox, name: &str, extra: Value) -> Result<Value> {
    let config = json!([{"opaque": {"driver": s.driver, "parameters": "PARAMETERS"}}]);
    let claim =
        claim(name, [s.request(1)]).with(json!({"spec": {"devices": {"config": config}}})).with(extra);
    s.claims()
        .create_verbatim(claim.to_string().replace(r#""PARAMETERS""#, r#"{"mode": "fast", "level": 1}"#))
        .await
}

async fn parameters_with_spaces(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    let exposed = claim_with_spaces(s, "exposed", protected()).await?;
    let refusal = s.claims().patch("exposed", json!({"metadata": {"labels": {"a": "b"}}})).await.unwrap_err();
    ensure!(Refusal::status_of(&refusal) == Some(422), "it takes JSON, so this tests nothing: {refusal:#}");
    s.create(pod("first").on(&node).claim("exposed")).await?;
    let single = Single::solo(plane, &[]).await?;
    let claimant = single.start(s).await?;
    let served = s.served("first").await?.claims.remove(0);
    ensure!(
        served["metadata"]["annotations"]["claimant/fence"].is_string() && served["spec"] == exposed["spec"],
        "{served}"
    );

    claim_with_spaces(s, "plain", json!({})).await?;
    s.serve(pod("second").on(&node).claim("plain")).await?;
    s.finish("second").await?;
    s.claims().until("plain", "to be released", is_released).await?;
    claimant.stop().await
}

/// kube-scheduler copies the parameters into the allocation, which then refuses JSON too.
async fn an_allocation_with_spaces(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    claim_with_spaces(s, "shared", json!({})).await?;
    let scheduled = s.create(pod("scheduled").claim("shared")).await?;
    s.pods().until("scheduled", "to be bound", |pod| pod["spec"]["nodeName"] == node).await?;
    let reserving = s.claims().patch_status("shared", json!({"reservedFor": [consumer(&scheduled)]})).await;
    ensure!(reserving.is_err(), "it takes JSON, so this tests nothing");
    let single = Single::solo(plane, &[]).await?;
    let claimant = single.start(s).await?;
    s.serve(pod("pinned").on(&node).claim("shared")).await?;
    s.finish("scheduled").await?;
    s.claims().until("shared", "to lose a consumer", |claim| consumers(claim) == ["pinned"]).await?;
    s.finish("pinned").await?;
    s.claims().until("shared", "to be released", is_released).await?;
    claimant.stop().await
}

async fn a_fence_is_refused(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    // With its annotations at their limit, no fence fits.
    let full = json!({"metadata": {"annotations": {"a": "x".repeat((256 << 10) - 1)}}});
    s.create(claim("full", [s.request_where("index == 1")]).with(protected()).with(full)).await?;
    s.create(pod("owner").on(&node).claim("full")).await?;
    let single = Single::solo(plane, &[]).await?;
    let claimant = single.launch.start().await?;

    assert_eq!(s.serve(pod("first").on(&node).template("gpu")).await?.devices(), [format!("{node}/gpu-0")]);
    s.create(pod("second").on(&node).template("gpu")).await?;
    s.waiting("second", "DevicesInUse", &["full"]).await?;
    denied(s, "rival", contender(s, "rival", &node, "gpu-1", json!({})).await?, "gpu-1").await?;
    s.waiting("owner", "WriteRefused", &["cannot be fenced", "annotations"]).await?;
    claimant.until_gauge("claimant_unfenced_holds", 1).await?;
    s.event("full", "FenceFailed").await?;

    s.pods().delete("second").await?;
    s.claims().patch("full", json!({"metadata": {"annotations": {"a": null}}})).await?;
    s.served("owner").await?;
    claimant.until_gauge("claimant_unfenced_holds", 0).await?;
    claimant.stop().await
}
