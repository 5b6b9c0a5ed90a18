//! Labels a namespace for the pod webhooks, and waits until the API server acts on that.

use anyhow::{Result, ensure};
use http::Method;
use serde_json::{Value, json};

use crate::objects::pod;
use crate::{Api, Sandbox, items};

/// What a namespace asks of the pod webhooks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OptIn {
    Check,
    Place,
    DeferPinned,
}

impl Sandbox {
    /// Sets the label, and returns once the webhooks are called for it. claimant must be running.
    pub async fn opt_in(&self, opt_in: OptIn) -> Result<()> {
        match opt_in {
            OptIn::Place => self.set_mode("place").await,
            // A check leaves no trace, but the end of gating shows that the API server has seen the label.
            OptIn::Check => {
                self.set_mode("place").await?;
                self.set_mode("check").await
            }
            OptIn::DeferPinned => {
                self.label("claimant/defer-pinned", Some("true")).await?;
                let is_deferred = async || {
                    let pod = self.admitted(pod("probe").on("probe").template("gpu")).await?;
                    ensure!(pod["spec"]["nodeName"].is_null(), "a pinned pod keeps its node");
                    Ok(())
                };
                self.until("pinned pods to be deferred", is_deferred).await
            }
        }
    }

    /// Sets or removes a label of the namespace.
    pub async fn label(&self, key: &str, value: Option<&str>) -> Result<()> {
        let labels = json!({"metadata": {"labels": {key: value}}});
        self.collection("v1", "namespaces").patch(&self.name, labels).await.map(drop)
    }

    /// The pod as it would be stored. It is not.
    pub async fn admitted(&self, pod: impl Into<Value>) -> Result<Value> {
        Api::request(self, Method::POST, &format!("{}?dryRun=All", self.pods().path), &pod.into()).await
    }

    async fn set_mode(&self, mode: &str) -> Result<()> {
        self.label("claimant/mode", Some(mode)).await?;
        let is_in_force = async || {
            let pod = self.admitted(pod("probe").template("gpu")).await?;
            ensure!(is_gated(&pod) == (mode == "place"), "the gates are {}", pod["spec"]["schedulingGates"]);
            Ok(())
        };
        self.until(&format!("the mode {mode}"), is_in_force).await
    }
}

/// Whether the pod has claimant's gate.
pub fn is_gated(pod: &Value) -> bool {
    items(&pod["spec"]["schedulingGates"]).iter().any(|gate| gate["name"] == "claimant/placement")
}
