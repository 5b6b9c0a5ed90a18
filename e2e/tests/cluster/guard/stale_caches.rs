//! Ways in which a watch goes wrong without an error.

use anyhow::{Result, ensure};
use claimant_e2e::objects::*;
use claimant_e2e::*;
use serde_json::{Value, json};

use super::{Single, installed, is_guarded, others_can_allocate};
use crate::stage::*;

#[tokio::test]
async fn are_noticed() -> Result<()> {
    let plane = installed(Setup::of(Release::V1_34)).await?;
    let scenarios = scenarios![
        a_failed_watch_start_resumes,
        connections_go_silent,
        a_watch_misses_a_claim,
        etcd_is_restored
    ];
    run_in_turn(&plane.api, &plane, scenarios).await
}

async fn behind(proxy: &FaultProxy, plane: &ControlPlane, flags: &[&str]) -> Result<Single> {
    let launch = Launch::with_kubeconfig(plane, proxy.kubeconfig.clone())?.flags(["--create-claims=always"]);
    Single::of(launch.flags(flags.iter().copied())).await
}

async fn a_failed_watch_start_resumes(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let proxy = FaultProxy::start(plane).await?;
    let single = behind(&proxy, plane, &["--leader-elect=false"]).await?;
    let claimant = single.start(s).await?;
    let lists = || proxy.exchanges().iter().filter(|call| call.path.contains("limit=500")).count();
    let before = lists();
    proxy.set(Network::Down);
    proxy.cut_watches();
    claimant.until_gauge("claimant_ready", 0).await?;
    s.create(pod("p").on(&s.add_node("a", gpus(1)).await?).template("gpu")).await?;
    proxy.set(Network::Good);
    s.served("p").await?;
    claimant.until_ready().await?;
    assert_eq!(lists(), before);
    claimant.stop().await
}

async fn connections_go_silent(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let proxy = FaultProxy::start(plane).await?;
    let single = behind(&proxy, plane, &[]).await?;
    let claimant = single.start(s).await?;
    proxy.silence_connections();
    others_can_allocate(s, "other").await?;
    is_guarded(s, "p").await?;
    ensure!(claimant.metric("claimant_connection_resets_total", &[]).await? >= 1.0);
    claimant.stop().await
}

async fn a_watch_misses_a_claim(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let proxy = FaultProxy::start(plane).await?;
    let single = behind(&proxy, plane, &["--leader-elect=false", "--backstop-interval=1s"]).await?;
    let node = s.add_node("a", gpus(1)).await?;
    allocated_claim(s, "departed", &node, &[]).await?;
    let claimant = single.start(s).await?;
    s.create(pod("p").on(&node).template("gpu")).await?;
    s.waiting("p", "DevicesInUse", &[]).await?;
    assert_eq!(claimant.metric("claimant_ledger_differences_total", &[]).await?, 0.0);
    proxy.hide_from_watches(r#""name":"departed""#);
    s.claims().patch_status("departed", json!({"allocation": null})).await?;
    s.served("p").await?;
    ensure!(claimant.metric("claimant_ledger_differences_total", &[]).await? >= 1.0);
    claimant.stop().await
}

fn version(object: &Value) -> Result<u64> {
    Ok(text(&object["metadata"]["resourceVersion"]).parse()?)
}

/// By the time that claimant gets through, other writes have pushed the version past its watches again.
async fn etcd_is_restored(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let proxy = FaultProxy::start(plane).await?;
    let single = behind(&proxy, plane, &["--leader-elect=false"]).await?;
    let claimant = single.start(s).await?;
    let node = s.add_node("a", gpus(1)).await?;
    let holder = s.serve(pod("holder").on(&node).template("gpu")).await?;
    let maps = s.collection("v1", "configmaps");
    s.create(object("v1", "ConfigMap", "counter")).await?;
    let count = async || {
        version(&maps.patch("counter", json!({"data": {"n": fastrand::u64(..).to_string()}})).await?)
    };
    plane.back_up_etcd()?;
    for _ in 0..100 {
        count().await?;
    }
    s.finish("holder").await?;
    s.claims().until_gone(holder.claim_name()).await?;
    claimant
        .until_metric("claimant_devices", &[("driver", &s.driver), ("state", "free")], |free| free == 1.0)
        .await?;
    let reached = count().await?;

    proxy.set(Network::Paused);
    plane.restore_etcd().await?;
    ensure!(count().await? < reached, "the version has not gone back");
    while count().await? < reached + 20 {}
    proxy.set(Network::Good);
    s.create(pod("late").on(&node).template("gpu")).await?;
    let late = s.pods().until("late", "to have an answer", |pod| !condition(pod).is_null()).await?;
    ensure!(condition(&late)["status"] == "False", "the device was given twice");
    s.waiting("late", "DevicesInUse", &["holder"]).await?;
    ensure!(claimant.metric("claimant_cache_resets_total", &[]).await? >= 1.0);
    claimant.stop().await
}
