//! The webhooks and the election, with the test itself as the other allocator.

mod availability;
mod floods;
mod hard_claims;
mod lockouts;
mod narrowing;
mod other_webhooks;
mod removal;
mod reviews;
mod setups;
mod stale_caches;
mod verdicts;

use anyhow::{Result, bail, ensure};
use claimant_e2e::objects::{With, allocation, claim};
use claimant_e2e::objects::{gpus, pod};
use claimant_e2e::process::free_port;
use claimant_e2e::*;
use serde_json::{Value, json};

use crate::stage::protected;

struct Guarded {
    replicas: Replicas,
    plane: ControlPlane,
}

impl Guarded {
    async fn start(setup: Setup) -> Result<Self> {
        let plane = installed(setup).await?;
        let launch = async || anyhow::Ok(Launch::new(&plane).await?.flags(["--backstop-interval=0s"]));
        let replicas = Replicas::start(&plane.api, [launch().await?, launch().await?]).await?;
        Ok(Self { replicas, plane })
    }

    async fn leader(&self) -> Result<&Claimant> {
        Ok(&self.replicas.each[self.replicas.leader().await?].process)
    }
}

/// A control plane with the webhook configurations as they are shipped.
async fn installed(setup: Setup) -> Result<ControlPlane> {
    let plane = ControlPlane::start(setup).await?;
    plane.install_guard().await?;
    Ok(plane)
}

/// One replica with the guard, behind a Service that the test can break.
struct Single {
    launch: Launch,
    service: Service,
    port: u16,
}

impl Single {
    async fn of(launch: Launch) -> Result<Self> {
        let port = free_port()?;
        let service = Service::start(vec![port]).await?;
        Ok(Self { launch: launch.guard(port, service.port), service, port })
    }

    /// Without an election, so that the next scenario need not wait for the Lease.
    async fn solo(plane: &ControlPlane, flags: &[&str]) -> Result<Self> {
        Self::of(Launch::solo(plane).await?.flags(flags.iter().copied())).await
    }

    /// Starts it, and waits until it has served a pod.
    async fn start(&self, s: &Sandbox) -> Result<Claimant> {
        let claimant = self.launch.start().await?;
        crate::stage::barrier(s).await?;
        Ok(claimant)
    }
}

/// Serves a pod on a new node, and requires that nobody else can take its device.
async fn is_guarded(s: &Sandbox, name: &str) -> Result<()> {
    let node = s.add_node(name, gpus(1)).await?;
    s.serve(pod(name).on(&node).template("gpu")).await?;
    denied(s, name, contender(s, name, &node, "gpu-0", json!({})).await?, "gpu-0").await
}

/// Requires that another allocator gets a free device.
async fn others_can_allocate(s: &Sandbox, name: &str) -> Result<()> {
    let node = s.add_node(name, gpus(1)).await?;
    admitted(s, name, contender(s, name, &node, "gpu-0", json!({})).await?).await
}

/// The names of claimant's webhooks that have rules.
async fn active_webhooks(api: &Api) -> Result<Vec<String>> {
    let configurations =
        [api.validating_webhooks().find("claimant").await?, api.mutating_webhooks().find("claimant").await?];
    let webhooks =
        configurations.iter().flatten().flat_map(|configuration| items(&configuration["webhooks"]));
    Ok(webhooks
        .filter(|webhook| webhook["rules"].is_array())
        .map(|webhook| text(&webhook["name"]).into())
        .collect())
}

#[tokio::test]
async fn judges_every_allocator() -> Result<()> {
    let guarded = Guarded::start(Setup::all_features()).await?;
    let _stock = guarded.plane.unthrottled_controller_manager().await?;
    let watcher = OverlapWatcher::start(&guarded.plane.api).await?;
    let scenarios = [verdicts::on_any_version(), verdicts::on_1_34(), reviews::all()];
    run_scenarios(&guarded.plane.api, &guarded, scenarios.into_iter().flatten().collect()).await?;
    watcher.ensure_clean().await.map(drop)
}

#[tokio::test]
async fn judges_on_1_31_too() -> Result<()> {
    let guarded = Guarded::start(Setup::of(Release::V1_31)).await?;
    let _stock = guarded.plane.unthrottled_controller_manager().await?;
    run_scenarios(&guarded.plane.api, &guarded, verdicts::on_any_version()).await
}

/// Creates a claim, and returns the status that gives it `device` with `extra` in the result.
async fn contender(s: &Sandbox, name: &str, node: &str, device: &str, extra: Value) -> Result<Value> {
    s.create(claim(name, [s.request(1)])).await?;
    let mut allocation = allocation(&s.driver, node, device);
    let result = &mut allocation["devices"]["results"][0];
    *result = result.take().with(extra);
    Ok(json!({"allocation": allocation}))
}

/// Writes the status until it is admitted. The guard may deny while its cache is behind, but not for good.
async fn admitted(s: &Sandbox, claim: &str, status: Value) -> Result<()> {
    s.until(&format!("{claim} to be admitted"), async || {
        s.claims().patch_status(claim, status.clone()).await
    })
    .await?;
    s.claims().patch(claim, protected()).await.map(drop)
}

/// Requires that the status is never stored, and is denied with 403 and a message that has `word`.
async fn denied(s: &Sandbox, claim: &str, status: Value, word: &str) -> Result<()> {
    let attempt = async || match s.claims().patch_status(claim, status.clone()).await {
        Ok(stored) => Ok(Some(stored)),
        Err(error) => {
            let message = format!("{:#}", error.root_cause());
            ensure!(Refusal::status_of(&error) == Some(403) && message.contains(word), "{error:#}");
            Ok(None)
        }
    };
    match s.until(&format!("{claim} to be denied over {word}"), attempt).await? {
        Some(stored) => bail!("the guard admitted {stored}"),
        None => Ok(()),
    }
}
