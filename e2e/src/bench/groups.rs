//! `fit` calls for large groups.

use std::cell::Cell;
use std::ops::Range;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::Bench;
use super::figures::Measure;
use super::round::{Cost, Round};
use super::side::{Running, Side};
use super::stage::Stage;
use crate::objects::{
    FINALIZER, With, allocation, claim, class, gpus, name_of, node, pod, request, slice, template,
};
use crate::{Endpoint, items};

const GPUS: usize = 8;
const POOL_DRIVER: &str = "pool.example.com";

pub async fn run(bench: &Bench, stage: &Stage) -> Result<()> {
    add_nodes(bench, stage, 0..bench.size(2000)).await?;
    one_pool(bench, stage).await?;
    add_nodes(bench, stage, bench.size(2000)..bench.size(5000)).await?;
    two_levels(bench, stage).await?;
    single_pods(bench, stage).await
}

/// Racks have 20 nodes, and blocks 1,000.
async fn add_nodes(bench: &Bench, stage: &Stage, indexes: Range<usize>) -> Result<()> {
    bench.say(&format!("Loading {} nodes", indexes.len()));
    let objects = |index| {
        let name = Stage::node(index);
        let labels = json!({"rack": format!("r{}", index / bench.size(20)), "block": format!("b{}", index / bench.size(1000))});
        [
            node(&name).with(json!({"metadata": {"labels": labels}})),
            slice(&stage.sandbox.driver, &name, gpus(GPUS)),
        ]
    };
    stage.sandbox.create_all(indexes.flat_map(objects)).await
}

/// Takes every GPU of half the nodes, the same ones each time.
async fn use_half(bench: &Bench, stage: &Stage) -> Result<()> {
    let sandbox = &stage.sandbox;
    let nodes = bench.size(5000);
    bench.say(&format!("Allocating the GPUs of {} nodes", nodes / 2));
    let hold = async |index| {
        let name = Stage::node(index);
        let result = |gpu: &Value| json!({"request": "gpu", "driver": sandbox.driver, "pool": name, "device": gpu["name"]});
        let results: Value = gpus(GPUS).iter().map(result).collect();
        let status = json!({
            "allocation": allocation(&sandbox.driver, &name, "").with(json!({"devices": {"results": results}})),
            "reservedFor": [{"apiGroup": "example.com", "resource": "tenants", "name": "other", "uid": "other"}],
        });
        let held =
            claim(&name, [sandbox.request(GPUS)]).with(json!({"metadata": {"finalizers": [FINALIZER]}}));
        stage.warm_up.create(held).await?;
        stage.warm_up.claims().patch_status(&name, status).await.map(drop)
    };
    let used = fastrand::Rng::with_seed(1).choose_multiple(0..nodes, nodes / 2);
    stream::iter(used).map(hold).buffer_unordered(16).try_collect().await
}

async fn one_pool(bench: &Bench, stage: &Stage) -> Result<()> {
    let sandbox = &stage.sandbox;
    let caller = Caller::start(bench, stage).await?;
    let count = bench.size(128);
    let measure = async |measure, template| {
        let question = Question { count, template, topology: json!({}), fits: true };
        sandbox
            .until("the pool to be seen", async || caller.ask(&question, &caller.body(&question)).await)
            .await?;
        for _ in 0..bench.rounds() {
            bench.record(measure, Side::Claimant, 1000.0 / caller.cost(&question).await?.rate);
        }
        anyhow::Ok(())
    };
    measure(Measure::LocalPoolsFitTime, "gpu").await?;
    let pool = slice(POOL_DRIVER, "everywhere", gpus(count))
        .with(json!({"spec": {"nodeName": null, "allNodes": true}}));
    sandbox
        .create_all([
            class("pooled", POOL_DRIVER),
            template("pooled", [request("gpu", "pooled", 1)]),
            pool.clone(),
        ])
        .await?;
    measure(Measure::CommonPoolFitTime, "pooled").await?;
    sandbox.slices().delete(name_of(&pool)).await?;
    caller.round.finish().await
}

async fn two_levels(bench: &Bench, stage: &Stage) -> Result<()> {
    stage.sandbox.create(template("node", [stage.sandbox.request(GPUS)])).await?;
    use_half(bench, stage).await?;
    let caller = Caller::start(bench, stage).await?;
    let close = json!({"preferred": ["block", "rack"]});
    let in_one_block = json!({"required": "block", "preferred": ["rack"]});
    let cases = [
        (Measure::PlacedGroupCpu, 1024, close.clone(), true),
        (Measure::SmallGroupCpu, 102, close, true),
        (Measure::RefutedGroupCpu, 1024, in_one_block, false),
    ];
    for _ in 0..bench.rounds() {
        for (measure, count, topology, fits) in cases.clone() {
            let question = Question { count: bench.size(count), template: "node", topology, fits };
            bench.record(measure, Side::Claimant, caller.cost(&question).await?.cpu);
        }
    }
    caller.round.finish().await
}

/// Each asks for one GPU, which is the least work for the stock allocator.
async fn single_pods(bench: &Bench, stage: &Stage) -> Result<()> {
    use_half(bench, stage).await?;
    let round = Round::begin(bench, stage, Side::Stock).await?;
    for _ in 0..bench.rounds() {
        let cost = round.burst(round.pods(bench.size(50), 1)).await?;
        bench.record(Measure::FivePodsSchedulerCpu, Side::Stock, 5.0 * cost.scheduler_cpu);
    }
    round.finish().await
}

struct Question {
    count: usize,
    template: &'static str,
    topology: Value,
    /// The right answer.
    fits: bool,
}

struct Caller<'a> {
    bench: &'a Bench,
    stage: &'a Stage,
    round: Round<'a>,
    api: Endpoint,
    calls: Cell<usize>,
}

impl<'a> Caller<'a> {
    async fn start(bench: &'a Bench, stage: &'a Stage) -> Result<Self> {
        let (running, port) = Running::with_api(&stage.plane).await?;
        let round = Round::begin_with(bench, stage, Side::Claimant, running).await?;
        Ok(Self { bench, stage, round, api: Endpoint::plain(port)?, calls: Cell::new(0) })
    }

    /// The pods of each call request another amount of CPU, so that no verdict on a node is cached.
    fn body(&self, question: &Question) -> Value {
        self.calls.set(self.calls.get() + 1);
        let member = |index| {
            let mut member = pod(&format!("member-{index}"))
                .template(question.template)
                .with(json!({"metadata": {"namespace": self.stage.sandbox.name}}));
            member["spec"]["containers"][0]["resources"]["requests"] =
                json!({"cpu": format!("{}m", 1000 + self.calls.get())});
            member
        };
        json!({"pods": Value::from_iter((0..question.count).map(member)), "topology": question.topology})
    }

    async fn ask(&self, question: &Question, body: &Value) -> Result<()> {
        let answer = self.api.post("/v1/fit", body).await?.json()?;
        let is_right = match question.fits {
            true => {
                items(&answer["pods"]).iter().filter(|pod| pod["node"].is_string()).count() == question.count
            }
            false => answer["reason"] == "DevicesInUse",
        };
        ensure!(is_right, "fits: {}, {}: {}", answer["fits"], answer["reason"], answer["message"]);
        Ok(())
    }

    /// Of one call.
    async fn cost(&self, question: &Question) -> Result<Cost> {
        let bodies: Vec<_> = (0..self.bench.size(5)).map(|_| self.body(question)).collect();
        let ask_all = async {
            for body in &bodies {
                self.ask(question, body).await?;
            }
            Ok(())
        };
        self.round.cost(bodies.len(), ask_all).await
    }
}
