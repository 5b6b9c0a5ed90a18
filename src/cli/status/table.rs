//! The status on one screen of 80 columns.

use std::{cmp::Reverse, collections::BTreeSet};

use crate::{
    cli::page::{BAD, Cell, FAINT, GOOD, PLAIN, Page, WARY, age, plain, styled},
    model::{Timestamp, abridged, counted, grouped, some_of},
    report::{
        census::DeviceCount,
        installation::{GuardState, LeaderState, LeaseHolder},
        status::{ClassRow, ClusterStatus, Freeable, NamespaceRow, ShortGroup, WaitingPod},
    },
    scheduler::victims::FreeableNodes,
};

const MAX_SHORT_GROUPS: usize = 5;
const COLUMNS: usize = 80;
/// With three tables of this many rows, all fits 24 lines.
const MAX_ROWS: usize = 5;

/// Draws the status. `is_wide` shows every row and every name in full.
pub fn page(report: &ClusterStatus, now: Timestamp, is_wide: bool) -> Page {
    let mut screen = StatusPage { page: Page::new(), is_wide };
    let leader = leader(&report.leader, now, if is_wide { usize::MAX } else { 24 });
    screen.page.line(0, [styled(FAINT, "Leader  "), leader]);
    screen.page.line(0, [styled(FAINT, "Guard   "), guard(report.guard)]);

    let mut classes: Vec<_> = report.classes.iter().collect();
    classes.sort_by_key(|class| Reverse(class.total));
    let header = ["CLASS", "TOTAL", "IN USE", "FREE", "SAVED", "TAINTED", "FREE NODES", "LARGEST POD"];
    screen.table(&header, classes.iter().copied().map(class).collect(), "No DeviceClass was found.");
    let unavailable: Vec<_> = classes.into_iter().filter_map(unavailable).collect();
    if !unavailable.is_empty() {
        let amounts = abridged(&unavailable.join(", "), if is_wide { usize::MAX } else { 40 });
        screen.page.line(0, [styled(WARY, format!("Unavailable: {amounts}; see `claimant devices`"))]);
    }

    report.freeable.as_ref().and_then(freeable).into_iter().for_each(|sentence| screen.page.say(0, sentence));

    let mut namespaces: Vec<_> = report.namespaces.iter().collect();
    namespaces.sort_by_key(|row| Reverse(row.classes.values().copied().sum::<DeviceCount>()));
    screen.table(
        &["NAMESPACE", "HOLDS"],
        namespaces.into_iter().map(namespace).collect(),
        "No claim was found that holds a device.",
    );

    let header = ["WAITING", "PODS", "GROUPS", "LONGEST", "POD"];
    screen.table(&header, reasons(&report.waiting, now), "No pod was found that waits for devices.");

    let mut page = screen.page;
    if !report.short_groups.is_empty() {
        page.heading("Groups that run in part");
        for ShortGroup { namespace, group, running, lacking } in
            report.short_groups.iter().take(MAX_SHORT_GROUPS)
        {
            page.line(
                1,
                [styled(WARY, format!("{namespace}: {group} has {running} on nodes, and lacks {lacking}"))],
            );
        }
        if let Some(more @ 1..) = report.short_groups.len().checked_sub(MAX_SHORT_GROUPS) {
            page.line(1, [styled(WARY, format!("and {more} more, which -o json lists"))]);
        }
    }
    if !report.overlaps.is_empty() {
        page.gap();
        let overlaps = counted(report.overlaps.len(), "overlap");
        page.line(0, [styled(BAD, format!("{overlaps} among the allocations: see `claimant devices`."))]);
    }
    if let Some(first) = report.ignored_labels.first() {
        page.heading(format!("Ignored on namespace {}, which is claimant's own", first.namespace));
        report.ignored_labels.iter().for_each(|label| page.line(1, [styled(WARY, label)]));
    }
    if !report.unseen.is_empty() {
        page.heading("Could not see");
        report.unseen.iter().for_each(|gap| page.line(1, [styled(WARY, &gap.what)]));
    }
    page
}

/// None if moves could free nothing.
fn freeable(Freeable { allowed, if_all_allowed }: &Freeable) -> Option<String> {
    let nodes = |found: &FreeableNodes| {
        format!("{}{}", if found.is_partial { "at least " } else { "" }, counted(found.nodes, "more node"))
    };
    Some(match (allowed.nodes, if_all_allowed.nodes) {
        (0, 0) => return None,
        (0, _) => format!("Moves could free {}, if their pods allowed it.", nodes(if_all_allowed)),
        (some, all) if some < all => {
            format!("Moves could free {}, or {all} if all pods allowed it.", nodes(allowed))
        }
        _ => format!("Moves could free {}.", nodes(allowed)),
    })
}

struct StatusPage {
    page: Page,
    is_wide: bool,
}

impl StatusPage {
    fn table(&mut self, header: &[&str], mut rows: Vec<Vec<String>>, if_empty: &str) {
        self.page.gap();
        if rows.is_empty() {
            return self.page.say(0, if_empty);
        }
        let mut hidden = 0;
        if !self.is_wide {
            if rows.len() > MAX_ROWS {
                hidden = rows.split_off(MAX_ROWS - 1).len();
            }
            narrow(header, &mut rows);
        }
        self.page.table(
            0,
            header,
            rows.into_iter().map(|row| row.into_iter().map(plain).collect()).collect(),
        );
        if hidden > 0 {
            self.page.line(0, [styled(FAINT, format!("and {hidden} more: see -o wide"))]);
        }
    }
}

/// Takes from the column that most outgrows its title, until the rows fit the screen.
fn narrow(header: &[&str], rows: &mut [Vec<String>]) {
    let width =
        |column: usize| rows.iter().map(|row| row[column].len()).fold(header[column].len(), usize::max);
    let mut widths: Vec<_> = (0..header.len()).map(width).collect();
    for _ in COLUMNS..widths.iter().sum::<usize>() + 2 * (header.len() - 1) {
        let widest =
            widths.iter_mut().zip(header).max_by_key(|(width, title)| width.saturating_sub(title.len()));
        widest.into_iter().for_each(|(width, _)| *width -= 1);
    }
    for (text, width) in rows.iter_mut().flat_map(|row| row.iter_mut().zip(&widths)) {
        if text.len() > *width {
            *text = abridged(text, width - 1);
        }
    }
}

fn leader(leader: &LeaseHolder, now: Timestamp, most: usize) -> Cell {
    // The holder is a host's name and a random number.
    let host = leader.holder.as_deref().and_then(|holder| holder.split('_').next()).unwrap_or_default();
    let who = format!(
        "{} in {}",
        abridged(host, most.saturating_add(4)),
        abridged(leader.namespace.as_deref().unwrap_or_default(), most - 4)
    );
    match (leader.state, leader.since) {
        (LeaderState::Leading, Some(since)) => styled(GOOD, format!("{who}, for {}", age(since, now))),
        (LeaderState::Leading, None) => styled(GOOD, who),
        (LeaderState::Lapsed, _) => styled(BAD, format!("none: {who} went silent")),
        (LeaderState::Vacant, _) => styled(BAD, "none: nobody holds the Lease"),
        (LeaderState::NoLease, _) => {
            styled(WARY, "no Lease: claimant has not run, or has --leader-elect=false")
        }
        (LeaderState::Unknown, _) => styled(WARY, "unknown"),
    }
}

fn guard(state: GuardState) -> Cell {
    match state {
        GuardState::InForce => styled(GOOD, "in force"),
        GuardState::Unanswered => styled(BAD, "not in force: it is armed, but no replica leads"),
        GuardState::Unconfirmed => styled(BAD, "not in force: it is armed, but no leader has seen it work"),
        GuardState::Disarmed => styled(WARY, "not in force: its webhooks have no rules"),
        GuardState::NotInForce => styled(BAD, "not in force"),
        GuardState::Absent => styled(PLAIN, "not installed"),
        GuardState::Unknown => styled(WARY, "unknown"),
    }
}

fn class(row: &ClassRow) -> Vec<String> {
    fn figure(known: Option<impl ToString>) -> String {
        known.map_or("?".into(), |figure| figure.to_string())
    }
    let amounts = [row.total, row.allocated, row.free, row.saved, row.tainted].map(figure);
    let counts = [row.whole_nodes_free, row.largest_pod].map(figure);
    [row.name.to_string()].into_iter().chain(amounts).chain(counts).collect()
}

/// Such as "8 gpu". The table has no room for a column that is mostly zero.
fn unavailable(row: &ClassRow) -> Option<String> {
    let count = row.unavailable.filter(|count| *count > DeviceCount::ZERO)?;
    Some(format!("{count} {}", row.name))
}

fn namespace(row: &NamespaceRow) -> Vec<String> {
    let mut classes: Vec<_> = row.classes.iter().collect();
    classes.sort_by_key(|(_, count)| Reverse(**count));
    vec![
        row.name.to_string(),
        some_of(classes.iter().map(|(class, count)| format!("{count} {class}")), usize::MAX),
    ]
}

/// The most common first. `waiting` has the longest wait first.
fn reasons(waiting: &[WaitingPod], now: Timestamp) -> Vec<Vec<String>> {
    let mut by_reason: Vec<_> = grouped(waiting.iter().map(|pod| (&pod.reason, pod))).into_values().collect();
    by_reason.sort_by_key(|pods| Reverse(pods.len()));
    let row = |pods: &Vec<&WaitingPod>| {
        let first = pods.first()?;
        let groups: BTreeSet<_> =
            pods.iter().filter_map(|pod| Some((&pod.pod.namespace, pod.group.as_ref()?))).collect();
        Some(vec![
            first.reason.to_string(),
            pods.len().to_string(),
            groups.len().to_string(),
            first.since.map_or("?".into(), |since| age(since, now)),
            first.pod.to_string(),
        ])
    };
    by_reason.iter().filter_map(row).collect()
}
