//! Other people's webhooks that hang, and an API server that sheds load.

use anyhow::{Result, ensure};
use claimant_e2e::objects::*;
use claimant_e2e::*;
use http::Method;
use serde_json::{Value, json};

use super::{Single, installed};
use crate::stage::*;

#[tokio::test]
async fn only_slow_things_down() -> Result<()> {
    let plane = installed(Setup::of(Release::V1_34)).await?;
    let _scheduler = plane.scheduler(json!({})).await?;
    let scenarios = scenarios![ten_seconds_on_allocations, three_seconds_on_everything, a_429_pauses_writes];
    run_in_turn(&plane.api, &plane, scenarios).await
}

/// Requires that kube-scheduler places one pod, and that claimant serves another.
async fn both_allocate(s: &Sandbox, node: &str) -> Result<()> {
    s.create_all(["scheduled", "pinned"].map(|name| claim(name, [s.request(1)]))).await?;
    s.create(
        pod("scheduled")
            .claim("scheduled")
            .with(json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}})),
    )
    .await?;
    s.create(pod("pinned").on(&s.add_node("pinned", gpus(1)).await?).claim("pinned")).await?;
    s.pods().until("scheduled", "to be bound", |pod| pod["spec"]["nodeName"] == node).await?;
    s.served("pinned").await.map(drop)
}

async fn ten_seconds_on_allocations(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let single = Single::solo(plane, &[]).await?;
    let claimant = single.start(s).await?;
    let other = OtherWebhook::hanging(s, "resourceclaims/status", 10, json!({})).await?;
    both_allocate(s, &s.add_node("a", gpus(1)).await?).await?;
    other.until_called(2).await?;
    let pinned = s.claims().get("pinned").await?;
    ensure!(pinned["metadata"]["annotations"].is_null(), "a write was fenced before its reply: {pinned}");
    other.remove().await?;
    claimant.stop().await
}

async fn three_seconds_on_everything(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let single = Single::of(Launch::new(plane).await?).await?;
    let claimant = single.start(s).await?;
    let not_the_test = json!({"matchConditions": [{"name": "others", "expression": "request.userInfo.username != 'admin'"}]});
    let everything = OtherWebhook::on("*", "*/*").with(not_the_test);
    let other = OtherWebhook::hanging(s, "*/*", 3, everything).await?;
    // Counts renewals. Five of them take longer than a term.
    let renewals = OtherWebhook::hanging(
        s,
        "leases",
        1,
        json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": SYSTEM_NAMESPACE}}}),
    )
    .await?;
    both_allocate(s, &s.add_node("a", gpus(1)).await?).await?;
    renewals.until_called(6).await?;
    claimant.ensure_running()?;
    assert_eq!(claimant.metric("claimant_guard_in_force", &[]).await?, 1.0);
    renewals.remove().await?;
    other.remove().await?;
    claimant.stop().await
}

/// Gives claimant's allocations a priority level that has a few seats and no queue.
async fn ration_allocations(s: &Sandbox) -> Result<()> {
    let group = "flowcontrol.apiserver.k8s.io/v1";
    let limited = json!({"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    let level = json!({"spec": {"type": "Limited", "limited": limited}});
    s.create(object(group, "PriorityLevelConfiguration", "scarce").with(level)).await?;
    let rule = json!({
        "subjects": [{"kind": "ServiceAccount", "serviceAccount": {"name": "claimant", "namespace": SYSTEM_NAMESPACE}}],
        "resourceRules": [{"apiGroups": ["*"], "resources": ["resourceclaims/status"], "namespaces": [s.name], "verbs": ["patch"]}],
    });
    let schema = json!({"spec": {"priorityLevelConfiguration": {"name": "scarce"}, "matchingPrecedence": 50, "rules": [rule]}});
    s.create(object(group, "FlowSchema", "scarce").with(schema)).await?;
    let is_loaded = |schema: &Value| schema["status"]["conditions"][0]["status"] == "False";
    s.collection(group, "flowschemas").until("scarce", "to be loaded", is_loaded).await.map(drop)
}

async fn a_429_pauses_writes(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let node = s.add_node("a", gpus(3)).await?;
    let proxy = FaultProxy::start(plane).await?;
    // One write at a time, so that none is on its way when a 429 arrives.
    let flags = ["--leader-elect=false", "--create-claims=always", "--max-concurrent-writes=1"];
    let single = Single::of(Launch::with_kubeconfig(plane, proxy.kubeconfig.clone())?.flags(flags)).await?;
    let claimant = single.start(s).await?;
    ration_allocations(s).await?;
    s.create(claim("ballast", [s.request(1)])).await?;
    let only_ballast =
        json!({"matchConditions": [{"name": "ballast", "expression": "request.name == 'ballast'"}]});
    let (other, holding) = OtherWebhook::holding(s, "resourceclaims/status", only_ballast).await?;

    let claims = plane.api_as_claimant().await?.namespaced(&s.name).claims();
    let taking_every_seat =
        futures::future::join_all((0..8).map(|_| claims.patch_status("ballast", json!({}))));
    let names = ["p0", "p1", "p2"];
    let throttling = async {
        other.until_called(1).await?;
        s.create_all(names.map(|name| pod(name).on(&node).template("gpu"))).await?;
        claimant
            .until_metric("claimant_writes_total", &[("outcome", "throttled")], |count| count >= 3.0)
            .await?;
        drop(holding);
        anyhow::Ok(())
    };
    tokio::join!(taking_every_seat, throttling).1?;
    for name in names {
        let claim = s.served(name).await?.claims.remove(0);
        ensure!(
            is_allocated(&claim) && claim["metadata"]["annotations"]["claimant/fence"].is_null(),
            "{claim}"
        );
    }

    let mut writes = proxy.exchanges();
    writes.retain(|call| {
        call.method != Method::GET && call.path.contains(&s.name) && !call.path.contains("/events")
    });
    for pair in writes.windows(2).filter(|pair| pair[0].status == 429) {
        let pause = pair[1].arrived - pair[0].answered;
        ensure!(pair[0].retry_after.is_some_and(|asked| pause >= asked), "it paused {pause:?}: {pair:#?}");
    }
    other.remove().await?;
    claimant.stop().await
}
