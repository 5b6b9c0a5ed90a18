//! `claimant run` as a child process.

use std::env;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result, ensure};

use crate::process::{Process, Signal, free_port};
use crate::{Api, ControlPlane, Endpoint, Reply, repository};

/// The binary under test: `CLAIMANT_BIN`, else the workspace's debug build.
pub fn claimant_binary() -> Result<PathBuf> {
    let target = env::var_os("CARGO_TARGET_DIR").map_or_else(|| repository("target"), PathBuf::from);
    let path = env::var_os("CLAIMANT_BIN").map_or_else(|| target.join("debug/claimant"), PathBuf::from);
    // Tests run in `e2e/`, but people name paths from the top of the checkout.
    let path = repository("").join(path);
    path.canonicalize().with_context(|| format!("no {}: build it, or set CLAIMANT_BIN", path.display()))
}

/// How to start one replica. Starting it again is a restart: same ports, same log.
#[derive(Clone)]
pub struct Launch {
    api: Api,
    binary: Option<PathBuf>,
    kubeconfig: PathBuf,
    log: PathBuf,
    port: u16,
    flags: Vec<String>,
}

impl Launch {
    /// With claimant's own defaults, under the ServiceAccount and roles in `manifests/`.
    pub async fn new(plane: &ControlPlane) -> Result<Self> {
        Self::with_kubeconfig(plane, plane.claimant_kubeconfig().await?)
    }

    /// One replica without an election, which creates claims at once.
    pub async fn solo(plane: &ControlPlane) -> Result<Self> {
        Ok(Self::new(plane).await?.flags(["--leader-elect=false", "--create-claims=always"]))
    }

    /// Like [`Self::solo`], with the guard and `--pod-webhooks`. It installs the webhook configurations and the
    /// role, so call it once for a control plane, and clone the result. [`crate::Sandbox::opt_in`] labels a namespace.
    pub async fn placing(plane: &ControlPlane) -> Result<Self> {
        plane.install_guard().await?;
        plane.install_pod_webhooks_role().await?;
        let port = free_port()?;
        Ok(Self::solo(plane).await?.guard(port, port).flags(["--pod-webhooks"]))
    }

    pub fn with_kubeconfig(plane: &ControlPlane, kubeconfig: PathBuf) -> Result<Self> {
        let port = free_port()?;
        let log = plane.path(&format!("claimant-{port}.log"));
        plane.api.logs.lock().push(log.clone());
        Ok(Self { api: plane.api.clone(), binary: None, kubeconfig, log, port, flags: Vec::new() })
    }

    #[must_use]
    pub fn binary(self, binary: PathBuf) -> Self {
        Self { binary: Some(binary), ..self }
    }

    #[must_use]
    pub fn flags(mut self, flags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.flags.extend(flags.into_iter().map(Into::into));
        self
    }

    /// Serves the webhooks on `listen`, and has the API server call them at `called`.
    #[must_use]
    pub fn guard(self, listen: u16, called: u16) -> Self {
        self.flags([
            format!("--guard-listen=127.0.0.1:{listen}"),
            format!("--guard-url=https://127.0.0.1:{called}"),
        ])
    }

    /// Starts it and waits until it is ready.
    pub async fn start(&self) -> Result<Claimant> {
        let claimant = self.spawn()?;
        claimant.until_ready().await?;
        Ok(claimant)
    }

    /// Without the guard or a node selector, it runs as the sole allocator.
    pub fn spawn(&self) -> Result<Claimant> {
        let mut command = Command::new(self.binary.clone().map_or_else(claimant_binary, Ok)?);
        command.arg("run").arg("--kubeconfig").arg(&self.kubeconfig);
        command.arg(format!("--listen=127.0.0.1:{}", self.port)).args(&self.flags);
        let is_kept_apart =
            |flag: &String| flag.starts_with("--guard-listen") || flag.starts_with("--node-selector");
        command.args((!self.flags.iter().any(is_kept_apart)).then_some("--sole-allocator"));
        let process = Process::start(command, &self.log)?;
        Ok(Claimant { process, http: Endpoint::plain(self.port)?, api: self.api.clone() })
    }
}

/// A running replica, killed when dropped.
pub struct Claimant {
    process: Process,
    http: Endpoint,
    api: Api,
}

impl Deref for Claimant {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Claimant {
    /// Asks the `--listen` port.
    pub async fn get(&self, path: &str) -> Result<Reply> {
        self.http.get(path).await
    }

    pub async fn until_ready(&self) -> Result<()> {
        let ready = async || {
            if self.exit_status().is_none() {
                let reply = self.get("/readyz").await?;
                ensure!(reply.status == 200, "{reply:?}");
            }
            Ok(())
        };
        self.api.until("claimant to be ready", ready).await?;
        self.ensure_running()
    }

    pub fn ensure_running(&self) -> Result<()> {
        self.exit_status()
            .map_or(Ok(()), |status| anyhow::bail!("claimant ended, {status}:\n{}", self.tail()))
    }

    pub async fn until_exit(&self) -> Result<ExitStatus> {
        self.api.until("claimant to exit", async || self.exit_status().context("it still runs")).await
    }

    /// Sends SIGTERM and requires a clean exit.
    pub async fn stop(&self) -> Result<()> {
        self.signal(Signal::TERM)?;
        let status = self.until_exit().await?;
        ensure!(status.success(), "SIGTERM gave {status}:\n{}", self.tail());
        Ok(())
    }

    /// The sum of the series of metric `name` that have all of `labels`; 0 if there is none.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Result<f64> {
        let page = self.get("/metrics").await?.body;
        let samples = page.lines().filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
        let mut sum = 0.0;
        for (series, value) in samples.filter(|(series, _)| series.is_empty() || series.starts_with('{')) {
            if labels.iter().all(|(label, value)| series.contains(&format!("{label}=\"{value}\""))) {
                sum += value.parse::<f64>()?;
            }
        }
        Ok(sum)
    }

    pub async fn until_gauge(&self, name: &str, value: u32) -> Result<()> {
        self.until_metric(name, &[], |found| found == f64::from(value)).await
    }

    pub async fn until_metric(
        &self,
        name: &str,
        labels: &[(&str, &str)],
        test: impl Fn(f64) -> bool,
    ) -> Result<()> {
        let probe = async || {
            let value = self.metric(name, labels).await?;
            ensure!(test(value), "it is {value}");
            Ok(())
        };
        self.api.until(&format!("{name}{labels:?}"), probe).await
    }
}
