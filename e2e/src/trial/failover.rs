//! How long pods go unserved when the leader ends.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::objects::{gpus, pod};
use crate::process::Signal;
use crate::{Replicas, Sandbox, condition};

impl Replicas {
    /// Sends the leader `signal`, and returns the time until its successor has served a new pod.
    pub async fn fail_over(&mut self, sandbox: &Sandbox, signal: Signal) -> Result<Duration> {
        let name = format!("after-{}", fastrand::u32(..));
        let node = sandbox.add_node(&name, gpus(1)).await?;
        let leader = self.leader().await?;
        let (old, new) = (&self.each[leader].process, &self.each[1 - leader].process);
        let start = Instant::now();
        old.signal(signal)?;
        // Created any earlier, the pod could still be served by a leader that is stopping.
        let stepped_down = async || {
            ensure!(old.metric("claimant_leader", &[]).await.unwrap_or_default() == 0.0, "it still leads");
            Ok(())
        };
        sandbox.until("the leader to stop", stepped_down).await?;
        sandbox.create(pod(&name).on(&node).template("gpu")).await?;
        // The usual waiting backs off, which would blur the measurement.
        while condition(&sandbox.pods().get(&name).await?)["status"] != "True"
            && start.elapsed().as_secs() < 30
        {
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
        sandbox.served(&name).await?;
        let outage = start.elapsed();

        ensure!(new.metric("claimant_leader", &[]).await? == 1.0, "the standby has not taken over");
        let status = old.until_exit().await?;
        ensure!(signal == Signal::KILL || status.success(), "the leader ended with {status}");
        self.revive()?;
        self.each[leader].process.until_ready().await?;
        Ok(outage)
    }
}
