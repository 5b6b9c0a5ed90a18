//! Giving devices back, and what is not ours to give back.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use claimant_e2e::objects::*;
use claimant_e2e::{Sandbox, Scenario, scenarios};
use serde_json::json;

use super::Job;
use crate::stage::*;

pub fn all() -> Vec<Scenario<Job>> {
    scenarios![
        a_finished_pod_loses_its_claim,
        a_failed_or_deleted_pod_frees_a_named_claim,
        a_replaced_pod_leaves_nothing_behind,
        a_terminating_pod_keeps_its_devices,
        an_ending_pod_gets_none,
        a_consumer_of_another_kind_stays,
        an_unreserved_allocation_stays_until_deleted,
        a_duplicate_claim_is_swept,
        a_new_finalizer_is_swept_only_after_a_grace,
    ]
}

async fn a_finished_pod_loses_its_claim(s: &Sandbox, _: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    s.serve(pod("p").on(&node).template("gpu")).await?;
    s.finish("p").await?;
    s.claims().until_all("the claim to go", <[_]>::is_empty).await.map(drop)
}

async fn a_failed_or_deleted_pod_frees_a_named_claim(s: &Sandbox, job: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    s.create(claim("named", [s.request(1)])).await?;
    s.serve(pod("failing").on(&node).claim("named")).await?;
    s.pods().patch_status("failing", json!({"phase": "Failed"})).await?;
    s.claims().until("named", "to be released", is_released).await?;

    s.serve(pod("deleted").on(&node).claim("named")).await?;
    s.pods().delete("deleted").await?;
    s.claims().until("named", "to be released again", is_released).await?;
    // The stock controller may be first, and records no event.
    if !job.stock {
        s.event("named", "Released").await?;
    }
    Ok(())
}

async fn a_replaced_pod_leaves_nothing_behind(s: &Sandbox, _: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    s.create(claim("named", [s.request(1)])).await?;
    let same_name = pod("p").on(&node).template("gpu").claim("named");
    let old = s.serve(same_name.clone()).await?;
    s.pods().delete("p").await?;
    let new = s.serve(same_name).await?;

    assert_ne!(new.claim_name(), old.claim_name());
    s.claims().until_gone(old.claim_name()).await?;
    let only_new = json!([consumer(&new.pod)]);
    s.claims()
        .until("named", "to forget the old pod", |claim| claim["status"]["reservedFor"] == only_new)
        .await
        .map(drop)
}

async fn a_terminating_pod_keeps_its_devices(s: &Sandbox, _: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    let served = s.serve(pod("p").on(&node).template("gpu")).await?;
    s.create(pod("next").on(&node).template("gpu")).await?;
    s.pods().delete_with("p", json!({"gracePeriodSeconds": 3600})).await?;
    stays_untouched(s, &served.claims[0]).await?;
    s.pods().delete("p").await?;
    s.served("next").await.map(drop)
}

async fn an_ending_pod_gets_none(s: &Sandbox, _: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    s.create_all(["finished", "terminating"].map(|name| pod(name).on(&node).claim("late"))).await?;
    s.finish("finished").await?;
    s.pods().delete_with("terminating", json!({"gracePeriodSeconds": 3600})).await?;
    barrier(s).await?;
    stays_untouched(s, &s.create(claim("late", [s.request(1)])).await?).await
}

async fn a_consumer_of_another_kind_stays(s: &Sandbox, job: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    let group =
        json!({"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": "group", "uid": "1"});
    let before = allocated_claim(s, "held", &node, &[group]).await?;
    assert_eq!(consumers(&s.serve(pod("p").on(&node).claim("held")).await?.claims[0]).len(), 2);
    job.leave(s, "p").await?;
    s.claims().until("held", "to lose the pod", |claim| consumers(claim) == ["group"]).await?;
    stays_untouched(s, &before).await
}

async fn an_unreserved_allocation_stays_until_deleted(s: &Sandbox, _: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    stays_untouched(s, &allocated_claim(s, "idle", &node, &[]).await?).await?;
    s.create(pod("p").on(&node).template("gpu")).await?;
    s.waiting("p", "DevicesInUse", &["idle"]).await?;
    s.claims().delete("idle").await?;
    s.claims().until_gone("idle").await?;
    s.served("p").await.map(drop)
}

async fn a_duplicate_claim_is_swept(s: &Sandbox, _: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    let served = s.serve(pod("p").on(&node).template("gpu")).await?;
    // What the stock controller does when it loses the race to create: a second claim, and its name.
    s.create(claim(super::STAGED_DUPLICATE, [s.request(1)]).with(generated_for(&served.pod, "gpu"))).await?;
    let flipped = json!([{"name": "gpu", "resourceClaimName": super::STAGED_DUPLICATE}]);
    s.pods().patch_status("p", json!({"resourceClaimStatuses": flipped})).await?;

    let is_restored = |pod: &serde_json::Value| {
        pod["status"]["resourceClaimStatuses"][0]["resourceClaimName"] == served.claim_name()
    };
    s.pods().until("p", "to name its reserved claim", is_restored).await?;
    s.claims().until_gone(super::STAGED_DUPLICATE).await?;
    stays_untouched(s, &served.claims[0]).await
}

async fn a_new_finalizer_is_swept_only_after_a_grace(s: &Sandbox, _: &Job) -> Result<()> {
    let started = Instant::now();
    s.create(claim("own", [s.request(1)]).with(json!({"metadata": {"finalizers": [FINALIZER]}}))).await?;
    s.claims().until("own", "its finalizer to go", |claim| claim["metadata"]["finalizers"].is_null()).await?;
    ensure!(started.elapsed() >= Duration::from_secs(10), "its allocator was given no time");
    Ok(())
}
