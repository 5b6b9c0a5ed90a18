//! Pools that each span one rack, with the guard and the scheduler API on.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::Bench;
use super::figures::{Measure, median, time};
use super::round::Round;
use super::side::{Running, Side};
use super::stage::Stage;
use crate::Launch;
use crate::objects::{self, With, allocation, claim, class, gpus, name_of, node, request, slice, template};
use crate::process::free_port;

const RACK_SIZE: usize = 8;
const LINK_DRIVER: &str = "links.example.com";
/// Between changes, so that each is dealt with by itself.
const PAUSE: Duration = Duration::from_millis(100);

fn rack_slice(rack: usize) -> Value {
    objects::rack_slice(LINK_DRIVER, &format!("rack-{rack}"), gpus(8))
}

pub async fn run(bench: &Bench, stage: &Stage) -> Result<()> {
    let sandbox = &stage.sandbox;
    let racks = bench.size(250);
    let local_slice = |index| slice(&sandbox.driver, &Stage::node(index), gpus(8));
    let labelled = |index| {
        node(&Stage::node(index))
            .with(json!({"metadata": {"labels": {"rack": format!("rack-{}", index / RACK_SIZE)}}}))
    };
    bench.say(&format!("Loading {racks} racks"));
    sandbox
        .create_all((0..racks * RACK_SIZE).flat_map(|index| [labelled(index), local_slice(index)]))
        .await?;
    sandbox.create_all((0..racks).map(rack_slice)).await?;
    sandbox.create(class("link", LINK_DRIVER)).await?;
    sandbox.create(template("link", [request("gpu", "link", 1)])).await?;
    sandbox.create(claim("reviewed", [sandbox.request(1)])).await?;

    let launch = Launch::new(&stage.plane).await?.flags([format!("--api-listen=127.0.0.1:{}", free_port()?)]);
    let round =
        Round::begin_with(bench, stage, Side::Installed, Running::installed(&stage.plane, launch).await?)
            .await?;
    let count = bench.size(10);
    let update = async |slice: &Value| {
        let model = json!({"string": fastrand::u64(..).to_string()});
        let devices: Vec<_> =
            gpus(8).into_iter().map(|gpu| gpu.with(json!({"attributes": {"model": model}}))).collect();
        sandbox.slices().patch(name_of(slice), json!({"spec": {"devices": devices}})).await?;
        sleep(PAUSE).await;
        anyhow::Ok(())
    };
    let serve = async |rack: usize, template: &str| {
        round.burst(vec![round.pod(&Stage::node(rack * RACK_SIZE), template)]).await?;
        sleep(PAUSE).await;
        anyhow::Ok(())
    };
    let record = |measure, value| bench.record(measure, Side::Installed, value);
    for _ in 0..bench.rounds() {
        record(
            Measure::LocalSliceCpu,
            cpu_per_change(&round, count, async |index| update(&local_slice(index)).await).await?,
        );
        record(
            Measure::RackSliceCpu,
            cpu_per_change(&round, count, async |rack| update(&rack_slice(rack)).await).await?,
        );
        let next_rack = || round.created() % racks;
        record(
            Measure::LocalAllocationCpu,
            cpu_per_change(&round, count, async |_| serve(next_rack(), "gpu").await).await?,
        );
        record(
            Measure::RackAllocationCpu,
            cpu_per_change(&round, count, async |_| serve(next_rack(), "link").await).await?,
        );
        record(Measure::IdleReviewTime, time_reviews(bench, stage).await?);
        let keep_updating = async {
            for rack in (0..racks).cycle() {
                update(&rack_slice(rack)).await?;
            }
            anyhow::bail!("there is no rack")
        };
        let beside: Result<f64> = tokio::select! {
            failed = keep_updating => failed,
            time = time_reviews(bench, stage) => time,
        };
        record(Measure::BusyReviewTime, beside?);
    }
    round.finish().await
}

/// claimant's, in milliseconds.
async fn cpu_per_change(
    round: &Round<'_>,
    count: usize,
    change: impl AsyncFn(usize) -> Result<()>,
) -> Result<f64> {
    let before = round.running.claimant_cpu()?;
    for index in 0..count {
        change(index).await?;
    }
    round.settle().await?;
    Ok((round.running.claimant_cpu()? - before).as_secs_f64() * 1000.0 / count as f64)
}

/// The median time of an allocation that the API server has the guard review, and then does not store.
async fn time_reviews(bench: &Bench, stage: &Stage) -> Result<f64> {
    let status = json!({"allocation": allocation(&stage.sandbox.driver, &Stage::node(1), "gpu-0")});
    let claims = stage.sandbox.claims();
    let mut times = Vec::new();
    for _ in 0..bench.size(100) {
        times.push(time(claims.patch("reviewed/status?dryRun=All", json!({"status": status}))).await?);
        sleep(Duration::from_millis(7)).await;
    }
    median(&times)
}
