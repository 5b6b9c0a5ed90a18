//! Tools that run claimant on a real control plane.

mod demo;
mod soak;

use anyhow::Result;
use claimant_e2e::Release;
use claimant_e2e::tools::{Tool, promtool};
use clap::Parser;

#[derive(Parser)]
#[command(about)]
enum Task {
    /// Show a pinned pod, a job in one rack, a crash, backfill and the map
    Demo(demo::Options),
    /// Run the long race, the faults, the timed failovers, the upgrade, the churn and the short benchmark
    Soak(soak::Options),
    /// Fetch etcd, promtool and every Kubernetes release now, rather than on first use
    Fetch,
    /// Install claimant on a node with a real kubelet, and run containers with devices (needs root)
    Node(claimant_e2e::node::Options),
    /// Measure claimant beside stock Kubernetes
    Bench(claimant_e2e::bench::Options),
    /// Check that `cargo install` gives a working binary, from the packaged crate and from git
    Packaged,
    /// Open the page of `claimant map` in Chromium (needs chromedriver)
    Browser,
}

#[tokio::main]
async fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo(options) => until_interrupted(demo::run(options)).await,
        Task::Soak(options) => until_interrupted(soak::run(options)).await,
        Task::Fetch => fetch(),
        Task::Browser => until_interrupted(claimant_e2e::browser::run()).await,
        Task::Node(options) => claimant_e2e::node::run(options).await,
        Task::Bench(options) => until_interrupted(claimant_e2e::bench::run(options)).await,
        Task::Packaged => until_interrupted(claimant_e2e::packaged::run()).await,
    }
}

/// Ctrl-C drops the task, which removes its files as well as its processes.
async fn until_interrupted(task: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
        outcome = task => outcome,
    }
}

fn fetch() -> Result<()> {
    let releases = [Release::V1_31, Release::V1_32, Release::V1_33, Release::V1_34];
    let programs = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];
    let servers = releases.into_iter().flat_map(|release| programs.map(|program| release.tool(program)));
    for tool in servers.chain([Release::V1_34.tool("kubectl"), Tool::etcd()]) {
        println!("{}", tool.path()?.display());
    }
    println!("{}", promtool()?.display());
    Ok(())
}
