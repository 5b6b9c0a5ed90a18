//! How long pods go unserved when the leader ends, its connections die, or a fence is refused.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use serde_json::json;

use crate::objects::{FINALIZER, With, claim, gpus, pod};
use crate::process::Signal;
use crate::{FaultProxy, Replicas, Sandbox, condition};

impl Replicas {
    /// Sends the leader `signal`, and returns the time until its successor has served a new pod.
    pub async fn fail_over(&mut self, sandbox: &Sandbox, signal: Signal) -> Result<Duration> {
        let name = format!("after-{}", fastrand::u32(..));
        let node = sandbox.add_node(&name, gpus(1)).await?;
        let leader = self.leader().await?;
        let old = &self.each[leader].process;
        let new = &self.each[1 - leader].process;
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

    /// Silences every connection to the API server, and returns the time until a new pod is served.
    pub async fn silence(&self, sandbox: &Sandbox, proxy: &FaultProxy) -> Result<Duration> {
        let name = format!("silent-{}", fastrand::u32(..));
        let node = sandbox.add_node(&name, gpus(1)).await?;
        let start = Instant::now();
        proxy.silence_connections();
        sandbox.serve(pod(&name).on(&node).template("gpu")).await?;
        self.each.iter().try_for_each(|replica| replica.process.ensure_running())?;
        Ok(start.elapsed())
    }

    /// Changes the leader while a claim cannot be fenced, and returns how long its device is kept back.
    pub async fn refuse_a_fence(&mut self, sandbox: &Sandbox) -> Result<Duration> {
        let node = sandbox.add_node("kept", gpus(2).split_off(1)).await?;
        let full = json!({"metadata": {"finalizers": [FINALIZER], "annotations": {"a": "x".repeat((256 << 10) - 1)}}});
        sandbox.create(claim("full", [sandbox.request_where("index == 1")]).with(full)).await?;
        sandbox.create(pod("owner").claim("full").with(json!({"spec": {"schedulerName": "absent"}}))).await?;
        let start = Instant::now();
        self.fail_over(sandbox, Signal::TERM).await?;
        sandbox.create(pod("patient").on(&node).template("gpu")).await?;
        sandbox.waiting("patient", "DevicesInUse", &["full"]).await?;
        let served = async || {
            ensure!(condition(&sandbox.pods().get("patient").await?)["status"] == "True", "it still waits");
            Ok(())
        };
        sandbox.until_within(Duration::from_secs(180), "the hold to end", served).await?;
        Ok(start.elapsed())
    }
}
