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
use crate::{Change, OverlapWatcher, claimant_binary, repository};

const PODS_PER_ROUND: u32 = 5;
/// The kubelet looks at its containers this often, and a pod's second attempt waits for the next look.
const RELIST: Duration = Duration::from_secs(1);

pub async fn run(bench: &Bench) -> Result<()> {
    if isolation::is_isolated() {
        return measure(bench).await;
    }
    let out = tempfile::tempdir_in(crate::tools::cache_folder()?)?;
    let flags = [format!("--rounds={}", bench.rounds()), format!("--out={}", out.path().display())];
    isolation::rerun(["bench".to_owned(), "--scenarios=kubelet".to_owned()].into_iter().chain(flags))?;
    bench.figures.lock().update(Figures::load(out.path())?);
    Ok(())
}

async fn measure(bench: &Bench) -> Result<()> {
    let node = Node::start(Some(&claimant_binary()?)).await?;
    for file in ["base/namespace.yaml", "base/rbac.yaml", "overlays/scheduler-api/rbac.yaml"] {
        node.plane.api.create_from(&repository("manifests").join(file)).await?;
    }
    let watcher = OverlapWatcher::start(&node.sandbox).await?;
    for (turn, side) in bench.turns(&[Side::Claimant, Side::Extender, Side::Stock]).into_iter().enumerate() {
        let _running = Running::start(&node.plane, side).await?;
        // The first pod only shows that the side has started.
        for index in 0..=PODS_PER_ROUND {
            // The last pod ended at such a look, so without this every pod would meet the same phase.
            let pause = RELIST * index / PODS_PER_ROUND;
            let (served, started) = time_pod(&node, side, &format!("pod-{turn}-{index}"), pause).await?;
            if index > 0 {
                bench.record(Measure::ServeDelay, side, served.as_secs_f64() * 1000.0);
                bench.record(Measure::StartDelay, side, started.as_secs_f64() * 1000.0);
            }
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
