//! Tools that run claimant on a real control plane.

use anyhow::Result;
use claimant_e2e::Release;
use claimant_e2e::tools::Tool;
use clap::Parser;

#[derive(Parser)]
#[command(about)]
enum Task {
    /// Fetch etcd and every Kubernetes release now, rather than on first use
    Fetch,
}

#[tokio::main]
async fn main() -> Result<()> {
    match Task::parse() {
        Task::Fetch => fetch(),
    }
}

fn fetch() -> Result<()> {
    let releases = [Release::V1_31, Release::V1_32, Release::V1_33, Release::V1_34];
    let programs = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];
    let servers = releases.into_iter().flat_map(|release| programs.map(|program| release.tool(program)));
    for tool in servers.chain([Release::V1_34.tool("kubectl"), Tool::etcd()]) {
        println!("{}", tool.path()?.display());
    }
    Ok(())
}
