//! A pod that one release places, and that its scheduler binds only under the next.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::objects::{With, gpus, object, pod};
use crate::process::run;
use crate::{Api, ControlPlane, OptIn, Sandbox, claimant_binary};

pub(super) struct PlacedPod {
    sandbox: Sandbox,
    node: String,
    annotation: Value,
    claim_status: Value,
}

impl PlacedPod {
    /// Has the running claimant place a pod whose scheduler does not exist.
    pub async fn create(api: &Api) -> Result<Self> {
        let sandbox = Sandbox::new(api, "placed").await?;
        let node = sandbox.add_node("a", gpus(1)).await?;
        sandbox.opt_in(OptIn::Place).await?;
        sandbox.create(pod("p").template("gpu").with(json!({"spec": {"schedulerName": "absent"}}))).await?;
        let pod = sandbox.pods().until("p", "to be placed", |pod| annotation(pod).is_string()).await?;
        let claim_status = claim_status(&sandbox).await?;
        ensure!(claim_status["allocation"].is_object(), "a placed pod has no devices: {claim_status}");
        Ok(Self { sandbox, node, annotation: annotation(&pod).clone(), claim_status })
    }

    /// Requires that the pod still counts as placed, and that it keeps its devices when it is bound.
    pub async fn ensure_kept(&self, plane: &ControlPlane) -> Result<()> {
        let pods = self.sandbox.pods();
        ensure!(
            *annotation(&pods.get("p").await?) == self.annotation,
            "the pod was placed anew, or not at all"
        );
        let mut explain = Command::new(claimant_binary()?);
        explain.env("KUBECONFIG", plane.kubeconfig()).args(["explain", "placed/p", "-o", "json"]);
        let explained: Value = serde_json::from_str(&run(explain)?)?;
        ensure!(explained["causes"][0]["reason"] == "NotBoundYet", "it is not seen as placed: {explained}");

        pods.post("p/binding", object("v1", "Binding", "p").with(json!({"target": {"name": self.node}})))
            .await?;
        self.sandbox.served("p").await?;
        ensure!(
            claim_status(&self.sandbox).await? == self.claim_status,
            "the placed pod's claim has changed"
        );
        Ok(())
    }
}

fn annotation(pod: &Value) -> &Value {
    &pod["metadata"]["annotations"]["claimant/placed"]
}

async fn claim_status(sandbox: &Sandbox) -> Result<Value> {
    Ok(sandbox.claims().list().await?.pop().unwrap_or_default()["status"].take())
}
