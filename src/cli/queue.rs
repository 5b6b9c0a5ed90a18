//! `claimant queue`: what waits, in order, with the reason and the expected start.

use std::process::ExitCode;

use anyhow::Result;

use super::{
    options::{MakingRoom, OutputFormat, Tuning},
    page::{self, FAINT, Page, WARY, plain, styled},
    read::Origin,
    render,
};
use crate::{
    model::{Kind, Timestamp, counted},
    report::queue::{Queue, QueueEntry},
};

const EXAMPLES: &str = "\
Examples:
  # When does my job start?
  claimant queue -n ml

  # The whole line
  claimant queue -A

  # What would saving up change?
  claimant queue -A --save-up-after 5m";

/// Beyond these, `-o wide` has the rest.
const LISTED_ENTRIES: usize = 50;

/// The flags of `claimant queue`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// List only this namespace's entries [default: that of the context, or with files every namespace]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// List those of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: OutputFormat,
    #[command(flatten)]
    making_room: MakingRoom,
    #[command(flatten)]
    tuning: Tuning,
    #[command(flatten)]
    origin: Origin,
}

/// Reads the cluster, replays it, and prints the line.
pub fn run(args: &Args) -> Result<ExitCode> {
    let mut only = args.namespace.clone();
    let mut world = args.origin.read(args.namespace.as_deref(), &args.tuning, |reader| {
        only = Some(reader.namespace.clone());
        reader.add_for_forecast()
    })?;
    args.making_room.lay_over(&mut world.settings);
    let evicts = world.settings.preemption || world.settings.moves;
    world.gaps.retain(|gap| evicts || gap.kind != Some(Kind::DisruptionBudget));
    let spinner = page::progress("Looking ahead");
    let queue = Queue::of(&world, only.as_deref().filter(|_| !args.all_namespaces));
    drop(spinner);
    let most = if args.output == OutputFormat::Wide { usize::MAX } else { LISTED_ENTRIES };
    args.output.print(&queue, |queue| table(queue, most, world.now()))?;
    Ok(world.exit_code())
}

fn table(queue: &Queue, most: usize, now: Timestamp) -> Page {
    let mut page = Page::new();
    let row = |entry: &QueueEntry| {
        let style = if entry.outlook.expected_start.is_some() { page::PLAIN } else { WARY };
        vec![
            plain(entry.outlook.position),
            plain(&entry.namespace),
            plain(&entry.name),
            plain(entry.pods),
            plain(entry.priority),
            plain(entry.since.map(|since| page::age(since, now)).unwrap_or_default()),
            plain(&entry.reason),
            styled(style, render::start(&entry.outlook, now)),
        ]
    };
    let titles = ["POSITION", "NAMESPACE", "NAME", "PODS", "PRIORITY", "WAITED", "REASON", "STARTS"];
    page.table(0, &titles, queue.waiting.iter().take(most).map(row).collect());
    match queue.waiting.len().saturating_sub(most) {
        _ if queue.waiting.is_empty() => page.say(0, "Nothing waits."),
        0 => {}
        more => page.line(0, [styled(FAINT, format!("-o wide lists {}.", counted(more, "more row")))]),
    }
    page.gaps(&queue.unseen);
    page
}
