//! `claimant simulate`: the controller's decisions, made on files.

mod remainder;
mod table;

use std::{path::PathBuf, process::ExitCode, time::Instant};

use anyhow::Result;
use serde::Serialize;

use super::{
    answer::{Answer, Decision, Outcome},
    options::{Format, Tuning},
    page,
    world::World,
};
use crate::{
    cli::answer::Failure,
    fit::Needs,
    model::{Cause, NodeName, Reason},
    plan::DryRun,
    scoring::{Query, Snapshot},
};

const EXAMPLES: &str = "\
Exit status: 0 if every pod is allocated, 1 if one is not, 2 if the input cannot be read.

Examples:
  # What fits this cluster, where, and what is left?
  claimant simulate -f cluster.yaml -f pods/

  # What would the stock allocator choose on one node?
  claimant simulate -f manifests/ --node gpu-7 --placement first-fit -o json

  # Would a new pod fit the live cluster?
  kubectl get -A -o yaml nodes,pods,deviceclasses,devicetaintrules,resourceslices,resourceclaims,resourceclaimtemplates |
    claimant simulate -f - -f pod.yaml";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// YAML or JSON: files, folders, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
    /// Try pods that have no node on this one [default: the best node for each]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// The namespace of objects that name none [default: default]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    #[command(flatten)]
    tuning: Tuning,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: Format,
}

#[derive(Serialize)]
struct Report {
    pods: Vec<Timed>,
    /// What each node has left, unless `--node` chose for the pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    nodes: Option<Vec<remainder::Left>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Timed {
    #[serde(flatten)]
    answer: Answer,
    decision_micros: u64,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut world = World::from_files(&args.files, args.namespace.as_deref(), &args.tuning)?;
    if world.pods.is_empty() {
        page::complain("warning", "the input has no Pod, so there is nothing to allocate");
    }
    world
        .ledger()
        .overlaps()
        .for_each(|overlap| page::complain("warning", &format!("in the input, {overlap}")));

    let node = args.node.as_deref().map(NodeName::from);
    let spinner = page::progress("Placing pods");
    let mut run = DryRun::new(world.ledger().clone(), &world.pods);
    let mut pods = Vec::new();
    while let Some(needs) = run.next_pod() {
        pods.push(serve(&mut run, &world.snapshot, &needs, node.as_ref()));
        world.snapshot.update(run.ledger().clone());
    }
    let report = Report { pods, nodes: node.is_none().then(|| remainder::of(&world)) };
    drop(spinner);

    match args.output {
        Format::Json => page::print_json(&report)?,
        Format::Table => table::page(&report).print()?,
    }
    let all = report.pods.iter().all(|pod| pod.answer.outcome == Outcome::Allocated);
    Ok(if all { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn serve(run: &mut DryRun, snapshot: &Snapshot, needs: &Needs, chosen: Option<&NodeName>) -> Timed {
    let start = Instant::now();
    let pod = &needs.pod;
    let given = pod.node.as_ref().or(chosen);
    let decision = match given {
        Some(node) => Decision::on(snapshot, needs, node),
        None => Decision::on_best(snapshot, needs, Query::default()),
    };
    let decision_micros = u64::try_from(start.elapsed().as_nanos().div_ceil(1000).max(1)).unwrap_or(u64::MAX);

    let result = decision.result.and_then(|mut assignment| {
        match run.commit(needs, &mut assignment, fastrand::u128(..)) {
            Ok(()) => Ok(assignment),
            Err(refusal) => {
                let message = format!("The devices that were chosen cannot be held: {refusal}.");
                Err(Failure::on(&assignment.node, Cause::new(Reason::InternalError, message).into()))
            }
        }
    });
    let unchecked = if given.is_none() { pod.scheduling().unchecked.clone() } else { Vec::new() };
    Timed { answer: Answer { unchecked, ..Answer::new(needs, snapshot.ledger(), result) }, decision_micros }
}
