//! `cargo install`, as someone without the checkout would run it.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::objects::{gpus, pod};
use crate::tools::cache_folder;
use crate::{ControlPlane, Launch, Release, Sandbox, Setup, repository};

/// Installs from the packaged crate and from a git URL, and has each binary serve a pinned pod.
pub async fn run() -> Result<()> {
    let outside = tempfile::tempdir()?;
    let outside = outside.path();
    let crate_folder = unpack_crate(outside)?;
    let from_crate = install(outside, "crate", &["--path", &crate_folder.to_string_lossy()])?;
    succeed(
        Command::new("git")
            .args(["clone", "--quiet", "--bare"])
            .arg(repository(""))
            .arg(outside.join("claimant.git")),
    )?;
    let url = format!("file://{}/claimant.git", outside.display());
    let from_git = install(outside, "git", &["--git", &url, "claimant"])?;

    let plane = ControlPlane::start(Setup::of(Release::V1_34)).await?;
    for (source, binary) in [("crate", from_crate), ("git", from_git)] {
        let claimant = Launch::solo(&plane).await?.binary(binary).start().await?;
        let sandbox = Sandbox::new(&plane.api, source).await?;
        let node = sandbox.add_node("node", gpus(1)).await?;
        let devices = sandbox.serve(pod("pinned").on(&node).template("gpu")).await?.devices();
        ensure!(devices == [format!("{node}/gpu-0")], "the pod got {devices:?}");
        claimant.stop().await?;
        println!("ok: the binary installed from {source} serves a pinned pod");
    }
    Ok(())
}

fn unpack_crate(outside: &Path) -> Result<PathBuf> {
    let mut package = Command::new("cargo");
    package.current_dir(repository("")).args(["package", "--locked", "--no-verify", "--allow-dirty"]);
    succeed(package.args(["--package", "claimant", "--target-dir"]).arg(outside))?;
    let mut files = outside.join("package").read_dir()?.flatten().map(|entry| entry.path());
    let archive =
        files.find(|path| path.extension().is_some_and(|it| it == "crate")).context("no .crate file")?;
    succeed(Command::new("tar").arg("-xzf").arg(&archive).arg("-C").arg(outside))?;
    Ok(outside.join(archive.file_stem().unwrap_or_default()))
}

fn install(outside: &Path, name: &str, source: &[&str]) -> Result<PathBuf> {
    let root = outside.join(name);
    let mut install = Command::new("cargo");
    install.current_dir(outside).args(["install", "--debug", "--locked", "--root"]).arg(&root).args(source);
    // Kept between runs, so that only the first compiles the dependencies.
    succeed(install.arg("--target-dir").arg(cache_folder()?.join("cargo-install")))?;
    Ok(root.join("bin/claimant"))
}

/// Runs a command with its progress in view.
fn succeed(command: &mut Command) -> Result<()> {
    ensure!(command.status()?.success(), "{command:?} failed");
    Ok(())
}
