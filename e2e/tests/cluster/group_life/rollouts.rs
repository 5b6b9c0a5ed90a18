//! Pods of different templates and runs in one group.

use anyhow::Result;
use claimant_e2e::objects::name_of;
use claimant_e2e::{Sandbox, Scenario, scenarios};
use serde_json::Value;

use super::places::queue_up;
use super::workloads::{annotated, in_group, job, member, service};
use super::{Cluster, racks, runs, set_up, until_pods, until_replaced, until_running, until_waiting};
use crate::placing::{STOCK, add_to_rack, allocated, gpu_pod};

pub fn scenarios() -> Vec<Scenario<Cluster>> {
    scenarios![
        a_deployment_rolls_out_in_a_full_rack,
        a_deployment_grows_with_its_size,
        a_stateful_set_grows_with_its_size,
        a_second_run_starts_whole,
    ]
}

async fn a_deployment_rolls_out_in_a_full_rack(s: &Sandbox, _: &Cluster) -> Result<()> {
    set_up(s, &[("a", 3)]).await?;
    s.create(service("Deployment", 3, member(s, 3))).await?;
    let pods = until_running(s, "serve", 3).await?;
    queue_up(s).await?;
    let newer = service("Deployment", 3, annotated(member(s, 3), "example.com/version", "2"));
    s.collection("apps/v1", "deployments").patch("serve", newer).await?;
    until_replaced(s, "serve", 3, &pods).await.map(drop)
}

async fn a_deployment_grows_with_its_size(s: &Sandbox, _: &Cluster) -> Result<()> {
    grows_with_its_size(s, "Deployment", "deployments").await
}

async fn a_stateful_set_grows_with_its_size(s: &Sandbox, _: &Cluster) -> Result<()> {
    grows_with_its_size(s, "StatefulSet", "statefulsets").await
}

async fn grows_with_its_size(s: &Sandbox, kind: &str, plural: &str) -> Result<()> {
    set_up(s, &[("a", 3)]).await?;
    s.create(service(kind, 2, member(s, 2))).await?;
    let pods = until_running(s, "serve", 2).await?;
    add_to_rack(s, "b", 0, 3).await?;
    s.collection("apps/v1", plural).patch("serve", service(kind, 3, member(s, 3))).await?;
    let is_of_size = |pod: &Value| pod["metadata"]["annotations"]["claimant/group-size"] == "3";
    let grown = until_pods(s, "serve", 3, "to have the new size", |pod| runs(pod) && is_of_size(pod)).await?;
    assert_eq!(racks(&grown), racks(&pods));
    Ok(())
}

async fn a_second_run_starts_whole(s: &Sandbox, _: &Cluster) -> Result<()> {
    set_up(s, &[("a", 3)]).await?;
    let run = |name| job(name, 3, in_group(member(s, 3), "train"));
    s.create(run("monday")).await?;
    let pods = until_running(s, "monday", 3).await?;
    for pod in &pods {
        s.finish(name_of(pod)).await?;
    }
    s.create(gpu_pod(s, "other", STOCK)).await?;
    until_running(s, "other", 1).await?;
    s.create(run("tuesday")).await?;
    until_waiting(s, "tuesday", 3, "the best, a, has 2").await?;
    assert_eq!(allocated(s).await?, 1);
    s.finish("other").await?;
    until_running(s, "tuesday", 3).await.map(drop)
}
