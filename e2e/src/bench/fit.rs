//! `fit` calls on the cluster of 5,000 nodes that the `scale` scenario has built.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::Bench;
use super::figures::{Measure, median, time};
use super::round::Round;
use super::side::{Running, Side};
use super::stage::Stage;
use crate::objects::{With, pod, template};
use crate::{Endpoint, items};

struct Caller<'a> {
    bench: &'a Bench,
    stage: &'a Stage,
    api: Endpoint,
}

/// Pods are served before each round of calls, so that the nodes differ.
pub async fn run(bench: &Bench, stage: &Stage) -> Result<()> {
    let (running, port) = Running::with_api(&stage.plane).await?;
    let round = Round::begin_with(bench, stage, Side::Claimant, running).await?;
    let caller = Caller { bench, stage, api: Endpoint::plain(port)? };
    let calls = bench.size(20);
    for _ in 0..bench.rounds() {
        round.burst(round.pods(bench.size(100), bench.size(5000))).await?;
        let known = vec![caller.pod("asked", "gpu"); calls];
        bench.record(Measure::FitCpu, Side::Claimant, round.cost(calls, caller.rank_each(known)).await?.cpu);
    }
    bench.record(Measure::LargeMemory, Side::Extender, round.running.peak_mib()?);
    for turn in 0..bench.rounds() {
        let numbers = turn * calls..(turn + 1) * calls;
        let resized = numbers.clone().map(|number| {
            let container =
                json!({"name": "main", "resources": {"requests": {"cpu": format!("{}m", number + 1)}}});
            caller.pod("asked", "gpu").with(json!({"spec": {"containers": [container]}}))
        });
        let cost = round.cost(calls, caller.rank_each(resized.collect())).await?;
        bench.record(Measure::NewSizeFitCpu, Side::Claimant, cost.cpu);

        let name = |number| format!("selector-{number}");
        let selecting = |number| {
            template(&name(number), [stage.sandbox.request_where(&format!("index < {}", 100 + number))])
        };
        stage.sandbox.create_all(numbers.clone().map(selecting)).await?;
        caller.until_ranked(caller.pod("asked", &name(numbers.end - 1))).await?;
        let selective = numbers.map(|number| caller.pod("asked", &name(number))).take((calls - 1).max(1));
        let cost = round.cost((calls - 1).max(1), caller.rank_each(selective.collect())).await?;
        bench.record(Measure::NewSelectorFitCpu, Side::Claimant, cost.cpu);

        bench.record(Measure::IdleFitTime, Side::Claimant, caller.time_small_calls().await?);
        let beside = tokio::select! {
            failed = caller.keep_asking_for_a_huge_group() => failed?,
            time = caller.time_small_calls() => time?,
        };
        bench.record(Measure::BusyFitTime, Side::Claimant, beside);
        round.settle().await?;
    }
    round.finish().await
}

impl Caller<'_> {
    fn pod(&self, name: &str, template: &str) -> Value {
        pod(name).template(template).with(json!({"metadata": {"namespace": self.stage.sandbox.name}}))
    }

    /// Each call ranks every node.
    async fn rank_each(&self, pods: Vec<Value>) -> Result<()> {
        for pod in pods {
            let answer = self.api.post("/v1/fit", &json!({"pods": [pod]})).await?.json()?;
            let ranked = items(&answer["pods"][0]["nodes"]).len();
            ensure!(ranked == self.bench.size(5000), "fit ranked only {ranked} nodes");
        }
        Ok(())
    }

    async fn until_ranked(&self, pod: Value) -> Result<()> {
        self.stage
            .sandbox
            .until("the template to be seen", async || self.rank_each(vec![pod.clone()]).await)
            .await
    }

    /// The median over a second or so.
    async fn time_small_calls(&self) -> Result<f64> {
        let question = json!({"pods": [self.pod("asked", "gpu")], "limit": 10});
        let mut times = Vec::new();
        for _ in 0..self.bench.size(20) {
            tokio::time::sleep(Duration::from_millis(50)).await;
            times.push(time(self.ask(&question)).await?);
        }
        median(&times)
    }

    /// Returns only if a call fails.
    async fn keep_asking_for_a_huge_group(&self) -> Result<f64> {
        let pods: Vec<_> =
            (0..self.bench.size(512)).map(|index| self.pod(&format!("member-{index}"), "gpu")).collect();
        let question =
            json!({"pods": pods, "nodes": Vec::from_iter((0..self.bench.size(100_000)).map(Stage::node))});
        loop {
            self.ask(&question).await?;
        }
    }

    async fn ask(&self, question: &Value) -> Result<()> {
        let answer = self.api.post("/v1/fit", question).await?.json()?;
        ensure!(answer["fits"] == true, "{}", answer["message"]);
        Ok(())
    }
}
