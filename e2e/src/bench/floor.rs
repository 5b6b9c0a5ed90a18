//! The least that serving a pod can cost: its three writes, with no watch, no decision and no event.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use futures::channel::mpsc;
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde_json::{Value, json};

use crate::objects::{FINALIZER, With, allocation, claim, consumer, generated_for, name_of};
use crate::{Api, Sandbox, text};

/// As many as [`crate::Api::create_all`] uses for the other sides.
const CREATORS: usize = 16;
/// As many as claimant uses by default.
const WRITERS: usize = 32;

pub async fn serve(sandbox: &Sandbox, pods: Vec<Value>) -> Result<()> {
    let (sender, created) = mpsc::unbounded();
    let creations = stream::iter(pods).map(|pod| sandbox.create(pod)).buffer_unordered(CREATORS);
    let create =
        creations.try_for_each(move |pod| std::future::ready(sender.unbounded_send(pod).map_err(Into::into)));
    let mut taken = HashMap::<String, usize>::new();
    let write = created.map(Ok).try_for_each_concurrent(WRITERS, |pod: Value| {
        let count = taken.entry(text(&pod["spec"]["nodeName"]).to_owned()).or_default();
        *count += 1;
        three_writes(sandbox, pod, format!("gpu-{}", *count - 1))
    });
    tokio::try_join!(create, write).map(drop)
}

async fn three_writes(sandbox: &Sandbox, pod: Value, device: String) -> Result<()> {
    let name = format!("{}-gpu", name_of(&pod));
    let new = claim(&name, [sandbox.request(1)]).with(generated_for(&pod, "gpu"));
    let new = new.with(json!({"metadata": {"finalizers": [FINALIZER]}}));
    let stored = write(sandbox, Method::POST, &sandbox.claims().path, "json", new).await?;

    let allocation = allocation(&sandbox.driver, text(&pod["spec"]["nodeName"]), &device);
    let patch = json!({
        "metadata": {"resourceVersion": stored["metadata"]["resourceVersion"]},
        "status": {"allocation": allocation, "reservedFor": [consumer(&pod)]},
    });
    let path = format!("{}/{name}/status", sandbox.claims().path);
    write(sandbox, Method::PATCH, &path, "merge-patch+json", patch).await?;

    let patch = json!({
        "metadata": {"annotations": {"claimant/wake": "1"}},
        "status": {
            "resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": name}],
            "conditions": [{"type": "claimant/DevicesAllocated", "status": "True", "reason": "Allocated"}],
        },
    });
    let path = format!("{}/{}/status", sandbox.pods().path, name_of(&pod));
    write(sandbox, Method::PATCH, &path, "strategic-merge-patch+json", patch).await.map(drop)
}

/// In the same forms as claimant's, so that the floor pays for nothing that claimant avoids.
async fn write(api: &Api, method: Method, path: &str, format: &str, body: Value) -> Result<Value> {
    let path = format!("{path}?fieldValidation=Ignore");
    let media = format!("application/{format}");
    let reply = api.endpoint.send(method, &path, &media, serde_json::to_vec(&body)?).await?;
    ensure!(reply.status < 300, "{path}: {reply:?}");
    reply.json()
}
