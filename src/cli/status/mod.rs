//! `claimant status`: the cluster's devices, their holders and who waits, on one screen.

pub mod installation;
mod table;
mod waiting;

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::Result;
use serde::Serialize;

use self::{
    installation::{GuardState, Leader, own_namespace},
    waiting::WaitingPod,
};
use super::{
    lister::{KINDS, Lister},
    live::Gap,
    options::{Format, Origin, Tuning},
    page,
    world::{Objects, World},
};
use crate::{
    guard::{IgnoredLabel, Registration},
    model::{ClassName, Kind, Name},
    report::census::{ClassCensus, DeviceCount, holdings, largest_pod},
    wire::{self, Detail, Source},
};

const EXAMPLES: &str = "\
Examples:
  # How are we doing?
  claimant status

  # Every row, with only one team's holdings and pods
  claimant status -o wide -n ml

  # From a saved dump
  claimant status -f dump.json -o yaml";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Show only this namespace's holdings and waiting pods
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Show those of every namespace, as without --namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    origin: Origin,
}

/// It has points in time and no durations, so that it is the same for a cluster and its dump.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    leader: Leader,
    guard: GuardState,
    classes: Vec<ClassRow>,
    namespaces: Vec<NamespaceRow>,
    /// The longest wait first.
    waiting: Vec<WaitingPod>,
    overlaps: Vec<String>,
    ignored_labels: Vec<IgnoredLabel>,
    unseen: Vec<Gap>,
}

/// A figure is None where something that could not be read bears on it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ClassRow {
    name: ClassName,
    total: Option<DeviceCount>,
    free: Option<DeviceCount>,
    partly_free: Option<DeviceCount>,
    allocated: Option<DeviceCount>,
    saved: Option<DeviceCount>,
    tainted: Option<DeviceCount>,
    unavailable: Option<DeviceCount>,
    whole_nodes_free: Option<usize>,
    largest_pod: Option<usize>,
}

#[derive(Serialize)]
struct NamespaceRow {
    name: Name,
    classes: BTreeMap<ClassName, DeviceCount>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let (world, mut unseen) = read(args)?;
    unseen.retain(|gap| gap.kind.is_none_or(is_read));
    let spinner = page::progress("Counting");
    let only = args.namespace.as_deref().filter(|_| !args.all_namespaces);
    let registration = Registration::of(&world.extras.guard);
    let leader = Leader::of(&world.extras, &registration);
    let report = Report {
        guard: GuardState::of(&world.extras, &registration, &leader),
        classes: classes(&world, &unseen),
        namespaces: namespaces(&world, only),
        waiting: waiting::pods(&world, only, &unseen),
        overlaps: world.ledger().overlaps().map(ToString::to_string).collect(),
        ignored_labels: own_namespace(&world.extras)
            .iter()
            .flat_map(|own| IgnoredLabel::all_in(world.ledger(), own))
            .collect(),
        leader,
        unseen,
    };
    drop(spinner);
    args.output.print(&report, |report| table::page(report, world.now(), args.output == Format::Wide))?;
    // Freeing a large cluster piece by piece would only delay the exit.
    std::mem::forget(world);
    Ok(ExitCode::SUCCESS)
}

fn is_read(kind: Kind) -> bool {
    !Kind::FOR_PLACING.contains(&kind) && !Kind::FOR_PREEMPTING.contains(&kind)
}

fn read(args: &Args) -> Result<(World, Vec<Gap>)> {
    let files = args.origin.files();
    let namespace = args.namespace.as_deref();
    let tuning = Tuning::default();
    if !files.is_empty() {
        let world = World::from_files(&files, namespace, &tuning)?;
        let unseen = Gap::all_in(&world.extras, &["leases", "validatingwebhookconfigurations"]);
        return Ok((world, unseen));
    }
    let mut objects = Objects::new(&tuning);
    let mut undecoded = Vec::new();
    let mut lister = Lister::connect(&args.origin.connection, namespace)?;
    lister.installation(|resource, json| drop(objects.extras.take(resource.source.kind, json)))?;
    for kind in KINDS.into_iter().filter(|kind| is_read(*kind)) {
        lister.list(Source::of(kind), |_, json| match wire::decode(kind, json, Detail::Scoring) {
            Ok(object) => objects.add(object),
            Err(error) => undecoded.push(Gap::undecoded(&error)),
        })?;
    }
    objects.extras.header = Some(lister.finish());
    objects.follow_header();
    if objects.ledger.nodes().next().is_none() {
        objects.imply_nodes();
    }
    let mut unseen = Gap::all_in(&objects.extras, &["leases", "validatingwebhookconfigurations"]);
    unseen.extend(undecoded);
    Ok((World::new(objects, tuning.scorer()?), unseen))
}

fn classes(world: &World, unseen: &[Gap]) -> Vec<ClassRow> {
    let sees = |kind| unseen.iter().all(|gap| gap.kind != Some(kind));
    let knows_total = sees(Kind::Slice);
    let knows_use = knows_total && sees(Kind::Claim);
    let knows_free = knows_use && sees(Kind::TaintRule);
    let knows_nodes = knows_free && sees(Kind::Node);
    let ledger = world.ledger();
    let row = |(name, census): (ClassName, ClassCensus)| ClassRow {
        total: knows_total.then_some(census.tally.total),
        free: knows_free.then_some(census.tally.free),
        partly_free: knows_free.then_some(census.tally.partly_free),
        allocated: knows_use.then_some(census.tally.allocated),
        saved: knows_use.then_some(census.tally.saved),
        tainted: knows_free.then_some(census.tally.tainted),
        unavailable: knows_free.then_some(census.tally.unavailable),
        whole_nodes_free: knows_nodes.then(|| census.whole_nodes_free(ledger)),
        largest_pod: knows_nodes.then(|| largest_pod(&name, &census, ledger, world.selectors())),
        name,
    };
    ClassCensus::of(ledger, world.selectors()).into_iter().map(row).collect()
}

fn namespaces(world: &World, only: Option<&str>) -> Vec<NamespaceRow> {
    let mut held = BTreeMap::<Name, BTreeMap<ClassName, DeviceCount>>::new();
    for claim in world.ledger().claims() {
        let namespace = &claim.key.namespace;
        if world.ledger().is_saving(claim) || only.is_some_and(|only| namespace != only) {
            continue;
        }
        for (class, holding) in holdings(claim, world.ledger()) {
            *held.entry(namespace.clone()).or_default().entry(class).or_default() += holding.count;
        }
    }
    held.into_iter().map(|(name, classes)| NamespaceRow { name, classes }).collect()
}
