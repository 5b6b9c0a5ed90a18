//! Memory on the cluster that the `scale` scenario has built, with every feature on and every cache full.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::Bench;
use super::figures::Measure;
use super::round::Round;
use super::side::{Running, Side};
use super::stage::Stage;
use crate::objects::{With, name_of, pod, template};
use crate::{Endpoint, OptIn, is_gated, repository};

/// As many kinds of pod as verdicts are cached for.
const KINDS: usize = 32;
/// As many as nodes are sorted into classes for.
const WAYS_OF_LOOKING: usize = 8;
const COMPONENTS: [&str; 6] = ["kueue", "moves", "pod-webhooks", "preemption", "provisioning", "save-up"];

pub async fn run(bench: &Bench, stage: &Stage) -> Result<()> {
    let sandbox = &stage.sandbox;
    for component in COMPONENTS {
        sandbox.create_from(&repository(&format!("manifests/components/{component}/rbac.yaml"))).await?;
    }
    sandbox.create(template("too-many", [sandbox.request(9)])).await?;
    let (running, port) = Running::with_every_feature(&stage.plane).await?;
    let round = Round::begin_with(bench, stage, Side::Claimant, running).await?;
    sandbox.opt_in(OptIn::Place).await?;
    let api = Endpoint::plain(port)?;
    for kind in 0..KINDS {
        let of_kind = |template: &str| {
            let mut pod = Value::from(pod(&format!("{template}-{kind}")).template(template));
            pod["spec"]["containers"][0]["resources"]["requests"] = json!({"cpu": format!("{}m", kind + 1)});
            let tolerations = json!([{"key": format!("k{}", kind % WAYS_OF_LOOKING), "operator": "Exists"}]);
            pod.with(json!({"metadata": {"namespace": sandbox.name}, "spec": {"tolerations": tolerations}}))
        };
        let answer = api.post("/v1/fit", &json!({"pods": [of_kind("gpu")], "limit": 1})).await?.json()?;
        ensure!(answer["fits"] == true, "{}", answer["message"]);
        let placed = sandbox.create(of_kind("gpu")).await?;
        sandbox.pods().until(name_of(&placed), "to be placed", |pod| !is_gated(pod)).await?;
        // It has the controller judge every node, and look for victims.
        sandbox
            .waiting(name_of(&sandbox.create(of_kind("too-many")).await?), "NoMatchingDevices", &[])
            .await?;
    }
    round.settle().await?;
    bench.record(Measure::FullMemory, Side::Claimant, round.running.peak_mib()?);
    round.finish().await
}
