//! The long trials.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Result, ensure};
use claimant_e2e::process::{self, Signal};
use claimant_e2e::trial::{Arena, Fault, Race, Tally, build_last_release};
use claimant_e2e::{Claimant, FaultProxy, Sandbox};
use clap::ValueEnum;

const RACE_NODES: usize = 20;
const BENCHMARK_TARGETS: usize = 58;
const MEMORY_SAMPLES: u32 = 40;

#[derive(clap::Args)]
pub struct Options {
    /// The parts to run [default: all]
    parts: Vec<Part>,
    /// The least number of pods in the race
    #[arg(long, default_value_t = 2000)]
    pods: usize,
    /// How often each fault strikes, and how often each failover is timed
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    repeats: u16,
    /// How long the churn lasts
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..))]
    minutes: u16,
    /// A build of the last release [default: build it from git history]
    #[arg(long, value_name = "BINARY")]
    upgrade_from: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// kube-scheduler and claimant race for too few devices
    Race,
    /// The same, while the leader, the API server and the network fail
    Faults,
    /// Time the outage after SIGKILL, SIGTERM, silent connections and a refused fence
    Failover,
    /// The race again, during a rolling update from the last release
    Upgrade,
    /// Replace pods without pause, and watch memory, claims and holds
    Churn,
    /// The short form of the benchmark, so that it keeps working
    Bench,
}

pub async fn run(options: Options) -> Result<()> {
    for part in if options.parts.is_empty() { Part::value_variants() } else { &options.parts } {
        println!("== {part:?}");
        match part {
            Part::Race => race(&Arena::start().await?, options.pods).await?,
            Part::Faults => faults(&Arena::start().await?, options.repeats).await?,
            Part::Failover => failover(&Arena::start().await?, options.repeats).await?,
            Part::Upgrade => upgrade(&Arena::start().await?, options.upgrade_from.clone()).await?,
            Part::Churn => churn(&Arena::start().await?, Duration::from_mins(options.minutes.into())).await?,
            Part::Bench => tokio::task::spawn_blocking(short_benchmark).await??,
        }
    }
    Ok(())
}

fn describe(Tally { pods, by_claimant, by_scheduler }: Tally) -> String {
    format!("{pods} pods, {by_claimant} served by claimant and {by_scheduler} by kube-scheduler")
}

async fn verdict(arena: &Arena) -> Result<()> {
    println!(
        "{} allocations, no overlap, no pod with two claims",
        arena.watcher.ensure_clean().await?.allocations
    );
    Ok(())
}

async fn race(arena: &Arena, pods: usize) -> Result<()> {
    let replicas = arena.install(None).await?;
    let mut race = Race::prepare(&arena.plane.api, RACE_NODES).await?;
    let mut total = Tally::default();
    while total.pods < pods {
        total += race.round().await?;
        race.sandbox.clear().await?;
        println!("{}", describe(total));
    }
    let leader = &replicas.each[replicas.leader().await?].process;
    let labels = [("webhook", "allocation"), ("verdict", "denied")];
    println!(
        "the guard denied {} allocations",
        leader.metric("claimant_guard_reviews_total", &labels).await?
    );
    verdict(arena).await
}

async fn faults(arena: &Arena, repeats: u16) -> Result<()> {
    let proxy = FaultProxy::start(&arena.plane).await?;
    let mut replicas = arena.install(Some(&proxy)).await?;
    let mut race = Race::prepare(&arena.plane.api, RACE_NODES).await?;
    for fault in (0..repeats).flat_map(|_| Fault::ALL) {
        println!("{fault:?}: {}", describe(race.round_with(fault, arena, &mut replicas, &proxy).await?));
        race.sandbox.clear().await?;
    }
    println!("{:?}", proxy.injected());
    verdict_after_faults(arena, repeats.into()).await
}

async fn verdict_after_faults(arena: &Arena, restarts: usize) -> Result<()> {
    let findings = arena.watcher.findings().await?;
    findings.ensure_safe(restarts)?;
    let allocations = findings.allocations;
    let swept = findings.duplicates.len();
    println!("{allocations} allocations, no overlap; {swept} pods had a second claim until it was swept");
    Ok(())
}

async fn failover(arena: &Arena, repeats: u16) -> Result<()> {
    let proxy = FaultProxy::start(&arena.plane).await?;
    let mut replicas = arena.install(Some(&proxy)).await?;
    let sandbox = Sandbox::new(&arena.plane.api, "failover").await?;
    for (name, signal, limit) in [("SIGKILL", Signal::KILL, 20), ("SIGTERM", Signal::TERM, 3)] {
        for _ in 0..repeats {
            let outage = replicas.fail_over(&sandbox, signal).await?;
            println!("{name}: served again after {outage:.2?}");
            ensure!(outage <= Duration::from_secs(limit), "that is more than {limit} s");
        }
    }
    for _ in 0..repeats {
        let outage = replicas.silence(&sandbox, &proxy).await?;
        println!("silent connections: served again after {outage:.2?}");
        ensure!(outage <= Duration::from_secs(45), "that is more than 45 s");
    }
    let kept = replicas.refuse_a_fence(&sandbox).await?;
    println!("a refused fence: its device was kept back for {kept:.2?}");
    ensure!(kept >= Duration::from_secs(120), "a write could still have landed");
    verdict(arena).await
}

async fn upgrade(arena: &Arena, old_binary: Option<PathBuf>) -> Result<()> {
    let old_binary = tokio::task::spawn_blocking(|| build_last_release(old_binary)).await??;
    println!("{}", describe(arena.upgrade(&old_binary, RACE_NODES).await?));
    verdict_after_faults(arena, 0).await
}

async fn churn(arena: &Arena, duration: Duration) -> Result<()> {
    let replicas = arena.install(None).await?;
    let leader = &replicas.each[replicas.leader().await?].process;
    let sandbox = Sandbox::new(&arena.plane.api, "churn").await?;
    let (served, memory) = tokio::try_join!(sandbox.churn(duration), memory_by_quarter(leader, duration))?;
    println!("{served} pods served");
    // The first quarter fills the caches.
    let [_, settled, _, last] = memory;
    ensure!(last <= settled + settled / 10, "the leader's memory grew from {settled} to {last} KiB");

    sandbox.clear().await?;
    for gauge in ["claimant_holds", "claimant_waiting_pods"] {
        leader.until_metric(gauge, &[], |value| value == 0.0).await?;
    }
    leader.until_metric("claimant_devices", &[("state", "allocated")], |value| value == 0.0).await?;
    println!("no claim, hold or device is left over");
    verdict(arena).await
}

/// Requires a figure for every target that needs no kubelet, whether or not it is met.
fn short_benchmark() -> Result<()> {
    let out = tempfile::tempdir()?;
    let mut bench = Command::new(env::current_exe()?);
    bench.args(["bench", "--short", "--out"]).arg(out.path());
    let table = process::run(bench)?;

    let judged =
        table.lines().filter(|row| row.ends_with("| met |") || row.ends_with("| **missed** |")).count();
    ensure!(judged == BENCHMARK_TARGETS, "{judged} targets were judged, not {BENCHMARK_TARGETS}:\n{table}");
    ensure!(!table.contains("NaN") && !table.contains("inf"), "a figure is not a number:\n{table}");
    let plot = fs::read_to_string(out.path().join("results.svg"))?;
    for side in
        ["three-write floor", "claimant as installed", "claimant as extender", "stock at its defaults"]
    {
        ensure!(table.contains(side) && plot.contains(side), "{side} is missing");
    }
    println!("{judged} targets were measured");
    Ok(())
}

/// The median resident size in each quarter of `duration`, in KiB.
async fn memory_by_quarter(claimant: &Claimant, duration: Duration) -> Result<[u64; 4]> {
    let mut medians = [0; 4];
    for (quarter, median) in (1..).zip(&mut medians) {
        let mut samples = Vec::new();
        for _ in 0..MEMORY_SAMPLES / 4 {
            tokio::time::sleep(duration / MEMORY_SAMPLES).await;
            samples.push(claimant.memory_kib("VmRSS")?);
        }
        samples.sort_unstable();
        *median = samples[samples.len() / 2];
        println!("quarter {quarter}: the leader holds {median} KiB");
    }
    Ok(medians)
}
