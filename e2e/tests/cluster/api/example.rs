//! Two copies of `examples/scheduler.py`, racing.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Result, ensure};
use claimant_e2e::objects::{With, gpus, name_of, pod};
use claimant_e2e::process::{Process, free_port};
use claimant_e2e::{ControlPlane, Sandbox, Scenario, repository, scenarios, text};
use serde_json::{Value, json};

use super::groups::{add_rack, group};
use super::{Client, node_of};
use crate::extender::fills_every_device_once;

pub fn scenarios() -> Vec<Scenario<Client>> {
    scenarios![
        the_example_fills_the_cluster,
        two_large_groups_take_turns,
        a_replacement_joins_its_controllers_group,
        unchecked_hard_constraints_keep_a_group_unbound
    ]
}

pub fn start_two(plane: &ControlPlane, client: &Client) -> Result<Vec<Process>> {
    let mut proxy = plane.kubectl()?;
    let port = free_port()?;
    proxy.args(["proxy", "--address=127.0.0.1", &format!("--port={port}")]);
    let mut processes = vec![Process::start(proxy, &plane.path("proxy.log"))?];
    for copy in 0..2 {
        let mut command = Command::new(repository("examples/scheduler.py"));
        command.env("no_proxy", "127.0.0.1").arg(format!("--kubernetes=http://127.0.0.1:{port}"));
        command.arg(format!("--claimant=http://127.0.0.1:{}", client.port));
        processes.push(Process::start(command, &plane.path(&format!("example-{copy}.log")))?);
    }
    Ok(processes)
}

fn ours(name: &str) -> Value {
    pod(name).template("gpu").with(json!({"spec": {"schedulerName": "example"}}))
}

async fn the_example_fills_the_cluster(s: &Sandbox, _: &Client) -> Result<()> {
    fills_every_device_once(s, "example").await
}

async fn two_large_groups_take_turns(s: &Sandbox, _: &Client) -> Result<()> {
    s.add_node("a", gpus(2)).await?;
    s.add_node("b", gpus(2)).await?;
    let member = |n: usize| ours(&format!("p{n}")).with(group(&format!("group-{}", n % 2), 3));
    s.create_all((0..6).map(member)).await?;
    let is_bound = |pod: &&Value| !node_of(pod).is_empty();
    for _ in 0..2 {
        let pods = s
            .pods()
            .until_all("one group to be bound", |pods| pods.iter().filter(is_bound).count() == 3)
            .await?;
        let groups: BTreeSet<_> = pods
            .iter()
            .filter(is_bound)
            .map(|pod| text(&pod["metadata"]["labels"]["claimant/group"]))
            .collect();
        ensure!(groups.len() == 1, "both groups are partly bound");
        for pod in pods.iter().filter(is_bound) {
            s.served(name_of(pod)).await?;
        }
        for pod in pods.iter().filter(is_bound) {
            s.pods().delete(name_of(pod)).await?;
        }
    }
    Ok(())
}

async fn a_replacement_joins_its_controllers_group(s: &Sandbox, _: &Client) -> Result<()> {
    let first = add_rack(s, "a", 3, 1).await?;
    let owner =
        json!({"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "1", "controller": true});
    let annotations = json!({"claimant/group-size": "2", "claimant/required-topology": "rack"});
    let member =
        |name| ours(name).with(json!({"metadata": {"ownerReferences": [owner], "annotations": annotations}}));
    s.create_all(["p", "q"].map(member)).await?;
    for name in ["p", "q"] {
        bound(s, name).await?;
    }
    // A pod by itself would fit this rack more tightly.
    add_rack(s, "b", 1, 1).await?;
    s.pods().delete("q").await?;
    s.create(member("r")).await?;
    let node = bound(s, "r").await?;
    ensure!(first.contains(&node), "the replacement is on {node}");
    Ok(())
}

async fn unchecked_hard_constraints_keep_a_group_unbound(s: &Sandbox, _: &Client) -> Result<()> {
    s.add_node("a", gpus(8)).await?;
    let volume =
        json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}});
    let waiting = json!({"provisioner": "disk.example.com", "volumeBindingMode": "WaitForFirstConsumer"});
    s.create(claimant_e2e::objects::object("storage.k8s.io/v1", "StorageClass", &s.name).with(waiting))
        .await?;
    let spec = json!({"storageClassName": s.name, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    s.create(
        claimant_e2e::objects::object("v1", "PersistentVolumeClaim", "data").with(json!({"spec": spec})),
    )
    .await?;
    let spread = |rule: &str| json!({"spec": {"topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "rack", "whenUnsatisfiable": rule}]}});
    let term =
        json!({"weight": 1, "preference": {"matchExpressions": [{"key": "rack", "operator": "Exists"}]}});
    let liking = json!({"spec": {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}}});
    let hard = [
        ours("with-volume").with(group("g", 2)).with(volume),
        ours("its-peer").with(group("g", 2)),
        ours("spread").with(spread("DoNotSchedule")),
    ];
    s.create_all(hard.clone()).await?;
    // Of three pods that are bound one after the other, one scheduler has bound two, and so been through a whole round.
    for soft in [ours("liking").with(liking), ours("loose").with(spread("ScheduleAnyway")), ours("plain")] {
        bound(s, name_of(&s.create(soft).await?)).await?;
    }
    for pod in &hard {
        ensure!(node_of(&s.pods().get(name_of(pod)).await?).is_empty(), "{} is bound", name_of(pod));
    }
    Ok(())
}

/// Waits until the pod has its devices and a node, and gives that.
async fn bound(s: &Sandbox, name: &str) -> Result<String> {
    s.pods().until(name, "to be bound", |pod| !node_of(pod).is_empty()).await?;
    Ok(node_of(&s.served(name).await?.pod).to_owned())
}
