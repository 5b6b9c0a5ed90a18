//! `fit` calls for large groups, and for a pod whose filters look at the whole cluster.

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
    FINALIZER, With, allocation, claim, class, gpus, name_of, node, object, pod, request, slice, template,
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
        let question = Question::new(count, template);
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
    let templates = [("node", GPUS), ("half", GPUS / 2)];
    stage
        .sandbox
        .create_all(templates.map(|(name, count)| template(name, [stage.sandbox.request(count)])))
        .await?;
    let class = json!({"provisioner": "disk.example.com", "volumeBindingMode": "WaitForFirstConsumer"});
    stage.sandbox.create(object("storage.k8s.io/v1", "StorageClass", "disk").with(class)).await?;
    stage.sandbox.create(volume_claim("asked")).await?;
    use_half(bench, stage).await?;
    let caller = Caller::start(bench, stage).await?;
    let close = json!({"preferred": ["block", "rack"]});
    let in_one_block = json!({"required": "block", "preferred": ["rack"]});
    let whole_nodes = |count, topology| Question { topology, ..Question::new(bench.size(count), "node") };
    let half_nodes = |each| Question { each, ..Question::new(bench.size(1024), "half") };
    let segments =
        json!({"claimant/segment-size": bench.size(16).to_string(), "claimant/segment-topology": "rack"});
    let cases = [
        (Measure::PlacedGroupCpu, whole_nodes(1024, close.clone())),
        (Measure::SmallGroupCpu, whole_nodes(102, close)),
        (Measure::RefutedGroupCpu, Question { fits: false, ..whole_nodes(1024, in_one_block) }),
        (Measure::UnsegmentedGroupCpu, half_nodes(json!({}))),
        (Measure::SegmentedGroupCpu, half_nodes(json!({"metadata": {"annotations": segments}}))),
        (Measure::SpreadPodCpu, Question { each: spread_with_volume("asked"), ..Question::new(1, "gpu") }),
    ];
    for _ in 0..bench.rounds() {
        for (measure, question) in &cases {
            bench.record(*measure, Side::Claimant, caller.cost(question).await?.cpu);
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
    for turn in 0..bench.rounds() {
        let names = Vec::from_iter((0..bench.size(50)).map(|index| format!("disk-{turn}-{index}")));
        stage.sandbox.create_all(names.iter().map(|name| volume_claim(name))).await?;
        let pods = names.iter().map(|name| pod(name).template("gpu").with(spread_with_volume(name)));
        // Nothing provisions the volumes, so the scheduler is done once it has named their nodes.
        let has_node = |claim: &&Value| {
            claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].is_string()
        };
        let are_placed =
            |claims: &[Value]| claims.iter().filter(has_node).count() == (turn + 1) * names.len();
        let place = async {
            stage.sandbox.create_all(pods).await?;
            let claims = stage.sandbox.collection("v1", "persistentvolumeclaims");
            claims.until_all("their nodes to be chosen", are_placed).await.map(drop)
        };
        bench.record(Measure::SpreadPodCpu, Side::Stock, round.cost(names.len(), place).await?.scheduler_cpu);
    }
    round.finish().await
}

fn volume_claim(name: &str) -> Value {
    let spec = json!({"storageClassName": "disk", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    object("v1", "PersistentVolumeClaim", name).with(json!({"spec": spec}))
}

/// Blocks stand in for zones.
fn spread_with_volume(claim: &str) -> Value {
    let labels = json!({"app": "spread"});
    let spread = json!({"topologyKey": "block", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": labels}});
    let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": claim}});
    json!({"metadata": {"labels": labels}, "spec": {"topologySpreadConstraints": [spread], "volumes": [volume]}})
}

struct Question {
    count: usize,
    template: &'static str,
    topology: Value,
    /// What every pod has beside its claim.
    each: Value,
    /// The right answer.
    fits: bool,
}

impl Question {
    fn new(count: usize, template: &'static str) -> Self {
        Self { count, template, topology: json!({}), each: json!({}), fits: true }
    }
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
        let member = |index: usize| {
            let labels = json!({"batch.kubernetes.io/job-completion-index": index.to_string()});
            let mut member = pod(&format!("member-{index}"))
                .template(question.template)
                .with(json!({"metadata": {"namespace": self.stage.sandbox.name, "labels": labels}}))
                .with(question.each.clone());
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
