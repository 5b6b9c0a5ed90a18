//! Two replicas through updates, drift and an outage.

use anyhow::{Context, Result, ensure};
use claimant_e2e::objects::*;
use claimant_e2e::process::Signal;
use claimant_e2e::{OtherWebhook, Refusal, Release, SYSTEM_NAMESPACE, Sandbox, Setup, items};
use serde_json::{Value, json};

use super::{Guarded, contender, denied};
use crate::stage::*;

#[tokio::test]
async fn through_updates_drift_and_an_outage() -> Result<()> {
    let mut guarded = Guarded::start(Setup::of(Release::V1_34)).await?;
    let api = guarded.plane.api.clone();
    let sandbox = async |name| Sandbox::new(&api, name).await;
    standby_forwards(&sandbox("standby").await?, &guarded).await.context("a review at the standby")?;
    drift_is_mended(&sandbox("drift").await?).await.context("drift")?;
    rolling_update(&sandbox("update").await?, &mut guarded).await.context("a rolling update")?;
    a_write_without_the_finalizer_is_fenced(&sandbox("unprotected").await?, &mut guarded)
        .await
        .context("a takeover")?;
    removal(&sandbox("removal").await?, &guarded).await.context("a removed configuration")?;
    outage(&sandbox("outage").await?, &guarded).await.context("an outage")
}

async fn standby_forwards(s: &Sandbox, guarded: &Guarded) -> Result<()> {
    let standby = 1 - guarded.replicas.leader().await?;
    guarded.replicas.route_to(&[standby]);
    let node = s.add_node("a", gpus(1)).await?;
    s.serve(pod("p").on(&node).template("gpu")).await?;
    denied(s, "rival", contender(s, "rival", &node, "gpu-0", json!({})).await?, "gpu-0").await?;
    guarded.replicas.route_to(&[0, 1]);

    let standby = &guarded.replicas.each[standby].process;
    assert!(standby.metric("claimant_guard_reviews_total", &[("verdict", "forwarded")]).await? >= 2.0);
    assert_eq!(standby.metric("claimant_writes_total", &[]).await?, 0.0, "only the leader writes");
    assert_eq!(standby.get("/readyz").await?.status, 200);
    Ok(())
}

async fn drift_is_mended(s: &Sandbox) -> Result<()> {
    let configurations = s.validating_webhooks();
    let good = configurations.get("claimant").await?;
    let blank = json!({"rules": [], "clientConfig": {"caBundle": null}});
    let blanked: Value =
        items(&good["webhooks"]).iter().map(|webhook| webhook.clone().with(blank.clone())).collect();
    configurations.patch("claimant", json!({"webhooks": blanked})).await?;
    let rules = |configuration: &Value| {
        Vec::from_iter(items(&configuration["webhooks"]).iter().map(|w| w["rules"].clone()))
    };
    configurations.until("claimant", "to be restored", |now| rules(now) == rules(&good)).await?;
    barrier(s).await
}

async fn rolling_update(s: &Sandbox, guarded: &mut Guarded) -> Result<()> {
    let secrets = s.namespaced(SYSTEM_NAMESPACE).collection("v1", "secrets");
    let authority = secrets.get("claimant-ca").await?;
    for _ in 0..2 {
        guarded.replicas.fail_over(s, Signal::TERM).await?;
    }
    assert_eq!(
        secrets.list().await?.iter().map(|secret| &secret["data"]).collect::<Vec<_>>(),
        [&authority["data"]]
    );
    Ok(())
}

/// Another webhook holds up a write that the guard has admitted, until a new leader has given its device away.
async fn a_write_without_the_finalizer_is_fenced(s: &Sandbox, guarded: &mut Guarded) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    let status = contender(s, "bare", &node, "gpu-0", json!({})).await?;
    barrier(s).await?;
    let only_bare = json!({"matchConditions": [{"name": "bare", "expression": "request.name == 'bare'"}]});
    let (other, holding) = OtherWebhook::holding(s, "resourceclaims/status", only_bare).await?;
    let changing_leader = async {
        let leader = guarded.leader().await?;
        leader.until_gauge("claimant_holds", 1).await?;
        leader.stop().await?;
        s.serve(pod("p").on(&node).template("gpu")).await?;
        drop(holding);
        anyhow::Ok(())
    };
    let claims = s.claims();
    let (late, changed) = tokio::join!(claims.patch_status("bare", status), changing_leader);
    changed?;
    ensure!(late.is_err(), "the device was given twice");
    guarded.replicas.revive()?;
    other.remove().await
}

async fn removal(s: &Sandbox, guarded: &Guarded) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    let mut shipped = s.validating_webhooks().get("claimant").await?;
    s.validating_webhooks().delete("claimant").await?;
    guarded.leader().await?.until_metric("claimant_guard_in_force", &[], |in_force| in_force == 0.0).await?;
    s.create(pod("p").on(&node).template("gpu")).await?;
    s.waiting("p", "GuardMissing", &["cannot create", "validatingwebhookconfigurations"]).await?;
    assert!(!s.claims().list().await?.iter().any(is_allocated));

    shipped["metadata"] = json!({"name": "claimant"});
    s.create(shipped).await?;
    s.served("p").await.map(drop)
}

async fn outage(s: &Sandbox, guarded: &Guarded) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    s.create(claim("held", [s.request_where("index == 0")])).await?;
    let holder = s.serve(pod("holder").on(&node).claim("held")).await?.pod;
    guarded.replicas.each.iter().for_each(|replica| replica.process.kill());

    let status = contender(s, "new", &node, "gpu-1", json!({})).await?;
    let blocked =
        s.claims().patch_status("new", status.clone()).await.err().context("allocated unguarded")?;
    ensure!(Refusal::status_of(&blocked) == Some(500), "{blocked:#}");
    let sharer = s.create(pod("sharer").on(&node).claim("held")).await?;
    s.claims().patch_status("held", json!({"reservedFor": [consumer(&holder), consumer(&sharer)]})).await?;
    s.claims().patch_status("held", json!({"reservedFor": null, "allocation": null})).await?;

    s.validating_webhooks().delete("claimant").await?;
    s.until("allocation without the guard", async || s.claims().patch_status("new", status.clone()).await)
        .await
        .map(drop)
}
