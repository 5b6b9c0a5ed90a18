//! The pod webhooks' role as it was before groups were kept whole.

use anyhow::{Result, ensure};
use claimant_e2e::objects::name_of;
use claimant_e2e::{Sandbox, Scenario, items, scenarios};
use serde_json::{Value, json};

use super::starting::start_in_part;
use super::workloads::{annotated, job, plain};
use super::{Cluster, is_deleted, until_running, until_waiting};
use crate::commands::assert_says;
use crate::placing::{STOCK, gpu_pod};

const WORKLOADS: [&str; 5] = ["jobs", "deployments", "statefulsets", "jobsets", "leaderworkersets"];

pub fn scenarios() -> Vec<Scenario<Cluster>> {
    scenarios![an_older_role_says_what_it_cannot_do]
}

async fn withdraw_rights(cluster: &Cluster) -> Result<()> {
    let roles = cluster.plane.api.collection("rbac.authorization.k8s.io/v1", "clusterroles");
    let role = roles.get("claimant-pod-webhooks").await?;
    let is_new = |resource: &Value| resource == "pods/eviction" || WORKLOADS.iter().any(|it| resource == it);
    let older = items(&role["rules"]).iter().filter(|rule| !items(&rule["resources"]).iter().any(is_new));
    roles.patch(name_of(&role), json!({"rules": Vec::from_iter(older)})).await?;
    let jobs = cluster.plane.api_as_claimant().await?.collection("batch/v1", "jobs");
    let is_in_force = async || {
        ensure!(jobs.list().await.is_err(), "Jobs can still be listed");
        Ok(())
    };
    cluster.plane.api.until("the older role", is_in_force).await
}

async fn an_older_role_says_what_it_cannot_do(s: &Sandbox, cluster: &Cluster) -> Result<()> {
    withdraw_rights(cluster).await?;
    let claimant = cluster.launch.start().await?;
    let pods = start_in_part(s).await?;
    assert_says(&claimant.get("/readyz").await?.body, &WORKLOADS);
    s.waiting(name_of(&pods[1]), "NotBoundInTime", &["The group is not restarted", "pods/eviction"]).await?;

    s.create(job("counted", 1, annotated(plain(s), "claimant/group-size", "all"))).await?;
    until_waiting(s, "counted", 1, "the right to list and watch Jobs").await?;

    s.create(gpu_pod(s, "notebook", STOCK)).await?;
    until_running(s, "notebook", 1).await?;
    for pod in &pods {
        let stays = |pod: &Value| !is_deleted(pod) && !items(&pod["metadata"]["finalizers"]).is_empty();
        s.pods().until(name_of(pod), "to stay, and count for its Job", stays).await?;
    }
    Ok(())
}
