//! `fit` calls with `preempt`, on 5,000 nodes whose GPUs are all in use.

use anyhow::{Result, ensure};
use serde_json::json;

use super::Bench;
use super::figures::Measure;
use super::round::Round;
use super::side::{Running, Side};
use super::stage::Stage;
use crate::objects::{With, gpus, pod, template};
use crate::{Endpoint, items};

/// The GPUs of each node's pods.
const RESIDENTS: [usize; 4] = [4, 2, 1, 1];

pub async fn run(bench: &Bench, stage: &Stage) -> Result<()> {
    let sandbox = &stage.sandbox;
    let nodes = bench.size(5000);
    bench.say(&format!("Loading {nodes} nodes"));
    stage.add_nodes(0..nodes, &gpus(RESIDENTS.iter().sum())).await?;
    let name = |count: usize| format!("gpus-{count}");
    sandbox.create_all([1, 2, 4, 6].map(|count| template(&name(count), [sandbox.request(count)]))).await?;
    let (running, port) = Running::with_api(&stage.plane).await?;
    let round = Round::begin_with(bench, stage, Side::Claimant, running).await?;
    for count in RESIDENTS {
        bench.say(&format!("Serving {nodes} pods of {count} GPUs"));
        round.burst((0..nodes).map(|index| round.pod(&Stage::node(index), &name(count))).collect()).await?;
    }

    let api = Endpoint::plain(port)?;
    let names = Vec::from_iter((0..nodes).map(Stage::node));
    let calls = bench.size(20);
    for turn in 0..bench.rounds() {
        for (measure, count, victims) in [(Measure::OneVictimCpu, 1, 1), (Measure::SomeVictimsCpu, 6, 2)] {
            let ask = async {
                for call in turn * calls..(turn + 1) * calls {
                    // Each pod is of a new kind, so that no verdict is cached.
                    let container =
                        json!({"name": "main", "resources": {"requests": {"cpu": format!("{}m", call + 1)}}});
                    let urgent = pod("urgent").template(&name(count)).with(json!({
                        "metadata": {"namespace": sandbox.name},
                        "spec": {"priority": 100, "containers": [container]},
                    }));
                    let answer = api
                        .post("/v1/fit", &json!({"pods": [urgent], "nodes": names, "preempt": true}))
                        .await?
                        .json()?;
                    ensure!(
                        items(&answer["victims"]).len() == victims,
                        "{} {}",
                        answer["victims"],
                        answer["message"]
                    );
                }
                Ok(())
            };
            bench.record(measure, Side::Claimant, round.cost(calls, ask).await?.cpu);
        }
    }
    round.finish().await
}
