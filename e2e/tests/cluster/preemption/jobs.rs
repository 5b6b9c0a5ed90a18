//! What an eviction costs a Job.

use anyhow::Result;
use claimant_e2e::objects::{With, name_of};
use claimant_e2e::{Killer, OptIn, OtherWebhook, Sandbox, Scenario, condition, is_gated, items, scenarios};
use serde_json::{Value, json};

use super::{Context, class, is_evicted, on_evictions, pinned, start, until_no_placeholder};
use crate::placing::{STOCK, add_to_rack, job, node_of};

const TRACKING: &str = "batch.kubernetes.io/job-tracking";

pub fn scenarios() -> Vec<Scenario<Context>> {
    scenarios![
        a_job_loses_no_retry_and_waits_whole,
        a_failure_policy_has_its_say,
        a_pod_that_stays_is_counted
    ]
}

pub fn with_kills() -> Vec<Scenario<Context>> {
    scenarios![a_job_loses_no_retry_through_kills]
}

fn members(pods: &[Value]) -> impl Iterator<Item = &Value> {
    pods.iter().filter(|pod| name_of(pod).starts_with("train"))
}

fn is_tracked(pod: &Value) -> bool {
    items(&pod["metadata"]["finalizers"]).contains(&TRACKING.into())
}

/// kube-scheduler binds a pod only once its claims are reserved, whether or not claimant has placed it.
async fn until_running(s: &Sandbox, size: usize) -> Result<Vec<String>> {
    let runs = |pod: &&Value| !node_of(pod).is_empty() && !is_evicted(pod);
    let pods =
        s.pods().until_all("the Job to run", |pods| members(pods).filter(runs).count() == size).await?;
    let names: Vec<_> = members(&pods).filter(runs).map(|pod| name_of(pod).to_owned()).collect();
    for name in &names {
        start(s, name).await?;
    }
    Ok(names)
}

/// Fills a new node with a Job that has no retry to spare. Gives the node and the pods.
async fn fill(s: &Sandbox, size: usize, spec: Value) -> Result<(String, Vec<String>)> {
    s.opt_in(OptIn::Place).await?;
    let node = add_to_rack(s, "a", 0, size).await?;
    s.create(
        job(s, "train", size, STOCK).with(json!({"spec": {"backoffLimit": 0}})).with(json!({"spec": spec})),
    )
    .await?;
    Ok((node, until_running(s, size).await?))
}

/// As a kubelet does, once they have been evicted.
async fn stop(s: &Sandbox, names: &[String]) -> Result<()> {
    for name in names {
        s.pods().until(name, "to be evicted", is_evicted).await?;
    }
    for name in names {
        s.pods().patch_status(name, json!({"phase": "Failed"})).await?;
        s.pods().delete(name).await?;
    }
    Ok(())
}

async fn runs_again_without_a_failure(s: &Sandbox, size: usize) -> Result<()> {
    s.pods().delete("urgent").await?;
    until_running(s, size).await?;
    let job = s.collection("batch/v1", "jobs").get("train").await?;
    assert!(job["status"]["failed"].is_null(), "{job}");
    Ok(())
}

async fn a_job_loses_no_retry_and_waits_whole(s: &Sandbox, _: &Context) -> Result<()> {
    let (node, names) = fill(s, 4, json!({})).await?;
    s.create(pinned(s, "urgent", &node, 1).await?.with(class("urgent"))).await?;
    stop(s, &names).await?;
    s.served("urgent").await?;
    let waits = |pod: &Value| is_gated(pod) && condition(pod)["reason"] == "DevicesInUse";
    let is_whole = |pods: &[Value]| members(pods).count() == 4 && members(pods).all(waits);
    s.pods().until_all("the Job to wait whole", is_whole).await?;
    runs_again_without_a_failure(s, 4).await
}

async fn a_job_loses_no_retry_through_kills(s: &Sandbox, context: &Context) -> Result<()> {
    let claimant = context.preempting().start().await?;
    let (node, names) = fill(s, 2, json!({})).await?;
    let killer = Killer::start(s).await?;
    s.create(pinned(s, "urgent", &node, 1).await?.with(class("urgent"))).await?;
    let goal = async { stop(s, &names).await.and(s.served("urgent").await.map(drop)) };
    let (_claimant, steps) = killer.until(claimant, &context.preempting(), goal).await?;
    assert!(steps.iter().any(|step| step.contains("eviction")), "{steps:?}");
    // A replacement that is created while no replica runs is not gated, so the Job need not wait whole here.
    runs_again_without_a_failure(s, 2).await
}

async fn a_failure_policy_has_its_say(s: &Sandbox, _: &Context) -> Result<()> {
    let rule =
        json!({"action": "Count", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]});
    let (node, names) = fill(s, 1, json!({"podFailurePolicy": {"rules": [rule]}})).await?;
    s.create(pinned(s, "urgent", &node, 1).await?.with(class("urgent"))).await?;
    stop(s, &names).await?;
    s.collection("batch/v1", "jobs")
        .until("train", "to count it", |job| job["status"]["failed"] == 1)
        .await
        .map(drop)
}

async fn a_pod_that_stays_is_counted(s: &Sandbox, _: &Context) -> Result<()> {
    let (node, names) = fill(s, 1, json!({})).await?;
    let answer =
        async |request: Value| json!({"allowed": request["dryRun"] == true, "status": {"code": 403}});
    let policy = OtherWebhook::start(s, "Validating", on_evictions(s), answer).await?;
    s.create(pinned(s, "urgent", &node, 1).await?.with(class("urgent"))).await?;
    // Two dry runs come first, one before the finalizer is taken off and one after.
    policy.until_called(3).await?;
    s.pods().delete("urgent").await?;
    until_no_placeholder(s).await?;
    let pod = s.pods().until(&names[0], "to have its finalizer again", is_tracked).await?;
    assert!(pod["metadata"]["annotations"]["claimant/untracked"].is_null(), "{pod}");
    s.finish(&names[0]).await?;
    s.collection("batch/v1", "jobs")
        .until("train", "to count it", |job| job["status"]["succeeded"] == 1)
        .await?;
    policy.remove().await
}
