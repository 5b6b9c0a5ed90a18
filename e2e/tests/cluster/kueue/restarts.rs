//! Scenarios that start and stop claimant themselves.

use anyhow::{Result, ensure};
use claimant_e2e::objects::name_of;
use claimant_e2e::process::run;
use claimant_e2e::{Killer, Sandbox, Scenario, items, repository, scenarios};
use serde_json::json;

use super::player::{define, has, workloads};
use super::{gang, is_active, remove, submit, until_deactivated, until_saved, until_told};
use crate::commands::{assert_says, claimant};
use crate::group_life::{Cluster, set_up, until_running, until_waiting};
use crate::placing::{STOCK, gpu_pod};

pub fn scenarios() -> Vec<Scenario<Cluster>> {
    scenarios![
        no_kill_loses_a_workload,
        a_workload_saves_up,
        only_our_own_are_woken,
        a_workload_asks_for_nodes
    ]
}

async fn no_kill_loses_a_workload(s: &Sandbox, cluster: &Cluster) -> Result<()> {
    let claimant = cluster.launch.start().await?;
    set_up(s, &[("a", 1)]).await?;
    submit(s, gang(s, "low", 1), 0).await?;
    until_running(s, "low", 1).await?;
    until_saved(s, 0).await?;
    let killer = Killer::start(s).await?;
    submit(s, gang(s, "urgent", 1), 100).await?;
    let goal = async {
        until_told(s, "urgent", "Ready Reserved").await?;
        until_deactivated(s, "low").await.map(drop)
    };
    let (_claimant, steps) = killer.until(claimant, &cluster.launch, goal).await?;
    assert!(steps[0].starts_with("CREATE resourceclaims") && steps.len() >= 5, "{steps:?}");
    until_running(s, "urgent", 1).await?;
    until_saved(s, 0).await?;
    remove(s, "low").await
}

async fn a_workload_saves_up(s: &Sandbox, cluster: &Cluster) -> Result<()> {
    let _claimant = cluster.launch.clone().flags(["--save-up-after=1s"]).start().await?;
    set_up(s, &[("a", 2)]).await?;
    s.create(gpu_pod(s, "holder", STOCK)).await?;
    until_running(s, "holder", 1).await?;
    submit(s, gang(s, "large", 2), 0).await?;
    assert!(is_active(&until_told(s, "large", "Pending SavingUp").await?));
    until_saved(s, 1).await?;
    s.create(gpu_pod(s, "small", STOCK)).await?;
    until_waiting(s, "small", 1, "DevicesInUse").await?;
    s.finish("holder").await?;
    until_running(s, "large", 2).await.map(drop)
}

async fn a_workload_asks_for_nodes(s: &Sandbox, cluster: &Cluster) -> Result<()> {
    const AUTOSCALING: &str = "autoscaling.x-k8s.io/v1";
    define(s, AUTOSCALING, "ProvisioningRequest", "Namespaced").await?;
    cluster.plane.api.create_from(&repository("manifests/components/provisioning/rbac.yaml")).await?;
    let _claimant = cluster.launch.clone().flags(["--provisioning-class=atomic"]).start().await?;
    set_up(s, &[("a", 1)]).await?;
    submit(s, gang(s, "train", 2), 0).await?;
    let requests = s.collection(AUTOSCALING, "provisioningrequests");
    let request = requests.until_all("a request", |all| all.len() == 1).await?.remove(0);
    assert_eq!(
        items(&request["spec"]["podSets"]).iter().filter_map(|it| it["count"].as_u64()).sum::<u64>(),
        2
    );
    assert_eq!(request["metadata"]["ownerReferences"][0]["kind"], "Workload");
    let waiting = until_told(s, "train", "Pending WaitingForNodes").await?;
    assert!(is_active(&waiting) && has(&waiting, "QuotaReserved"), "{waiting}");

    let refuse = async || {
        let refusal = json!({"type": "Provisioned", "status": "False", "reason": "CapacityIsNotFound"});
        for request in requests.list().await? {
            requests.patch_status(name_of(&request), json!({"conditions": [refusal]})).await?;
        }
        ensure!(!is_active(&workloads(s).get("train").await?), "it keeps its quota");
        Ok(())
    };
    s.until("every request to be refused", refuse).await?;
    until_told(s, "train", "The autoscaler has no capacity").await?;
    assert_eq!(requests.list().await?.len(), 1);
    crate::placing::add_to_rack(s, "a", 1, 1).await?;
    until_told(s, "train", "Ready Reserved").await?;
    assert!(requests.list().await?.is_empty());
    until_running(s, "train", 2).await.map(drop)
}

/// One Workload is switched on and off again while no replica sees it, and so still has claimant's annotation.
async fn only_our_own_are_woken(s: &Sandbox, cluster: &Cluster) -> Result<()> {
    let controller = cluster.launch.start().await?;
    set_up(s, &[("a", 1)]).await?;
    for (name, size) in [("held", 2), ("later", 2), ("never", 3)] {
        submit(s, gang(s, name, size), 0).await?;
        until_deactivated(s, name).await?;
    }
    controller.stop().await?;
    for is_on in [true, false] {
        workloads(s).patch("held", json!({"spec": {"active": is_on}})).await?;
    }
    let controller = cluster.launch.start().await?;
    crate::placing::add_to_rack(s, "a", 1, 1).await?;
    until_running(s, "later", 2).await?;
    controller.stop().await?;
    let printed = run(claimant(&cluster.plane.kubeconfig(), &format!("release -n {}", s.name))?)?;
    assert_says(&printed, &[&format!("workload {}/never activated", s.name)]);
    assert!(is_active(&workloads(s).get("never").await?));
    assert!(!is_active(&workloads(s).get("held").await?));
    Ok(())
}
