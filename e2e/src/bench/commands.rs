//! `status` and `explain` beside `kubectl get`, on 5,000 nodes with 50,000 pods, and on a tenth of that.

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::Bench;
use super::figures::Measure;
use super::side::Side;
use super::stage::Stage;
use crate::claimant_binary;
use crate::objects::{allocation, claim, consumer, gpus, pod, template};
use crate::process::Process;

const GPUS: usize = 8;
/// On each node. The first few hold a GPU each.
const PODS: usize = 10;
const HOLDERS: usize = 4;
/// Those that both commands read, as far as the cluster serves them.
const KINDS: &str =
    "nodes,pods,namespaces,deviceclasses,resourceslices,resourceclaims,resourceclaimtemplates";

pub async fn run(bench: &Bench, stage: &Stage) -> Result<()> {
    let sandbox = &stage.sandbox;
    // It fits no node, so that `explain` must judge them all.
    sandbox.create(template("large", [sandbox.request(GPUS)])).await?;
    sandbox.create(pod("large").template("large")).await?;
    let nodes = bench.size(500);
    load(bench, stage, 0..nodes).await?;
    let status = [Measure::SmallStatusTime, Measure::SmallStatusMemory];
    compare(bench, stage, status, [Measure::SmallExplainTime, Measure::SmallExplainMemory]).await?;
    load(bench, stage, nodes..nodes * 10).await?;
    let status = [Measure::StatusTime, Measure::StatusMemory];
    compare(bench, stage, status, [Measure::ExplainTime, Measure::ExplainMemory]).await
}

async fn load(bench: &Bench, stage: &Stage, nodes: Range<usize>) -> Result<()> {
    bench.say(&format!("Loading {} nodes with {PODS} pods each", nodes.len()));
    stage.add_nodes(nodes.clone(), &gpus(GPUS)).await?;
    let sandbox = &stage.sandbox;
    let add = async |index: usize| {
        let node = Stage::node(index / PODS);
        let name = format!("pod-{index}");
        if index % PODS >= HOLDERS {
            return sandbox.create(pod(&name).on(&node)).await.map(drop);
        }
        let holder = sandbox.create(pod(&name).on(&node).claim(&name)).await?;
        sandbox.create(claim(&name, [sandbox.request(1)])).await?;
        let allocation = allocation(&sandbox.driver, &node, &format!("gpu-{}", index % PODS));
        let status = json!({"allocation": allocation, "reservedFor": [consumer(&holder)]});
        sandbox.claims().patch_status(&name, status).await.map(drop)
    };
    stream::iter(nodes.start * PODS..nodes.end * PODS).map(add).buffer_unordered(16).try_collect().await
}

async fn compare(bench: &Bench, stage: &Stage, status: [Measure; 2], explain: [Measure; 2]) -> Result<()> {
    for side in bench.turns(&[Side::Claimant, Side::Kubectl]) {
        let runs = match side {
            Side::Kubectl => vec![(status, vec!["get", "-A", "-o", "json", KINDS], "pod-0")],
            _ => vec![
                (status, vec!["status"], "bench/large"),
                (explain, vec!["explain", "bench/large"], "fits no node"),
            ],
        };
        for ([time, memory], arguments, expected) in runs {
            let mut command =
                if side == Side::Kubectl { stage.plane.kubectl()? } else { Command::new(claimant_binary()?) };
            command.env("KUBECONFIG", stage.plane.kubeconfig()).args(arguments);
            let (took, peak_kib) = measure(&stage.plane.path("command.out"), command, expected).await?;
            bench.record(time, side, took.as_secs_f64());
            bench.record(memory, side, peak_kib as f64 / 1024.0);
        }
    }
    Ok(())
}

/// The wall time and the peak memory in KiB. The peak is sampled, since the figure that the kernel gives at a child's
/// exit includes its parent's memory. An exit status of 1 is an answer too.
pub async fn measure(output: &Path, command: Command, expected: &str) -> Result<(Duration, u64)> {
    fs::write(output, "")?;
    let started = Instant::now();
    let process = Process::start(command, output)?;
    let mut peak_kib = 0;
    let status = loop {
        peak_kib = process.memory_kib("VmHWM").unwrap_or(peak_kib);
        match process.exit_status() {
            Some(status) => break status,
            None => tokio::time::sleep(Duration::from_millis(2)).await,
        }
    };
    let took = started.elapsed();
    ensure!(
        matches!(status.code(), Some(0 | 1)) && process.log().contains(expected),
        "{status}, or no {expected:?}:\n{}",
        process.tail()
    );
    Ok((took, peak_kib))
}
