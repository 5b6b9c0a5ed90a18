//! Trials of the guarantee, which `make test` runs briefly and `make soak` at length.

mod churn;
mod failover;
mod fault;
mod placed_pod;
mod race;
mod upgrade;
mod waiting_pods;

use anyhow::Result;
use serde_json::json;

pub use fault::Fault;
pub use race::{Race, Tally};
pub use upgrade::build_last_release;

use crate::process::Process;
use crate::{ControlPlane, FaultProxy, Launch, OverlapWatcher, Replicas, Setup};

/// Kubernetes 1.34 with kube-scheduler and the stock claim controller, under watch.
pub struct Arena {
    pub watcher: OverlapWatcher,
    _stock: [Process; 2],
    pub plane: ControlPlane,
}

impl Arena {
    pub async fn start() -> Result<Self> {
        let plane = ControlPlane::start(Setup::all_features()).await?;
        // Rate limits would only keep the stock components out of the race.
        let scheduler = plane.scheduler(json!({"clientConnection": {"qps": 1000, "burst": 1000}}));
        let (controllers, scheduler) = tokio::try_join!(plane.unthrottled_controller_manager(), scheduler)?;
        Ok(Self {
            watcher: OverlapWatcher::start(&plane.api).await?,
            _stock: [controllers, scheduler],
            plane,
        })
    }

    /// Starts claimant with its guard, reaching the API server through `proxy` if there is one.
    pub async fn install(&self, proxy: Option<&FaultProxy>) -> Result<Replicas> {
        self.plane.install_guard().await?;
        let launch = async || match proxy {
            Some(proxy) => Launch::with_kubeconfig(&self.plane, proxy.kubeconfig.clone()),
            None => Launch::new(&self.plane).await,
        };
        Replicas::start(&self.plane.api, [launch().await?, launch().await?]).await
    }
}
