//! `claimant simulate`: the controller's decisions, made on files or on a copy of a cluster.

mod capacity;
mod live;
mod nodes;
mod remainder;
mod table;

use std::{collections::BTreeMap, path::PathBuf, process::ExitCode, time::Instant};

use anyhow::Result;
use serde::Serialize;

use super::{
    answer::{Answer, Outcome},
    live::Gap,
    options::{Format, Tuning},
    page,
    what_if::{Victim, Without},
    world::World,
};
use crate::{
    claims::Needs,
    cluster::Connection,
    fragmentation::Breakdown,
    model::{Kind, Name, NodeName},
    reconcile::{DryRun, DryTurn},
};

const EXAMPLES: &str = "\
Exit status: 0 if every pod is allocated, 1 if one is not, 2 if the input cannot be read.

Examples:
  # What fits this cluster, where, and what is left?
  claimant simulate -f cluster.yaml -f pods/

  # What would the stock allocator choose on one node?
  claimant simulate -f manifests/ --node gpu-7 --placement first-fit -o json

  # Would this job fit now?
  claimant simulate --live -f job.yaml

  # What if we lose one node, and buy four?
  claimant simulate --live --drain gpu-3 --clone-node gpu-7=4";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// YAML or JSON: files, folders, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", required_unless_present = "live", num_args = 1..)]
    files: Vec<PathBuf>,
    /// Start from the cluster as it is now, and add the files
    #[arg(long)]
    live: bool,
    #[command(flatten)]
    nodes: nodes::NodeChanges,
    /// Try pods that have no node on this one [default: the best node for each]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// The namespace of objects that name none [default: default, or with --live that of the context]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Let a pod that does not fit evict pods of lower priority, which are then gone for later pods
    #[arg(long)]
    preemption: bool,
    #[command(flatten)]
    without: Without,
    #[command(flatten)]
    tuning: Tuning,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Report {
    pods: Vec<Timed>,
    /// What each node has left, unless `--node` chose for the pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    nodes: Option<Vec<remainder::Left>>,
    /// By driver, how much is allocated in the end, and how much of the rest the pods seen could not use.
    capacity: BTreeMap<Name, Breakdown>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unseen: Vec<Gap>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Timed {
    #[serde(flatten)]
    answer: Answer,
    /// With `--preemption`. Those of a group stand with its first pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    victims: Option<Vec<Victim>>,
    decision_micros: u64,
    /// With `--live`.
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<PodSource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    drained_from: Option<NodeName>,
    /// It had its node and devices from the start.
    #[serde(skip)]
    was_served: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum PodSource {
    Files,
    Cluster,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let namespace = args.namespace.as_deref();
    let (mut world, mut unseen, cluster_pods) = if args.live {
        let live = live::read(&args.files, &args.connection, namespace, &args.tuning)?;
        (live.world, live.unseen, Some(live.cluster_pods))
    } else {
        let world = World::from_files(&args.files, namespace, &args.tuning)?;
        let unseen = Gap::all_in(&world.extras, &[]);
        (world, unseen, None)
    };
    unseen.retain(|gap| match gap.kind {
        Some(Kind::DisruptionBudget) => args.preemption,
        kind => kind.is_none_or(|kind| !Kind::FOR_PLACING.contains(&kind)),
    });
    args.without.apply(&mut world)?;
    let mut drained = args.nodes.apply(&mut world)?;
    if world.pods.is_empty() {
        page::complain("warning", "the input has no Pod, so there is nothing to allocate");
    }
    world
        .ledger()
        .overlaps()
        .for_each(|overlap| page::complain("warning", &format!("in the input, {overlap}")));

    let node = args.node.as_deref().map(NodeName::from);
    if let Some(Err(unknown)) = args.node.as_deref().map(|name| world.node(name)) {
        page::complain("warning", &unknown.to_string());
    }
    let spinner = page::progress("Placing pods");
    let mut run = DryRun::new(&world.snapshot, &world.pods);
    run.node = node.clone();
    run.preempts = args.preemption;
    let mut pods = Vec::new();
    while let Some(answers) = serve_next(&mut run) {
        pods.extend(answers);
        if !spinner.is_hidden() {
            spinner.set_message(format!("Placing pods: {}", pods.len()));
        }
    }
    world.snapshot = run.snapshot().clone();
    for timed in &mut pods {
        let key = timed.answer.pod();
        timed.source = cluster_pods
            .as_ref()
            .map(|known| if known.contains(&key) { PodSource::Cluster } else { PodSource::Files });
        timed.drained_from = drained.remove(&key);
        timed.allow_for(&unseen);
    }
    let knows_free = unseen.iter().all(|gap| !gap.hides_devices() && gap.kind != Some(Kind::TaintRule));
    let knows_load = unseen.iter().all(|gap| gap.kind != Some(Kind::Pod));
    let report = Report {
        pods,
        nodes: (node.is_none() && knows_free && knows_load).then(|| remainder::of(&world)),
        capacity: if knows_free { capacity::of(&world, run.seen()) } else { BTreeMap::new() },
        unseen,
    };
    drop(spinner);

    args.output.print(&report, table::page)?;
    let all = report.pods.iter().all(|pod| pod.answer.outcome == Outcome::Allocated);
    Ok(if all { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Timed {
    /// Takes back a verdict that what could not be read may overturn.
    fn allow_for(&mut self, unseen: &[Gap]) {
        let answer = &mut self.answer;
        let is_allocated = answer.outcome == Outcome::Allocated;
        let overturns = |gap: &&Gap| match gap.kind {
            Some(Kind::Claim) if gap.partial => is_allocated && !answer.claims.is_empty(),
            Some(Kind::TaintRule) => is_allocated && !answer.claims.is_empty(),
            _ => gap.hides_devices() && !(is_allocated && answer.claims.is_empty()),
        };
        let Some(gap) = unseen.iter().find(overturns).filter(|_| !self.was_served) else { return };
        answer.outcome = Outcome::Undecided;
        answer.reason = "Unknown";
        answer.message = format!("Whether it fits is not known without {}.", gap.what);
        answer.node = None;
        answer.claims.clear();
        answer.diagnosis = None;
    }
}

/// Decides on one pod, or on members of one group. A group's time is split among its pods.
fn serve_next(run: &mut DryRun) -> Option<Vec<Timed>> {
    let start = Instant::now();
    let DryTurn { pods, seen, result, victims, had_node } = run.take_turn(fastrand::u128(..))?;
    let nanos = start.elapsed().as_nanos() / pods.len() as u128;
    let mut victims = Victim::all(&victims);
    let answer = |(position, needs): (usize, &Needs)| {
        let unchecked = if had_node { Vec::new() } else { needs.pod.scheduling().unchecked.clone() };
        Timed {
            answer: Answer {
                unchecked,
                ..Answer::new(needs, &seen, result.as_ref().map(|all| &all[position]))
            },
            victims: run.preempts.then(|| std::mem::take(&mut victims)),
            decision_micros: u64::try_from(nanos.div_ceil(1000).max(1)).unwrap_or(u64::MAX),
            source: None,
            drained_from: None,
            was_served: needs.is_served(),
        }
    };
    Some(pods.iter().enumerate().map(answer).collect())
}
