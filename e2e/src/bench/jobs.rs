//! Gangs that the real Job controller makes, under kube-scheduler with `claimant/mode: place` before it, and alone.

use anyhow::Result;
use serde_json::{Value, json};

use super::Bench;
use super::figures::{Measure, time};
use super::placing::begin_with;
use super::round::Round;
use super::side::{Running, Side};
use super::stage::Stage;
use crate::items;
use crate::objects::{With, gpus, in_one_rack, job, node, object, pod, slice, template};

const RACK: usize = 8;
const PLUGIN: &str = "nvidia.com/gpu";
/// Forty such gangs have 158 pods.
const SIZES: [usize; 7] = [4, 2, 8, 4, 2, 4, 4];

/// Each node has both kinds of GPU.
pub async fn run(bench: &Bench, stage: &Stage) -> Result<()> {
    let sandbox = &stage.sandbox;
    stage.plane.install_pod_webhooks_role().await?;
    let with_gpus = |index| {
        let name = Stage::node(index);
        let room = json!({PLUGIN: "8"});
        let fields = json!({
            "metadata": {"labels": {"rack": format!("r{}", index / RACK)}},
            "status": {"capacity": room, "allocatable": room},
        });
        [node(&name).with(fields), slice(&sandbox.driver, &name, gpus(8))]
    };
    sandbox.create_all((0..bench.size(8) * RACK).flat_map(with_gpus)).await?;
    sandbox
        .create_all([2, 9].map(|count| template(&format!("gpus-{count}"), [sandbox.request(count)])))
        .await?;
    let on_claims = Value::from(pod("").template("gpus-2"));
    let mut on_plugin = Value::from(pod(""));
    on_plugin["spec"]["containers"][0]["resources"] = json!({"limits": {PLUGIN: "2"}});

    for side in bench.turns(&[Side::Placing, Side::Stock]) {
        let begin =
            async || begin_with(bench, stage, side, Running::with_workloads(&stage.plane, side).await?).await;
        let mut round = begin().await?;
        let (millis, writes) = gangs(bench, stage, &round, &on_claims).await?;
        bench.record(Measure::ClaimGangsTime, side, millis);
        bench.record(Measure::JobPodWrites, side, writes);
        // The claim of the lost member is released again.
        round.distinct_claims = round.count_served();
        bench.record(Measure::ReplacementTime, side, replace_a_member(stage, &round, &on_claims).await?);
        bench.record(Measure::MarkTime, side, ask_for_a_node(stage).await?);
        round.finish().await?;

        let mut round = begin().await?;
        round.distinct_claims = 0;
        bench.record(Measure::PluginGangsTime, side, gangs(bench, stage, &round, &on_plugin).await?.0);
        round.finish().await?;
    }
    Ok(())
}

/// The milliseconds until every pod is bound, and everyone's writes for each pod.
async fn gangs(bench: &Bench, stage: &Stage, round: &Round<'_>, pod: &Value) -> Result<(f64, f64)> {
    let sizes = || SIZES.into_iter().cycle().take(bench.size(40));
    let gang = |(index, size)| job(&format!("gang-{index}"), size, pod.clone().with(in_one_rack(size)));
    let count: usize = sizes().sum();
    let before = stage.writes().await?;
    let bound = async {
        stage.sandbox.create_all(sizes().enumerate().map(gang)).await?;
        round.until(|pods| pods.served.len() == count).await
    };
    let millis = time(bound).await?;
    round.settle().await?;
    Ok((millis, (stage.writes().await? - before) / count as f64))
}

/// From deleting a member until its replacement is bound. A Job would wait 10 s before it makes one.
async fn replace_a_member(stage: &Stage, round: &Round<'_>, pod: &Value) -> Result<f64> {
    let labels = json!({"app": "serve"});
    let member = pod.clone().with(in_one_rack(2)).with(json!({"metadata": {"labels": labels}}));
    let template =
        job("", 2, member.with(json!({"spec": {"restartPolicy": "Always"}})))["spec"]["template"].take();
    let spec = json!({"replicas": 2, "selector": {"matchLabels": labels}, "template": template});
    let earlier = round.count_served();
    stage.sandbox.create(object("apps/v1", "ReplicaSet", "serve").with(json!({"spec": spec}))).await?;
    round.until(|pods| pods.served.len() == earlier + 2).await?;
    round.settle().await?;
    let replaced = async {
        stage.sandbox.pods().delete(&round.served(earlier)?.0).await?;
        round.until(|pods| pods.served.len() == earlier + 3).await
    };
    time(replaced).await
}

/// From creating a pod that fits no node until it has the condition that autoscalers look for.
async fn ask_for_a_node(stage: &Stage) -> Result<f64> {
    let is_marked =
        |pod: &Value| items(&pod["status"]["conditions"]).iter().any(|it| it["reason"] == "Unschedulable");
    let marked = async {
        stage.sandbox.create(pod("large").template("gpus-9")).await?;
        stage.sandbox.pods().until("large", "to ask for a node", is_marked).await
    };
    time(marked).await
}
