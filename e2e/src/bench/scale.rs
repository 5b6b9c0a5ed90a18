//! One cluster that grows to 5,000 nodes and 20,000 pods, loaded once for both sides.

use std::ops::Range;

use anyhow::Result;
use serde_json::json;

use super::Bench;
use super::figures::Measure;
use super::round::Round;
use super::side::Side;
use super::stage::Stage;
use crate::objects::{With, gpus, object, pod};

/// The namespace of pods that have no claims.
const OTHERS: &str = "others";

pub async fn run(bench: &Bench, stage: &Stage) -> Result<()> {
    stage.plane.api.create(object("v1", "Namespace", OTHERS)).await?;
    let nodes = bench.size(500);
    let others = bench.size(2000);
    add_nodes(bench, stage, 0..nodes).await?;
    add_others(bench, stage, 0..others, nodes).await?;
    serve(bench, stage, &[Side::Claimant], Measure::SmallCpu, Measure::SmallMemory).await?;
    add_nodes(bench, stage, nodes..nodes * 10).await?;
    serve(bench, stage, &[Side::Claimant], Measure::WideCpu, Measure::WideMemory).await?;
    add_others(bench, stage, others..others * 10, nodes * 10).await?;
    serve(bench, stage, &[Side::Claimant, Side::Stock], Measure::LargeCpu, Measure::LargeMemory).await?;

    let round = Round::begin(bench, stage, Side::Claimant).await?;
    let cost = round.burst(round.pods(bench.size(2000), nodes * 10)).await?;
    bench.record(Measure::LargeBurstCpu, Side::Claimant, cost.cpu);
    round.finish().await?;
    super::fit::run(bench, stage).await?;
    super::memory::run(bench, stage).await
}

async fn add_nodes(bench: &Bench, stage: &Stage, indexes: Range<usize>) -> Result<()> {
    bench.say(&format!("Loading {} nodes", indexes.len()));
    stage.add_nodes(indexes, &gpus(8)).await
}

async fn add_others(bench: &Bench, stage: &Stage, indexes: Range<usize>, nodes: usize) -> Result<()> {
    bench.say(&format!("Loading {} pods without claims", indexes.len()));
    let other = |index| {
        let resources = json!({"requests": {"cpu": "100m", "memory": "128Mi"}});
        pod(&format!("other-{index}")).on(&Stage::node(index % nodes)).with(json!({
            "metadata": {"namespace": OTHERS, "labels": {"app": format!("app-{}", index % 100)}},
            "spec": {"containers": [{"name": "main", "image": "busybox", "resources": resources}]},
        }))
    };
    stage.sandbox.create_all(indexes.map(other)).await
}

/// Starts each side afresh, so that its peak covers its start as well as 200 pods.
async fn serve(bench: &Bench, stage: &Stage, sides: &[Side], cpu: Measure, memory: Measure) -> Result<()> {
    let count = bench.size(200);
    for side in bench.turns(sides) {
        let round = Round::begin(bench, stage, side).await?;
        let cost = round.burst(round.pods(count, count)).await?;
        bench.record(cpu, side, cost.cpu);
        bench.record(memory, side, round.running.peak_mib()?);
        if side == Side::Stock {
            bench.record(Measure::LargeSchedulerCpu, side, cost.scheduler_cpu);
        }
        round.finish().await?;
    }
    Ok(())
}
