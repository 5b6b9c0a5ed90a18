//! Getting into namespaces of our own, where a kubelet changes nothing on the machine.

use std::env;
use std::ffi::OsStr;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::process::run;
use crate::tools::{Tool, on_path};
use crate::{Release, repository};

/// Programs that have to be installed, and the Debian package of each.
const PREREQUISITES: [(&str, &str); 7] = [
    ("containerd", "containerd"),
    ("ctr", "containerd"),
    ("runc", "runc"),
    ("buildah", "buildah"),
    ("busybox", "busybox-static"),
    ("ip", "iproute2"),
    ("unshare", "util-linux"),
];

pub fn is_isolated() -> bool {
    env::var_os("CLAIMANT_E2E_ISOLATED").is_some()
}

pub fn ensure_prerequisites() -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "a real kubelet needs root");
    let missing = PREREQUISITES.iter().filter(|(program, _)| !on_path(program));
    let mut packages: Vec<_> = missing.map(|(_, package)| *package).collect();
    packages.dedup();
    ensure!(
        packages.is_empty(),
        "a real kubelet needs more programs: apt-get install {}",
        packages.join(" ")
    );
    Ok(())
}

/// Runs this program again with `arguments`, isolated.
pub fn rerun(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<()> {
    ensure_prerequisites()?;
    // There is no network inside, so everything is fetched first.
    let programs = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl"];
    for tool in programs.map(|program| Release::V1_34.tool(program)).into_iter().chain([Tool::etcd()]) {
        tool.path()?;
    }
    let mut fetch = Command::new("cargo");
    fetch.current_dir(repository("")).args(["fetch", "--locked"]);
    run(fetch)?;
    // The script is not tied to our life, since it has cgroups to remove after Ctrl-C.
    let status = Command::new(repository("e2e/node/isolate.sh"))
        .env("CLAIMANT_E2E_NODE", super::NAME)
        .arg(env::current_exe()?)
        .args(arguments)
        .status()?;
    ensure!(status.success(), "the run on a real kubelet failed");
    Ok(())
}
