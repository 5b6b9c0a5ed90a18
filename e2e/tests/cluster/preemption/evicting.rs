//! Who is evicted, and who gets the devices.

use anyhow::Result;
use claimant_e2e::objects::{With, gpus, object, pod};
use claimant_e2e::{OptIn, OtherWebhook, Sandbox, Scenario, scenarios, text};
use serde_json::{Value, json};

use super::{
    Context, bound_among, class, is_evicted, on_evictions, pinned, rivals, run, until_evicted,
    until_no_placeholder, until_saved,
};
use crate::placing::{ABSENT, STOCK, add_to_rack, gpu_pod, in_one_rack, rack_of, running};
use crate::stage::{barrier, is_allocated};

pub fn scenarios() -> Vec<Scenario<Context>> {
    scenarios![
        a_pinned_pod_gets_what_its_victims_free,
        a_gated_group_preempts_in_one_rack,
        a_bound_group_preempts,
        a_scheduler_may_evict_by_itself,
        a_budget_protects_its_pod,
        a_refusal_leads_to_other_victims,
        a_higher_priority_takes_over,
        a_budget_lets_an_unready_pod_go,
        evictions_stop_with_their_preemptor,
        nobody_goes_long_before_the_slowest_victim,
    ]
}

async fn a_pinned_pod_gets_what_its_victims_free(s: &Sandbox, context: &Context) -> Result<()> {
    let node = s.add_node("a", gpus(3)).await?;
    run(s, "keeps", &node, class("middling")).await?;
    run(s, "low0", &node, json!({})).await?;
    run(s, "low1", &node, json!({})).await?;
    let rivals = rivals(s, 2).await?;
    s.create(pinned(s, "urgent", &node, 2).await?.with(class("urgent"))).await?;
    until_evicted(s, &["low0", "low1"]).await?;
    s.waiting("urgent", "WaitingForVictims", &["low0", "low1"]).await?;
    assert!(s.event("low0", "Preempted").await?["message"].to_string().contains("urgent"));
    assert!(context.claimant.as_ref().unwrap().metric("claimant_evictions_total", &[]).await? >= 2.0);

    s.pods().delete("low0").await?;
    until_saved(s, 1).await?;
    s.create(pinned(s, "passer", &node, 1).await?).await?;
    s.waiting("passer", "DevicesInUse", &["saved"]).await?;
    s.pods().delete("low1").await?;
    s.served("urgent").await?;
    until_no_placeholder(s).await?;
    until_evicted(s, &[]).await?;
    assert_eq!(bound_among(&rivals).await?, 0);
    Ok(())
}

async fn a_gated_group_preempts_in_one_rack(s: &Sandbox, _: &Context) -> Result<()> {
    for (rack, index, more) in
        [("a", 0, json!({})), ("a", 1, class("dire")), ("b", 0, class("middling")), ("b", 1, json!({}))]
    {
        run(s, &format!("{rack}{index}"), &add_to_rack(s, rack, index, 1).await?, more).await?;
    }
    let rivals = rivals(s, 2).await?;
    s.opt_in(OptIn::Place).await?;
    s.create_all(["m0", "m1"].map(|name| gpu_pod(s, name, STOCK).with(in_one_rack(2)).with(class("urgent"))))
        .await?;
    until_evicted(s, &["b0", "b1"]).await?;
    s.pods().until("m0", "to be nominated", |pod| pod["status"]["nominatedNodeName"].is_string()).await?;
    s.pods().delete("b0").await?;
    until_saved(s, 1).await?;
    s.pods().delete("b1").await?;
    for name in ["m0", "m1"] {
        assert_eq!(rack_of(&running(s, name).await?), "b");
    }
    assert_eq!(bound_among(&rivals).await?, 0);
    until_no_placeholder(s).await
}

async fn a_bound_group_preempts(s: &Sandbox, context: &Context) -> Result<()> {
    let node = s.add_node("a", gpus(3)).await?;
    run(s, "peer", &node, class("urgent")).await?;
    run(s, "low0", &node, json!({})).await?;
    run(s, "low1", &node, json!({})).await?;
    let rivals = rivals(s, 2).await?;
    s.create_all(["m0", "m1"].map(|name| gpu_pod(s, name, ABSENT).with(class("urgent")))).await?;
    let call = |victims: [&str; 2], seconds: u32| {
        let pods = ["m0", "m1"].map(|name| json!({"namespace": s.name, "name": name, "node": node}));
        let victims = victims.map(|name| json!({"namespace": s.name, "name": name}));
        json!({"pods": pods, "victims": victims, "evict": true, "timeoutSeconds": seconds})
    };
    assert_eq!(context.call("bind", &call(["peer", "low0"], 30)).await?.status, 409);
    assert_eq!(context.call("bind", &call(["low0", "low0"], 30)).await?.status, 409);
    until_evicted(s, &[]).await?;

    assert_eq!(context.call("bind", &call(["low0", "low1"], 2)).await?.status, 504);
    until_evicted(s, &["low0", "low1"]).await?;
    s.pods().delete("low0").await?;
    s.pods().delete("low1").await?;
    let reply = context.call("bind", &call(["low0", "low1"], 30)).await?;
    assert_eq!(reply.status, 200, "{reply:?}");
    assert_eq!(bound_among(&rivals).await?, 0);
    until_no_placeholder(s).await
}

async fn a_scheduler_may_evict_by_itself(s: &Sandbox, context: &Context) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    run(s, "victim", &node, json!({})).await?;
    let rivals = rivals(s, 1).await?;
    s.create(gpu_pod(s, "p", ABSENT)).await?;
    let call = |seconds: u32| json!({"pods": [{"namespace": s.name, "name": "p", "node": node}], "victims": [{"namespace": s.name, "name": "victim"}], "timeoutSeconds": seconds});
    assert_eq!(context.call("bind", &call(8)).await?.status, 504);
    s.waiting("p", "WaitingForVictims", &["victim"]).await?;
    until_evicted(s, &[]).await?;
    s.pods().delete("victim").await?;
    s.claims().until_all("its device to be released", |claims| !claims.iter().any(is_allocated)).await?;
    assert_eq!(context.call("bind", &call(30)).await?.status, 200);
    s.served("p").await?;
    let on_it = |pod: &&Value| pod["spec"]["nodeName"] == node;
    assert_eq!(rivals.pods().list().await?.iter().filter(on_it).count(), 0);
    until_no_placeholder(s).await
}

async fn a_budget_protects_its_pod(s: &Sandbox, _: &Context) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    run(s, "protected", &node, json!({"metadata": {"labels": {"app": "db"}}})).await?;
    let budgets = s.collection("policy/v1", "poddisruptionbudgets");
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}});
    s.create(object("policy/v1", "PodDisruptionBudget", "db").with(json!({"spec": spec}))).await?;
    let allow = async |count: u32| {
        let status = json!({"observedGeneration": 1, "disruptionsAllowed": count, "currentHealthy": 1 + count, "desiredHealthy": 1, "expectedPods": 1 + count});
        budgets.patch_status("db", status).await
    };
    allow(0).await?;
    barrier(s).await?;
    s.create(pinned(s, "urgent", &node, 1).await?.with(class("urgent"))).await?;
    s.waiting("urgent", "DevicesInUse", &["PodDisruptionBudget"]).await?;
    until_evicted(s, &[]).await?;
    allow(1).await?;
    until_evicted(s, &["protected"]).await
}

async fn a_budget_lets_an_unready_pod_go(s: &Sandbox, _: &Context) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    let labelled = || json!({"metadata": {"labels": {"app": "db"}}});
    s.serve(pod("pending").on(&node).template("gpu").with(labelled())).await?;
    run(s, "unready", &node, labelled()).await?;
    s.pods().patch_status("unready", json!({"conditions": [{"type": "Ready", "status": "False"}]})).await?;
    let spec = json!({"minAvailable": 2, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": {"matchLabels": {"app": "db"}}});
    s.create(object("policy/v1", "PodDisruptionBudget", "db").with(json!({"spec": spec}))).await?;
    barrier(s).await?;
    s.create(pinned(s, "urgent", &node, 2).await?.with(class("urgent"))).await?;
    until_evicted(s, &["pending", "unready"]).await
}

async fn evictions_stop_with_their_preemptor(s: &Sandbox, _: &Context) -> Result<()> {
    let node = s.add_node("a", gpus(4)).await?;
    for i in 0..4 {
        run(s, &format!("low{i}"), &node, json!({})).await?;
    }
    let (sender, released) = tokio::sync::watch::channel(false);
    let (count, mut counted) = tokio::sync::watch::channel(0);
    let answer = move |request: Value| {
        let mut released = released.clone();
        let is_real = request["dryRun"] != true;
        count.send_modify(|count| *count += usize::from(is_real));
        async move { json!({"allowed": !is_real || released.wait_for(|is| *is).await.is_ok()}) }
    };
    let policy = OtherWebhook::start(s, "Validating", on_evictions(s), answer).await?;
    s.create(pinned(s, "urgent", &node, 4).await?.with(class("urgent"))).await?;
    let has_begun = async || {
        anyhow::ensure!(*counted.borrow_and_update() > 0);
        Ok(())
    };
    s.until("the first eviction", has_begun).await?;
    s.pods().delete("urgent").await?;
    sender.send(true)?;
    until_no_placeholder(s).await?;
    barrier(s).await?;
    assert_eq!(s.pods().list().await?.iter().filter(|pod| is_evicted(pod)).count(), 1);
    policy.remove().await
}

async fn nobody_goes_long_before_the_slowest_victim(s: &Sandbox, _: &Context) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    run(s, "quick", &node, json!({})).await?;
    run(s, "slow", &node, json!({"spec": {"terminationGracePeriodSeconds": 86_400}})).await?;
    s.create(pinned(s, "urgent", &node, 2).await?.with(class("urgent"))).await?;
    until_evicted(s, &["slow"]).await?;
    let slow = s.pods().get("slow").await?;
    s.waiting("urgent", "WaitingForVictims", &[text(&slow["metadata"]["deletionTimestamp"])]).await?;
    barrier(s).await?;
    assert!(!is_evicted(&s.pods().get("quick").await?));
    s.pods().delete("slow").await?;
    until_evicted(s, &["quick"]).await
}

async fn a_refusal_leads_to_other_victims(s: &Sandbox, _: &Context) -> Result<()> {
    let node = s.add_node("a", gpus(3)).await?;
    run(s, "second-choice", &node, class("middling")).await?;
    run(s, "low", &node, json!({})).await?;
    run(s, "shielded", &node, json!({})).await?;
    // As the API server answers for a budget that our cache does not show yet.
    let answer = async |request: Value| {
        let status = json!({"code": 429, "message": "Cannot evict pod as it would violate the pod's disruption budget."});
        json!({"allowed": request["name"] != "shielded", "status": status})
    };
    let policy = OtherWebhook::start(s, "Validating", on_evictions(s), answer).await?;
    s.create(pinned(s, "urgent", &node, 2).await?.with(class("urgent"))).await?;
    until_evicted(s, &["low", "second-choice"]).await?;
    assert!(!is_evicted(&s.pods().get("shielded").await?));
    policy.remove().await
}

async fn a_higher_priority_takes_over(s: &Sandbox, _: &Context) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    run(s, "low0", &node, json!({})).await?;
    run(s, "low1", &node, json!({})).await?;
    s.create(pinned(s, "urgent", &node, 2).await?.with(class("urgent"))).await?;
    until_evicted(s, &["low0", "low1"]).await?;
    s.pods().delete("low0").await?;
    until_saved(s, 1).await?;
    s.serve(pinned(s, "dire", &node, 1).await?.with(class("dire"))).await?;
    s.waiting("urgent", "DevicesInUse", &[]).await?;
    until_no_placeholder(s).await
}
