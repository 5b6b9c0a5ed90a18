//! A node with containerd, a real kubelet and a test DRA driver.

mod deployment;
mod driver;
mod grpc;
pub(crate) mod isolation;
mod registration;
mod story;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
pub use story::{Options, run};

use self::driver::Driver;
use crate::objects::{With, gpus, name_of, pod, slice};
use crate::process::{self, Process};
use crate::{ControlPlane, Release, Sandbox, Setup, items, repository, text};

const NAME: &str = "node-1";
const GPUS: usize = 2;
/// A third of the kubelet's sync period: a pod that starts in time was woken.
const START_LIMIT: Duration = Duration::from_secs(20);

pub(crate) struct Node {
    pub sandbox: Sandbox,
    driver: Driver,
    /// containerd passes devices on to containers from 1.7, and drops them silently before.
    injects_devices: bool,
    kubelet: Process,
    _containerd: Process,
    pub plane: ControlPlane,
}

impl Node {
    /// Starts a cluster of one node. Its claimant image holds `binary`, or else comes from the Dockerfile.
    pub async fn start(binary: Option<&Path>) -> Result<Self> {
        ensure!(isolation::is_isolated(), "a kubelet must not run in the machine's own namespaces");
        let images = tempfile::tempdir()?;
        let built =
            Command::new(repository("e2e/node/images.sh")).arg(images.path()).args(binary).status()?;
        ensure!(built.success(), "cannot build the images");

        let api_server_flags = vec![
            "--disable-admission-plugins=TaintNodesByCondition".to_owned(),
            "--enable-aggregator-routing=false".to_owned(),
        ];
        let plane = ControlPlane::start_bare(Setup { api_server_flags, ..Setup::of(Release::V1_34) }).await?;
        let containerd = start_containerd(&plane, images.path()).await?;
        let sandbox = Sandbox::new(&plane.api, "gpus").await?;
        sandbox.create(crate::objects::object("v1", "ServiceAccount", "default")).await?;
        let driver = Driver::start(&sandbox.driver, GPUS, plane.api.clone())?;
        let kubelet = start_kubelet(&plane)?;
        let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
        let is_ready = |node: &Value| items(&node["status"]["conditions"]).iter().any(is_ready);
        plane.api.nodes().until(NAME, "to be ready", is_ready).await.with_context(|| kubelet.tail())?;
        // The kubelet deletes the slices of a driver that has not registered.
        tokio::time::timeout(START_LIMIT, driver.register()).await.with_context(|| kubelet.tail())??;
        sandbox.create(slice(&sandbox.driver, NAME, gpus(GPUS))).await?;

        let version = Command::new("containerd").arg("--version").output()?.stdout;
        let injects_devices = String::from_utf8(version)?
            .split(' ')
            .nth(2)
            .is_some_and(|version| !version.trim_start_matches('v').starts_with("1.6."));
        Ok(Self { sandbox, driver, injects_devices, kubelet, _containerd: containerd, plane })
    }

    /// A pod whose container reports the GPUs in its `/dev`, and runs until that report is removed.
    pub fn pod(name: &str, template: &str) -> Value {
        let script = "cd /dev; echo gpu-* >/out/devices; while [ -e /out/devices ]; do sleep 0.2; done";
        let mut pod = pod(name).template(template).with(json!({"spec": {
            "hostNetwork": true,
            "automountServiceAccountToken": false,
            "volumes": [{"name": "out", "hostPath": {"path": outbox(name), "type": "DirectoryOrCreate"}}],
        }}));
        let container = &mut pod["spec"]["containers"][0];
        *container = container.take().with(json!({
            "image": "localhost/busybox:e2e",
            "imagePullPolicy": "Never",
            "command": ["sh", "-c", script],
            "volumeMounts": [{"name": "out", "mountPath": "/out"}],
        }));
        pod
    }

    pub fn pinned_pod(name: &str, template: &str) -> Value {
        Self::pod(name, template).with(json!({"spec": {"nodeName": NAME}}))
    }

    /// Waits for the pod's container to run, and returns how long after `since` that was.
    pub async fn started(&self, pod: &str, since: Instant) -> Result<Duration> {
        while report(pod).is_none() {
            ensure!(since.elapsed() < START_LIMIT, "{pod} did not start within {START_LIMIT:?}");
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(since.elapsed())
    }

    /// The one device of a running pod. Its claim, the driver and the container must agree on it.
    pub async fn device_of(&self, name: &str) -> Result<String> {
        let pod = self.sandbox.pods().get(name).await?;
        let claim = text(&pod["status"]["resourceClaimStatuses"][0]["resourceClaimName"]);
        let claim = self.sandbox.claims().get(claim).await?;
        let device = text(&claim["status"]["allocation"]["devices"]["results"][0]["device"]);
        let prepared = self.driver.prepared(name_of(&claim));
        ensure!(prepared == [device], "{name}'s claim has {device}, but the driver prepared {prepared:?}");
        let seen = report(name).with_context(|| format!("{name} is not running"))?;
        ensure!(
            seen == device || !self.injects_devices,
            "{name}'s claim has {device}, but its /dev has {seen}"
        );
        Ok(device.to_owned())
    }

    /// Lets the pod's container exit, and waits until the kubelet has said so.
    pub async fn end(&self, pod: &str) -> Result<()> {
        fs::remove_file(outbox(pod).join("devices"))?;
        let ended = |pod: &Value| pod["status"]["phase"] == "Succeeded";
        self.sandbox.pods().until(pod, "to succeed", ended).await.map(drop)
    }
}

fn outbox(pod: &str) -> PathBuf {
    Path::new("/run/reports").join(pod)
}

/// What the pod's container has said, if it is running.
fn report(pod: &str) -> Option<String> {
    Some(fs::read_to_string(outbox(pod).join("devices")).ok()?.strip_suffix('\n')?.to_owned())
}

async fn start_containerd(plane: &ControlPlane, images: &Path) -> Result<Process> {
    let mut command = Command::new("containerd");
    command.current_dir(repository("")).args(["--config", "e2e/node/containerd.toml"]);
    let containerd = Process::start(command, &plane.path("containerd.log"))?;
    for archive in ["busybox.tar", "claimant.tar"] {
        let import = async || {
            let mut ctr = Command::new("ctr");
            ctr.args(["--namespace=k8s.io", "images", "import", "--snapshotter=native"])
                .arg(images.join(archive));
            process::run(ctr).with_context(|| containerd.tail())
        };
        plane.api.until("containerd to take an image", import).await?;
    }
    Ok(containerd)
}

fn start_kubelet(plane: &ControlPlane) -> Result<Process> {
    // Acting as a node puts the kubelet under the Node authorizer.
    let mut config: Value = serde_json::from_slice(&fs::read(plane.kubeconfig())?)?;
    config["users"][0]["user"]["as"] = json!(format!("system:node:{NAME}"));
    config["users"][0]["user"]["as-groups"] = json!(["system:nodes"]);
    let kubeconfig = plane.path("kubelet.kubeconfig");
    fs::write(&kubeconfig, config.to_string())?;

    let mut command = plane.setup().release.tool("kubelet").command()?;
    command.arg("--kubeconfig").arg(kubeconfig).arg("--config").arg(repository("e2e/node/kubelet.yaml"));
    command.args(["--hostname-override", NAME, "--node-ip", "192.0.2.1"]);
    Process::start(command, &plane.path("kubelet.log"))
}
