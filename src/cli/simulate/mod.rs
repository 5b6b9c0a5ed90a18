//! `claimant simulate`: the controller's decisions, made on files or on a copy of a cluster.

mod live;
mod nodes;
mod table;

use std::{collections::BTreeMap, path::PathBuf, process::ExitCode, time::Instant};

use anyhow::Result;
use serde::Serialize;

use super::{
    options::{OutputFormat, Tuning},
    page, read,
    without::Without,
};
use crate::{
    claims::Needs,
    cluster::Connection,
    fragmentation::Breakdown,
    model::{Kind, Name, NodeName, PodKey},
    reconcile::{DryRun, DryTurn},
    report::{
        answer::{MovedPod, PodAnswer, PodOutcome},
        gap::Gap,
        queue::Outlook,
        remainder,
        waiting::NODE_NOT_SELECTED,
        world::World,
    },
    scheduler::unchecked_fields,
    wire::{LEASES, PRIORITY_CLASSES, RUNTIME_CLASSES, TRAINING_RUNTIMES},
};

const EXAMPLES: &str = "\
Exit status: 0 if every pod is allocated, 1 if one is not or a workload is not understood, 2 if the input cannot be read.

Examples:
  # What fits this cluster, where, and what is left?
  claimant simulate -f cluster.yaml -f pods/

  # What would the stock allocator choose on one node?
  claimant simulate -f manifests/ --node gpu-7 --placement first-fit -o json

  # Would this job fit now?
  claimant simulate --live -f job.yaml

  # What if we lose one node, and buy four?
  claimant simulate --live --drain gpu-3 --clone-node gpu-7=4";

/// The flags of `claimant simulate`.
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
    /// Let a pod that does not fit evict pods of lower priority, which are then gone for later pods [default: as the leader]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    preemption: Option<bool>,
    /// Let a pod that does not fit move pods that allow it, which are then on their new nodes for later pods [default: as the leader]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    moves: Option<bool>,
    #[command(flatten)]
    without: Without,
    #[command(flatten)]
    tuning: Tuning,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: OutputFormat,
    #[command(flatten)]
    connection: Connection,
}

/// What became of each pod, and what is left.
#[derive(Serialize)]
struct Simulation {
    pods: Vec<Timed>,
    /// What each node has left, unless `--node` chose for the pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    nodes: Option<Vec<remainder::NodeRemainder>>,
    /// By driver, how much is allocated in the end, and how much of the rest the pods seen could not use.
    capacity: BTreeMap<Name, Breakdown>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unseen: Vec<Gap>,
    /// A sentence for each workload whose pods are left out.
    #[serde(rename = "notUnderstood", skip_serializing_if = "Vec::is_empty")]
    not_understood: Vec<String>,
}

/// What became of one pod, and how long that took to decide.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Timed {
    #[serde(flatten)]
    answer: PodAnswer,
    /// With `--preemption`. Those of a group stand with its first pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    victims: Option<Vec<PodKey>>,
    /// The same, with `--moves`.
    #[serde(skip_serializing_if = "Option::is_none")]
    moves: Option<Vec<MovedPod>>,
    decision_micros: u64,
    /// With `--live`.
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<PodSource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    drained_from: Option<NodeName>,
    /// With `--live`, for a pod of the files that has to wait: its place in line and its start.
    #[serde(skip_serializing_if = "Option::is_none")]
    queue: Option<Outlook>,
    /// It had its node and devices from the start.
    #[serde(skip)]
    was_served: bool,
    /// What its node's device plugins give it, of `--extended-resources`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    extended_resources: BTreeMap<Name, u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum PodSource {
    Files,
    Cluster,
}

/// Serves the waiting pods in the controller's order, and prints what each gets.
pub fn run(args: &Args) -> Result<ExitCode> {
    let namespace = args.namespace.as_deref();
    let (mut world, cluster_pods) = match args.live {
        true => live::read(&args.files, &args.connection, namespace, &args.tuning)
            .map(|(world, pods)| (world, Some(pods)))?,
        false => (read::files(&args.files, namespace, &args.tuning)?, None),
    };
    let preempts = args.preemption.unwrap_or(world.settings.preemption);
    let moves = args.moves.unwrap_or(world.settings.moves);
    let further = if args.live {
        [&[LEASES, PRIORITY_CLASSES, RUNTIME_CLASSES][..], &TRAINING_RUNTIMES].concat()
    } else {
        vec![LEASES]
    };
    let mut unseen = world.gaps_with(&further);
    unseen.retain(|gap| preempts || moves || gap.kind != Some(Kind::DisruptionBudget));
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
    run.preempts = preempts;
    run.moves = moves.then(|| world.move_rules());
    let mut pods = Vec::new();
    while let Some(answers) = serve_next(&mut run) {
        pods.extend(answers);
        if !spinner.is_hidden() {
            spinner.set_message(format!("Placing pods: {}", pods.len()));
        }
    }
    let is_new =
        |key: &PodKey| node.is_none() && cluster_pods.as_ref().is_some_and(|known| !known.contains(key));
    let unallocatable =
        pods.iter().map(|timed| &timed.answer).filter(|it| it.outcome == PodOutcome::Unallocatable);
    let to_wait: Vec<_> = unallocatable.map(|answer| answer.pod.clone()).filter(is_new).collect();
    world.settings.preemption = preempts;
    world.settings.moves = moves;
    let mut outlooks = Outlook::of_pods(&world, &to_wait.iter().collect());
    world.snapshot = run.snapshot().clone();
    for timed in &mut pods {
        let key = timed.answer.pod.clone();
        timed.source = cluster_pods
            .as_ref()
            .map(|known| if known.contains(&key) { PodSource::Cluster } else { PodSource::Files });
        timed.queue = outlooks.remove(&key);
        timed.drained_from = drained.remove(&key);
        timed.allow_for(&world, &unseen);
    }
    let knows_free = !unseen.iter().any(Gap::hides_devices) && world.sees(Kind::TaintRule);
    let report = Simulation {
        pods,
        nodes: (node.is_none() && knows_free && world.sees(Kind::Pod)).then(|| remainder::by_node(&world)),
        capacity: if knows_free { remainder::by_driver(&world, run.seen()) } else { BTreeMap::new() },
        unseen,
        not_understood: world.not_understood.clone(),
    };
    drop(spinner);

    args.output.print(&report, |report| table::page(report, world.now()))?;
    let all = report.pods.iter().all(|pod| pod.answer.outcome == PodOutcome::Allocated);
    Ok(if all { world.exit_code() } else { ExitCode::FAILURE })
}

impl Timed {
    /// Takes back a verdict that what could not be read may overturn, or that is not the leader's to give.
    fn allow_for(&mut self, world: &World, unseen: &[Gap]) {
        let answer = &mut self.answer;
        let is_allocated = answer.outcome == PodOutcome::Allocated;
        let overturns = |gap: &&Gap| match gap.kind {
            Some(Kind::Claim) if gap.partial => is_allocated && !answer.claims.is_empty(),
            Some(Kind::TaintRule) => is_allocated && !answer.claims.is_empty(),
            _ => gap.hides_devices() && !(is_allocated && answer.claims.is_empty()),
        };
        let unserved =
            answer.node.as_ref().filter(|node| !answer.claims.is_empty() && world.leaves_out(node));
        (answer.reason, answer.message) = match (unserved, unseen.iter().find(overturns)) {
            _ if self.was_served => return,
            (Some(node), _) => (NODE_NOT_SELECTED, format!("claimant's --node-selector leaves out {node}.")),
            (None, Some(gap)) => ("Unknown", format!("Whether it fits is not known without {}.", gap.what)),
            (None, None) => return,
        };
        answer.outcome = PodOutcome::Undecided;
        answer.node = None;
        answer.claims.clear();
        self.extended_resources.clear();
        answer.diagnosis = None;
    }
}

/// Decides on one pod, or on members of one group. A group's time is split among its pods.
fn serve_next(run: &mut DryRun) -> Option<Vec<Timed>> {
    let start = Instant::now();
    let DryTurn { pods, seen, result, victims, moves, had_node } = run.take_turn(fastrand::u128(..))?;
    let nanos = start.elapsed().as_nanos() / pods.len() as u128;
    let mut victims = Vec::from_iter(victims.iter().map(|pod| pod.key.clone()));
    let mut moves: Vec<_> = moves.iter().map(MovedPod::of).collect();
    let answer = |(position, needs): (usize, &Needs)| {
        let unchecked = if had_node { Vec::new() } else { unchecked_fields(&needs.pod, seen.ledger()) };
        let ledger = seen.ledger();
        let node = result.as_ref().ok().and_then(|all| ledger.node(&all[position].node));
        let from_plugins =
            node.into_iter().flat_map(|node| ledger.extended_resources.requests_on(&needs.pod, node));
        Timed {
            extended_resources: from_plugins.map(|(resource, count)| (resource.clone(), count)).collect(),
            answer: PodAnswer {
                unchecked,
                ..PodAnswer::new(needs, &seen, result.as_ref().map(|all| &all[position]))
            },
            victims: run.preempts.then(|| std::mem::take(&mut victims)),
            moves: run.moves.map(|_| std::mem::take(&mut moves)),
            decision_micros: u64::try_from(nanos.div_ceil(1000).max(1)).unwrap_or(u64::MAX),
            source: None,
            drained_from: None,
            queue: None,
            was_served: needs.is_served(),
        }
    };
    Some(pods.iter().enumerate().map(answer).collect())
}
