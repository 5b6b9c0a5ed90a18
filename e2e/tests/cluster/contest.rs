//! kube-scheduler, the stock claim controller and claimant, all at once.

use anyhow::{Result, bail};
use claimant_e2e::trial::{Arena, Fault, Race};
use claimant_e2e::{FaultProxy, Launch};

const NODES: usize = 6;

#[tokio::test]
async fn the_guard_holds_when_the_leader_fails() -> Result<()> {
    guarded(&[Fault::LeaderKilled, Fault::LeaderPaused]).await
}

#[tokio::test]
async fn the_guard_holds_when_the_network_or_the_server_fails() -> Result<()> {
    guarded(&[Fault::LossyNetwork, Fault::ApiServerRestarted]).await
}

async fn guarded(faults: &[Fault]) -> Result<()> {
    let arena = Arena::start().await?;
    let proxy = FaultProxy::start(&arena.plane).await?;
    let mut replicas = arena.install(Some(&proxy)).await?;
    let mut race = Race::prepare(&arena.plane.api, NODES).await?;
    let mut total = race.round().await?;
    arena.watcher.ensure_clean().await?;
    for fault in faults {
        race.sandbox.clear().await?;
        total += race.round_with(*fault, &arena, &mut replicas, &proxy).await?;
    }
    assert!(total.by_claimant > 0 && total.by_scheduler > 0, "it was no race: {total:?}");
    arena.watcher.findings().await?.ensure_safe(usize::from(faults.contains(&Fault::ApiServerRestarted)))
}

#[tokio::test]
async fn without_the_guard_devices_overlap_and_are_reported() -> Result<()> {
    let arena = Arena::start().await?;
    let claimant = Launch::new(&arena.plane).await?.start().await?;
    let mut race = Race::prepare(&arena.plane.api, NODES).await?;
    // Nearly every round has overlaps, but a race promises none.
    for _ in 0..20 {
        race.round().await?;
        if !arena.watcher.findings().await?.overlaps.is_empty() {
            claimant.until_metric("claimant_overlaps", &[], |overlaps| overlaps > 0.0).await?;
            let is_warning =
                |event: &serde_json::Value| event["reason"] == "DeviceOverlap" && event["type"] == "Warning";
            race.sandbox.events().until_all("a warning", |events| events.iter().any(is_warning)).await?;
            race.sandbox.clear().await?;
            return claimant.until_metric("claimant_overlaps", &[], |overlaps| overlaps == 0.0).await;
        }
        race.sandbox.clear().await?;
    }
    bail!("the race found no overlap, so it says nothing about the guard")
}
