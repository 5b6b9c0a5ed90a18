//! `claimant explain`: a pod's devices, or why it has none.

mod choice;
mod eviction;
mod report;
mod table;

use std::{process::ExitCode, sync::Arc};

use anyhow::{Result, bail};

use super::{
    live::{Gap, Reader},
    options::{Format, Origin, Tuning},
    page,
    what_if::{self, Without},
    world::World,
};
use crate::{
    fragmentation::Mix,
    model::{Kind, NodeName, Pod},
};

const EXAMPLES: &str = "\
Examples:
  # Why is this pod waiting?
  claimant explain trainer -n ml

  # Would it fit another node?
  claimant explain ml/trainer --node gpu-7

  # From a saved dump
  claimant explain trainer -f dump.yaml -o json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// NAME, pod/NAME or NAMESPACE/NAME
    #[arg(value_parser = Target::parse)]
    pod: Target,
    /// The pod's namespace [default: that of the context]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Look for the pod in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Try the pod on this node [default: its own, or else every node]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    #[command(flatten)]
    without: Without,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    tuning: Tuning,
    #[command(flatten)]
    origin: Origin,
}

#[derive(Clone)]
struct Target {
    namespace: Option<String>,
    name: String,
}

impl Target {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let (namespace, name) = match text.split_once('/') {
            Some(("po" | "pod" | "pods", name)) => (None, name),
            Some((namespace, name)) => (Some(namespace), name),
            None => (None, text),
        };
        if matches!(name, "" | "." | "..") || name.contains('/') || namespace == Some("") {
            return Err("expected NAME, pod/NAME or NAMESPACE/NAME");
        }
        Ok(Self { namespace: namespace.map(Into::into), name: name.into() })
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let (mut world, pod, mut unseen) = read(args)?;
    if args.without.contains(&pod.key) {
        bail!("--without names pod {}, which is the one to explain", pod.key);
    }
    args.without.apply(&mut world)?;
    let mix = Mix::learn(world.ledger().pods(), world.ledger(), world.selectors());
    world.snapshot.set_mix(&Arc::new(mix));
    let node = args.node.as_deref().map(NodeName::from);
    node.as_deref().map(|name| world.node(name)).transpose()?;
    // Budgets bear on nothing but the victims.
    let unseen_budgets: Vec<_> =
        unseen.extract_if(.., |gap| gap.kind == Some(Kind::DisruptionBudget)).collect();
    let mut report = report::Report::new(&world, &pod, node.clone(), unseen);
    if report.state == report::State::Waiting && report.unseen.iter().all(|gap| !gap.hides_devices()) {
        let rules = what_if::rules(args.origin.files().is_empty());
        report.eviction = eviction::Eviction::that_helps(&world, &pod, node.as_ref(), &rules);
    }
    if report.eviction.as_ref().is_some_and(|eviction| !eviction.victims.is_empty()) {
        report.unseen.extend(unseen_budgets);
    }
    args.output.print(&report, table::page)?;
    Ok(ExitCode::SUCCESS)
}

fn read(args: &Args) -> Result<(World, Arc<Pod>, Vec<Gap>)> {
    let files = args.origin.files();
    let name = &args.pod.name;
    let namespace =
        args.pod.namespace.as_deref().or(args.namespace.as_deref().filter(|_| !args.all_namespaces));
    if !files.is_empty() {
        let world = World::from_files(&files, args.namespace.as_deref(), &args.tuning)?;
        // Files have no context, so a name alone may be in any namespace.
        let pod = match namespace {
            None if !args.all_namespaces => {
                find(&world.pods, Some("default"), name).or_else(|_| find(&world.pods, None, name))
            }
            _ => find(&world.pods, namespace, name),
        };
        let mut unseen = Gap::all_in(&world.extras, &[]);
        unseen.retain(|gap| gap.kind.is_none_or(|kind| !Kind::FOR_PLACING.contains(&kind)));
        return Ok((world, pod?, unseen));
    }

    let mut reader = Reader::connect(&args.origin.connection, namespace, &args.tuning)?;
    if args.all_namespaces && namespace.is_none() {
        reader.require(Kind::Pod)?;
        reader.namespace = find(&reader.pods(), None, name)?.key.namespace.to_string();
    } else {
        reader.pod(name)?;
        reader.attempt(Kind::Pod)?;
    }
    for kind in [
        Kind::Claim,
        Kind::Template,
        Kind::Context,
        Kind::PodGroup,
        Kind::Class,
        Kind::Slice,
        Kind::TaintRule,
        Kind::Node,
    ] {
        reader.attempt(kind)?;
    }
    Kind::FOR_SCORING.into_iter().try_for_each(|kind| reader.attempt(kind))?;
    let namespace = reader.namespace.clone();
    let pods = reader.pods();
    let priority = find(&pods, Some(&namespace), name)?.priority;
    if pods.iter().any(|pod| pod.priority < priority) {
        reader.attempt(Kind::DisruptionBudget)?;
    }
    let (world, unseen) = reader.finish();
    let pod = find(&world.pods, Some(&namespace), name)?;
    Ok((world, pod, unseen))
}

fn find(pods: &[Arc<Pod>], namespace: Option<&str>, name: &str) -> Result<Arc<Pod>> {
    let is_it = |pod: &&Arc<Pod>| pod.key.name == name && namespace.is_none_or(|n| pod.key.namespace == n);
    match (&Vec::from_iter(pods.iter().filter(is_it))[..], namespace) {
        ([pod], _) => Ok(Arc::clone(pod)),
        ([], Some(namespace)) => bail!("there is no pod {name} in namespace {namespace}"),
        ([], None) => bail!("there is no pod {name} in any namespace"),
        (several, _) => {
            let namespaces = page::some_of(several.iter().map(|pod| &pod.key.namespace), 5);
            bail!("there is a pod {name} in each of the namespaces {namespaces}: choose one with -n")
        }
    }
}
