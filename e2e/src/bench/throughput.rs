//! How many pods a second each side serves.

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Map, Value, json};

use super::Bench;
use super::figures::Measure;
use super::round::{Profile, Round};
use super::side::Side;
use super::stage::Stage;
use crate::objects::{With, claim, gpus, name_of, node, request_where, slice, template};

const BOTH: [Side; 2] = [Side::Claimant, Side::Stock];

pub async fn burst(bench: &Bench, stage: &Stage) -> Result<()> {
    let nodes = bench.size(100);
    stage.add_nodes(0..nodes, &gpus(8)).await?;
    for side in bench.turns(&[Side::Floor, Side::Claimant, Side::Stock, Side::Installed, Side::StockDefaults])
    {
        // A rate limit sets this side's pace. A smaller burst only flatters it, by the limiter's first tokens.
        let count = if side == Side::StockDefaults { bench.size(160) } else { nodes * 8 };
        let round = Round::begin(bench, stage, side).await?;
        let cost = round.burst(round.pods(count, nodes)).await?;
        bench.record(Measure::BurstRate, side, cost.rate);
        record_profile(
            bench,
            [Measure::BurstServerCpu, Measure::BurstStockCpu, Measure::BurstClaimantCpu],
            side,
            cost.profile,
        );
        if BOTH.contains(&side) {
            bench.record(Measure::BurstCpu, side, cost.cpu);
        }
        round.finish().await?;
    }
    Ok(())
}

/// Leaves out the processes that the side does not have.
fn record_profile(bench: &Bench, measures: [Measure; 3], side: Side, profile: Profile) {
    let parts = measures.into_iter().zip([profile.server, profile.stock, profile.claimant]);
    parts.filter(|(_, cpu)| *cpu > 0.0).for_each(|(measure, cpu)| bench.record(measure, side, cpu));
}

pub async fn shared_claim(bench: &Bench, stage: &Stage) -> Result<()> {
    let count = bench.size(250);
    let nodes = count.div_ceil(8);
    stage.add_nodes(0..nodes, &gpus(8)).await?;
    let cases = [Measure::OwnClaimsTime, Measure::SharedClaimTime];
    for measure in cases.into_iter().cycle().take(cases.len() * bench.rounds()) {
        let mut round = Round::begin(bench, stage, Side::Installed).await?;
        let mut pods = round.pods(count, if measure == Measure::OwnClaimsTime { nodes } else { 1 });
        if measure == Measure::SharedClaimTime {
            round.distinct_claims = 1;
            stage.sandbox.create(claim("shared", [stage.sandbox.request(1)])).await?;
            let entries = json!([{"name": "gpu", "resourceClaimName": "shared"}]);
            pods.iter_mut().for_each(|pod| pod["spec"]["resourceClaims"] = entries.clone());
        }
        bench.record(measure, Side::Installed, 1000.0 * count as f64 / round.burst(pods).await?.rate);
        round.finish().await?;
    }
    Ok(())
}

pub async fn churn(bench: &Bench, stage: &Stage) -> Result<()> {
    let nodes = bench.size(25);
    let replacements = bench.size(300);
    let residents = nodes * 8 * 95 / 100;
    stage.add_nodes(0..nodes, &gpus(8)).await?;
    for side in bench.turns(&BOTH) {
        let mut round = Round::begin(bench, stage, side).await?;
        round.watch_claims().await?;
        round.burst(round.pods(residents, nodes)).await?;
        let replace = async |oldest| {
            let (name, node) = round.served(oldest)?;
            stage.sandbox.pods().delete(&name).await?;
            let new = stage.sandbox.create(round.pod(&node, "gpu")).await?;
            round.until(|pods| pods.answered.get(name_of(&new)) == Some(&true)).await
        };
        let work = stream::iter(0..replacements).map(replace).buffer_unordered(residents.min(16));
        let cost = round.cost(replacements, work.try_collect()).await?;
        bench.record(Measure::ChurnRate, side, cost.rate);
        bench.record(Measure::ChurnCpu, side, cost.cpu);
        round.finish().await?;
    }
    Ok(())
}

/// The sizes in quarters of a GPU that one node's pods ask for. They use three of its four, so any order fits.
const PARTITION_MIX: [usize; 7] = [1, 2, 1, 4, 1, 2, 1];

pub async fn partitions(bench: &Bench, stage: &Stage) -> Result<()> {
    let sandbox = &stage.sandbox;
    let nodes = bench.size(50);
    let objects = |name: String| [node(&name), partitioned_slice(&sandbox.driver, &name)];
    sandbox.create_all((0..nodes).map(Stage::node).flat_map(objects)).await?;
    for size in [1, 2, 4] {
        let name = format!("quarters-{size}");
        let selector = format!("device.attributes['{}'].quarters == {size}", sandbox.driver);
        if sandbox.dra("resourceclaimtemplates").find(&name).await?.is_none() {
            sandbox.create(template(&name, [request_where("gpu", &sandbox.name, &selector)])).await?;
        }
    }
    for side in bench.turns(&BOTH) {
        let round = Round::begin(bench, stage, side).await?;
        let wants = PARTITION_MIX.iter().flat_map(|size| (0..nodes).map(move |node| (size, node)));
        let pods = wants.map(|(size, node)| round.pod(&Stage::node(node), &format!("quarters-{size}")));
        let cost = round.burst(pods.collect()).await?;
        bench.record(Measure::PartitionRate, side, cost.rate);
        bench.record(Measure::PartitionCpu, side, cost.cpu);
        round.finish().await?;
    }
    Ok(())
}

/// Four GPUs, each offered whole, in halves and in quarters.
fn partitioned_slice(driver: &str, node: &str) -> Value {
    let counters = |first: usize, size: usize| -> Map<_, _> {
        (first..first + size).map(|quarter| (format!("quarter-{quarter}"), json!({"value": "1"}))).collect()
    };
    let device = |gpu: usize, (first, size)| {
        json!({
            "name": format!("gpu-{gpu}-{size}-at-{first}"),
            "attributes": {"quarters": {"int": size}},
            "consumesCounters": [{"counterSet": format!("gpu-{gpu}"), "counters": counters(first, size)}],
        })
    };
    let places = [(0, 4), (0, 2), (2, 2), (0, 1), (1, 1), (2, 1), (3, 1)];
    let devices = (0..4).flat_map(|gpu| places.map(|place| device(gpu, place))).collect();
    let sets = (0..4).map(|gpu| json!({"name": format!("gpu-{gpu}"), "counters": counters(0, 4)}));
    slice(driver, node, devices).with(json!({"spec": {"sharedCounters": Value::from_iter(sets)}}))
}

pub async fn extender(bench: &Bench, stage: &Stage) -> Result<()> {
    let nodes = bench.size(500);
    stage.add_nodes(0..nodes, &gpus(8)).await?;
    for side in bench.turns(&[Side::Extender, Side::Stock]) {
        let round = Round::begin(bench, stage, side).await?;
        let cost = round.burst(round.pods(nodes, nodes)).await?;
        bench.record(Measure::SchedulingRate, side, cost.rate);
        let parts =
            [Measure::SchedulingServerCpu, Measure::SchedulingStockCpu, Measure::SchedulingClaimantCpu];
        record_profile(bench, parts, side, cost.profile);
        round.finish().await?;
    }

    let nodes = bench.size(100);
    stage.remove_nodes().await?;
    stage.add_nodes(0..nodes, &gpus(2)).await?;
    for side in bench.turns(&[Side::Extender]) {
        let round = Round::begin(bench, stage, side).await?;
        round.burst(round.pods(nodes * 2, nodes)).await?;
        // kube-scheduler logs this once for each attempt that ends in an error, as a refused bind does.
        let log = round.running.scheduler.as_ref().context("no scheduler runs")?.log();
        let failed = log.matches("Error scheduling pod; retrying").count();
        bench.record(Measure::FailedBinds, side, 100.0 * failed as f64 / (failed + nodes * 2) as f64);
        round.finish().await?;
    }
    Ok(())
}
