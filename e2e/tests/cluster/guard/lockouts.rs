//! Ordinary mishaps, none of which may keep other allocators out for good.

use anyhow::{Context, Result, ensure};
use claimant_e2e::objects::*;
use claimant_e2e::process::free_port;
use claimant_e2e::*;
use serde_json::json;

use super::narrowing::{a_selector_that_keeps_coming_back_is_named, whatever_narrows_the_webhook_is_mended};
use super::reviews::{is_admitted, review_of};
use super::{Single, active_webhooks, contender, installed, is_guarded, others_can_allocate};
use crate::stage::*;

#[tokio::test]
async fn do_not_last() -> Result<()> {
    let plane = installed(Setup::of(Release::V1_34)).await?;
    let scenarios = scenarios![
        a_firewall_before_and_after_arming,
        a_watch_that_the_guard_can_do_without,
        allowing_others_while_nobody_answers,
        an_unreadable_slice_stops_nobody,
        whatever_narrows_the_webhook_is_mended,
        a_selector_that_keeps_coming_back_is_named,
    ];
    run_in_turn(&plane.api, &plane, scenarios).await
}

async fn a_firewall_before_and_after_arming(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let single = Single::solo(plane, &[]).await?;
    let firewall = single.service.black_hole().await?;
    let claimant = single.launch.spawn()?;
    s.create(pod("early").on(&s.add_node("early", gpus(1)).await?).template("gpu")).await?;
    let message = s.waiting("early", "GuardMissing", &["failed calling webhook"]).await?;
    assert_eq!(active_webhooks(s).await?, ["probe.guard.claimant"]);
    others_can_allocate(s, "never-armed").await?;
    let secret = s.guard_path().await?.rsplit('/').next().unwrap_or_default().to_owned();
    ensure!(!message.contains(&secret) && !claimant.log().contains(&secret), "the secret shows: {message}");

    single.service.route_to(vec![single.port]);
    s.served("early").await?;
    is_guarded(s, "armed").await?;
    let first_path = s.guard_path().await?;

    // A write that was admitted and is still under way must not outlive the guard.
    let node = s.add_node("held", gpus(1)).await?;
    let status = contender(s, "held", &node, "gpu-0", json!({})).await?;
    barrier(s).await?;
    let held = s.claims().get("held").await?;
    let guard = s.guard_endpoint(single.port).await?;
    drop(firewall);
    let _firewall = single.service.black_hole().await?;
    claimant.until_gauge("claimant_guard_in_force", 0).await?;
    s.create(pod("late").on(&s.add_node("late", gpus(1)).await?).template("gpu")).await?;
    let holding = async || {
        ensure!(
            is_admitted(&guard, &s.guard_path().await?, &review_of(&held, &status)).await?,
            "it is denied"
        );
        Ok(())
    };
    s.until("a hold", holding).await?;
    claimant.until_gauge("claimant_guard_armed", 0).await?;
    assert_eq!(
        s.claims().get("held").await?["metadata"]["annotations"]["claimant/fence"],
        held["metadata"]["resourceVersion"]
    );
    others_can_allocate(s, "disarmed").await?;
    s.waiting("late", "GuardMissing", &["does not reach the guard"]).await?;
    assert_eq!(claimant.get("/readyz").await?.status, 200, "it must stay in its Service to be armed again");

    single.service.route_to(vec![single.port]);
    s.served("late").await?;
    is_guarded(s, "armed-again").await?;
    let held = s.claims().get("held").await?;
    ensure!(
        !is_admitted(&guard, &first_path, &review_of(&held, &status)).await?,
        "the old secret still works"
    );
    claimant.stop().await
}

/// The role for the scheduler API is not installed here.
async fn a_watch_that_the_guard_can_do_without(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let single = Single::solo(plane, &[&format!("--api-listen=127.0.0.1:{}", free_port()?)]).await?;
    let claimant = single.start(s).await?;
    let page = claimant.get("/readyz").await?;
    ensure!(page.status == 200 && page.body.contains("cannot watch namespaces"), "{page:?}");
    // Namespaces, PodDisruptionBudgets and the seven kinds of storage.
    claimant.until_gauge("claimant_degraded", 9).await?;
    is_guarded(s, "p").await?;
    claimant.stop().await
}

async fn allowing_others_while_nobody_answers(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let claimant = Single::solo(plane, &["--guard-on-failure=allow"]).await?;
    let process = claimant.start(s).await?;
    is_guarded(s, "p").await?;
    process.kill();
    others_can_allocate(s, "other").await?;
    let status = contender(s, "own", &s.add_node("own", gpus(1)).await?, "gpu-0", json!({})).await?;
    let as_claimant = s.claims().patch("own/status?fieldManager=claimant", json!({"status": status})).await;
    let refusal = as_claimant.err().context("a write of claimant's went through unjudged")?;
    ensure!(format!("{refusal:#}").contains("failed calling webhook"), "{refusal:#}");
    Ok(())
}

async fn an_unreadable_slice_stops_nobody(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let proxy = FaultProxy::start(plane).await?;
    proxy.rewrite(r#""name":"garbled""#, r#""name":[7]"#);
    let launch = Launch::with_kubeconfig(plane, proxy.kubeconfig.clone())?.flags(["--leader-elect=false"]);
    let single = Single::of(launch).await?;
    let node = s.add_node("a", gpus(2).into_iter().chain([json!({"name": "garbled"})]).collect()).await?;
    let claimant = single.start(s).await?;
    s.create(pod("p").on(&node).template("gpu")).await?;
    s.waiting("p", "PoolUnavailable", &["cannot be read"]).await?;
    for device in ["gpu-0", "gpu-1"] {
        super::admitted(s, device, contender(s, device, &node, device, json!({})).await?).await?;
    }
    claimant.stop().await
}
