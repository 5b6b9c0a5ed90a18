//! From a new pod to its running container, on a real kubelet.

use std::time::Instant;

use anyhow::Result;

use super::Bench;
use super::figures::{Figures, Measure};
use super::side::{Running, Side};
use crate::node::{Node, isolation};
use crate::{OverlapWatcher, claimant_binary, repository};

const PODS_PER_ROUND: usize = 3;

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
    for file in ["manifests/base/namespace.yaml", "manifests/base/rbac.yaml"] {
        node.plane.api.create_from(&repository(file)).await?;
    }
    let watcher = OverlapWatcher::start(&node.sandbox).await?;
    for (turn, side) in bench.turns(&[Side::Claimant, Side::Stock]).into_iter().enumerate() {
        let _running = Running::start(&node.plane, side).await?;
        // The first pod only shows that the side has started.
        for index in 0..=PODS_PER_ROUND {
            let name = format!("pod-{turn}-{index}");
            let pod = if side.schedules() { Node::pod(&name, "gpu") } else { Node::pinned_pod(&name, "gpu") };
            let since = Instant::now();
            node.sandbox.create(pod).await?;
            let delay = node.started(&name, since).await?;
            node.device_of(&name).await?;
            if index > 0 {
                bench.record(Measure::StartDelay, side, delay.as_secs_f64() * 1000.0);
            }
            node.end(&name).await?;
        }
    }
    watcher.ensure_clean().await.map(drop)
}
