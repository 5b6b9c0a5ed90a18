//! Preemption by Workloads and of them.

use anyhow::Result;
use claimant_e2e::objects::{With, object};
use claimant_e2e::{Sandbox, Scenario, scenarios};
use serde_json::json;

use super::player::{has, workloads};
use super::{answer, gang, is_active, remove, submit, until_deactivated, until_told};
use crate::commands::assert_says;
use crate::group_life::players::kubelet::{SLOW_TO_STOP, mark};
use crate::group_life::{Cluster, failures, racks, set_up, uids, until_running};
use crate::placing::{STOCK, gpu_pod};

pub fn scenarios() -> Vec<Scenario<Cluster>> {
    scenarios![
        an_urgent_gang_clears_one_rack,
        a_workload_stops_no_other_pod,
        a_budget_protects_a_workload,
        a_pod_sends_its_victim_back,
    ]
}

/// Rack a has two small Jobs. Rack b has one, and a free node.
async fn an_urgent_gang_clears_one_rack(s: &Sandbox, _: &Cluster) -> Result<()> {
    set_up(s, &[("a", 2), ("b", 2)]).await?;
    for (name, rack) in [("stays-0", "a"), ("stays-1", "a"), ("goes", "b")] {
        let in_rack = json!({"spec": {"template": {"spec": {"nodeSelector": {"rack": rack}}}}});
        submit(s, gang(s, name, 1).with(in_rack), 0).await?;
    }
    let staying = until_running(s, "stays", 2).await?;
    let victim = until_running(s, "goes", 1).await?.remove(0);
    mark(s, &victim, SLOW_TO_STOP, true).await?;
    submit(s, gang(s, "urgent", 2), 100).await?;
    until_deactivated(s, "goes").await?;
    let waiting = until_told(s, "urgent", "Pending WaitingForVictims").await?;
    assert!(is_active(&waiting) && has(&waiting, "QuotaReserved"), "{waiting}");
    mark(s, &victim, SLOW_TO_STOP, false).await?;
    assert_eq!(racks(&until_running(s, "urgent", 2).await?), ["b"]);
    assert_eq!(uids(&until_running(s, "stays", 2).await?), uids(&staying));
    s.event("goes", "Preempted").await?;
    remove(s, "urgent").await?;
    until_running(s, "goes", 1).await?;
    assert_eq!(failures(s, "goes").await?, 0);
    Ok(())
}

async fn a_workload_stops_no_other_pod(s: &Sandbox, _: &Cluster) -> Result<()> {
    set_up(s, &[("a", 2)]).await?;
    s.create(gpu_pod(s, "notebook", STOCK)).await?;
    submit(s, gang(s, "low", 1), 0).await?;
    let before = until_running(s, "", 2).await?;
    submit(s, gang(s, "urgent", 2), 1000).await?;
    assert_says(&answer(&until_deactivated(s, "urgent").await?), &["DevicesInUse", "would not free enough"]);
    assert_eq!(uids(&until_running(s, "", 2).await?), uids(&before));
    s.finish("notebook").await?;
    until_running(s, "urgent", 2).await.map(drop)
}

async fn a_budget_protects_a_workload(s: &Sandbox, _: &Cluster) -> Result<()> {
    set_up(s, &[("a", 1)]).await?;
    let budget = json!({"spec": {"minAvailable": 1, "selector": {"matchLabels": {"job-name": "low"}}}});
    s.create(object("policy/v1", "PodDisruptionBudget", "low").with(budget)).await?;
    submit(s, gang(s, "low", 1), 0).await?;
    until_running(s, "low", 1).await?;
    submit(s, gang(s, "urgent", 1), 100).await?;
    until_deactivated(s, "urgent").await?;
    assert_says(&answer(&workloads(s).get("low").await?), &["Ready Reserved"]);
    Ok(())
}

/// The Workload's priority is nothing to a pod outside Kueue.
async fn a_pod_sends_its_victim_back(s: &Sandbox, _: &Cluster) -> Result<()> {
    set_up(s, &[("a", 2)]).await?;
    s.create(object("scheduling.k8s.io/v1", "PriorityClass", &s.name).with(json!({"value": 10}))).await?;
    submit(s, gang(s, "train", 2), 1000).await?;
    until_running(s, "train", 2).await?;
    s.create(gpu_pod(s, "urgent", STOCK).with(json!({"spec": {"priorityClassName": s.name}}))).await?;
    until_running(s, "urgent", 1).await?;
    until_deactivated(s, "train").await?;
    s.finish("urgent").await?;
    until_running(s, "train", 2).await?;
    assert_eq!(failures(s, "train").await?, 0);
    Ok(())
}
