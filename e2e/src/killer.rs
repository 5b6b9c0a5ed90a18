//! Kills claimant after each of its writes.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::objects::With;
use crate::{Claimant, Launch, OtherWebhook, SYSTEM_NAMESPACE, Sandbox, text};

/// A write that waits at the webhook, and how to say whether it may land.
type Held = (String, oneshot::Sender<bool>);

/// A webhook that holds up claimant's writes to pods, claims and Workloads, in one sandbox and in its own namespace.
pub struct Killer {
    webhook: OtherWebhook,
    held: mpsc::UnboundedReceiver<Held>,
}

/// A takeover begins with fences and ends with a dry run, so no life would get further if those counted.
fn is_a_step(request: &Value) -> bool {
    let fence = |object: &Value| object["metadata"]["annotations"]["claimant/fence"].clone();
    text(&request["userInfo"]["username"]).starts_with(&format!("system:serviceaccount:{SYSTEM_NAMESPACE}:"))
        && request["dryRun"] != true
        && (request["oldObject"].is_null() || fence(&request["object"]) == fence(&request["oldObject"]))
        && !text(&request["name"]).contains("probe")
}

impl Killer {
    pub async fn start(sandbox: &Sandbox) -> Result<Self> {
        let (sender, held) = mpsc::unbounded_channel();
        let answer = move |request: Value| {
            let sender = sender.clone();
            async move {
                let (verdict, allowed) = oneshot::channel();
                let [operation, kind, part, name] = [
                    &request["operation"],
                    &request["resource"]["resource"],
                    &request["subResource"],
                    &request["name"],
                ]
                .map(text);
                let is_held = is_a_step(&request)
                    && sender.send((format!("{operation} {kind}/{part} {name}"), verdict)).is_ok();
                json!({"allowed": !is_held || allowed.await.unwrap_or(true)})
            }
        };
        let resources = [
            "pods",
            "pods/status",
            "pods/binding",
            "pods/eviction",
            "resourceclaims",
            "resourceclaims/status",
            "workloads",
            "workloads/status",
        ];
        let mut entry = OtherWebhook::on("*", "");
        entry["rules"][0] = entry["rules"][0].take().with(json!({"resources": resources}));
        let names = json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": [sandbox.name, SYSTEM_NAMESPACE]});
        entry["namespaceSelector"] = json!({"matchExpressions": [names]});
        Ok(Self { webhook: OtherWebhook::start(sandbox, "Validating", entry, answer).await?, held })
    }

    /// Until `goal` is reached, lets one write land in each life of claimant. Returns the last life, and those writes.
    pub async fn until(
        self,
        mut claimant: Claimant,
        launch: &Launch,
        goal: impl Future<Output = Result<()>>,
    ) -> Result<(Claimant, Vec<String>)> {
        let mut held = self.held;
        let mut steps = Vec::new();
        tokio::pin!(goal);
        loop {
            tokio::select! {
                reached = &mut goal => break reached.with_context(|| format!("after the writes {steps:?}"))?,
                Some((step, verdict)) = held.recv() => {
                    verdict.send(true).ok();
                    steps.push(step);
                    // A request is cancelled with its client, so the write gets a moment to be stored.
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    drop(claimant);
                    while let Ok((_, later)) = held.try_recv() {
                        later.send(false).ok();
                    }
                    claimant = launch.spawn()?;
                }
            }
        }
        drop(held);
        self.webhook.remove().await?;
        claimant.until_ready().await?;
        Ok((claimant, steps))
    }
}
