//! `claimant devices`: each node's devices, and who holds them.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use strum::IntoEnumIterator;

use super::{
    label_selector::SelectorFlag,
    options::{OutputFormat, Tuning},
    page::{BAD, BUSY, Cell, FAINT, GOOD, Page, STRONG, WARY, age, no_such, plain, styled},
    read::Origin,
};
use crate::{
    ledger::{DeviceState, Ledger},
    model::{Kind, Node, Quantity, Timestamp, counted, counts, some_of},
    report::{
        devices::DeviceList,
        inventory::{DeviceEntry, DeviceFilter, Gauge, Holder, PoolEntry},
        world::World,
    },
    selector::SelectorSet,
};

const NAMED_HOLDERS: usize = 3;

const EXAMPLES: &str = "\
Examples:
  # Every device in the cluster
  claimant devices

  # What one node can reach, naming only one team's claims
  claimant devices --node gpu-7 -n ml

  # The free devices of one class in one rack, with their attributes
  claimant devices --class gpu.example.com --state free -l rack=7 -o wide

  # From a saved dump
  claimant devices -f dump.yaml -o json";

/// The flags of `claimant devices`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Show only the devices that this node can reach
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Show only the devices that a node with these labels can reach, such as 'pool=gpu,rack in (6,7)'
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<SelectorFlag>,
    /// Show only the devices of this DeviceClass
    #[arg(long, value_name = "NAME")]
    class: Option<String>,
    /// Show only the devices in these states, with commas: free, shared, allocated, saved, tainted, unavailable, unknown
    #[arg(long, value_name = "STATES", value_delimiter = ',', value_parser = state)]
    state: Vec<DeviceState>,
    /// Name only the holders in this namespace. Devices belong to none, so all are listed
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Name the holders in every namespace, as without --namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: OutputFormat,
    #[command(flatten)]
    origin: Origin,
}

fn state(text: &str) -> Result<DeviceState> {
    let found = DeviceState::iter().find(|state| state.as_str().eq_ignore_ascii_case(text));
    found.ok_or_else(|| no_such("state", text, DeviceState::iter().map(DeviceState::as_str)))
}

/// Reads the devices and prints them.
pub fn run(args: &Args) -> Result<ExitCode> {
    let world = read(args)?;
    ensure!(args.selector.is_none() || world.sees(Kind::Node), "--selector needs the right to list nodes");
    ensure!(args.class.is_none() || world.sees(Kind::Class), "--class needs the right to list deviceclasses");
    let only = args.namespace.as_deref().filter(|_| !args.all_namespaces);
    let list = DeviceList::of(&world, &filter(args, &world)?, only, &args.state);
    let is_filtered = args.selector.is_some() || args.class.is_some() || !args.state.is_empty();
    let view = TableOptions { now: world.now(), is_wide: args.output == OutputFormat::Wide, is_filtered };
    args.output.print(&list, |list| show(list, view))?;
    Ok(ExitCode::SUCCESS)
}

fn filter<'a>(args: &Args, world: &'a World) -> Result<DeviceFilter<'a>> {
    let ledger = world.ledger();
    let named = args.node.as_deref().map(|name| world.node(name)).transpose()?;
    let selector = args.selector.as_ref().map_or(&[][..], |selector| &selector.0);
    let is_selected =
        |node: &&Node| named.is_none_or(|named| named.name == node.name) && node.labels.satisfy(selector);
    let nodes = ledger.nodes().map(AsRef::as_ref).filter(is_selected);
    let class = |name: &str| match ledger.classes().get(name) {
        None => Err(no_such("DeviceClass", name, ledger.classes().keys().map(|name| &**name))),
        class => Ok(SelectorSet::new(class, &[], world.selectors())),
    };
    Ok(DeviceFilter {
        nodes: (named.is_some() || args.selector.is_some())
            .then(|| nodes.map(|node| (&node.name, node)).collect()),
        class: args.class.as_deref().map(class).transpose()?,
    })
}

fn read(args: &Args) -> Result<World> {
    let mut world = args.origin.read(args.namespace.as_deref(), &Tuning::default(), |reader| {
        reader.require(Kind::Slice)?;
        for kind in [Kind::Claim, Kind::TaintRule, Kind::Class, Kind::Node, Kind::Pod] {
            if is_needed(kind, args, &reader.objects.ledger) {
                reader.attempt(kind)?;
            }
        }
        Ok(())
    })?;
    world.gaps.retain(|gap| gap.kind.is_none_or(|kind| is_needed(kind, args, world.snapshot.ledger())));
    Ok(world)
}

fn is_needed(kind: Kind, args: &Args, ledger: &Ledger) -> bool {
    let mut allocations = ledger.claims().filter_map(|claim| claim.allocation.as_ref());
    match kind {
        Kind::Slice | Kind::Claim | Kind::TaintRule | Kind::Node => true,
        // A rule can select devices by their class.
        Kind::Class => args.class.is_some() || !ledger.taint_rules().is_empty(),
        Kind::Pod => allocations.any(|allocation| allocation.allocation_timestamp.is_none()),
        _ => false,
    }
}

#[derive(Clone, Copy)]
struct TableOptions {
    now: Timestamp,
    is_wide: bool,
    is_filtered: bool,
}

fn show(report: &DeviceList, view: TableOptions) -> Page {
    let mut page = Page::new();
    for section in &report.nodes {
        page.gap();
        page.line(0, [styled(STRONG, &section.reach), plain(format!(": {}", census(&section.pools)))]);
        section.pools.iter().for_each(|pool| show_pool(&mut page, pool, view));
    }
    page.gap();
    match report.nodes.len() {
        0 if view.is_filtered => page.say(0, "No device matches."),
        0 => page.say(0, "No ResourceSlice offers a device."),
        1 => {}
        _ => {
            page.say(0, format!("In all: {}", census(report.nodes.iter().flat_map(|section| &section.pools))))
        }
    }
    for overlap in &report.overlaps {
        page.line(0, [styled(BAD, format!("Overlap: {overlap}."))]);
    }
    page.gaps(&report.unseen);
    page
}

/// "8 devices, 5 free, 3 allocated"
fn census<'a>(pools: impl IntoIterator<Item = &'a PoolEntry>) -> String {
    let counts = counts(pools.into_iter().flat_map(|pool| &pool.devices).map(|device| device.state));
    let states = counts.iter().map(|(state, count)| format!(", {count} {}", state.as_str()));
    counted(counts.values().sum::<usize>(), "device") + &states.collect::<String>()
}

fn style(state: DeviceState) -> clap::builder::styling::Style {
    match state {
        DeviceState::Free => GOOD,
        DeviceState::Shared | DeviceState::Allocated | DeviceState::Saved => BUSY,
        DeviceState::Tainted | DeviceState::Unknown => WARY,
        DeviceState::Unavailable => FAINT,
    }
}

fn show_pool(page: &mut Page, pool: &PoolEntry, view: TableOptions) {
    page.gap();
    let defect = pool.defect.as_ref().map(|defect| styled(BAD, format!(" {defect}")));
    page.line(1, [plain(format!("{}/{}", pool.driver, pool.pool))].into_iter().chain(defect));
    let header = ["DEVICE", "STATE", "SHARES", "HOLDERS", "HELD", "TAINTS", "NOTE", "ATTRIBUTES"];
    page.table(2, &header, pool.devices.iter().flat_map(|device| rows(device, view)).collect());
    if !pool.counters.is_empty() {
        page.gap();
    }
    let counter = |counter: &Gauge| vec![plain(&counter.name), plain(gauge(counter))];
    page.table(2, &["COUNTER", "DRAWN"], pool.counters.iter().map(counter).collect());
}

/// A device has as many rows as its longest list.
fn rows(device: &DeviceEntry, view: TableOptions) -> Vec<Vec<Cell>> {
    let mut holders: Vec<_> = device.holders.iter().map(holder).collect();
    let held = |holder: &Holder| plain(holder.since.map(|since| age(since, view.now)).unwrap_or_default());
    let mut ages: Vec<_> = device.holders.iter().map(held).collect();
    if holders.len() > NAMED_HOLDERS + 1 && !view.is_wide {
        ages.truncate(NAMED_HOLDERS);
        let more = holders.split_off(NAMED_HOLDERS).len();
        holders.push(format!("and {more} more"));
    }
    let state = device.state.as_str();
    let style = style(device.state);
    let attributes = device.attributes.iter().map(|(name, value)| match value.as_str() {
        Some(text) => format!("{name}={text}"),
        None => format!("{name}={value}"),
    });
    let capacity = device.capacity.iter().map(|(name, amount)| format!("{name}: {amount}"));
    let columns: [Vec<_>; 8] = [
        vec![plain(&device.name)],
        vec![styled(style, state)],
        device.shares.iter().map(|share| plain(format!("{} {}", gauge(share), share.name))).collect(),
        holders.iter().map(plain).collect(),
        ages,
        device.taints.iter().map(|taint| styled(WARY, taint)).collect(),
        device.note.iter().map(|note| styled(FAINT, note)).collect(),
        attributes.chain(capacity).filter(|_| view.is_wide).map(plain).collect(),
    ];
    let row =
        |index: usize| columns.iter().map(|cells| cells.get(index).cloned().unwrap_or_default()).collect();
    (0..columns.iter().map(Vec::len).max().unwrap_or(1)).map(row).collect()
}

fn holder(Holder { namespace, claim, consumers, saved_for, .. }: &Holder) -> String {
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
