//! A round of the race in which something breaks.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;
use tokio::time::sleep;

use super::{Arena, Race, Tally};
use crate::process::Signal;
use crate::{FaultProxy, Network, Replicas};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    LeaderKilled,
    /// Stopped until its successor has filled the devices, and then resumed.
    LeaderPaused,
    ApiServerRestarted,
    /// Lost replies, late writes and cut watches.
    LossyNetwork,
}

impl Fault {
    pub const ALL: [Self; 4] =
        [Self::LeaderKilled, Self::LeaderPaused, Self::ApiServerRestarted, Self::LossyNetwork];
}

/// How long a readiness probe takes to remove a replica from its Service.
const UNTIL_UNREADY: Duration = Duration::from_secs(6);

impl Race {
    /// Plays a round with `fault` striking while a third of the pods are being served.
    ///
    /// The replicas must reach the API server through `proxy`.
    pub async fn round_with(
        &mut self,
        fault: Fault,
        arena: &Arena,
        replicas: &mut Replicas,
        proxy: &FaultProxy,
    ) -> Result<Tally> {
        let duplicates = arena.watcher.findings().await?.duplicates;
        let failed_namings = arena.watcher.failed_namings().await?;
        let mut early = self.pods();
        let late = early.split_off(early.len() / 3);
        let leader = replicas.leader().await?;
        self.sandbox.create_all(early).await?;
        match fault {
            Fault::LeaderKilled => {
                replicas.each[leader].process.kill();
                self.sandbox.create_all(late).await?;
            }
            Fault::LeaderPaused => self.pause(replicas, leader, late).await?,
            Fault::ApiServerRestarted => {
                arena.plane.restart_as(arena.plane.setup()).await?;
                self.sandbox.create_all(late).await?;
            }
            Fault::LossyNetwork => self.degrade(proxy, late).await?,
        }
        let tally = self.outcome(|| replicas.revive()).await?;
        // The naming webhook is ignored when it fails, as when a replica dies during a call, and the
        // result can be a second claim. That one never gets devices, and `outcome` has seen it swept.
        // A restart loses the API server's count of such calls.
        if fault != Fault::ApiServerRestarted && arena.watcher.failed_namings().await? == failed_namings {
            let now = arena.watcher.findings().await?.duplicates;
            ensure!(now == duplicates, "two claims for one entry: {:#?}", now.difference(&duplicates));
        }
        Ok(tally)
    }

    async fn pause(&self, replicas: &Replicas, leader: usize, late: Vec<Value>) -> Result<()> {
        let paused = &replicas.each[leader].process;
        paused.signal(Signal::STOP)?;
        let (created, ()) = tokio::join!(self.sandbox.create_all(late), sleep(UNTIL_UNREADY));
        created?;
        replicas.route_to(&[1 - leader]);
        self.outcome(|| Ok(())).await?;
        replicas.route_to(&[0, 1]);
        paused.signal(Signal::CONT)?;
        let status = paused.until_exit().await?;
        ensure!(
            status.code().is_some_and(|code| code != 0),
            "a leader without its lease ended with {status}"
        );
        Ok(())
    }

    async fn degrade(&self, proxy: &FaultProxy, late: Vec<Value>) -> Result<()> {
        let before = proxy.injected();
        proxy.set(Network::Lossy);
        for batch in late.chunks(late.len().div_ceil(4)) {
            self.sandbox.create_all(batch.to_vec()).await?;
            proxy.cut_watches();
            sleep(Duration::from_secs(1)).await;
        }
        let suffered = async || {
            let now = proxy.injected();
            let writes =
                now.dropped_replies > before.dropped_replies && now.delayed_writes > before.delayed_writes;
            ensure!(writes && now.cut_watches > before.cut_watches, "{now:?}");
            Ok(())
        };
        self.sandbox.until("each kind of fault to have struck", suffered).await?;
        proxy.set(Network::Good);
        Ok(())
    }
}
