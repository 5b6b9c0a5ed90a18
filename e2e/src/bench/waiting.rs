//! What a queue of waiting pods costs: at rest, and when a device is freed.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::Bench;
use super::figures::Measure;
use super::round::Round;
use super::side::Side;
use super::stage::Stage;
use crate::objects::gpus;

/// The queue takes long to build, so each side has one turn and repeats its measurements within it.
pub async fn run(bench: &Bench, stage: &Stage) -> Result<()> {
    let nodes = bench.size(100);
    stage.add_nodes(0..nodes, &gpus(2)).await?;
    for side in [Side::Claimant, Side::Stock] {
        let mut round = Round::begin(bench, stage, side).await?;
        round.watch_claims().await?;
        round.burst(round.pods(nodes * 2, nodes)).await?;
        let mut queue = Queue { bench, stage, round: &round, nodes, freed: 0 };
        for _ in 0..bench.rounds() {
            bench.record(Measure::IdleCpu, side, queue.cpu_at_rest().await?);
        }
        queue.grow(round.pods(nodes * 2, nodes)).await?;
        for _ in 0..bench.rounds() {
            bench.record(Measure::ShortQueueCpu, side, queue.cpu_per_freed_device().await?);
        }
        queue.grow(round.pods(nodes * 18, nodes)).await?;
        for _ in 0..bench.rounds() {
            let writes = stage.writes().await?;
            bench.record(Measure::WaitingCpu, side, queue.cpu_at_rest().await?);
            bench.record(Measure::WaitingWrites, side, stage.writes().await? - writes);
        }
        for _ in 0..bench.rounds() {
            bench.record(Measure::LongQueueCpu, side, queue.cpu_per_freed_device().await?);
        }
        round.finish().await?;
    }
    Ok(())
}

/// The pods that wait on a full cluster.
struct Queue<'a> {
    bench: &'a Bench,
    stage: &'a Stage,
    round: &'a Round<'a>,
    nodes: usize,
    /// How many of the served pods have been deleted, oldest first.
    freed: usize,
}

impl Queue<'_> {
    async fn grow(&self, pods: Vec<serde_json::Value>) -> Result<()> {
        self.stage.sandbox.create_all(pods).await?;
        self.round.until(|pods| pods.answered.len() == self.round.created()).await?;
        self.round.settle().await
    }

    /// In milliseconds per second.
    async fn cpu_at_rest(&self) -> Result<f64> {
        let cpu = self.round.running.cpu()?;
        let start = Instant::now();
        tokio::time::sleep(self.bench.span(Duration::from_secs(3))).await;
        Ok((self.round.running.cpu()? - cpu).div_duration_f64(start.elapsed()) * 1000.0)
    }

    /// Frees devices one at a time, so that no side can take them in a batch, and refills the queue.
    async fn cpu_per_freed_device(&mut self) -> Result<f64> {
        let deadline = Instant::now() + self.bench.span(Duration::from_secs(3));
        let mut cpu = 0.0;
        let mut refill = Vec::new();
        while refill.is_empty() || (Instant::now() < deadline && refill.len() < self.nodes) {
            let (name, node) = self.round.served(self.freed)?;
            self.freed += 1;
            let hand_over = async {
                self.stage.sandbox.pods().delete(&name).await?;
                self.round.until(|pods| pods.served.len() >= self.nodes * 2 + self.freed).await
            };
            cpu += self.round.cost(1, hand_over).await?.cpu;
            refill.push(self.round.pod(&node, "gpu"));
        }
        let mean = cpu / refill.len() as f64;
        self.grow(refill).await?;
        Ok(mean)
    }
}
