//! The contestants, and what they use.

use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::objects::With;
use crate::process::{Process, free_port};
use crate::{Claimant, ControlPlane, Launch, SYSTEM_NAMESPACE, condition, repository};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Side {
    /// No controller: the benchmark makes a pod's three writes itself.
    Floor,
    /// claimant alone, with the guard off.
    Claimant,
    /// kube-scheduler with claimant in place of its DRA plugin and of the claim controller.
    Extender,
    /// kube-scheduler and the claim controller, with their rate limits lifted.
    Stock,
    /// claimant with the guard and the election, beside the claim controller at its defaults.
    Installed,
    StockDefaults,
    /// claimant alone with `--pod-webhooks`, which defers the pinned pods.
    Deferred,
    /// [`Self::Stock`], behind claimant as installed with `--pod-webhooks`.
    Placing,
    /// Likewise [`Self::StockDefaults`].
    PlacingDefaults,
    /// No controller: `kubectl get`, to compare commands with.
    Kubectl,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kubectl => "kubectl",
            Self::Floor => "three-write floor",
            Self::Claimant => "claimant",
            Self::Extender => "claimant as extender",
            Self::Stock => "stock, limits lifted",
            Self::Installed => "claimant as installed",
            Self::StockDefaults => "stock at its defaults",
            Self::Deferred => "claimant, deferring",
            Self::Placing => "placing, limits lifted",
            Self::PlacingDefaults => "placing at stock's defaults",
        })
    }
}

impl Side {
    pub fn is_stock(self) -> bool {
        matches!(self, Self::Stock | Self::StockDefaults)
    }

    /// Whether kube-scheduler chooses the node. Otherwise pods come pinned.
    pub fn schedules(self) -> bool {
        self.is_stock() || matches!(self, Self::Extender | Self::Placing | Self::PlacingDefaults)
    }

    /// Whether a stock component runs at its default rate limit.
    pub fn is_rate_limited(self) -> bool {
        matches!(self, Self::Installed | Self::StockDefaults | Self::PlacingDefaults)
    }

    pub fn has_served(self, pod: &Value) -> bool {
        if self.schedules() || self == Self::Deferred {
            pod["spec"]["nodeName"].is_string()
        } else {
            condition(pod)["status"] == "True"
        }
    }
}

/// A side's processes.
#[derive(Default)]
pub struct Running {
    claimant: Option<Claimant>,
    pub scheduler: Option<Process>,
    manager: Option<Process>,
}

const CLAIM_CONTROLLER: &str = "--controllers=resourceclaim-controller";
const LIFTED_CLAIM_CONTROLLER: [&str; 3] =
    [CLAIM_CONTROLLER, "--kube-api-qps=10000", "--kube-api-burst=10000"];

const EVERY_FEATURE: [&str; 7] = [
    "--pod-webhooks",
    "--preemption",
    "--moves",
    "--save-up-after=10m",
    "--kueue",
    "--provisioning-class=atomic",
    "--usage-metric",
];

fn lifted() -> Value {
    json!({"clientConnection": {"qps": 10_000, "burst": 10_000}})
}

impl Running {
    pub async fn start(plane: &ControlPlane, side: Side) -> Result<Self> {
        let lifted = lifted();
        match side {
            Side::Floor | Side::Kubectl => Ok(Self::default()),
            Side::Claimant => Self::claimant(Launch::solo(plane).await?).await,
            Side::Extender => {
                let (mut running, port) = Self::with_api(plane).await?;
                running.scheduler = Some(plane.scheduler(extender_config(port)?.with(lifted)).await?);
                Ok(running)
            }
            Side::Stock => Self::stock(plane, &LIFTED_CLAIM_CONTROLLER, lifted).await,
            Side::Deferred => {
                Self::claimant(
                    Self::guarded(plane, Launch::solo(plane).await?).await?.flags(["--pod-webhooks"]),
                )
                .await
            }
            Side::Placing => Self::placing(plane, &LIFTED_CLAIM_CONTROLLER, lifted).await,
            Side::PlacingDefaults => Self::placing(plane, &[CLAIM_CONTROLLER], json!({})).await,
            Side::Installed => Self::installed(plane, Launch::new(plane).await?).await,
            Side::StockDefaults => Self::stock(plane, &[CLAIM_CONTROLLER], json!({})).await,
        }
    }

    /// [`Side::Stock`] or [`Side::Placing`], with the controllers of Jobs and ReplicaSets.
    pub async fn with_workloads(plane: &ControlPlane, side: Side) -> Result<Self> {
        let [claims, qps, burst] = LIFTED_CLAIM_CONTROLLER;
        let flags = [&format!("{claims},job-controller,replicaset-controller"), qps, burst];
        match side.is_stock() {
            true => Self::stock(plane, &flags, lifted()).await,
            false => Self::placing(plane, &flags, lifted()).await,
        }
    }

    /// claimant alone, and the port of its scheduler API.
    pub async fn with_every_feature(plane: &ControlPlane) -> Result<(Self, u16)> {
        let launch = Self::guarded(plane, Launch::solo(plane).await?).await?;
        Self::serving_api(launch.flags(EVERY_FEATURE)).await
    }

    async fn guarded(plane: &ControlPlane, launch: Launch) -> Result<Launch> {
        plane.install_guard().await?;
        // The webhooks are called by URL, and the next round installs afresh.
        plane.api.namespaced(SYSTEM_NAMESPACE).collection("v1", "services").delete("claimant").await?;
        let port = free_port()?;
        Ok(launch.guard(port, port))
    }

    async fn placing(plane: &ControlPlane, flags: &[&str], config: Value) -> Result<Self> {
        let launch = Self::guarded(plane, Launch::new(plane).await?).await?.flags(["--pod-webhooks"]);
        let (claimant, stock) = tokio::try_join!(launch.start(), Self::stock(plane, flags, config))?;
        Ok(Self { claimant: Some(claimant), ..stock })
    }

    pub async fn installed(plane: &ControlPlane, launch: Launch) -> Result<Self> {
        let claimant = Self::claimant(Self::guarded(plane, launch).await?);
        let (running, manager) = tokio::try_join!(claimant, plane.controller_manager(&[CLAIM_CONTROLLER]))?;
        Ok(Self { manager: Some(manager), ..running })
    }

    /// claimant alone, and the port of its scheduler API.
    pub async fn with_api(plane: &ControlPlane) -> Result<(Self, u16)> {
        Self::serving_api(Launch::solo(plane).await?).await
    }

    async fn serving_api(launch: Launch) -> Result<(Self, u16)> {
        let port = free_port()?;
        let launch = launch.flags([format!("--api-listen=127.0.0.1:{port}")]);
        Ok((Self::claimant(launch).await?, port))
    }

    async fn claimant(launch: Launch) -> Result<Self> {
        Ok(Self { claimant: Some(launch.start().await?), ..Self::default() })
    }

    async fn stock(plane: &ControlPlane, flags: &[&str], config: Value) -> Result<Self> {
        let (manager, scheduler) =
            tokio::try_join!(plane.controller_manager(flags), plane.scheduler(config))?;
        Ok(Self { claimant: None, scheduler: Some(scheduler), manager: Some(manager) })
    }

    /// The CPU time of all the processes so far.
    pub fn cpu(&self) -> Result<Duration> {
        Ok(self.claimant_cpu()? + self.stock_cpu()?)
    }

    pub fn stock_cpu(&self) -> Result<Duration> {
        self.scheduler.iter().chain(&self.manager).map(Process::cpu).sum()
    }

    pub fn claimant_cpu(&self) -> Result<Duration> {
        self.claimant.iter().map(|claimant| claimant.cpu()).sum()
    }

    pub fn scheduler_cpu(&self) -> Result<Duration> {
        self.scheduler.iter().map(Process::cpu).sum()
    }

    /// The most resident memory that claimant has had, or without it kube-scheduler.
    pub fn peak_mib(&self) -> Result<f64> {
        let process = self.claimant.as_deref().or(self.scheduler.as_ref()).context("nothing runs")?;
        Ok(process.memory_kib("VmHWM")? as f64 / 1024.0)
    }
}

/// The configuration that the docs give to users, pointed at a port without TLS.
fn extender_config(port: u16) -> Result<Value> {
    let yaml = fs::read_to_string(repository("examples/scheduler/kube-scheduler.yaml"))?;
    let mut config: Value = serde_saphyr::from_str(&yaml)?;
    let plain = json!({"urlPrefix": format!("http://127.0.0.1:{port}/extender"), "enableHTTPS": false, "tlsConfig": null});
    config["extenders"][0] = config["extenders"][0].take().with(plain);
    Ok(config)
}
