//! Stand-ins for the kubelet, and for the controllers of JobSets and LeaderWorkerSets.
//!
//! Like the real ones, those two make Jobs and StatefulSets, and leave the pods to kube-controller-manager.

pub mod job_set;
pub mod kubelet;
pub mod leader_worker_set;

use std::time::Duration;

use anyhow::Result;
use claimant_e2e::objects::{With, name_of, object};
use claimant_e2e::{Api, OtherWebhook, text};
use serde_json::{Value, json};
use tokio::task::JoinSet;

const PAUSE: Duration = Duration::from_millis(200);

/// They play until this is dropped.
pub struct Players {
    _webhook: OtherWebhook,
    _rounds: JoinSet<()>,
}

impl Players {
    /// Call it before kube-controller-manager starts, whose garbage collector is slow to notice a new kind.
    pub async fn start(api: &Api) -> Result<Self> {
        define(api, job_set::API, "JobSet").await?;
        define(api, leader_worker_set::API, "LeaderWorkerSet").await?;
        let webhook = leader_worker_set::label_pods(api).await?;
        let api = api.clone();
        let mut rounds = JoinSet::new();
        rounds.spawn(async move {
            loop {
                // A write that loses a race is made again in the next round.
                round(&api).await.ok();
                tokio::time::sleep(PAUSE).await;
            }
        });
        Ok(Self { _webhook: webhook, _rounds: rounds })
    }
}

async fn round(api: &Api) -> Result<()> {
    let pods = api.pods().list().await?;
    for set in api.collection(leader_worker_set::API, "leaderworkersets").list().await? {
        leader_worker_set::reconcile(&beside(api, &set), &set, &pods).await.ok();
    }
    for set in api.collection(job_set::API, "jobsets").list().await? {
        job_set::reconcile(&beside(api, &set), &set).await.ok();
    }
    for pod in &pods {
        kubelet::sync(&beside(api, pod), pod).await.ok();
    }
    Ok(())
}

async fn define(api: &Api, api_version: &str, kind: &str) -> Result<()> {
    let (group, version) = api_version.split_once('/').unwrap_or_default();
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = json!([{"name": version, "served": true, "storage": true, "schema": schema}]);
    let spec = json!({"group": group, "scope": "Namespaced", "versions": versions, "names": {"kind": kind, "plural": plural}});
    let name = format!("{plural}.{group}");
    api.create(
        object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name).with(json!({"spec": spec})),
    )
    .await?;
    api.until(&name, async || api.collection(api_version, &plural).list().await).await.map(drop)
}

fn beside(api: &Api, object: &Value) -> Api {
    api.namespaced(text(&object["metadata"]["namespace"]))
}

fn owned_by(api_version: &str, kind: &str, owner: &Value) -> Value {
    let reference = json!({
        "apiVersion": api_version, "kind": kind, "name": name_of(owner), "uid": owner["metadata"]["uid"],
        "controller": true, "blockOwnerDeletion": true,
    });
    json!({"metadata": {"ownerReferences": [reference]}})
}

/// The options that delete this very object, after all that it owns.
fn in_foreground(object: &Value) -> Value {
    json!({"propagationPolicy": "Foreground", "preconditions": {"uid": object["metadata"]["uid"]}})
}
