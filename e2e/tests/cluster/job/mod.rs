//! The main job, on every API version: first alone, then beside the stock claim controller.

mod classic;
mod mending;
mod moving;
mod releasing;
mod serving;
mod waiting;

use anyhow::Result;
use claimant_e2e::objects::pod;
use claimant_e2e::process::Process;
use claimant_e2e::{ControlPlane, Launch, OverlapWatcher, Release, Sandbox, Setup, run_scenarios};

/// The one second claim that a scenario makes on purpose.
const STAGED_DUPLICATE: &str = "staged-duplicate";

/// What a scenario knows of its cluster.
struct Job {
    plane: ControlPlane,
    /// The stock claim controller runs, and creates the claims.
    stock: bool,
}

#[tokio::test]
async fn on_1_31_v1alpha3() -> Result<()> {
    run(Setup::of(Release::V1_31)).await
}

#[tokio::test]
async fn on_1_32_v1beta1() -> Result<()> {
    run(Setup::of(Release::V1_32)).await
}

#[tokio::test]
async fn on_1_33_v1beta1() -> Result<()> {
    run(Setup { dra_version: Some("v1beta1"), ..Setup::of(Release::V1_33) }).await
}

#[tokio::test]
async fn on_1_33_v1beta2() -> Result<()> {
    run(Setup::of(Release::V1_33)).await
}

#[tokio::test]
async fn on_1_34_v1() -> Result<()> {
    run(Setup::of(Release::V1_34)).await
}

async fn run(setup: Setup) -> Result<()> {
    let mut job = Job { plane: ControlPlane::start(setup.audited()).await?, stock: false };
    let watcher = OverlapWatcher::start(&job.plane.api).await?;
    job.play("always").await?;
    let mut findings = watcher.findings().await?;
    findings.duplicates.retain(|pair| !pair.contains(STAGED_DUPLICATE));
    findings.ensure_clean(0)?;

    let _stock = stock_controller(&job.plane).await?;
    job.stock = true;
    job.play("auto").await?;
    // Without the naming webhook, a claim that a quota held up can be made twice. One is then swept.
    watcher.findings().await?.ensure_safe(0)
}

/// Starts the stock claim controller, and waits until it works.
async fn stock_controller(plane: &ControlPlane) -> Result<Process> {
    let process = plane.unthrottled_controller_manager().await?;
    let s = Sandbox::new(&plane.api, "warm-up").await?;
    s.create(pod("p").template("gpu")).await?;
    s.claims().until_all("the stock controller", |claims| !claims.is_empty()).await?;
    Ok(process)
}

impl Job {
    async fn play(&self, create_claims: &str) -> Result<()> {
        // With the backstop off, every retry that a scenario sees came from an event.
        let flags = ["--leader-elect=false", "--backstop-interval=0s", "--create-claims", create_claims];
        let claimant = Launch::new(&self.plane).await?.flags(flags).start().await?;
        let api = &self.plane.api;
        let release = self.plane.setup().release;
        let listed = format!(r#"resource="resourceclaims" version="{}""#, api.dra_version());
        assert!(claimant.log().contains(&listed), "it is not on the best version:\n{}", claimant.tail());
        let mut scenarios: Vec<_> =
            [serving::all(), waiting::all(), releasing::all(), moving::all()].into_iter().flatten().collect();
        if release == Release::V1_31 {
            scenarios.extend(classic::all());
        }
        run_scenarios(api, self, scenarios).await?;
        run_scenarios(api, self, waiting::quiet()).await?;
        // The oldest and the newest differ in their limit on consumers, and in how they mark admin access.
        if matches!(release, Release::V1_31 | Release::V1_34) {
            run_scenarios(api, self, waiting::crowd().into_iter().chain(serving::admin_access()).collect())
                .await?;
        }
        run_scenarios(api, self, mending::all()).await?;
        claimant.stop().await
    }

    /// Ends one of a claim's several consumers.
    async fn leave(&self, s: &Sandbox, pod: &str) -> Result<()> {
        // Unless the guard stops it, the stock controller keeps reserving for a pod that has only finished.
        if self.stock { s.pods().delete(pod).await } else { s.finish(pod).await }
    }

    /// claimant's writes in the sandbox, as `VERB RESOURCE STATUS`, of objects whose name starts with `prefix`.
    fn writes(&self, s: &Sandbox, prefix: &str) -> Result<Vec<String>> {
        let mut writes = self.plane.writes()?;
        writes.retain(|w| {
            w.is_claimants() && w.namespace == s.name && w.name.starts_with(prefix) && w.resource != "events"
        });
        Ok(writes.iter().map(|w| format!("{} {} {}", w.verb, w.resource, w.status)).collect())
    }
}
