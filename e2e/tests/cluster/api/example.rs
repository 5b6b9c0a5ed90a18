//! Two copies of `examples/scheduler.py`, racing.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Result, ensure};
use claimant_e2e::objects::{With, gpus, name_of, pod};
use claimant_e2e::process::{Process, free_port};
use claimant_e2e::{ControlPlane, Sandbox, Scenario, repository, scenarios, text};
use serde_json::{Value, json};

use super::{Client, node_of};
use crate::extender::fills_every_device_once;

pub fn scenarios() -> Vec<Scenario<Client>> {
    scenarios![the_example_fills_the_cluster, two_large_groups_take_turns]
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

async fn the_example_fills_the_cluster(s: &Sandbox, _: &Client) -> Result<()> {
    fills_every_device_once(s, "example").await
}

async fn two_large_groups_take_turns(s: &Sandbox, _: &Client) -> Result<()> {
    s.add_node("a", gpus(2)).await?;
    s.add_node("b", gpus(2)).await?;
    let member = |n: usize| {
        let labels = json!({"group": format!("group-{}", n % 2), "group-size": "3"});
        pod(&format!("p{n}"))
            .template("gpu")
            .with(json!({"metadata": {"labels": labels}, "spec": {"schedulerName": "example"}}))
    };
    s.create_all((0..6).map(member)).await?;
    let is_bound = |pod: &&Value| !node_of(pod).is_empty();
    for _ in 0..2 {
        let pods = s
            .pods()
            .until_all("one group to be bound", |pods| pods.iter().filter(is_bound).count() == 3)
            .await?;
        let groups: BTreeSet<_> =
            pods.iter().filter(is_bound).map(|pod| text(&pod["metadata"]["labels"]["group"])).collect();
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
