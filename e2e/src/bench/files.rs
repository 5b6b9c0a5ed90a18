//! The commands on generated files of 500 nodes, and of 5,000 with ten times the pods. No cluster runs.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Bench;
use super::commands::measure;
use super::figures::Measure::{self, *};
use super::side::Side;
use crate::objects::{With, class, gpus, in_one_rack, job, node, pod, request, running, slice, template};
use crate::{claimant_binary, items};

const DRIVER: &str = "gpu.example.com";
const RACK: usize = 20;

/// A command, what it must print, and its measures at both sizes.
type Run = (&'static str, &'static str, [Measure; 2]);
type Workload = fn(usize) -> Vec<Value>;

const CASES: [(Workload, &[Run]); 7] = [
    (alike, &[("simulate", SIMULATED, [SmallAlikeTime, AlikeTime])]),
    (unlike, &[("simulate", SIMULATED, [SmallUnlikeTime, UnlikeTime])]),
    (groups_of_four, &[("simulate", SIMULATED, [SmallGroupsTime, GroupsTime])]),
    (
        preemptors,
        &[
            ("simulate --preemption", SIMULATED, [SmallPreemptorsTime, PreemptorsTime]),
            ("map --by=rack", "full", [SmallMapTime, MapTime]),
        ],
    ),
    (elastic_group, &[("simulate", "DevicesInUse", [SmallElasticTime, ElasticTime])]),
    (
        fragmented,
        &[
            ("status", "free", [SmallFreeableTime, FreeableTime]),
            ("queue", "large", [SmallQueueTime, QueueTime]),
            ("map --by=rack --output=html", "</html>", [SmallPageTime, PageTime]),
        ],
    ),
    (history, &[("replay", "pods ran", [SmallReplayTime, ReplayTime])]),
];
const SIMULATED: &str = "pods allocated.";

pub async fn run(bench: &Bench) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let input = folder.path().join("input.json");
    let output = folder.path().join("output");
    let small = bench.size(500);
    for (workload, runs) in CASES {
        for (size, nodes) in [small, 10 * small].into_iter().enumerate() {
            write(&input, nodes, workload)?;
            for (arguments, expected, measures) in runs.iter().cycle().take(runs.len() * bench.rounds()) {
                let (took, _) = measure(&output, command(arguments, &input)?, expected).await?;
                bench.record(measures[size], Side::Claimant, took.as_secs_f64());
            }
        }
    }
    // kube-scheduler's figure is for warm caches too.
    let after_another = |nodes| [vec![wanting("first", 8, 4000)], fragmented(nodes)].concat();
    write(&input, 10 * small, after_another)?;
    for _ in 0..bench.rounds() {
        measure(&output, command("simulate --moves --output=json", &input)?, "\"to\"").await?;
        let answer: Value = serde_json::from_slice(&fs::read(&output)?)?;
        let large = items(&answer["pods"]).iter().find(|pod| pod["name"] == "large");
        let micros = large.and_then(|pod| pod["decisionMicros"].as_f64()).context("no time is given")?;
        bench.record(MovePlanTime, Side::Claimant, micros / 1000.0);
    }
    Ok(())
}

fn command(arguments: &str, input: &Path) -> Result<Command> {
    let mut command = Command::new(claimant_binary()?);
    command.args(arguments.split(' ')).arg("--filename").arg(input);
    Ok(command)
}

/// Nodes of 8 GPUs in racks, with the workload's objects.
fn write(path: &Path, nodes: usize, workload: Workload) -> Result<()> {
    let with_gpus = |index| {
        let labels = json!({"metadata": {"labels": {"rack": format!("r{}", index / RACK)}}});
        [node(&node_name(index)).with(labels), slice(DRIVER, &node_name(index), gpus(8))]
    };
    let templates = (1..=8).map(|count| template(&format!("gpus-{count}"), [request("gpu", DRIVER, count)]));
    let objects = (0..nodes).flat_map(with_gpus).chain(templates).chain([class(DRIVER, DRIVER)]);
    let list = json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter(objects.chain(workload(nodes)))});
    Ok(fs::write(path, list.to_string())?)
}

fn node_name(index: usize) -> String {
    format!("node-{index}")
}

fn wanting(name: &str, gpus: usize, millicpu: usize) -> Value {
    let mut pod = Value::from(pod(name).template(&format!("gpus-{gpus}")));
    pod["spec"]["containers"][0]["resources"]["requests"] =
        json!({"cpu": format!("{millicpu}m"), "memory": "16Gi"});
    pod
}

fn alike(nodes: usize) -> Vec<Value> {
    (0..4 * nodes).map(|index| wanting(&format!("pod-{index}"), 1, 4000)).collect()
}

/// No two ask for the same CPU.
fn unlike(nodes: usize) -> Vec<Value> {
    let cpu = |index| 1000 + index * 7919 % 12_007;
    (0..2 * nodes)
        .map(|index| wanting(&format!("pod-{index}"), [1, 2, 1, 4][index % 4], cpu(index)))
        .collect()
}

/// Every second one needs a rack.
fn groups_of_four(nodes: usize) -> Vec<Value> {
    let group = |index: usize| {
        let anywhere = json!({"metadata": {"annotations": {"claimant/group-size": "4"}}});
        let terms = if index.is_multiple_of(2) { in_one_rack(4) } else { anywhere };
        job(&format!("job-{index}"), 4, wanting("", 2, 8000).with(terms))
    };
    (0..nodes / 2).map(group).collect()
}

/// Four pods fill each node.
fn preemptors(nodes: usize) -> Vec<Value> {
    let resident = |index| {
        let first = index % 4 * 2;
        running(pod(&format!("resident-{index}")).into(), DRIVER, &node_name(index / 4), first..first + 2)
    };
    let urgent =
        |index| wanting(&format!("urgent-{index}"), 2, 8000).with(json!({"spec": {"priority": 100}}));
    (0..4 * nodes).flat_map(resident).chain((0..nodes).map(urgent)).collect()
}

/// A group of size 2 with pods for four fifths of the nodes, of which half are in use.
fn elastic_group(nodes: usize) -> Vec<Value> {
    let resident = |index| running(pod(&format!("resident-{index}")).into(), DRIVER, &node_name(index), 0..8);
    let member =
        wanting("", 8, 8000).with(json!({"metadata": {"annotations": {"claimant/group-size": "2"}}}));
    (0..nodes).step_by(2).flat_map(resident).chain([job("elastic", nodes * 4 / 5, member)]).collect()
}

/// Each node has a small pod that may move, and one pod wants a whole node.
fn fragmented(nodes: usize) -> Vec<Value> {
    let resident = |index: usize| {
        let name = format!("resident-{index}");
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": true});
        let metadata = json!({"ownerReferences": [owner], "annotations": {"claimant/movable": "true"}});
        running(pod(&name).with(json!({"metadata": metadata})), DRIVER, &node_name(index), 0..1 + index % 3)
    };
    (0..nodes).flat_map(resident).chain([wanting("large", 8, 8000)]).collect()
}

/// Two pods for each node arrive within an hour, and each runs for half of one.
fn history(nodes: usize) -> Vec<Value> {
    let arrival = |(index, pod): (usize, Value)| {
        let created = format!("2030-01-01T00:{:02}:00Z", 30 * index / nodes);
        let annotations = json!({"claimant/replay-duration": "30m"});
        pod.with(json!({"metadata": {"creationTimestamp": created, "annotations": annotations}}))
    };
    alike(nodes).into_iter().take(2 * nodes).enumerate().map(arrival).collect()
}
