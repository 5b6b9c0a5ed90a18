//! The Binding check, with the test as the scheduler.

use anyhow::{Result, ensure};
use claimant_e2e::objects::{claim, consumer, gpus, pod};
use claimant_e2e::{ControlPlane, Launch, OptIn, Refusal, Release, Replicas, Sandbox, Setup, items, text};
use futures::future::join_all;
use serde_json::{Value, json};

use super::{bind, binding};
use crate::stage::{barrier, claims_of, is_allocated, pool_of};

/// Requires that the Binding is refused, until that is for `reason`: claimant may not have seen the pod yet.
async fn refused(s: &Sandbox, reason: &str, bind: impl AsyncFn() -> Result<()>) -> Result<()> {
    let attempt = async || {
        let error = bind().await.expect_err("the Binding was admitted");
        let message = format!("{error:#}");
        ensure!(Refusal::status_of(&error) == Some(403) && message.contains(reason), "{message}");
        Ok(())
    };
    s.until(&format!("a refusal with {reason}"), attempt).await
}

#[tokio::test]
async fn a_binding_is_refused_with_the_cause_or_admitted_once_allocated() -> Result<()> {
    let plane = ControlPlane::start(Setup::of(Release::V1_34)).await?;
    plane.install_guard().await?;
    plane.install_pod_webhooks_role().await?;
    let launch = Launch::new(&plane).await?.flags(["--pod-webhooks", "--create-claims=always"]);
    let other = Launch::new(&plane).await?.flags(["--pod-webhooks", "--create-claims=always"]);
    let replicas = Replicas::start(&plane.api, [launch, other]).await?;
    let leader = replicas.leader().await?;
    let s = Sandbox::new(&plane.api, "check").await?;
    s.opt_in(OptIn::Check).await?;

    for (name, replica) in [("direct", leader), ("forwarded", 1 - leader)] {
        replicas.route_to(&[replica]);
        let node = s.add_node(name, gpus(1)).await?;
        let first = s.create(pod(name).template("gpu")).await?;
        let dry_run = format!("{name}/binding?dryRun=All");
        s.until("a dry run", async || s.pods().post(&dry_run, binding(name, &node)).await).await?;
        assert!(!claims_of(&s, name).await?.iter().any(is_allocated), "a dry run took devices");
        s.until("the Binding", async || bind(&s, name, &node).await).await?;
        let claim = &claims_of(&s, name).await?[0];
        assert_eq!(
            (pool_of(claim), items(&claim["status"]["reservedFor"])),
            (&*node, &[consumer(&first)][..])
        );

        let second = format!("{name}-second");
        s.create(pod(&second).template("gpu")).await?;
        refused(&s, "DevicesInUse: ", async || bind(&s, &second, &node).await).await?;
        refused(&s, "DevicesInUse: ", async || s.create(binding(&second, &node)).await.map(drop)).await?;
        let plain = format!("{name}-plain");
        s.create(pod(&plain)).await?;
        bind(&s, &plain, &node).await?;
    }
    let forwarded = [("webhook", "binding"), ("verdict", "forwarded")];
    assert!(
        replicas.each[1 - leader].process.metric("claimant_guard_reviews_total", &forwarded).await? > 0.0
    );

    let free = s.add_node("free", gpus(1)).await?;
    let review =
        json!({"request": {"uid": "1", "namespace": s.name, "object": binding("direct-second", &free)}});
    let guard = replicas.guard(leader).await?;
    let reply: Value = guard.post("/guard/binding", &review).await?.json()?;
    assert_eq!(reply["response"], json!({"uid": "1", "allowed": true}));
    assert!(
        !claims_of(&s, "direct-second").await?.iter().any(is_allocated),
        "a review without the secret took devices"
    );

    replicas.each[leader].process.kill();
    let full = text(&s.pods().get("direct").await?["spec"]["nodeName"]).to_owned();
    bind(&s, "forwarded-second", &full).await
}

#[tokio::test]
async fn a_flood_of_bindings_strands_no_pod_and_holds_up_nothing_else() -> Result<()> {
    const PODS: usize = 200;
    let plane = ControlPlane::start(Setup::all_features()).await?;
    let claimant = Launch::placing(&plane).await?.start().await?;
    let s = Sandbox::new(&plane.api, "flood").await?;
    s.opt_in(OptIn::Check).await?;
    // No driver makes it ready, so every check waits for as long as it may.
    let slow =
        json!({"name": "slow", "bindingConditions": ["Attached"], "bindingFailureConditions": ["Failed"]});
    let node = s.add_node("a", vec![slow]).await?;
    s.create(claim("shared", [s.request(1)])).await?;
    let names: Vec<_> = (0..PODS).map(|index| format!("p{index}")).collect();
    s.create_all(names.iter().map(|name| pod(name).claim("shared"))).await?;
    s.create(pod("plain")).await?;
    barrier(&s).await?;

    let flood = join_all(names.iter().map(|name| bind(&s, name, &node)));
    let others = async {
        let denied = [("webhook", "binding"), ("verdict", "denied")];
        claimant.until_metric("claimant_guard_reviews_total", &denied, |count| count > 0.0).await?;
        bind(&s, "plain", &node).await?;
        barrier(&s).await
    };
    let (answers, others) = tokio::join!(flood, others);
    others?;
    let refusals: Vec<_> =
        answers.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    assert_eq!(refusals.len(), PODS, "some Bindings were admitted");
    let turned_away = refusals.iter().filter(|refusal| refusal.contains("128 other Bindings")).count();
    assert!((1..=PODS - 128).contains(&turned_away), "{turned_away} were turned away: {}", refusals[0]);
    Ok(())
}
