//! claimant installed from its image and manifests, serving containers that really run.

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::deployment::{Network, forward, ready_ports};
use super::{NAME, Node, isolation, outbox, report};
use crate::objects::{With, object, request_where, template};
use crate::{Endpoint, OverlapWatcher, SYSTEM_NAMESPACE, process, repository, text};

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
    forward(6443, plane.url().replace("https://", "")).await?;
    let _network = Network::start(&plane.api).await?;
    let watcher = OverlapWatcher::start(sandbox).await?;
    // Not the first device, so that getting the right one is no accident.
    let second_gpu = format!("device.attributes['{}'].index == 1", sandbox.driver);
    sandbox.create(template("second-gpu", [request_where("gpu", &sandbox.name, &second_gpu)])).await?;

    kube_scheduler_places(node, "before-claimant").await?;
    a_pinned_pod_is_stuck(node).await?;
    install(node).await?;
    runs_on(node, "first", "gpu-1", Instant::now(), "claimant was ready").await?;
    kubectl_reaches_the_replicas(node).await?;
    a_second_pod_takes_over(node).await?;
    a_bound_pod_runs(node).await?;
    node.end("second").await?;
    a_victim_stops_before_its_preemptor_starts(node).await?;
    kube_scheduler_passes_the_guard(node).await?;
    a_rolling_update(node).await?;
    scaling_to_zero_disarms(node).await?;
    a_borrower_that_overruns_is_stopped(node).await?;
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
    until_rolled_out(node).await?;
    println!("ok: claimant's two replicas are ready");
    Ok(())
}

/// The commands of the manual that need a kubelet. The test has moved the port that `metrics` names.
async fn kubectl_reaches_the_replicas(node: &Node) -> Result<()> {
    let in_home = |arguments: &str| format!("-n {SYSTEM_NAMESPACE} {arguments}");
    let ask = |arguments: &str| kubectl(node, &Vec::from_iter(in_home(arguments).split(' ')));
    ask("rollout status deployment/claimant")?;
    let logs = ask("logs -l app.kubernetes.io/name=claimant --prefix --tail=100")?;
    ensure!(logs.contains("leading"), "no replica says that it leads:\n{logs}");

    let port = process::free_port()?;
    let mut command = node.plane.kubectl()?;
    command.args(
        in_home(&format!("port-forward --address=127.0.0.1 deployment/claimant {port}:metrics")).split(' '),
    );
    let forwarding = process::Process::start(command, &node.plane.path("port-forward.log"))?;
    let is_ready = async || {
        let reply = Endpoint::plain(port)?.get("/readyz").await.with_context(|| forwarding.tail())?;
        ensure!(reply.status == 200, "{reply:?}");
        Ok(())
    };
    node.sandbox.until("/readyz to answer through kubectl", is_ready).await?;
    println!("ok: kubectl shows the rollout, the logs and /readyz");
    Ok(())
}

/// Whether two replicas of the current template are ready, and there is no other.
async fn is_rolled_out(node: &Node) -> Result<bool> {
    let home = node.plane.api.namespaced(SYSTEM_NAMESPACE);
    let deployment = home.collection("apps/v1", "deployments").get("claimant").await?;
    let status = &deployment["status"];
    Ok(status["observedGeneration"] == deployment["metadata"]["generation"]
        && status["updatedReplicas"] == 2
        && status["readyReplicas"] == 2
        && home.pods().list().await?.len() == 2)
}

async fn until_rolled_out(node: &Node) -> Result<()> {
    node.sandbox
        .until("the rollout", async || is_rolled_out(node).await?.then_some(()).context("it goes on"))
        .await
}

async fn a_rolling_update(node: &Node) -> Result<()> {
    let webhooks =
        async || anyhow::Ok(node.plane.api.validating_webhooks().get("claimant").await?["webhooks"].take());
    let armed = webhooks().await?;
    kubectl(node, &["apply", "-k", "e2e/node"])?;
    ensure!(webhooks().await? == armed, "applying the manifests again has changed the webhooks");

    kubectl(node, &["--namespace", SYSTEM_NAMESPACE, "rollout", "restart", "deployment/claimant"])?;
    let mut delays = Vec::new();
    while delays.len() < 2 || !is_rolled_out(node).await? {
        ensure!(delays.len() < 30, "the rollout does not end");
        let name = format!("during-{}", delays.len());
        let pod = if delays.len() % 2 == 0 { Node::pinned_pod } else { Node::pod };
        node.sandbox.create(pod(&name, "second-gpu")).await?;
        delays.push(node.started(&name, Instant::now()).await?);
        ensure!(node.device_of(&name).await? == "gpu-1", "{name} has the wrong device");
        node.end(&name).await?;
        ensure!(webhooks().await?[0]["rules"].is_array(), "the guard was disarmed");
    }
    ensure!(webhooks().await? != armed, "the new leader has kept the secret");
    println!("ok: pinned and scheduled pods ran throughout a rolling update, after {delays:.1?}");
    Ok(())
}

async fn scaling_to_zero_disarms(node: &Node) -> Result<()> {
    ensure_never_restarted(node).await?;
    let scale = |replicas| {
        kubectl(node, &["--namespace", SYSTEM_NAMESPACE, "scale", "deployment/claimant", replicas])
    };
    scale("--replicas=0")?;
    node.plane
        .api
        .namespaced(SYSTEM_NAMESPACE)
        .pods()
        .until_all("the replicas to go", <[Value]>::is_empty)
        .await?;
    kube_scheduler_places(node, "scaled-to-zero").await?;
    scale("--replicas=2")?;
    until_rolled_out(node).await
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

/// The victim takes some seconds to stop, and leaves a file as its last act.
async fn a_victim_stops_before_its_preemptor_starts(node: &Node) -> Result<()> {
    node.plane
        .api
        .create(object("scheduling.k8s.io/v1", "PriorityClass", "urgent").with(json!({"value": 1000})))
        .await?;
    let mut victim = Node::pod("victim", "second-gpu");
    let script = &mut victim["spec"]["containers"][0]["command"][2];
    *script = format!("trap 'sleep 4; echo >/out/stopped; exit' TERM; {}", text(script)).into();
    node.sandbox.create(victim).await?;
    runs_on(node, "victim", "gpu-1", Instant::now(), "it was left to kube-scheduler").await?;

    let since = Instant::now();
    node.sandbox
        .create(
            Node::pinned_pod("urgent", "second-gpu").with(json!({"spec": {"priorityClassName": "urgent"}})),
        )
        .await?;
    node.sandbox.event("victim", "Preempted").await?;
    runs_on(node, "urgent", "gpu-1", since, "it was created").await?;
    let stopped =
        outbox("victim").join("stopped").metadata().context("urgent runs beside its victim")?.modified()?;
    let started = outbox("urgent").join("devices").metadata()?.modified()?;
    let gap = started.duration_since(stopped).context("urgent started before its victim stopped")?;
    println!("ok: the victim's container stopped {gap:.1?} before its preemptor's started");
    node.end("urgent").await
}

/// The borrower would run for ever, and ignores the signal to stop.
async fn a_borrower_that_overruns_is_stopped(node: &Node) -> Result<()> {
    let Node { sandbox, .. } = node;
    let flag = json!([{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--save-up-after=1s"}]);
    kubectl(node, &["apply", "-f", "manifests/components/save-up/rbac.yaml"])?;
    kubectl(
        node,
        &["-n", SYSTEM_NAMESPACE, "patch", "deployment/claimant", "--type=json", "-p", &flag.to_string()],
    )?;
    until_rolled_out(node).await?;
    let limited = |name, seconds: u32| {
        let limits = json!({"activeDeadlineSeconds": seconds, "terminationGracePeriodSeconds": 2});
        Node::pinned_pod(name, "gpu").with(json!({"spec": limits}))
    };
    node.end("bound").await?;
    sandbox.create(limited("holder", 600)).await?;
    node.started("holder", Instant::now()).await?;
    sandbox.create(template("both", [sandbox.request(2)])).await?;
    sandbox.create(Node::pinned_pod("saver", "both")).await?;
    println!("ok: saver waits: {}", sandbox.waiting("saver", "SavingUp", &["It starts by"]).await?);
    sandbox.create(limited("borrower", 15)).await?;
    sandbox.event("borrower", "Backfilled").await?;
    node.started("borrower", Instant::now()).await?;
    node.end("holder").await?;
    ensure!(report("saver").is_none(), "the saver started beside its borrower");
    let is_stopped = |pod: &Value| pod["status"]["reason"] == "DeadlineExceeded";
    let borrower = sandbox.pods().until("borrower", "to be stopped", is_stopped).await?;
    node.started("saver", Instant::now()).await?;
    let stopped: Timestamp =
        text(&borrower["status"]["containerStatuses"][0]["state"]["terminated"]["finishedAt"]).parse()?;
    let started = Timestamp::try_from(outbox("saver").join("devices").metadata()?.modified()?)?;
    ensure!(stopped <= started, "the saver started at {started}, and its borrower stopped at {stopped}");
    println!("ok: the kubelet stopped the borrower at {stopped}, and the saver started at {started:.1}");
    node.end("saver").await
}

async fn kube_scheduler_passes_the_guard(node: &Node) -> Result<()> {
    let admitted = async || {
        let mut count = 0;
        for port in ready_ports(&node.plane.api, "metrics").await? {
            let page = Endpoint::plain(port)?.get("/metrics").await?.body;
            let words = ["claimant_guard_reviews_total", "allocation", "admitted"];
            let series = page.lines().find(|line| words.iter().all(|word| line.contains(word)));
            count += series.and_then(|line| line.rsplit(' ').next()).map_or(Ok(0), str::parse::<u64>)?;
        }
        anyhow::Ok(count)
    };
    let before = admitted().await?;
    kube_scheduler_places(node, "guarded").await?;
    ensure!(admitted().await? > before, "the guard did not review kube-scheduler's allocation");
    Ok(())
}

async fn ensure_never_restarted(node: &Node) -> Result<()> {
    let pods = node.plane.api.namespaced(SYSTEM_NAMESPACE).pods().list().await?;
    ensure!(
        pods.iter().all(|pod| pod["status"]["containerStatuses"][0]["restartCount"] == 0),
        "claimant was restarted"
    );
    Ok(())
}

async fn uninstall(node: &Node) -> Result<()> {
    let pods = node.plane.api.namespaced(SYSTEM_NAMESPACE).pods();
    ensure_never_restarted(node).await?;
    // No controller here would finish deleting the Namespace.
    kubectl(node, &["delete", "--wait=false", "-k", "e2e/node"])?;
    pods.until_all("claimant's pods to go", <[Value]>::is_empty).await?;
    println!("ok: claimant is uninstalled");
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
