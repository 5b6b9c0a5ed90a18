//! `claimant replay`: workloads from files, run through time by the real controller.

mod plots;
mod table;

use std::{panic, path::PathBuf, process::ExitCode, thread, time::Duration};

use anyhow::{Result, ensure};

use super::{
    html,
    options::{MakingRoom, PageFormat, Tuning},
    page, read,
};
use crate::{
    model::{Object, Timestamp, WorkloadShape, whole_seconds},
    replay::{Arrival, Mode, PodHistory, Replay, Setup, Usage, Workloads},
    report::{replay::ReplayReport, world::World},
};

const EXAMPLES: &str = "\
A pod comes at its metadata.creationTimestamp, and runs for the time in its annotation claimant/replay-duration. Without
one it runs to its limit, or for ever.

Exit status: 0 if every pod ran, 1 if one did not or a workload is not understood, 2 if the input cannot be read.

Examples:
  # How long did last month's jobs have to wait?
  claimant replay -f cluster.yaml -f jobs.yaml

  # And with saving up and backfill?
  claimant replay -f cluster.yaml -f jobs.yaml --save-up-after 5m -o html > replay.html";

/// The most pods that the Jobs of the input may make, all together.
const MAX_COMPLETIONS: usize = 1_000_000;
/// A replay takes a few turns of the controller for each pod. One that takes this many makes no headway.
const MAX_TURNS_PER_POD: u64 = 10_000;

/// As the main thread has.
const STACK_BYTES: usize = 8 << 20;

/// The flags of `claimant replay`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// YAML or JSON: files, folders, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
    /// The namespace of objects that name none [default: default]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// How much longer than was left the replacement of an evicted pod runs
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = humantime::parse_duration)]
    restart_cost: Duration,
    #[command(flatten)]
    making_room: MakingRoom,
    #[command(flatten)]
    tuning: Tuning,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: PageFormat,
}

/// Replays the files, and prints what became of their pods.
pub fn run(args: &Args) -> Result<ExitCode> {
    let (world, setup) = set_up(args)?;
    let start = setup.start;
    let total = setup.arrivals.len() + world.pods.len();
    if total == 0 {
        page::complain("warning", "the input has no Pod, so there is nothing to replay");
    }
    // A thread has a heap of its own. Reading has left this one's full of holes, which slow every allocation.
    let played = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || play(setup, total))?.join();
    let (pods, usage) = played.unwrap_or_else(|panic| panic::resume_unwind(panic))?;
    let report = ReplayReport::new(pods, usage, start);
    args.output
        .print(&report, table::page, |report| html::print("claimant replay", &plots::body(report), None))?;
    Ok(if report.summary.pods_never_run == 0 { world.exit_code() } else { ExitCode::FAILURE })
}

fn play(setup: Setup, pods: usize) -> Result<(Vec<PodHistory>, Usage)> {
    let bar = page::progress_bar("Replaying", pods);
    let mut replay = Replay::new(setup);
    while replay.step() {
        bar.set_position((replay.pods().len() - replay.waiting()) as u64);
    }
    ensure!(!replay.is_cut_short(), "the replay makes no headway at {}", replay.now());
    Ok(replay.finish())
}

/// Pods that have started, or that claimant has reported on, are there from the start. The others arrive, and so do their workloads.
fn set_up(args: &Args) -> Result<(World, Setup)> {
    let mut arrivals = Vec::new();
    let mut workloads = Workloads::default();
    let mut world =
        read::files_but(&args.files, args.namespace.as_deref(), &args.tuning, |object, is_replaced| {
            match object {
                Object::Pod(pod) if pod.is_done() => {}
                Object::Pod(pod) if !pod.has_started() && pod.condition.is_none() => {
                    arrivals.push(Arrival { pod, is_replaced })
                }
                Object::Workload(workload) => _ = workloads.insert(workload.key.clone(), workload),
                other => return Some(other),
            }
            None
        })?;
    args.making_room.lay_over(&mut world.settings);
    let pods = || arrivals.iter().map(|arrival| &arrival.pod).chain(world.pods.iter().map(AsRef::as_ref));
    pods().try_for_each(|pod| Arrival::duration_of(pod).map(drop))?;
    let completions = workloads.values().filter_map(|workload| match &workload.shape {
        WorkloadShape::Job(job) => job.completions,
        _ => None,
    });
    let completions = completions.fold(0, usize::saturating_add);
    ensure!(
        completions <= MAX_COMPLETIONS,
        "the Jobs have {completions} completions, and the limit is {MAX_COMPLETIONS}"
    );
    let first = pods().map(|pod| pod.created).filter(|created| *created != Timestamp::default()).min();
    let start = first.filter(|_| world.extras.header.is_none()).unwrap_or(whole_seconds(world.now()));
    let max_turns = MAX_TURNS_PER_POD.saturating_mul(1 + pods().count().max(completions) as u64);
    let setup = Setup {
        ledger: world.ledger().clone(),
        arrivals,
        workloads,
        settings: world.settings_for_replay(),
        start,
        mode: Mode::History { restart_cost: args.restart_cost },
        max_turns,
    };
    Ok((world, setup))
}
