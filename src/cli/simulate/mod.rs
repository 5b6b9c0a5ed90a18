//! `claimant simulate`: the controller's decisions, made on files.

mod remainder;
mod table;

use std::{path::PathBuf, process::ExitCode, sync::Arc, time::Instant};

use anyhow::Result;
use serde::Serialize;

use super::{
    answer::{Answer, Decision, Outcome},
    options::{Format, Tuning},
    page,
    world::{World, is_served, turn},
};
use crate::{model::*, scoring::Query};

const EXAMPLES: &str = "\
Exit status: 0 if every pod is allocated, 1 if one is not, 2 if the input cannot be read.

Examples:
  # What fits this cluster, where, and what is left?
  claimant simulate -f cluster.yaml -f pods/

  # What would the stock allocator choose on one node?
  claimant simulate -f manifests/ --node gpu-7 --placement first-fit -o json

  # Would a new pod fit the live cluster?
  kubectl get -A -o yaml nodes,pods,deviceclasses,resourceslices,resourceclaims,resourceclaimtemplates |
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
        .ledger
        .overlaps()
        .for_each(|overlap| page::complain("warning", &format!("in the input, {overlap}")));

    let node = args.node.as_deref().map(NodeName::from);
    let spinner = page::progress("Placing pods");
    let pods: Vec<_> = queue(&world).iter().map(|pod| serve(&mut world, pod, node.as_ref())).collect();
    let report = Report { pods, nodes: node.is_none().then(|| remainder::of(&world)) };
    drop(spinner);

    match args.output {
        Format::Json => page::print_json(&report)?,
        Format::Table => table::page(&report).print()?,
    }
    let all = report.pods.iter().all(|pod| pod.answer.outcome == Outcome::Allocated);
    Ok(if all { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The pods to decide on, in their turn. The others are finished, leaving or only load.
fn queue(world: &World) -> Vec<Arc<Pod>> {
    let has_claims = |pod: &Pod| !pod.entries.is_empty() || pod.extended_claim.is_some();
    // A pod that is being deleted keeps the devices that it has, and gets no others.
    let is_live = |pod: &Arc<Pod>| !pod.is_done() && (!pod.deleting || is_served(&world.subject(pod).needs));
    let is_due = |pod: &&Arc<Pod>| is_live(pod) && (pod.node.is_none() || has_claims(pod));
    let mut pods: Vec<_> = world.pods.iter().filter(is_due).cloned().collect();
    pods.sort_by_key(|pod| turn(pod));
    pods
}

fn serve(world: &mut World, pod: &Arc<Pod>, chosen: Option<&NodeName>) -> Timed {
    let start = Instant::now();
    let subject = world.subject(pod);
    let given = pod.node.as_ref().or(chosen);
    let mut decision = match given {
        Some(node) => Decision::on(world, &subject, node),
        None => {
            let mut ranking = world.fleet.rank(&subject, Query::default());
            Decision::best_of(world, &subject, Query::default(), &mut ranking)
        }
    };
    let decision_micros = u64::try_from(start.elapsed().as_nanos().div_ceil(1000).max(1)).unwrap_or(u64::MAX);

    if let Decision { node: Some(node), zone, result: Ok(grants) } = &mut decision {
        world.commit(&subject, grants);
        world.fleet.assume(&subject.workload, node, *zone);
        world.fleet.sync(&world.ledger);
    }
    let unchecked = if given.is_none() { subject.workload.unchecked.clone() } else { Vec::new() };
    Timed { answer: Answer { unchecked, ..Answer::new(pod, decision) }, decision_micros }
}
