//! Groups through retries, rollouts and lost nodes, with the real Job, Deployment and StatefulSet controllers.

mod defragmenting;
mod moving;
mod one_by_one;
mod places;
pub mod players;
mod replicas;
mod rights;
mod rollouts;
mod starting;
mod workloads;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use claimant_e2e::objects::name_of;
use claimant_e2e::process::Process;
use claimant_e2e::{
    ControlPlane, Launch, OptIn, OverlapWatcher, Sandbox, Setup, condition, is_gated, run_in_turn,
    run_scenarios, text,
};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::placing::{add_to_rack, node_of, rack_of};
use players::Players;

/// A control plane with everything that makes, binds and runs pods.
pub struct Cluster {
    pub launch: Launch,
    pub overlaps: OverlapWatcher,
    _players: Players,
    _stock: [Process; 2],
    pub plane: ControlPlane,
}

impl Cluster {
    pub async fn start(flags: &[&str]) -> Result<Self> {
        let plane = ControlPlane::start(Setup::all_features()).await?;
        let players = Players::start(&plane.api).await?;
        let controllers = [
            "resourceclaim",
            "garbage-collector",
            "job",
            "deployment",
            "replicaset",
            "statefulset",
            "disruption",
        ];
        let controllers =
            format!("--controllers={}", controllers.map(|it| format!("{it}-controller")).join(","));
        let stock = [
            plane.scheduler(json!({})).await?,
            plane.controller_manager(&[&controllers, "--kube-api-qps=200", "--kube-api-burst=200"]).await?,
        ];
        Ok(Self {
            launch: Launch::placing(&plane).await?.flags(flags.iter().copied()),
            overlaps: OverlapWatcher::start(&plane.api).await?,
            _players: players,
            _stock: stock,
            plane,
        })
    }
}

/// No place lapses here, so each one that is given up has a cause.
#[tokio::test]
async fn a_group_keeps_its_room() -> Result<()> {
    let cluster = Cluster::start(&["--group-repair-timeout=1h"]).await?;
    let claimant = cluster.launch.start().await?;
    let together =
        [places::scenarios(), replicas::scenarios(), rollouts::scenarios(), one_by_one::scenarios()];
    run_scenarios(&cluster.plane.api, &cluster, together.into_iter().flatten().collect()).await?;
    cluster.overlaps.ensure_clean().await?;
    claimant.stop().await?;
    run_in_turn(&cluster.plane.api, &cluster, places::with_kills()).await?;
    cluster.overlaps.ensure_safe().await
}

#[tokio::test]
async fn a_broken_group_is_taken_down() -> Result<()> {
    let cluster = Cluster::start(&["--group-repair-timeout=1s", "--placement-timeout=5s"]).await?;
    let claimant = cluster.launch.start().await?;
    let together = [starting::scenarios(), moving::scenarios()];
    run_scenarios(&cluster.plane.api, &cluster, together.into_iter().flatten().collect()).await?;
    cluster.overlaps.ensure_clean().await?;
    claimant.stop().await?;
    let in_turn = [moving::with_kills(), one_by_one::with_other_flags(), rights::scenarios()];
    run_in_turn(&cluster.plane.api, &cluster, in_turn.into_iter().flatten().collect()).await?;
    cluster.overlaps.ensure_safe().await
}

/// Opts the sandbox in, and gives it racks of so many nodes with one GPU.
pub async fn set_up(s: &Sandbox, racks: &[(&str, usize)]) -> Result<()> {
    for (rack, nodes) in racks {
        for index in 0..*nodes {
            add_to_rack(s, rack, index, 1).await?;
        }
    }
    s.opt_in(OptIn::Place).await
}

fn is_deleted(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

fn runs(pod: &Value) -> bool {
    pod["status"]["phase"] == "Running" && !is_deleted(pod)
}

pub fn uids(pods: &[Value]) -> BTreeSet<&str> {
    pods.iter().map(|pod| text(&pod["metadata"]["uid"])).collect()
}

pub fn racks(pods: &[Value]) -> Vec<&str> {
    Vec::from_iter(pods.iter().map(rack_of).collect::<BTreeSet<_>>())
}

/// Waits until exactly `count` of the pods whose names begin with `prefix` pass `test`, and returns those by name.
async fn until_pods(
    s: &Sandbox,
    prefix: &str,
    count: usize,
    what: &str,
    test: impl Fn(&Value) -> bool,
) -> Result<Vec<Value>> {
    let summary = |pod: &Value| {
        format!(
            "{} {} on {:?}: {}",
            name_of(pod),
            pod["status"]["phase"],
            node_of(pod),
            condition(pod)["message"]
        )
    };
    let probe = async || {
        let all = s.pods().list().await?;
        let passing: Vec<_> =
            all.iter().filter(|pod| name_of(pod).starts_with(prefix) && test(pod)).collect();
        ensure!(passing.len() == count, "\n{}", Vec::from_iter(all.iter().map(summary)).join("\n"));
        Ok(passing.into_iter().cloned().collect())
    };
    s.until(&format!("{count} pods of {prefix} {what}"), probe).await
}

pub async fn until_running(s: &Sandbox, prefix: &str, count: usize) -> Result<Vec<Value>> {
    until_pods(s, prefix, count, "to run", runs).await
}

/// Waits until `count` pods run that are none of the `earlier` ones.
async fn until_replaced(s: &Sandbox, prefix: &str, count: usize, earlier: &[Value]) -> Result<Vec<Value>> {
    let is_new = |pod: &Value| !uids(earlier).contains(text(&pod["metadata"]["uid"]));
    until_pods(s, prefix, count, "to run anew", |pod| runs(pod) && is_new(pod)).await
}

pub async fn until_waiting(s: &Sandbox, prefix: &str, count: usize, words: &str) -> Result<Vec<Value>> {
    let says_so =
        |pod: &Value| is_gated(pod) && !is_deleted(pod) && condition(pod).to_string().contains(words);
    until_pods(s, prefix, count, &format!("to wait with {words:?}"), says_so).await
}

/// Fails the pod. A Job makes the next one 10 s after the time given.
async fn fail(s: &Sandbox, pod: &Value, at: Timestamp) -> Result<()> {
    let state = json!({"terminated": {"exitCode": 1, "finishedAt": format!("{at:.0}")}});
    let status = json!({"phase": "Failed", "containerStatuses": [{"name": "main", "state": state}]});
    s.pods().patch_status(name_of(pod), status).await.map(drop)
}

/// Cordons the pod's node, and evicts the pod.
async fn drain(s: &Sandbox, pod: &Value) -> Result<()> {
    s.nodes().patch(node_of(pod), json!({"spec": {"unschedulable": true}})).await?;
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod)}});
    s.pods().post(&format!("{}/eviction", name_of(pod)), eviction).await.map(drop)
}

/// How many failed pods the Job has counted.
pub async fn failures(s: &Sandbox, job: &str) -> Result<u64> {
    Ok(s.collection("batch/v1", "jobs").get(job).await?["status"]["failed"].as_u64().unwrap_or(0))
}
