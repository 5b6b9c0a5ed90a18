//! claimant installed from its image and manifests, serving containers that really run.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, io};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use super::{NAME, Node, isolation, report};
use crate::objects::{With, object, request_where, template};
use crate::{Endpoint, OverlapWatcher, SYSTEM_NAMESPACE, process, repository};

#[derive(clap::Args)]
pub struct Options {
    /// Put this claimant binary in the image, rather than build the Dockerfile
    #[arg(long)]
    binary: Option<PathBuf>,
}

pub async fn run(options: Options) -> Result<()> {
    if !isolation::is_isolated() {
        return isolation::rerun(env::args_os().skip(1));
    }
    let node = Node::start(options.binary.as_deref()).await?;
    if !node.injects_devices {
        println!("containerd 1.6 has no CDI: devices are checked at the driver, not inside the container");
    }
    play(&node).await.with_context(|| logs(&node))
}

async fn play(node: &Node) -> Result<()> {
    let Node { plane, sandbox, .. } = node;
    let root_ca = format!("--root-ca-file={}", plane.path("ca.crt").display());
    let controllers = "--controllers=resourceclaim-controller,garbage-collector-controller,\
        deployment-controller,replicaset-controller,root-ca-certificate-publisher-controller";
    let _stock =
        (plane.controller_manager(&[controllers, &root_ca]).await?, plane.scheduler(json!({})).await?);
    // What kube-proxy would do for the API server's Service and the guard's.
    forward(6443, plane.url().replace("https://", "")).await?;
    forward(443, "127.0.0.1:8443".to_owned()).await?;
    let watcher = OverlapWatcher::start(sandbox).await?;
    // Not the first device, so that getting the right one is no accident.
    let second_gpu = format!("device.attributes['{}'].index == 1", sandbox.driver);
    sandbox.create(template("second-gpu", [request_where("gpu", &sandbox.name, &second_gpu)])).await?;

    kube_scheduler_places(node, "before-claimant").await?;
    a_pinned_pod_is_stuck(node).await?;
    install(node).await?;
    runs_on(node, "first", "gpu-1", Instant::now(), "claimant was ready").await?;
    a_second_pod_takes_over(node).await?;
    a_bound_pod_runs(node).await?;
    node.end("second").await?;
    kube_scheduler_passes_the_guard(node).await?;
    uninstall(node).await?;
    kube_scheduler_places(node, "after-claimant").await?;
    watcher.ensure_clean().await?;
    println!("ok: no device was ever in two claims");
    Ok(())
}

async fn runs_on(node: &Node, pod: &str, device: &str, since: Instant, moment: &str) -> Result<()> {
    let delay = node.started(pod, since).await?;
    let received = node.device_of(pod).await?;
    ensure!(received == device, "{pod} received {received}, not {device}");
    println!("ok: {pod} runs on {device}, {delay:.1?} after {moment}");
    Ok(())
}

async fn kube_scheduler_places(node: &Node, pod: &str) -> Result<()> {
    node.sandbox.create(Node::pod(pod, "second-gpu")).await?;
    runs_on(node, pod, "gpu-1", Instant::now(), "it was left to kube-scheduler").await?;
    node.end(pod).await
}

async fn a_pinned_pod_is_stuck(node: &Node) -> Result<()> {
    node.sandbox.create(Node::pinned_pod("first", "second-gpu")).await?;
    node.sandbox.event("first", "FailedPrepareDynamicResources").await?;
    tokio::time::sleep(Duration::from_secs(5)).await;
    ensure!(report("first").is_none(), "the pinned pod started without claimant");
    println!("ok: without claimant, the pinned pod is stuck");
    Ok(())
}

fn kubectl(node: &Node, arguments: &[&str]) -> Result<String> {
    let mut kubectl = node.plane.kubectl()?;
    kubectl.current_dir(repository("")).args(arguments);
    process::run(kubectl)
}

async fn install(node: &Node) -> Result<()> {
    kubectl(node, &["apply", "-k", "e2e/node"])?;
    let deployments = node.plane.api.namespaced(SYSTEM_NAMESPACE).collection("apps/v1", "deployments");
    deployments
        .until("claimant", "to be ready", |deployment| deployment["status"]["readyReplicas"] == 1)
        .await?;
    println!("ok: claimant's Deployment is ready");
    Ok(())
}

async fn a_second_pod_takes_over(node: &Node) -> Result<()> {
    node.sandbox.create(Node::pinned_pod("second", "second-gpu")).await?;
    let message = node.sandbox.waiting("second", "DevicesInUse", &[]).await?;
    node.sandbox.event("second", "FailedPrepareDynamicResources").await?;
    ensure!(report("second").is_none(), "the second pod started beside the first");
    println!("ok: second waits: {message}");
    let since = Instant::now();
    node.end("first").await?;
    runs_on(node, "second", "gpu-1", since, "the first ended").await
}

async fn a_bound_pod_runs(node: &Node) -> Result<()> {
    node.sandbox.create(Node::pod("bound", "gpu").with(json!({"spec": {"schedulerName": "custom"}}))).await?;
    let binding = object("v1", "Binding", "bound").with(json!({"target": {"kind": "Node", "name": NAME}}));
    node.sandbox.pods().post("bound/binding", binding).await?;
    runs_on(node, "bound", "gpu-0", Instant::now(), "its Binding").await
}

async fn kube_scheduler_passes_the_guard(node: &Node) -> Result<()> {
    let admitted = async || {
        let page = Endpoint::plain(8080)?.get("/metrics").await?.body;
        let words = ["claimant_guard_reviews_total", "allocation", "admitted"];
        let series = page.lines().find(|line| words.iter().all(|word| line.contains(word)));
        anyhow::Ok(series.and_then(|line| line.rsplit(' ').next()).context("no review")?.parse::<u64>()?)
    };
    let before = admitted().await?;
    kube_scheduler_places(node, "guarded").await?;
    ensure!(admitted().await? > before, "the guard did not review kube-scheduler's allocation");
    Ok(())
}

async fn uninstall(node: &Node) -> Result<()> {
    let pods = node.plane.api.namespaced(SYSTEM_NAMESPACE).pods();
    let never_restarted = |pod: &Value| pod["status"]["containerStatuses"][0]["restartCount"] == 0;
    ensure!(pods.list().await?.iter().all(never_restarted), "claimant was restarted");
    // No controller here would finish deleting the Namespace.
    kubectl(node, &["delete", "--wait=false", "-k", "e2e/node"])?;
    pods.until_all("claimant's pod to go", <[Value]>::is_empty).await?;
    println!("ok: claimant is uninstalled");
    Ok(())
}

async fn forward(port: u16, target: String) -> io::Result<()> {
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let server = TcpStream::connect(target.clone());
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server.await?).await });
        }
    });
    Ok(())
}

/// The logs vanish with the namespaces, so a failure shows their ends.
fn logs(node: &Node) -> String {
    let mut tail = Command::new("sh");
    tail.arg("-c").arg(format!("tail -v -n 30 /var/log/pods/{SYSTEM_NAMESPACE}_*/*/*.log || true"));
    let claimant = process::run(tail).unwrap_or_default();
    let events = kubectl(node, &["get", "events", "--all-namespaces"]).unwrap_or_default();
    format!("the story broke off\n==> kubelet <==\n{}\n{claimant}\n{events}", node.kubelet.tail())
}
