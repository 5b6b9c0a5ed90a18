//! `claimant devices`: each node's devices, and who holds them.

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::{Context, Result};
use serde::Serialize;

use super::{
    inventory::{self, DeviceEntry, Gauge, Holder, Place, PoolEntry},
    live::{Gap, Reader, show_gaps},
    options::{Format, Origin, Tuning},
    page::{BAD, BUSY, Cell, FAINT, GOOD, Page, STRONG, WARY, counted, plain, some_of, styled},
    world::World,
};
use crate::{
    ledger::DeviceState,
    model::{Kind, NodeName, Quantity},
};

const NAMED_HOLDERS: usize = 3;

const EXAMPLES: &str = "\
Examples:
  # Every device in the cluster
  claimant devices

  # What one node can reach, naming only one team's claims
  claimant devices --node gpu-7 -n ml

  # From a saved dump
  claimant devices -f dump.yaml -o json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Show only the devices that this node can reach
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Name only the holders in this namespace. Devices belong to none, so all are listed
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Name the holders in every namespace, as without --namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    origin: Origin,
}

#[derive(Serialize)]
struct Report {
    nodes: Vec<Section>,
    overlaps: Vec<String>,
    unseen: Vec<Gap>,
}

/// The devices of one node, or those that have the same wider reach.
#[derive(Serialize)]
struct Section {
    node: Option<NodeName>,
    reach: String,
    pools: Vec<PoolEntry>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let (world, unseen) = read(args)?;
    let find = |name| world.ledger().node(name).with_context(|| format!("there is no node {name}"));
    let node = args.node.as_deref().map(find).transpose()?;
    let mut places = inventory::of(world.ledger(), world.selectors(), node.map(AsRef::as_ref));

    let misses = |kind| unseen.iter().any(|gap| gap.kind == Some(kind));
    let misses_claims = misses(Kind::Claim);
    let may_seem_free = misses_claims || misses(Kind::TaintRule);
    let only = args.namespace.as_ref().filter(|_| !args.all_namespaces);
    for device in places.values_mut().flatten().flat_map(|pool| &mut pool.devices) {
        if misses_claims && device.state != DeviceState::Allocated {
            device.note.get_or_insert("claims that cannot be read may hold it".into());
        }
        if may_seem_free && device.state == DeviceState::Free {
            device.state = DeviceState::Unknown;
        }
        let all = device.holders.len();
        device.holders.retain(|holder| {
            let whose = holder.saved_for.as_ref().map_or(&holder.namespace, |pod| &pod.namespace);
            only.is_none_or(|namespace| whose == namespace)
        });
        if device.holders.len() < all {
            let elsewhere = counted(all - device.holders.len(), "claim");
            device.note.get_or_insert(format!("held by {elsewhere} of another namespace"));
        }
    }
    let section = |(place, pools)| match place {
        Place::Node(name) => Section { reach: name.to_string(), node: Some(name), pools },
        Place::Beyond(reach) => Section { node: None, reach, pools },
    };
    let overlaps = world.ledger().overlaps().map(ToString::to_string).collect();
    let report = Report { nodes: places.into_iter().map(section).collect(), overlaps, unseen };
    args.output.print(&report, show)?;
    Ok(ExitCode::SUCCESS)
}

fn read(args: &Args) -> Result<(World, Vec<Gap>)> {
    let files = args.origin.files();
    let namespace = args.namespace.as_deref();
    if !files.is_empty() {
        return Ok((World::from_files(&files, namespace, &Tuning::default())?, Vec::new()));
    }
    let mut reader = Reader::connect(&args.origin.connection, namespace, &Tuning::default())?;
    reader.require(Kind::Slice)?;
    reader.attempt(Kind::Claim)?;
    reader.attempt(Kind::TaintRule)?;
    if reader.has_taint_rules() {
        reader.attempt(Kind::Class)?;
    }
    if args.node.is_some() {
        reader.attempt(Kind::Node)?;
    }
    Ok(reader.finish())
}

fn show(report: &Report) -> Page {
    let mut page = Page::new();
    for section in &report.nodes {
        page.gap();
        page.line(0, [styled(STRONG, &section.reach), plain(format!(": {}", census(&section.pools)))]);
        section.pools.iter().for_each(|pool| show_pool(&mut page, pool));
    }
    page.gap();
    match report.nodes.len() {
        0 => page.say(0, "No ResourceSlice offers a device."),
        1 => {}
        _ => {
            page.say(0, format!("In all: {}", census(report.nodes.iter().flat_map(|section| &section.pools))))
        }
    }
    for overlap in &report.overlaps {
        page.line(0, [styled(BAD, format!("Overlap: {overlap}."))]);
    }
    show_gaps(&mut page, &report.unseen);
    page
}

/// "8 devices, 5 free, 3 allocated"
fn census<'a>(pools: impl IntoIterator<Item = &'a PoolEntry>) -> String {
    let mut counts = BTreeMap::<DeviceState, usize>::new();
    for device in pools.into_iter().flat_map(|pool| &pool.devices) {
        *counts.entry(device.state).or_default() += 1;
    }
    let states = counts.iter().map(|(state, count)| format!(", {count} {}", state.as_str()));
    counted(counts.values().sum(), "device") + &states.collect::<String>()
}

fn style(state: DeviceState) -> clap::builder::styling::Style {
    match state {
        DeviceState::Free => GOOD,
        DeviceState::Shared | DeviceState::Allocated | DeviceState::Saved => BUSY,
        DeviceState::Tainted | DeviceState::Unknown => WARY,
        DeviceState::Unavailable => FAINT,
    }
}

fn show_pool(page: &mut Page, pool: &PoolEntry) {
    page.gap();
    let defect = pool.defect.as_ref().map(|defect| styled(BAD, format!(" {defect}")));
    page.line(1, [plain(format!("{}/{}", pool.driver, pool.pool))].into_iter().chain(defect));
    let header = ["DEVICE", "STATE", "SHARES", "HOLDERS", "TAINTS", "NOTE"];
    page.table(2, &header, pool.devices.iter().flat_map(rows).collect());
    if !pool.counters.is_empty() {
        page.gap();
    }
    let counter = |counter: &Gauge| vec![plain(&counter.name), plain(gauge(counter))];
    page.table(2, &["COUNTER", "DRAWN"], pool.counters.iter().map(counter).collect());
}

/// A device has as many rows as its longest list.
fn rows(device: &DeviceEntry) -> Vec<Vec<Cell>> {
    let mut holders: Vec<_> = device.holders.iter().map(holder).collect();
    if holders.len() > NAMED_HOLDERS + 1 {
        let more = holders.split_off(NAMED_HOLDERS).len();
        holders.push(format!("and {more} more"));
    }
    let state = device.state.as_str();
    let style = style(device.state);
    let columns: [Vec<_>; 6] = [
        vec![plain(&device.name)],
        vec![styled(style, state)],
        device.shares.iter().map(|share| plain(format!("{} {}", gauge(share), share.name))).collect(),
        holders.iter().map(plain).collect(),
        device.taints.iter().map(|taint| styled(WARY, taint)).collect(),
        device.note.iter().map(|note| styled(FAINT, note)).collect(),
    ];
    let row =
        |index: usize| columns.iter().map(|cells| cells.get(index).cloned().unwrap_or_default()).collect();
    (0..columns.iter().map(Vec::len).max().unwrap_or(1)).map(row).collect()
}

fn holder(Holder { namespace, claim, consumers, saved_for }: &Holder) -> String {
    match consumers.len() {
        _ if let Some(pod) = saved_for => format!("saved for {pod}"),
        0 => format!("{namespace}/{claim} (unreserved)"),
        _ => format!("{namespace}/{claim} (for {})", some_of(consumers, 2)),
    }
}

fn gauge(Gauge { used, total, .. }: &Gauge) -> String {
    format!("{} {used}/{total}", bar(*used, *total))
}

/// `██████░░░░`. It is empty only when nothing is used, and full only when all is.
fn bar(used: Quantity, total: Quantity) -> String {
    const WIDTH: usize = 10;
    let filled = if used <= Quantity::ZERO {
        0
    } else if used >= total {
        WIDTH
    } else {
        let share = used.nanos() as f64 / total.nanos() as f64;
        ((share * WIDTH as f64).round() as usize).clamp(1, WIDTH - 1)
    };
    "█".repeat(filled) + &"░".repeat(WIDTH - filled)
}

#[cfg(test)]
mod tests {
    use super::bar;

    #[test]
    fn a_bar_tells_a_little_from_nothing_and_most_from_all() {
        let filled = |used: i64, total: i64| bar(used.into(), total.into()).matches('█').count();
        assert_eq!([0, 1, 500, 999, 1000, 2000].map(|used| filled(used, 1000)), [0, 1, 5, 9, 10, 10]);
        assert_eq!([filled(0, 0), filled(1, 0)], [0, 10]);
    }
}
