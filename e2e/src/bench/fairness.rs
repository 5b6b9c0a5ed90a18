//! How long a simple pod takes while another namespace has pods that are dear to decide on.

use anyhow::Result;
use serde_json::{Value, json};

use super::Bench;
use super::figures::{Measure, median, time};
use super::round::Round;
use super::side::Side;
use super::stage::Stage;
use crate::hard::{latin_square, transversal};
use crate::objects::{With, cel, claim, gpus, pod};
use crate::{Sandbox, condition};

/// Eight requests of 32 small selectors, which no other claim has.
fn many_selectors(other: &Sandbox, name: &str) -> Value {
    let request = |request| {
        let selector = |at| cel(&format!("device.driver != '{name}-{request}-{at}'"));
        let selectors: Vec<_> = (0..32).map(selector).collect();
        other.request(1).with(json!({"name": format!("gpu-{request}"), "exactly": {"selectors": selectors}}))
    };
    claim(name, (0..8).map(request))
}

/// Each round has a new claimant, and so starts with nothing compiled.
pub async fn run(bench: &Bench, stage: &Stage) -> Result<()> {
    stage.add_nodes(0..1, &gpus(32)).await?;
    for turn in 0..bench.rounds() {
        let other = Sandbox::new(&stage.plane.api, &format!("other-{turn}")).await?;
        let small = other.add_node("small", gpus(8)).await?;
        let square = other.add_node("square", latin_square()).await?;
        let round = Round::begin(bench, stage, Side::Claimant).await?;
        let serve_one = async || {
            let served = async {
                stage.sandbox.create(round.pod(&Stage::node(0), "gpu")).await?;
                round.until(|pods| pods.served.len() == round.created()).await
            };
            time(served).await
        };
        let flood = async |prefix: &str, node: &str, claim: fn(&Sandbox, &str) -> Value| {
            let names: Vec<_> = (0..bench.size(30)).map(|index| format!("{prefix}-{index}")).collect();
            other.create_all(names.iter().map(|name| claim(&other, name))).await?;
            other.create_all(names.iter().map(|name| pod(name).on(node).claim(name))).await?;
            anyhow::Ok(names)
        };
        let record = |measure, value| bench.record(measure, Side::Claimant, value);

        let mut idle = Vec::new();
        for _ in 0..5 {
            idle.push(serve_one().await?);
            round.settle().await?;
        }
        record(Measure::IdleServeTime, median(&idle)?);

        for holder in ["first", "second"] {
            other.serve(pod(holder).on(&small).template("gpu")).await?;
        }
        let waiting = flood("selective", &small, many_selectors).await?;
        record(Measure::ServeTimeBesideSelectors, serve_one().await?);
        for name in waiting {
            other.pods().until(&name, "to wait", |pod| condition(pod)["status"] == "False").await?;
        }
        round.settle().await?;
        let holder = other.served("first").await?;
        other.finish("first").await?;
        let claims = other.claims();
        let released = async || {
            let claim = claims.find(holder.claim_name()).await?;
            anyhow::ensure!(
                claim.is_none_or(|claim| claim["status"]["allocation"].is_null()),
                "it is allocated"
            );
            Ok(())
        };
        other.until("the device to be freed", released).await?;
        record(Measure::ServeTimeAfterFreeing, serve_one().await?);
        round.settle().await?;

        flood("hard", &square, transversal).await?;
        record(Measure::ServeTimeBesideSearches, serve_one().await?);
        round.finish().await?;
        stage.erase(&format!("pods/{}/", other.name), other.pods(), "").await?;
    }
    Ok(())
}
