//! The harness's own promise: however a run ends, its processes end too.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use claimant_e2e::process::{Process, Signal};

/// How many processes have their working directory under `folder`.
fn working_in(folder: &std::path::Path) -> Result<usize> {
    let directories =
        std::fs::read_dir("/proc")?.flatten().flat_map(|entry| entry.path().join("cwd").read_link());
    Ok(directories.filter(|directory| directory.starts_with(folder)).count())
}

async fn until_running(folder: &std::path::Path, count: usize) -> Result<()> {
    for _ in 0..6000 {
        if working_in(folder)? == count {
            break;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    ensure!(working_in(folder)? == count, "expected {count} servers");
    Ok(())
}

#[tokio::test]
async fn no_server_outlives_an_interrupted_or_killed_run() -> Result<()> {
    for signal in [Signal::INT, Signal::KILL] {
        let folder = tempfile::tempdir()?;
        let mut demo = Command::new(env!("CARGO_BIN_EXE_claimant-e2e"));
        demo.args(["demo", "--keep"]).env("TMPDIR", folder.path());
        let demo = Process::start(demo, &folder.path().join("log"))?;
        // etcd and the API server.
        until_running(folder.path(), 2).await?;
        demo.signal(signal)?;
        until_running(folder.path(), 0).await?;
    }
    Ok(())
}
