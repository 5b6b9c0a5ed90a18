//! The main job. The oldest and the newest release get every scenario, first alone and then beside the stock
//! claim controller. The API versions between them get a smoke test.

mod classic;
mod mending;
mod moving;
mod releasing;
mod serving;
mod waiting;

use anyhow::Result;
use claimant_e2e::objects::pod;
use claimant_e2e::process::Process;
use claimant_e2e::{Claimant, ControlPlane, Launch, OverlapWatcher, Release, Sandbox, Setup, run_scenarios};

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
    smoke_test(Setup::of(Release::V1_32)).await
}

#[tokio::test]
async fn on_1_33_v1beta1() -> Result<()> {
    smoke_test(Setup { dra_version: Some("v1beta1"), ..Setup::of(Release::V1_33) }).await
}

#[tokio::test]
async fn on_1_33_v1beta2() -> Result<()> {
    smoke_test(Setup::of(Release::V1_33)).await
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
    watcher.ensure_safe().await
}

/// Reads and writes each kind of object at the setup's API version.
async fn smoke_test(setup: Setup) -> Result<()> {
    let job = Job { plane: ControlPlane::start(setup.audited()).await?, stock: false };
    let watcher = OverlapWatcher::start(&job.plane.api).await?;
    let claimant = job.start_claimant("always").await?;
    run_scenarios(&job.plane.api, &job, serving::smoke().into_iter().chain(waiting::smoke()).collect())
        .await?;
    claimant.stop().await?;
    watcher.ensure_clean().await.map(drop)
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
    async fn start_claimant(&self, create_claims: &str) -> Result<Claimant> {
        // With the backstop off, every retry that a scenario sees came from an event.
        let flags = ["--leader-elect=false", "--backstop-interval=0s", "--create-claims", create_claims];
        let claimant = Launch::new(&self.plane).await?.flags(flags).start().await?;
        let api = &self.plane.api;
        let listed = format!(r#"resource="resourceclaims" version="{}""#, api.dra_version());
        assert!(claimant.log().contains(&listed), "it is not on the best version:\n{}", claimant.tail());
        Ok(claimant)
    }

    async fn play(&self, create_claims: &str) -> Result<()> {
        let claimant = self.start_claimant(create_claims).await?;
        let api = &self.plane.api;
        let mut scenarios: Vec<_> =
            [serving::all(), waiting::all(), releasing::all(), moving::all()].into_iter().flatten().collect();
        if self.plane.setup().release == Release::V1_31 {
            scenarios.extend(classic::all());
        }
        run_scenarios(api, self, scenarios).await?;
        run_scenarios(api, self, waiting::quiet()).await?;
        run_scenarios(api, self, waiting::crowd().into_iter().chain(serving::admin_access()).collect())
            .await?;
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
