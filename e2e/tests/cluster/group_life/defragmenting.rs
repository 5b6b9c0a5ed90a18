//! `--moves`: small pods leave their nodes for a pod that needs a whole one, and each lands on a place that was kept for it.

use anyhow::Result;
use claimant_e2e::objects::{With, name_of, object, template};
use claimant_e2e::{Killer, OptIn, Sandbox, Scenario, run_in_turn, run_scenarios, scenarios, text};
use serde_json::{Value, json};

use super::players::kubelet::{SLOW_TO_STOP, mark};
use super::workloads::{annotated, job, member, plain, service};
use super::{Cluster, failures, is_deleted, uids, until_pods, until_running, until_waiting};
use crate::commands::{ask, assert_says};
use crate::placing::{STOCK, add_to_rack, gpu_pod, node_of};
use crate::preemption::until_no_placeholder;

#[tokio::test]
async fn small_pods_make_room() -> Result<()> {
    let cluster = Cluster::start(&["--moves"]).await?;
    let claimant = cluster.launch.start().await?;
    let together: Vec<Scenario<Cluster>> = scenarios![
        a_service_moves_one_replica_at_a_time,
        a_stateful_set_finds_its_place_kept,
        a_group_moves_whole_and_loses_no_retry,
        a_plan_that_no_longer_helps_stops,
        pods_stay_until_they_allow_a_move,
    ];
    run_scenarios(&cluster.plane.api, &cluster, together).await?;
    assert!(claimant.metric("claimant_moves_total", &[]).await? >= 1.0);
    cluster.overlaps.ensure_clean().await?;
    claimant.stop().await?;
    run_in_turn(&cluster.plane.api, &cluster, scenarios![a_plan_outlasts_kills]).await?;
    cluster.overlaps.ensure_safe().await
}

fn movable(template: Value) -> Value {
    annotated(template, "claimant/movable", "true")
}

/// Runs one pod of the workload on each of so many nodes, and then gives those `gpus` each.
async fn scatter(s: &Sandbox, nodes: usize, gpus: usize, workload: Value) -> Result<Vec<Value>> {
    let mut names = Vec::new();
    for index in 0..nodes {
        names.push(add_to_rack(s, "a", index, 1).await?);
    }
    s.opt_in(OptIn::Place).await?;
    let workload = s.create(workload).await?;
    let pods = until_running(s, name_of(&workload), nodes).await?;
    let devices = claimant_e2e::objects::gpus(gpus);
    for slice in
        s.slices().list().await?.iter().filter(|it| names.iter().any(|name| it["spec"]["nodeName"] == *name))
    {
        s.slices().patch(name_of(slice), json!({"spec": {"devices": devices}})).await?;
    }
    s.create(template("whole", [s.request(gpus)])).await?;
    Ok(pods)
}

/// A Job whose pods each need a whole node.
fn large(s: &Sandbox, count: usize) -> Value {
    let claims = json!([{"name": "gpu", "resourceClaimTemplateName": "whole"}]);
    job("large", count, member(s, count).with(json!({"spec": {"resourceClaims": claims}})))
}

async fn add_budget(s: &Sandbox, spec: Value, allowed: u32) -> Result<()> {
    let spec = spec.with(json!({"selector": {"matchLabels": {"app": "serve"}}}));
    s.create(object("policy/v1", "PodDisruptionBudget", "one").with(json!({"spec": spec}))).await?;
    let budgets = s.collection("policy/v1", "poddisruptionbudgets");
    budgets.until("one", "to be counted", |it| it["status"]["disruptionsAllowed"] == allowed).await.map(drop)
}

async fn a_service_moves_one_replica_at_a_time(s: &Sandbox, _: &Cluster) -> Result<()> {
    let before = scatter(s, 3, 3, service("Deployment", 3, movable(plain(s)))).await?;
    add_budget(s, json!({"maxUnavailable": 1}), 1).await?;
    s.create(large(s, 2)).await?;
    until_running(s, "large", 2).await?;
    let after = until_running(s, "serve", 3).await?;
    let (stayed, moved): (Vec<_>, Vec<_>) =
        before.iter().partition(|pod| uids(&after).contains(text(&pod["metadata"]["uid"])));
    assert_eq!(moved.len(), 2);
    let event = s.event(name_of(moved[0]), "Moved").await?;
    assert_says(text(&event["message"]), &["pod large", node_of(stayed[0])]);
    until_no_placeholder(s).await
}

/// Its successor comes only once the mover has stopped, and other pods want the free GPU meanwhile.
async fn a_stateful_set_finds_its_place_kept(s: &Sandbox, _: &Cluster) -> Result<()> {
    let before = scatter(s, 2, 2, service("StatefulSet", 2, movable(plain(s)))).await?;
    for pod in &before {
        mark(s, pod, SLOW_TO_STOP, true).await?;
    }
    s.create(large(s, 1)).await?;
    let mover = until_pods(s, "serve", 1, "to be evicted", is_deleted).await?.remove(0);
    until_waiting(s, "large", 1, "to move").await?;
    s.create(gpu_pod(s, "notebook", STOCK)).await?;
    until_waiting(s, "notebook", 1, "DevicesInUse").await?;
    mark(s, &mover, SLOW_TO_STOP, false).await?;
    until_running(s, "large", 1).await?;
    until_running(s, "serve", 2).await?;
    until_waiting(s, "notebook", 1, "DevicesInUse").await?;
    until_no_placeholder(s).await
}

async fn a_group_moves_whole_and_loses_no_retry(s: &Sandbox, _: &Cluster) -> Result<()> {
    let before = scatter(s, 2, 2, job("train", 2, movable(member(s, 2)))).await?;
    for index in 0..2 {
        add_to_rack(s, "b", index, 1).await?;
    }
    s.create(large(s, 1)).await?;
    until_running(s, "large", 1).await?;
    let after = until_running(s, "train", 2).await?;
    assert!(uids(&after).is_disjoint(&uids(&before)));
    assert_eq!((super::racks(&after), failures(s, "train").await?), (vec!["b"], 0));
    until_no_placeholder(s).await
}

/// The first successor is not ready before its predecessor has stopped, so the budget holds the second mover back.
async fn a_plan_that_no_longer_helps_stops(s: &Sandbox, _: &Cluster) -> Result<()> {
    let before = scatter(s, 3, 3, service("StatefulSet", 3, movable(plain(s)))).await?;
    add_budget(s, json!({"maxUnavailable": 1}), 1).await?;
    for pod in &before {
        mark(s, pod, SLOW_TO_STOP, true).await?;
    }
    s.create(large(s, 2)).await?;
    let mover = until_pods(s, "serve", 1, "to be evicted", is_deleted).await?.remove(0);
    s.collection("batch/v1", "jobs").patch("large", json!({"spec": {"suspend": true}})).await?;
    until_pods(s, "large", 0, "to be left", |_| true).await?;
    mark(s, &mover, SLOW_TO_STOP, false).await?;
    until_no_placeholder(s).await?;
    assert_eq!(uids(&until_running(s, "serve", 3).await?).intersection(&uids(&before)).count(), 2);
    Ok(())
}

async fn pods_stay_until_they_allow_a_move(s: &Sandbox, cluster: &Cluster) -> Result<()> {
    let before = scatter(s, 2, 2, service("Deployment", 2, plain(s))).await?;
    s.create(large(s, 1)).await?;
    let waiting = until_waiting(s, "large", 1, "DevicesInUse").await?.remove(0);
    let advice =
        &ask(&cluster.plane.kubeconfig(), &format!("explain {}/{}", s.name, name_of(&waiting)))?["moving"];
    assert_says(text(&advice["message"]), &["after moving 1 pod", "lacks the annotation"]);
    s.pods().patch(name_of(&before[1]), movable(json!({}))).await?;
    until_running(s, "large", 1).await?;
    let after = until_running(s, "serve", 2).await?;
    assert_eq!(
        Vec::from_iter(uids(&after).intersection(&uids(&before)).copied()),
        [text(&before[0]["metadata"]["uid"])]
    );
    Ok(())
}

/// The successor is made just as claimant is killed, and so may have no gate.
async fn a_plan_outlasts_kills(s: &Sandbox, cluster: &Cluster) -> Result<()> {
    let claimant = cluster.launch.start().await?;
    let before = scatter(s, 2, 2, job("small", 2, movable(plain(s)))).await?;
    let killer = Killer::start(s).await?;
    s.create(large(s, 1)).await?;
    s.pods().until_all("the large pod", |pods| pods.len() == 3).await?;
    let goal = async { until_running(s, "large", 1).await.and(until_running(s, "small", 2).await).map(drop) };
    let (_claimant, steps) = killer.until(claimant, &cluster.launch, goal).await?;
    assert!(steps.len() >= 8 && steps.iter().any(|step| step.contains("eviction")), "{steps:?}");
    assert_eq!(uids(&until_running(s, "small", 2).await?).intersection(&uids(&before)).count(), 1);
    assert_eq!(failures(s, "small").await?, 0);
    until_no_placeholder(s).await
}
