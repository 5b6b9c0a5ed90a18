//! `claimant status`: the cluster's devices, their holders and who waits, on one screen.

mod table;

use std::process::ExitCode;

use anyhow::Result;

use super::{
    options::{Counting, OutputFormat},
    page,
    read::Origin,
};
use crate::{
    model::Kind,
    report::{status::ClusterStatus, waiting, world::needs_volumes},
};

const EXAMPLES: &str = "\
Examples:
  # How are we doing?
  claimant status

  # Every row, with only one team's holdings and pods
  claimant status -o wide -n ml

  # From a saved dump
  claimant status -f dump.json -o yaml";

/// The flags of `claimant status`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Show only this namespace's holdings and waiting pods
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Show those of every namespace, as without --namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[command(flatten)]
    counting: Counting,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: OutputFormat,
    #[command(flatten)]
    origin: Origin,
}

/// Reads the cluster and prints its status.
pub fn run(args: &Args) -> Result<ExitCode> {
    let mut world = args.origin.read(args.namespace.as_deref(), &args.counting.clone().into(), |reader| {
        let is_counted = |kind: &Kind| !kind.is_for_volumes() && *kind != Kind::DisruptionBudget;
        for kind in Kind::FOR_ANSWERING.into_iter().filter(is_counted) {
            reader.add_all(kind)?;
        }
        if reader.objects.ledger.unbound_pods().any(|pod| needs_volumes(pod)) {
            Kind::FOR_VOLUMES.into_iter().try_for_each(|kind| reader.add_all(kind))?;
        }
        reader.add_workloads_of_groups()
    })?;
    let uses_volumes = world.ledger().unbound_pods().any(|pod| needs_volumes(pod));
    world.gaps.retain(|gap| match gap.kind {
        Some(kind) if kind.is_for_volumes() => uses_volumes,
        kind => kind != Some(Kind::DisruptionBudget),
    });
    let spinner = page::progress("Counting");
    let only = args.namespace.as_deref().filter(|_| !args.all_namespaces);
    let status = ClusterStatus::of(&world, only, waiting::pods(&world, only));
    drop(spinner);
    args.output
        .print(&status, |status| table::page(status, world.now(), args.output == OutputFormat::Wide))?;
    Ok(world.exit_code())
}
