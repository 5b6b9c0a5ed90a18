//! What a member frees is kept for its successor, while others wait for just that room.

use std::time::Duration;

use anyhow::Result;
use claimant_e2e::objects::name_of;
use claimant_e2e::{Sandbox, Scenario, scenarios, text};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::players::job_set;
use super::players::kubelet::{SLOW_TO_STOP, mark};
use super::workloads::{job, job_set, member, service};
use super::{Cluster, drain, fail, racks, set_up, until_replaced, until_running, until_waiting};
use crate::placing::{STOCK, gpu_pod, node_of};
use crate::preemption::{bound_among, rivals, until_no_placeholder, until_placeholders, until_saved};

pub fn scenarios() -> Vec<Scenario<Cluster>> {
    scenarios![
        a_retry_keeps_its_place,
        what_members_share_is_one_event_on_their_job,
        a_stateful_set_keeps_its_place,
        a_restarting_job_set_keeps_its_rack,
        a_drained_job_set_gets_its_node_back,
        a_suspended_job_lets_go,
        a_suspended_job_set_lets_go,
    ]
}

pub fn with_kills() -> Vec<Scenario<Cluster>> {
    scenarios![a_loss_while_claimant_is_down]
}

/// A younger Job and a notebook, which wait for room.
pub async fn queue_up(s: &Sandbox) -> Result<()> {
    s.create(job("other-job", 2, member(s, 2))).await?;
    s.create(gpu_pod(s, "other-notebook", STOCK)).await?;
    until_waiting(s, "other", 3, "DevicesInUse").await.map(drop)
}

/// Runs a workload of three pods that fills the only rack, with others in line behind it.
async fn fill(s: &Sandbox, workload: Value) -> Result<Vec<Value>> {
    set_up(s, &[("a", 3)]).await?;
    let pods = until_running(s, name_of(&s.create(workload).await?), 3).await?;
    queue_up(s).await?;
    Ok(pods)
}

async fn a_retry_keeps_its_place(s: &Sandbox, _: &Cluster) -> Result<()> {
    let pods = fill(s, job("train", 3, member(s, 3))).await?;
    let stock = rivals(s, 1).await?;
    fail(s, &pods[0], Timestamp::now()).await?;
    let retry = until_replaced(s, "train", 1, &pods).await?;
    assert_eq!(node_of(&retry[0]), node_of(&pods[0]));
    assert_eq!(bound_among(&stock).await?, 0);
    until_no_placeholder(s).await
}

async fn what_members_share_is_one_event_on_their_job(s: &Sandbox, _: &Cluster) -> Result<()> {
    let pods = fill(s, job("train", 3, member(s, 3))).await?;
    assert_eq!(s.event("other-job", "DevicesInUse").await?["involvedObject"]["kind"], "Job");
    for pod in &pods {
        s.finish(name_of(pod)).await?;
    }
    // Events are written in order, so all earlier ones are there.
    s.event("other-job", "Allocated").await?;
    let events = s.events().list().await?;
    let ours = events
        .iter()
        .filter(|it| it["source"]["component"] == "claimant" && it["reason"] != "GroupIncomplete");
    let mut told: Vec<_> = ours.map(|it| [&it["involvedObject"]["name"], &it["reason"]].map(text)).collect();
    told.retain(|[name, _]| *name != "other-notebook");
    told.sort_unstable();
    assert_eq!(told, [["other-job", "Allocated"], ["other-job", "DevicesInUse"]]);
    Ok(())
}

async fn a_stateful_set_keeps_its_place(s: &Sandbox, _: &Cluster) -> Result<()> {
    let pods = fill(s, service("StatefulSet", 3, member(s, 3))).await?;
    s.pods().delete_with(name_of(&pods[1]), json!({})).await?;
    let again = until_replaced(s, "serve", 1, &pods).await?;
    assert_eq!(node_of(&again[0]), node_of(&pods[1]));
    until_no_placeholder(s).await
}

async fn a_loss_while_claimant_is_down(s: &Sandbox, cluster: &Cluster) -> Result<()> {
    let claimant = cluster.launch.start().await?;
    let pods = fill(s, service("StatefulSet", 3, member(s, 3))).await?;
    drop(claimant);
    mark(s, &pods[1], SLOW_TO_STOP, true).await?;
    s.pods().delete_with(name_of(&pods[1]), json!({})).await?;
    let _claimant = cluster.launch.start().await?;
    until_placeholders(s, "the place to be kept", |claims| !claims.is_empty()).await?;
    mark(s, &pods[1], SLOW_TO_STOP, false).await?;
    until_replaced(s, "serve", 1, &pods).await?;
    until_no_placeholder(s).await
}

async fn a_restarting_job_set_keeps_its_rack(s: &Sandbox, _: &Cluster) -> Result<()> {
    let pods = fill(s, job_set(s)).await?;
    let launcher = &pods[0];
    mark(s, launcher, SLOW_TO_STOP, true).await?;
    fail(s, &pods[1], Timestamp::now()).await?;
    // The new workers cannot start without a launcher, and their nodes would do for the younger Job.
    until_waiting(s, "train-workers", 2, "GroupIncomplete").await?;
    until_saved(s, 2).await?;
    mark(s, launcher, SLOW_TO_STOP, false).await?;
    assert_eq!(racks(&until_replaced(s, "train", 3, &pods).await?), ["a"]);
    until_no_placeholder(s).await
}

async fn a_drained_job_set_gets_its_node_back(s: &Sandbox, _: &Cluster) -> Result<()> {
    let pods = fill(s, job_set(s)).await?;
    drain(s, &pods[1]).await?;
    until_waiting(s, "train", 3, "but for the cordon").await?;
    until_saved(s, 2).await?;
    // No place is kept on this node, and the notebook needs no other.
    s.nodes().patch(node_of(&pods[1]), json!({"spec": {"unschedulable": false}})).await?;
    until_replaced(s, "train", 3, &pods).await.map(drop)
}

async fn a_suspended_job_lets_go(s: &Sandbox, _: &Cluster) -> Result<()> {
    let pods = fill(s, job("train", 3, member(s, 3))).await?;
    // The retry is not due while the test runs.
    fail(s, &pods[0], Timestamp::now() + Duration::from_secs(3600)).await?;
    until_saved(s, 1).await?;
    s.collection("batch/v1", "jobs").patch("train", json!({"spec": {"suspend": true}})).await?;
    until_running(s, "other", 3).await?;
    until_no_placeholder(s).await
}

async fn a_suspended_job_set_lets_go(s: &Sandbox, _: &Cluster) -> Result<()> {
    fill(s, job_set(s)).await?;
    let sets = s.collection(job_set::API, "jobsets");
    sets.patch("train", json!({"spec": {"suspend": true}})).await?;
    let others = until_running(s, "other", 3).await?;
    sets.patch("train", json!({"spec": {"suspend": false}})).await?;
    until_waiting(s, "train", 3, "DevicesInUse").await?;
    for pod in &others {
        s.finish(name_of(pod)).await?;
    }
    until_running(s, "train", 3).await.map(drop)
}
