//! kube-scheduler follows claimant's choice, and still preempts where claimant does not.

use anyhow::Result;
use claimant_e2e::objects::{With, gpus, object, pod};
use claimant_e2e::{OptIn, Sandbox, Scenario, is_gated, scenarios};
use serde_json::{Value, json};

use super::{ABSENT, STOCK, add_to_rack, cpu, gpu_pod, in_one_rack, narrowing, node_of, rack_of, running};

pub fn scenarios() -> Vec<Scenario<&'static str>> {
    scenarios![
        members_without_claims_stay_together,
        a_nomination_ends_with_its_placement,
        kube_scheduler_preempts_for_a_single_pod,
        a_group_is_told_that_it_needs_preemption,
    ]
}

fn plain(s: &Sandbox, name: &str, cpus: &str) -> Value {
    pod(name).with(json!({"spec": {"nodeSelector": {"sandbox": s.name}}})).with(cpu(cpus))
}

async fn members_without_claims_stay_together(s: &Sandbox, _: &&str) -> Result<()> {
    s.opt_in(OptIn::Place).await?;
    for rack in ["a", "b", "c"] {
        add_to_rack(s, rack, 0, 1).await?;
    }
    let group = json!({"metadata": {
        "labels": {"claimant/group": "job"},
        "annotations": {"claimant/group-size": "4", "claimant/preferred-topology": "rack"},
    }});
    s.create_all((0..4).map(|i| plain(s, &format!("p{i}"), "12").with(group.clone()))).await?;
    let pods =
        s.pods().until_all("all to be bound", |pods| pods.iter().all(|pod| !node_of(pod).is_empty())).await?;
    assert!(pods.iter().all(|pod| rack_of(pod) == rack_of(&pods[0]) && narrowing(pod).is_null()), "{pods:?}");
    Ok(())
}

async fn a_nomination_ends_with_its_placement(s: &Sandbox, _: &&str) -> Result<()> {
    s.opt_in(OptIn::Place).await?;
    let node = s.add_node("a", gpus(1)).await?;
    s.create(gpu_pod(s, "p", ABSENT)).await?;
    let placed = s.pods().until("p", "to be placed", |pod| !is_gated(pod)).await?;
    assert_eq!(placed["status"]["nominatedNodeName"], node);
    s.waiting("p", "NotBoundInTime", &[]).await?;
    assert!(s.pods().get("p").await?["status"]["nominatedNodeName"].is_null());
    Ok(())
}

/// Fills a node's CPU, and gives the spec of a pod that outranks the filler.
async fn fill(s: &Sandbox) -> Result<Value> {
    s.opt_in(OptIn::Place).await?;
    let node = add_to_rack(s, "a", 0, 2).await?;
    s.create(object("scheduling.k8s.io/v1", "PriorityClass", &s.name).with(json!({"value": 10}))).await?;
    s.create(pod("filler").on(&node).with(cpu("60"))).await?;
    Ok(cpu("16").with(json!({"spec": {"priorityClassName": s.name}})))
}

async fn kube_scheduler_preempts_for_a_single_pod(s: &Sandbox, _: &&str) -> Result<()> {
    let urgent = fill(s).await?;
    s.create(gpu_pod(s, "equal", STOCK).with(cpu("60"))).await?;
    s.waiting("equal", "InsufficientResources", &["cpu"]).await?;
    s.create(gpu_pod(s, "urgent", STOCK).with(urgent)).await?;
    s.pods().until("filler", "to be evicted", |pod| pod["metadata"]["deletionTimestamp"].is_string()).await?;
    s.pods().delete("filler").await?;
    running(s, "urgent").await?;
    assert!(is_gated(&s.pods().get("equal").await?));
    Ok(())
}

async fn a_group_is_told_that_it_needs_preemption(s: &Sandbox, _: &&str) -> Result<()> {
    let urgent = fill(s).await?;
    s.create_all(["p0", "p1"].map(|name| gpu_pod(s, name, STOCK).with(urgent.clone()).with(in_one_rack(2))))
        .await?;
    s.waiting("p1", "InsufficientResources", &["needs --preemption"]).await?;
    assert!(is_gated(&s.pods().get("p1").await?));
    assert!(s.pods().get("filler").await?["metadata"]["deletionTimestamp"].is_null());
    Ok(())
}
