//! `claimant explain`: a pod's devices, or why a pod or workload waits.

mod read;
mod table;
mod target;

use crate::{fragmentation::Tracking, report::queue::Outlook};
use std::{collections::HashSet, process::ExitCode, sync::Arc};

use anyhow::{Result, bail};

use self::{
    read::{Findings, Question, Subject},
    target::TargetName,
};
use super::{
    label_selector::SelectorFlag,
    options::{OutputFormat, Tuning},
    page,
    read::Origin,
    without::Without,
};
use crate::{
    fragmentation::Mix,
    model::Timestamp,
    report::explain::{causes, judge::Judge, summary::Summary},
};

const EXAMPLES: &str = "\
Examples:
  # Why is this pod waiting?
  claimant explain trainer -n ml

  # Why is this job stuck?
  claimant explain job/train -n ml
  claimant explain -l app=train -n ml

  # Would a pod fit another node?
  claimant explain ml/trainer --node gpu-7

  # From a saved dump
  claimant explain trainer -f dump.yaml -o json";

/// The flags of `claimant explain`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A pod as NAME or NAMESPACE/NAME, or KIND/NAME, such as job/train or deploy/web
    #[arg(value_parser = TargetName::parse, required_unless_present = "selector")]
    target: Option<TargetName>,
    /// Explain the pods with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR", conflicts_with = "target")]
    selector: Option<SelectorFlag>,
    /// The namespace [default: that of the context]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Try the pod on this node [default: its own, or else every node]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    #[command(flatten)]
    without: Without,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: OutputFormat,
    #[command(flatten)]
    tuning: Tuning,
    #[command(flatten)]
    origin: Origin,
}

/// Reads what bears on the subject, and prints its explanation.
pub fn run(args: &Args) -> Result<ExitCode> {
    let question = Question {
        target: args.target.as_ref(),
        selector: args.selector.as_ref().map_or(&[], |selector| &selector.0),
        namespace: args.namespace.as_deref(),
        all_namespaces: args.all_namespaces,
    };
    let Findings { mut world, subject, unseen_causes } = question.read(&args.origin, &args.tuning)?;
    if let Subject::Pod(pod) = &subject
        && args.without.contains(&pod.key)
    {
        bail!("--without names pod {}, which is the one to explain", pod.key);
    }
    let workload_causes = match &subject {
        Subject::Workload(id) => causes::of_workload(&world, id),
        _ => Vec::new(),
    };
    args.without.apply(&mut world)?;
    let node = args.node.as_deref().map(|name| world.node(name).map(|node| node.name.clone())).transpose()?;
    let spinner = page::progress("Trying the pods");
    let mix = Mix::learn(Tracking::Chief, world.ledger().pods(), world.ledger(), world.selectors());
    world.snapshot.set_mix(&Arc::new(mix));
    let pods = question.pods_of(&subject, &world.pods, &world.extras.details);
    let now = if args.origin.files().is_empty() { Timestamp::now() } else { Timestamp::MIN };
    let asked: HashSet<_> =
        pods.iter().filter(|pod| !pod.has_started() && node.is_none()).map(|pod| &pod.key).collect();
    let outlooks = Outlook::of_pods(&world, &asked);
    let read_at = world.now();
    let mut judge = Judge { unseen: world.gaps.clone(), world, node, now, outlooks };
    let title = match subject {
        Subject::Pod(pod) => {
            let mut report = judge.report(&pod);
            report.unseen.extend(unseen_causes);
            drop(spinner);
            return args
                .output
                .print(&report, |report| table::page(report, read_at))
                .map(|()| judge.world.exit_code());
        }
        Subject::Workload(id) => id.to_string(),
        Subject::Selected(Some(namespace)) => format!("Selected in namespace {namespace}"),
        Subject::Selected(None) => "Selected in all namespaces".into(),
    };
    let mut summary = Summary::new(title, &mut judge, &pods);
    summary.causes = workload_causes;
    summary.unseen.extend(unseen_causes);
    drop(spinner);
    args.output.print(&summary, |summary| table::summary(summary, read_at))?;
    Ok(judge.world.exit_code())
}
