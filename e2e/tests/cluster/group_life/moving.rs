//! A group loses a node in a full rack, and another rack has room for all of it.

use anyhow::Result;
use claimant_e2e::objects::{With, name_of, object};
use claimant_e2e::{Killer, Sandbox, Scenario, items, scenarios, text};
use serde_json::{Value, json};

use super::players::kubelet::{SLOW_TO_STOP, mark};
use super::workloads::{annotated, job, member, service};
use super::{
    Cluster, drain, failures, is_deleted, racks, set_up, uids, until_pods, until_replaced, until_running,
    until_waiting,
};
use crate::commands::{ask, assert_says};
use crate::placing::{STOCK, add_to_rack, gpu_pod, rack_of};
use crate::preemption::until_no_placeholder;

pub fn scenarios() -> Vec<Scenario<Cluster>> {
    scenarios![a_job_moves_whole, a_budget_keeps_a_group_in_place, a_job_that_is_to_wait_stays]
}

pub fn with_kills() -> Vec<Scenario<Cluster>> {
    scenarios![a_move_outlasts_kills]
}

/// Runs a workload of three pods in the only rack, and drains the first. Returns the others.
async fn break_up(s: &Sandbox, workload: Value) -> Result<Vec<Value>> {
    set_up(s, &[("a", 3)]).await?;
    let workload = s.create(workload).await?;
    let mut pods = until_running(s, name_of(&workload), 3).await?;
    drain(s, &pods.remove(0)).await?;
    until_waiting(s, name_of(&workload), 1, "\"False\"").await?;
    Ok(pods)
}

async fn add_empty_rack(s: &Sandbox) -> Result<()> {
    add_to_rack(s, "b", 0, 3).await.map(drop)
}

async fn a_job_moves_whole(s: &Sandbox, _: &Cluster) -> Result<()> {
    let survivors = break_up(s, job("train", 3, member(s, 3))).await?;
    until_waiting(s, "train", 1, "would not fit whole anywhere else").await?;
    add_empty_rack(s).await?;
    let event = s.event(name_of(&survivors[0]), "GroupRestarted").await?;
    assert_says(text(&event["message"]), &["lost a member"]);
    s.create(gpu_pod(s, "notebook", STOCK)).await?;
    assert_eq!(racks(&until_replaced(s, "train", 3, &survivors).await?), ["b"]);
    assert_eq!(rack_of(&until_running(s, "notebook", 1).await?[0]), "a");
    assert_eq!(failures(s, "train").await?, 1, "only the drained pod counts");
    until_no_placeholder(s).await
}

async fn a_budget_keeps_a_group_in_place(s: &Sandbox, _: &Cluster) -> Result<()> {
    let template = annotated(member(s, 3), "claimant/on-member-loss", "restart");
    let survivors = break_up(s, service("StatefulSet", 3, template)).await?;
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "serve"}}});
    s.create(object("policy/v1", "PodDisruptionBudget", "one").with(json!({"spec": spec}))).await?;
    let budgets = s.collection("policy/v1", "poddisruptionbudgets");
    budgets.until("one", "to allow one eviction", |it| it["status"]["disruptionsAllowed"] == 1).await?;
    add_empty_rack(s).await?;
    until_waiting(s, "serve", 1, "PodDisruptionBudget one does not allow 2 evictions").await?;
    assert_eq!(uids(&until_running(s, "serve", 2).await?), uids(&survivors));
    budgets.delete("one").await?;
    assert_eq!(racks(&until_replaced(s, "serve", 3, &survivors).await?), ["b"]);
    Ok(())
}

async fn a_job_that_is_to_wait_stays(s: &Sandbox, cluster: &Cluster) -> Result<()> {
    let survivors =
        break_up(s, job("train", 3, annotated(member(s, 3), "claimant/on-member-loss", "wait"))).await?;
    add_empty_rack(s).await?;
    // A group that may move, and that breaks later, shows that this one's time has come and gone.
    let control = Sandbox::new(s, &format!("{}-control", s.name)).await?;
    let template = annotated(member(&control, 3), "claimant/on-member-loss", "restart");
    let moved = break_up(&control, service("Deployment", 3, template)).await?;
    add_empty_rack(&control).await?;
    until_replaced(&control, "serve", 3, &moved).await?;
    assert_eq!(uids(&until_running(s, "train", 2).await?), uids(&survivors));

    let admin = cluster.plane.kubeconfig();
    let short = json!({"namespace": s.name, "group": "the group of Job train", "running": 2, "lacking": 1});
    assert_eq!(items(&ask(&admin, &format!("status -n {}", s.name))?["shortGroups"]), [short]);
    let replacement = until_waiting(s, "train", 1, "\"False\"").await?.remove(0);
    let causes = &ask(&admin, &format!("explain {}/{}", s.name, name_of(&replacement)))?["causes"];
    assert_says(&causes.to_string(), &["GroupShort", "would fit whole elsewhere", "on-member-loss: restart"]);

    add_to_rack(s, "a", 3, 1).await?;
    assert_eq!(racks(&until_running(s, "train", 3).await?), ["a"]);
    Ok(())
}

/// A pod that is made while no replica runs is not gated, so the survivors stop only once the kills are over.
async fn a_move_outlasts_kills(s: &Sandbox, cluster: &Cluster) -> Result<()> {
    let claimant = cluster.launch.start().await?;
    let job = job("train", 3, member(s, 3)).with(json!({"spec": {"podReplacementPolicy": "Failed"}}));
    let survivors = break_up(s, job).await?;
    for pod in &survivors {
        mark(s, pod, SLOW_TO_STOP, true).await?;
    }
    let killer = Killer::start(s).await?;
    add_empty_rack(s).await?;
    let goal = async { until_pods(s, "train", 2, "to be evicted", is_deleted).await.map(drop) };
    let (_claimant, steps) = killer.until(claimant, &cluster.launch, goal).await?;
    assert!(steps.len() >= 4 && steps.iter().any(|step| step.contains("eviction")), "{steps:?}");
    for pod in &survivors {
        mark(s, pod, SLOW_TO_STOP, false).await?;
    }
    assert_eq!(racks(&until_replaced(s, "train", 3, &survivors).await?), ["b"]);
    assert_eq!(failures(s, "train").await?, 1, "only the drained pod counts");
    until_no_placeholder(s).await
}
