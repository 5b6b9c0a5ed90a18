//! Each replica of a LeaderWorkerSet is a group with its leader.

use anyhow::Result;
use claimant_e2e::objects::{With, name_of, pod};
use claimant_e2e::{Sandbox, Scenario, scenarios};
use serde_json::json;

use super::places::queue_up;
use super::players::kubelet::{SLOW_TO_START, SLOW_TO_STOP, mark};
use super::workloads::{annotated, leader_worker_set, plain};
use super::{Cluster, drain, racks, set_up, until_pods, until_replaced, until_running, until_waiting};
use crate::placing::{add_to_rack, allocated, node_of};
use crate::preemption::{until_no_placeholder, until_saved};

pub fn scenarios() -> Vec<Scenario<Cluster>> {
    scenarios![
        no_leader_runs_without_its_workers,
        workers_after_their_leader_have_room,
        a_leader_without_devices_is_placed_too,
        a_replica_restarts_in_its_rack,
        a_drained_replica_changes_racks,
    ]
}

async fn no_leader_runs_without_its_workers(s: &Sandbox, _: &Cluster) -> Result<()> {
    set_up(s, &[("a", 2), ("b", 3)]).await?;
    s.create(leader_worker_set(s, 3, "LeaderCreated", plain(s))).await?;
    until_waiting(s, "serve", 6, "DevicesInUse").await?;
    let pods = until_running(s, "serve", 3).await?;
    assert!(pods.iter().all(|pod| name_of(pod).starts_with(name_of(&pods[0]))), "{pods:?}");
    assert_eq!(racks(&pods), ["b"]);
    assert_eq!(allocated(s).await?, 3);
    Ok(())
}

async fn workers_after_their_leader_have_room(s: &Sandbox, _: &Cluster) -> Result<()> {
    set_up(s, &[("a", 3)]).await?;
    s.create(leader_worker_set(s, 2, "LeaderReady", annotated(plain(s), SLOW_TO_START, ""))).await?;
    until_waiting(s, "serve", 1, "DevicesInUse").await?;
    let leader = until_pods(s, "serve", 1, "to be bound", |pod| !node_of(pod).is_empty()).await?.remove(0);
    until_saved(s, 2).await?;
    queue_up(s).await?;
    mark(s, &leader, SLOW_TO_START, false).await?;
    until_running(s, name_of(&leader), 3).await?;
    until_no_placeholder(s).await
}

async fn a_leader_without_devices_is_placed_too(s: &Sandbox, _: &Cluster) -> Result<()> {
    set_up(s, &[("a", 1)]).await?;
    let leader =
        pod("").with(json!({"spec": {"restartPolicy": "Always", "nodeSelector": {"sandbox": s.name}}}));
    s.create(leader_worker_set(s, 1, "LeaderReady", json!({"spec": leader["spec"]}))).await?;
    until_waiting(s, "serve", 1, "in one rack").await?;
    add_to_rack(s, "b", 0, 2).await?;
    assert_eq!(racks(&until_running(s, "serve", 3).await?), ["b"]);
    Ok(())
}

async fn a_replica_restarts_in_its_rack(s: &Sandbox, _: &Cluster) -> Result<()> {
    set_up(s, &[("a", 3)]).await?;
    s.create(leader_worker_set(s, 1, "LeaderReady", plain(s))).await?;
    let pods = until_running(s, "serve", 3).await?;
    queue_up(s).await?;
    let worker = &pods[1];
    mark(s, worker, SLOW_TO_STOP, true).await?;
    s.pods().delete_with(name_of(worker), json!({})).await?;
    until_saved(s, 2).await?;
    mark(s, worker, SLOW_TO_STOP, false).await?;
    until_replaced(s, "serve", 3, &pods).await?;
    until_no_placeholder(s).await
}

async fn a_drained_replica_changes_racks(s: &Sandbox, _: &Cluster) -> Result<()> {
    set_up(s, &[("a", 3)]).await?;
    s.create(leader_worker_set(s, 1, "LeaderCreated", plain(s))).await?;
    let pods = until_running(s, "serve", 3).await?;
    for index in 0..3 {
        add_to_rack(s, "b", index, 1).await?;
    }
    drain(s, &pods[2]).await?;
    assert_eq!(racks(&until_replaced(s, "serve", 3, &pods).await?), ["b"]);
    until_no_placeholder(s).await
}
