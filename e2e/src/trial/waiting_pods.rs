//! Two gated pods that wait under one release, the first with devices saved for it, and that start under the next.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::objects::{gpus, pod, template};
use crate::{Api, OptIn, SYSTEM_NAMESPACE, Sandbox, is_gated};

/// With these, only the first in line saves up.
pub(super) const FLAGS: [&str; 2] = ["--save-up-after=1s", "--save-up-limit=0"];

pub(super) struct WaitingPods {
    sandbox: Sandbox,
    placeholder: Value,
}

impl WaitingPods {
    pub async fn create(api: &Api) -> Result<Self> {
        let sandbox = Sandbox::new(api, "waiting").await?;
        let node = sandbox.add_node("a", gpus(2)).await?;
        sandbox.opt_in(OptIn::Place).await?;
        sandbox.create(template("both", [sandbox.request(2)])).await?;
        sandbox.serve(pod("holder").on(&node).template("gpu")).await?;
        sandbox.create(pod("large").template("both")).await?;
        sandbox.waiting("large", "SavingUp", &[]).await?;
        let placeholder = allocated_placeholder(api).await?;
        sandbox.create(pod("small").template("gpu")).await?;
        sandbox.waiting("small", "DevicesInUse", &[]).await?;
        Ok(Self { sandbox, placeholder })
    }

    /// Requires that the saving stands, and that both pods start in their order.
    pub async fn ensure_kept(&self) -> Result<()> {
        let sandbox = &self.sandbox;
        // Only a leader answers for a new pod, and it has looked at the older ones by then.
        sandbox.create(pod("new").template("gpu")).await?;
        sandbox.waiting("new", "DevicesInUse", &[]).await?;
        let placeholder = allocated_placeholder(sandbox).await?;
        ensure!(
            placeholder["metadata"]["uid"] == self.placeholder["metadata"]["uid"]
                && placeholder["status"] == self.placeholder["status"],
            "what was saved has changed: {placeholder}"
        );
        for (ending, next) in [("holder", "large"), ("large", "small")] {
            ensure!(is_gated(&sandbox.pods().get("small").await?), "small has passed {ending}");
            sandbox.finish(ending).await?;
            sandbox.pods().until(next, "to be bound", |pod| pod["spec"]["nodeName"].is_string()).await?;
            sandbox.served(next).await?;
        }
        sandbox.clear().await
    }
}

async fn allocated_placeholder(api: &Api) -> Result<Value> {
    let is_allocated = |claim: &Value| claim["status"]["allocation"].is_object();
    let claims = api.namespaced(SYSTEM_NAMESPACE).claims();
    let all = claims.until_all("a device to be saved", |all| all.iter().any(is_allocated)).await?;
    Ok(all.into_iter().find(is_allocated).unwrap_or_default())
}
