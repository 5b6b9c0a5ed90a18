//! kube-scheduler with `claimant/mode: place` before it, and alone.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::json;

use super::Bench;
use super::figures::Measure;
use super::round::{Pods, Round};
use super::side::{Running, Side};
use super::stage::Stage;
use crate::OptIn;
use crate::objects::{gpus, name_of, template};

/// The GPUs of a mixed cluster's nodes, and those that its pods ask for, in their proportions.
const NODE_SIZES: [usize; 2] = [8, 4];
const POD_SIZES: [usize; 8] = [1, 1, 1, 1, 2, 2, 4, 8];

async fn begin<'a>(bench: &'a Bench, stage: &'a Stage, side: Side) -> Result<Round<'a>> {
    begin_with(bench, stage, side, Running::start(&stage.plane, side).await?).await
}

pub async fn begin_with<'a>(
    bench: &'a Bench,
    stage: &'a Stage,
    side: Side,
    running: Running,
) -> Result<Round<'a>> {
    // The label stays, and means nothing once the stage has removed the webhooks.
    if !side.is_stock() {
        stage.warm_up.opt_in(OptIn::Place).await?;
        stage.sandbox.opt_in(OptIn::Place).await?;
    }
    Round::begin_with(bench, stage, side, running).await
}

pub async fn rate(bench: &Bench, stage: &Stage) -> Result<()> {
    stage.plane.install_pod_webhooks_role().await?;
    let nodes = bench.size(100);
    stage.add_nodes(0..nodes, &gpus(8)).await?;
    for side in bench.turns(&[Side::Placing, Side::Stock, Side::PlacingDefaults, Side::StockDefaults]) {
        let count = if side.is_rate_limited() { bench.size(200) } else { nodes * 8 };
        let round = begin(bench, stage, side).await?;
        bench.record(Measure::PlacingRate, side, round.burst(round.pods(count, nodes)).await?.rate);
        round.finish().await?;
    }
    Ok(())
}

pub async fn fill(bench: &Bench, stage: &Stage) -> Result<()> {
    let sandbox = &stage.sandbox;
    stage.plane.install_pod_webhooks_role().await?;
    let each = bench.size(20);
    let mut nodes = HashMap::new();
    for (kind, size) in NODE_SIZES.into_iter().enumerate() {
        let indexes = kind * each..(kind + 1) * each;
        stage.add_nodes(indexes.clone(), &gpus(size)).await?;
        nodes.extend(indexes.map(|index| (Stage::node(index), size)));
    }
    let templates = [1, 2, 4, 8].map(|size| template(&format!("gpus-{size}"), [sandbox.request(size)]));
    sandbox.create_all(templates).await?;
    let capacity: usize = nodes.values().sum();

    let sides = [Side::Placing, Side::Stock];
    for (turn, side) in bench.turns(&sides).into_iter().enumerate() {
        let round = begin(bench, stage, side).await?;
        let mut sizes = HashMap::new();
        let mut used = 0;
        for size in arrivals(capacity, (turn / sides.len()) as u64) {
            let mut pod = round.pod("", &format!("gpus-{size}"));
            // kube-scheduler's scores see only these. They never run out before the GPUs do.
            pod["spec"]["containers"][0]["resources"]["requests"] =
                json!({"cpu": (4 * size).to_string(), "memory": format!("{}Gi", 32 * size)});
            let name = name_of(&pod).to_owned();
            sizes.insert(name.clone(), size);
            sandbox.create(pod).await?;
            // By our own arithmetic, so that a side which is slow to answer loses nothing.
            let has_room = |pods: &Pods| {
                let on =
                    |node| pods.served.iter().filter(move |(_, on)| on == node).map(|(pod, _)| sizes[pod]);
                nodes.iter().any(|(node, gpus)| on(node).sum::<usize>() + size <= *gpus)
            };
            let mut is_served = false;
            let is_decided = |pods: &Pods| {
                is_served = pods.answered.get(&name) == Some(&true);
                is_served || !has_room(pods)
            };
            round.until(is_decided).await?;
            used += if is_served { size } else { 0 };
        }
        bench.record(Measure::Fill, side, 100.0 * used as f64 / capacity as f64);
        round.finish().await?;
    }
    Ok(())
}

/// Pods that together ask for every GPU, in a seeded order.
fn arrivals(capacity: usize, seed: u64) -> Vec<usize> {
    let mut left = capacity;
    let take = |size: usize| left.checked_sub(size).map(|rest| left = rest).map(|()| size);
    let mut sizes: Vec<_> = POD_SIZES.into_iter().cycle().map_while(take).collect();
    fastrand::Rng::with_seed(seed).shuffle(&mut sizes);
    sizes
}
