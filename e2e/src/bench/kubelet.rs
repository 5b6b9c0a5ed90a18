//! From a new pod to its running container, on a real kubelet.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::task::JoinSet;

use super::Bench;
use super::figures::{Figures, Measure};
use super::side::{Running, Side};
use crate::node::{Node, isolation};
use crate::objects::name_of;
use crate::{Change, OptIn, OverlapWatcher, claimant_binary, repository};

const PODS_PER_ROUND: u32 = 5;
/// The kubelet looks at its containers this often, and a pod's second attempt waits for the next look.
const RELIST: Duration = Duration::from_secs(1);

pub async fn pinned(bench: &Bench) -> Result<()> {
    let record = |side, served, started| {
        bench.record(Measure::ServeDelay, side, served);
        bench.record(Measure::StartDelay, side, started);
    };
    run(bench, "kubelet", &[Side::Claimant, Side::Extender, Side::Stock], record).await
}

pub async fn deferred(bench: &Bench) -> Result<()> {
    let record = |side, _, started| bench.record(Measure::DeferredStartDelay, side, started);
    run(bench, "deferred", &[Side::Deferred, Side::Stock], record).await
}

/// `record` gets the milliseconds until each pod was served, and until it started.
async fn run(bench: &Bench, scenario: &str, sides: &[Side], record: impl Fn(Side, f64, f64)) -> Result<()> {
    if isolation::is_isolated() {
        return measure(bench, sides, record).await;
    }
    let out = tempfile::tempdir_in(crate::tools::cache_folder()?)?;
    let flags = [format!("--rounds={}", bench.rounds()), format!("--out={}", out.path().display())];
    isolation::rerun(["bench".to_owned(), format!("--scenarios={scenario}")].into_iter().chain(flags))?;
    bench.figures.lock().update(Figures::load(out.path())?);
    Ok(())
}

async fn measure(bench: &Bench, sides: &[Side], record: impl Fn(Side, f64, f64)) -> Result<()> {
    let node = Node::start(Some(&claimant_binary()?)).await?;
    for file in ["base/namespace.yaml", "base/rbac.yaml", "overlays/scheduler-api/rbac.yaml"] {
        node.plane.api.create_from(&repository("manifests").join(file)).await?;
    }
    node.plane.install_pod_webhooks_role().await?;
    let watcher = OverlapWatcher::start(&node.sandbox).await?;
    for (turn, side) in bench.turns(sides).into_iter().enumerate() {
        let running = Running::start(&node.plane, side).await?;
        if side == Side::Deferred {
            node.sandbox.opt_in(OptIn::DeferPinned).await?;
        }
        // The first pod only shows that the side has started.
        for index in 0..=PODS_PER_ROUND {
            // The last pod ended at such a look, so without this every pod would meet the same phase.
            let pause = RELIST * index / PODS_PER_ROUND;
            let (served, started) = time_pod(&node, side, &format!("pod-{turn}-{index}"), pause).await?;
            if index > 0 {
                record(side, served.as_secs_f64() * 1000.0, started.as_secs_f64() * 1000.0);
            }
        }
        drop(running);
        // Left behind, the guard would refuse the next side's allocations.
        if side == Side::Deferred {
            node.plane.api.validating_webhooks().delete("claimant").await?;
            node.plane.api.mutating_webhooks().delete("claimant").await?;
        }
    }
    watcher.ensure_clean().await.map(drop)
}

/// Creates a pod after `pause`, and gives how long it took to be served and to start.
async fn time_pod(node: &Node, side: Side, name: &str, pause: Duration) -> Result<(Duration, Duration)> {
    let served = Arc::new(OnceLock::new());
    let mut watch = JoinSet::new();
    let slot = served.clone();
    let wanted = name.to_owned();
    watch.spawn(node.sandbox.pods().follow(move |change| {
        if matches!(change, Change::Applied(pod) if name_of(&pod) == wanted && side.has_served(&pod)) {
            slot.get_or_init(Instant::now);
        }
    }));
    tokio::time::sleep(pause).await;

    let pod = if side.schedules() { Node::pod(name, "gpu") } else { Node::pinned_pod(name, "gpu") };
    let since = Instant::now();
    node.sandbox.create(pod).await?;
    let started = node.started(name, since).await?;
    node.device_of(name).await?;
    node.end(name).await?;
    Ok((*served.get().context("the watch never showed the pod served")? - since, started))
}
