//! Preemption and saving up, beside a kube-scheduler whose own pods wait for the same GPUs.

mod backfill;
mod evicting;
mod jobs;
mod kills;
mod saving;
mod tenants;

use std::path::PathBuf;

use anyhow::Result;
use claimant_e2e::objects::{With, name_of, object, pod, template};
use claimant_e2e::process::free_port;
use claimant_e2e::{
    Claimant, ControlPlane, Endpoint, Launch, OtherWebhook, OverlapWatcher, Reply, SYSTEM_NAMESPACE, Sandbox,
    Setup, repository, run_in_turn, run_scenarios, text,
};
use serde_json::{Value, json};

use crate::placing::{STOCK, gpu_pod, node_of, stock_components};

pub struct Context {
    launch: Launch,
    api: Endpoint,
    /// For the commands.
    kubeconfig: PathBuf,
    /// For the scenarios that share one.
    claimant: Option<Claimant>,
}

#[tokio::test]
async fn beside_kube_scheduler() -> Result<()> {
    let plane = ControlPlane::start(Setup::all_features()).await?;
    let _stock = stock_components(&plane).await?;
    let overlaps = OverlapWatcher::start(&plane.api).await?;
    for (name, value) in [("middling", 50), ("urgent", 100), ("dire", 200)] {
        plane
            .api
            .create(object("scheduling.k8s.io/v1", "PriorityClass", name).with(json!({"value": value})))
            .await?;
    }
    for role in ["components/preemption", "components/save-up", "overlays/scheduler-api"] {
        plane.api.create_from(&repository(&format!("manifests/{role}/rbac.yaml"))).await?;
    }
    let port = free_port()?;
    let launch = Launch::placing(&plane).await?.flags([format!("--api-listen=127.0.0.1:{port}")]);
    let mut context =
        Context { launch, api: Endpoint::plain(port)?, kubeconfig: plane.kubeconfig(), claimant: None };
    context.claimant = Some(context.preempting().start().await?);
    let together = [evicting::scenarios(), jobs::scenarios(), tenants::scenarios()];
    run_scenarios(&plane.api, &context, together.into_iter().flatten().collect()).await?;
    overlaps.ensure_clean().await?;
    context.claimant = None;
    let in_turn = [kills::scenarios(), jobs::with_kills(), saving::scenarios(), backfill::scenarios()];
    run_in_turn(&plane.api, &context, in_turn.into_iter().flatten().collect()).await?;
    overlaps.ensure_safe().await
}

impl Context {
    fn preempting(&self) -> Launch {
        self.launch.clone().flags(["--preemption"])
    }

    async fn call(&self, name: &str, body: &Value) -> Result<Reply> {
        self.api.post(&format!("/v1/{name}"), body).await
    }
}

fn class(name: &str) -> Value {
    json!({"spec": {"priorityClassName": name}})
}

/// A pinned pod that asks for `count` GPUs.
async fn pinned(s: &Sandbox, name: &str, node: &str, count: usize) -> Result<Value> {
    s.create(template(name, [s.request(count)])).await?;
    Ok(pod(name).on(node).template(name).into())
}

/// Runs a pod with one GPU, as a kubelet would. It stays for its grace period once it is evicted.
async fn run(s: &Sandbox, name: &str, node: &str, more: Value) -> Result<()> {
    s.serve(pod(name).on(node).template("gpu").with(more)).await?;
    start(s, name).await
}

async fn start(s: &Sandbox, name: &str) -> Result<()> {
    s.pods()
        .patch_status(name, json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}))
        .await
        .map(drop)
}

/// Pods that kube-scheduler alone handles, in a namespace of their own. Each would take any GPU that is freed.
pub async fn rivals(s: &Sandbox, count: usize) -> Result<Sandbox> {
    let rivals = Sandbox::existing(s, &format!("{}-rivals", s.name), &s.driver);
    s.create(object("v1", "Namespace", &rivals.name)).await?;
    rivals.create(template("gpu", [s.request(1)])).await?;
    rivals.create_all((0..count).map(|i| gpu_pod(s, &format!("rival{i}"), STOCK))).await?;
    let was_tried = |pod: &Value| pod["status"]["conditions"].to_string().contains("Unschedulable");
    rivals.pods().until_all("kube-scheduler to try its pods", |pods| pods.iter().all(was_tried)).await?;
    Ok(rivals)
}

/// The entry of a webhook that is asked about each eviction in the sandbox.
fn on_evictions(s: &Sandbox) -> Value {
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": s.name}});
    OtherWebhook::on("CREATE", "pods/eviction").with(json!({"namespaceSelector": here}))
}

pub async fn bound_among(s: &Sandbox) -> Result<usize> {
    Ok(s.pods().list().await?.iter().filter(|pod| !node_of(pod).is_empty()).count())
}

fn is_evicted(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

/// Waits until exactly these pods are on their way out.
async fn until_evicted(s: &Sandbox, names: &[&str]) -> Result<()> {
    let are_they =
        |pods: &[Value]| pods.iter().filter(|pod| is_evicted(pod)).map(name_of).eq(names.iter().copied());
    s.pods().until_all(&format!("the eviction of {names:?}"), are_they).await.map(drop)
}

/// Waits until the sandbox's placeholders pass `test`.
pub async fn until_placeholders(s: &Sandbox, what: &str, test: impl Fn(&[&Value]) -> bool) -> Result<()> {
    let is_its = |claim: &&Value| {
        text(&claim["metadata"]["annotations"]["claimant/saved-for-pod"]).starts_with(&format!("{}/", s.name))
    };
    let pass = |claims: &[Value]| test(&claims.iter().filter(is_its).collect::<Vec<_>>());
    s.namespaced(SYSTEM_NAMESPACE).claims().until_all(what, pass).await.map(drop)
}

pub async fn until_saved(s: &Sandbox, count: usize) -> Result<()> {
    let devices =
        |claim: &&Value| claim["status"]["allocation"]["devices"]["results"].as_array().map_or(0, Vec::len);
    until_placeholders(s, &format!("{count} saved devices"), |claims| {
        claims.iter().map(devices).sum::<usize>() == count
    })
    .await
}

pub async fn until_no_placeholder(s: &Sandbox) -> Result<()> {
    until_placeholders(s, "the placeholders to go", |claims| claims.is_empty()).await
}
