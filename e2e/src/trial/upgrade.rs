//! A rolling update from the last release, while kube-scheduler and claimant race for devices.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::placed_pod::PlacedPod;
use super::waiting_pods::{self, WaitingPods};
use super::{Arena, Race, Tally};
use crate::objects::{gpus, pod};
use crate::process::{free_port, run};
use crate::{Claimant, Launch, SYSTEM_NAMESPACE, Sandbox, Service, repository};

const LAST_RELEASE: &str = "bc3ad7c";

fn folder() -> PathBuf {
    repository("target").join(LAST_RELEASE)
}

/// Unpacks the last release from git history, and builds it unless its `binary` is given.
pub fn build_last_release(binary: Option<PathBuf>) -> Result<PathBuf> {
    let in_folder = |program: &str, arguments: &[&str]| {
        let mut command = Command::new(program);
        command.current_dir(folder()).env_remove("CARGO_TARGET_DIR").args(arguments);
        run(command)
    };
    fs::create_dir_all(folder())?;
    let archive = folder().join("source.tar").display().to_string();
    in_folder(
        "git",
        &["-C", &repository("").to_string_lossy(), "archive", "--output", &archive, LAST_RELEASE],
    )?;
    in_folder("tar", &["--extract", "--file", &archive])?;
    match binary {
        Some(binary) => Ok(binary.canonicalize()?),
        None => in_folder("cargo", &["build", "--locked", "--bin=claimant"])
            .map(|_| folder().join("target/debug/claimant")),
    }
}

struct Pod {
    process: Claimant,
    port: u16,
    is_old: bool,
}

/// What the Deployment's controller and the Service do.
struct Rollout<'a> {
    arena: &'a Arena,
    old_binary: &'a Path,
    service: Service,
    pods: Vec<Pod>,
    more_flags: &'a [&'a str],
}

impl Rollout<'_> {
    async fn add(&mut self, is_old: bool) -> Result<()> {
        let port = free_port()?;
        let launch = Launch::new(&self.arena.plane).await?.guard(port, self.service.port);
        let launch =
            launch.flags(["--pod-webhooks", "--placement-timeout=1h"]).flags(self.more_flags.iter().copied());
        let launch = if is_old { launch.binary(self.old_binary.into()) } else { launch };
        self.pods.push(Pod { process: launch.spawn()?, port, is_old });
        self.route();
        self.pods[self.pods.len() - 1].process.until_ready().await
    }

    /// Stops an old replica: the leader, if one leads.
    async fn remove_old(&mut self) -> Result<()> {
        let mut chosen = None;
        for (index, pod) in self.pods.iter().enumerate().filter(|(_, pod)| pod.is_old) {
            if chosen.is_none() || pod.process.metric("claimant_leader", &[]).await? == 1.0 {
                chosen = Some(index);
            }
        }
        let pod = self.pods.remove(chosen.context("no old replica is left")?);
        self.route();
        pod.process.stop().await
    }

    fn route(&self) {
        self.service.route_to(self.pods.iter().map(|pod| pod.port).collect());
    }

    /// Replaces one replica while pods wait. Saving up would keep devices from the race, so it has this part to itself.
    async fn replace_while_pods_wait(mut self) -> Result<()> {
        self.add(true).await?;
        let waiting = WaitingPods::create(&self.arena.plane.api).await?;
        self.add(false).await?;
        self.remove_old().await?;
        waiting.ensure_kept().await?;
        self.pods[0].process.stop().await
    }

    /// Plays a round of the race, with `step` in the middle of it.
    async fn under_load(
        &mut self,
        race: &mut Race,
        step: impl AsyncFnOnce(&mut Self) -> Result<()>,
    ) -> Result<Tally> {
        race.sandbox.clear().await?;
        let mut early = race.pods();
        let late = early.split_off(early.len() / 3);
        race.sandbox.create_all(early).await?;
        tokio::try_join!(step(self), race.sandbox.create_all(late))?;
        race.outcome(|| self.pods.iter().try_for_each(|pod| pod.process.ensure_running())).await
    }
}

impl Arena {
    /// Replaces two replicas of the last release, one at a time, and then starts to roll back.
    pub async fn upgrade(&self, old_binary: &Path, nodes: usize) -> Result<Tally> {
        let api = &self.plane.api;
        api.create_from(&folder().join("manifests/base/guard.yaml")).await?;
        self.plane.install_pod_webhooks_role().await?;
        api.create_from(&repository("manifests/components/save-up/rbac.yaml")).await?;
        let with_flags = async |more_flags| {
            let service = Service::start(Vec::new()).await?;
            anyhow::Ok(Rollout { arena: self, old_binary, service, pods: Vec::new(), more_flags })
        };
        with_flags(&waiting_pods::FLAGS[..]).await?.replace_while_pods_wait().await?;
        let mut rollout = with_flags(&[]).await?;
        rollout.add(true).await?;
        rollout.add(true).await?;
        let resident = Sandbox::new(api, "resident").await?;
        let node = resident.add_node("a", gpus(1)).await?;
        let served = resident.serve(pod("resident").on(&node).template("gpu")).await?;
        let placed = PlacedPod::create(api).await?;
        let secrets = api.namespaced(SYSTEM_NAMESPACE).collection("v1", "secrets");
        let authority = secrets.get("claimant-ca").await?;
        let mut race = Race::prepare(api, nodes).await?;

        let replace_one = async |rollout: &mut Rollout| {
            rollout.add(false).await?;
            rollout.remove_old().await
        };
        let mut total = rollout.under_load(&mut race, replace_one).await?;
        total += rollout
            .under_load(&mut race, async |_| Ok(()))
            .await
            .context("with one old and one new replica")?;
        total += rollout.under_load(&mut race, replace_one).await?;
        let old_standby = async |rollout: &mut Rollout| {
            rollout.add(true).await?;
            tokio::time::sleep(std::time::Duration::from_secs(5)).await;
            rollout.remove_old().await
        };
        total += rollout.under_load(&mut race, old_standby).await.context("after an old standby")?;

        let now = resident.served("resident").await?;
        ensure!(
            now.pod == served.pod && now.claims == served.claims,
            "what the last release stored has changed"
        );
        ensure!(secrets.get("claimant-ca").await? == authority, "the CA has changed");
        placed.ensure_kept(&self.plane).await?;
        Ok(total)
    }
}
