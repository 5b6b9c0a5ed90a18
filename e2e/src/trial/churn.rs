//! Pods come and go on full nodes, for a long time.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use tokio::time::{MissedTickBehavior, interval};

use crate::Sandbox;
use crate::objects::{gpus, pod};

const NODES: usize = 10;
const DEVICES: usize = 8;
/// The time between two arrivals on one node.
const PACE: Duration = Duration::from_millis(500);

impl Sandbox {
    /// Keeps each new pod waiting for the device of its node's oldest. Returns how many were served.
    pub async fn churn(&self, duration: Duration) -> Result<usize> {
        let end = Instant::now() + duration;
        let served = try_join_all((0..NODES).map(|node| self.churn_node(node, end))).await?;
        Ok(served.into_iter().sum())
    }

    async fn churn_node(&self, index: usize, end: Instant) -> Result<usize> {
        let node = self.add_node(&index.to_string(), gpus(DEVICES)).await?;
        let name = |serial: usize| format!("{node}-{serial}");
        let mut pace = interval(PACE);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut serial = 0;
        while pace.tick().await.into_std() < end {
            self.create(pod(&name(serial)).on(&node).template("gpu")).await?;
            let oldest = serial.checked_sub(DEVICES).map(name);
            // Every other pod finishes first; the rest are deleted as they run.
            let finishes = serial % 2 == 0;
            match &oldest {
                Some(oldest) if finishes => self.finish(oldest).await?,
                Some(oldest) => self.pods().delete(oldest).await?,
                None => {}
            }
            self.served(&name(serial)).await?;
            if let Some(oldest) = oldest.filter(|_| finishes) {
                self.pods().delete(&oldest).await?;
            }
            serial += 1;
        }
        Ok(serial)
    }
}
