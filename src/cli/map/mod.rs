//! `claimant map`: the cluster at a glance, in a terminal or a browser.

mod cells;
mod web;

use std::{collections::BTreeSet, process::ExitCode};

use anyhow::{Result, ensure};

use super::{
    html,
    options::{Counting, PageFormat},
    page,
    read::{Origin, Reader},
};
use crate::{
    model::{Kind, Name, counted, some_of},
    report::{
        map::{self, ClusterMap},
        queue::Queue,
        world::World,
    },
};

const EXAMPLES: &str = "\
Examples:
  # Where is there room?
  claimant map

  # By block and rack
  claimant map --by topology.example.com/block,topology.example.com/rack

  # Each GPU with its job, and the queue
  claimant map -o html > map.html";

const MAX_LABELS: usize = 8;

/// The flags of `claimant map`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Arrange the nodes by these labels, the widest first [default: those that the cluster's groups use]
    #[arg(long, value_name = "LABELS", value_delimiter = ',')]
    by: Option<Vec<String>>,
    /// Show the devices of these drivers or device plugins' resources [default: GPUs, or all if no name says gpu]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    driver: Option<Vec<String>>,
    /// The namespace of objects in files that name none, and the one to read if you may not read all
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    #[command(flatten)]
    counting: Counting,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: PageFormat,
    #[command(flatten)]
    origin: Origin,
}

/// Reads the cluster and draws it.
pub fn run(args: &Args) -> Result<ExitCode> {
    let mut world = args.origin.read(
        args.namespace.as_deref(),
        &args.counting.clone().into(),
        Reader::add_for_forecast,
    )?;
    world.gaps.retain(|gap| gap.kind != Some(Kind::DisruptionBudget));
    let spinner = page::progress("Drawing");
    let mut map = ClusterMap::of(&world, args.labels(&world)?, args.drivers(&world)?);
    if args.output != PageFormat::Table {
        map.queue = Queue::of(&world, None).waiting;
    }
    drop(spinner);
    args.output.print(&map, cells::page, |map| {
        html::print("claimant map", &web::body(map, world.now()), Some(include_str!("map.js")))
    })?;
    Ok(world.exit_code())
}

impl Args {
    fn labels(&self, world: &World) -> Result<Vec<Name>> {
        let Some(given) = &self.by else { return Ok(map::labels_of_groups(world.ledger())) };
        ensure!(given.len() <= MAX_LABELS, "--by takes at most {MAX_LABELS} labels");
        let known = world.ledger().nodes().flat_map(|node| node.labels.iter().map(|(key, _)| key.clone()));
        among("node label", given, &known.collect())
    }

    fn drivers(&self, world: &World) -> Result<BTreeSet<Name>> {
        let (all, usual) = map::drivers(world.ledger());
        self.driver
            .as_ref()
            .map_or(Ok(usual), |given| Ok(among("driver", given, &all)?.into_iter().collect()))
    }
}

/// The names that the user has given. A failure suggests the nearest that is known.
fn among(noun: &str, given: &[String], known: &BTreeSet<Name>) -> Result<Vec<Name>> {
    let find = |name: &str| {
        known.get(name).cloned().ok_or_else(|| page::no_such(noun, name, known.iter().map(Name::as_str)))
    };
    given.iter().map(|name| name.trim()).filter(|name| !name.is_empty()).map(find).collect()
}

/// "16 nodes have 128 devices of gpu.example.com: 96 in use and 8 saved."
fn summary(map: &ClusterMap) -> String {
    let (total, allocated, saved) = map.totals();
    let others = match map.other_nodes {
        0 => String::new(),
        1 => " One more node has none.".into(),
        more => format!(" {more} more nodes have none."),
    };
    match map.nodes.len() {
        0 => "No node has devices of its own.".into(),
        nodes => format!(
            "{} of {} on {}: {allocated} in use, {saved} saved.{others}",
            counted(total, "device"),
            some_of(&map.drivers, 3),
            counted(nodes, "node")
        ),
    }
}

/// "rack r1" for the label `topology.example.com/rack`, or "no rack".
fn domain_title(label: &str, value: Option<&Name>) -> String {
    let label = short(label);
    value.map_or_else(|| format!("no {label}"), |value| format!("{label} {value}"))
}

fn short(label: &str) -> &str {
    label.rsplit('/').next().unwrap_or(label)
}
