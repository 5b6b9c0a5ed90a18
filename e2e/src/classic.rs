//! A classic DRA driver for Kubernetes 1.31. The test takes it through the protocol step by step.

use anyhow::Result;
use serde_json::{Value, json};

use crate::objects::{self, With, name_of};
use crate::{Collection, Sandbox, text};

/// The controller half of a sandbox's driver.
pub struct ClassicDriver<'a>(pub &'a Sandbox);

impl ClassicDriver<'_> {
    /// A claim that this driver allocates.
    pub fn claim(&self, name: &str) -> Value {
        objects::claim(name, [self.0.request(1)]).with(json!({"spec": {"controller": self.0.driver}}))
    }

    pub fn template(&self, name: &str) -> Value {
        let controller = json!({"spec": {"spec": {"controller": self.0.driver}}});
        objects::template(name, [self.0.request(1)]).with(controller)
    }

    pub fn contexts(&self) -> Collection {
        self.0.dra("podschedulingcontexts")
    }

    /// Waits until a node is selected for the pod, and returns the pod's context.
    pub async fn selection(&self, pod: &str) -> Result<Value> {
        self.contexts()
            .until(pod, "to select a node", |context| context["spec"]["selectedNode"].is_string())
            .await
    }

    /// Allocates the claim on the node that is selected for the pod.
    pub async fn allocate(&self, pod: &str, claim: &str) -> Result<()> {
        let context = self.selection(pod).await?;
        self.allocate_on(text(&context["spec"]["selectedNode"]), claim).await
    }

    pub async fn allocate_on(&self, node: &str, claim: &str) -> Result<()> {
        let driver = &self.0.driver;
        let allocation = objects::allocation(driver, node, claim).with(json!({"controller": driver}));
        self.0
            .claims()
            .patch(claim, json!({"metadata": {"finalizers": [format!("{driver}/allocated")]}}))
            .await?;
        self.0.claims().patch_status(claim, json!({"allocation": allocation})).await.map(drop)
    }

    /// Answers that the selected node cannot serve the pod's entry.
    pub async fn refuse(&self, pod: &str, entry: &str) -> Result<()> {
        let context = self.selection(pod).await?;
        let verdict = json!({"name": entry, "unsuitableNodes": [context["spec"]["selectedNode"]]});
        self.contexts().patch_status(name_of(&context), json!({"resourceClaims": [verdict]})).await.map(drop)
    }

    /// Waits to be asked to deallocate the claim, and does.
    pub async fn deallocate(&self, claim: &str) -> Result<()> {
        let claims = self.0.claims();
        claims
            .until(claim, "to ask for deallocation", |claim| claim["status"]["deallocationRequested"] == true)
            .await?;
        claims.patch_status(claim, json!({"allocation": null, "deallocationRequested": null})).await?;
        claims.patch(claim, json!({"metadata": {"finalizers": null}})).await.map(drop)
    }
}
