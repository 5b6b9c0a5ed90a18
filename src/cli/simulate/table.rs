//! The report of `simulate`, for people.

use std::collections::{BTreeMap, BTreeSet};

use super::{PodSource, Simulation, Timed};
use crate::{
    cli::{
        page::{BAD, Cell, FAINT, GOOD, Page, STRONG, WARY, plain, styled},
        render,
    },
    fragmentation::Breakdown,
    model::{
        CPU, DeviceResult, MEMORY, Name, PODS, Quantity, Timestamp, counted, is_extended_resource, some_of,
    },
    report::{
        answer::{MovedPod, PodOutcome},
        remainder::{Headroom, NodeRemainder},
    },
};

/// Beyond these, the JSON output has the rest.
const DETAILED_CAUSES: usize = 20;
const LISTED_NODES: usize = 40;

/// Draws the pods, why some do not fit, and what is left.
pub fn page(report: &Simulation, now: Timestamp) -> Page {
    let mut page = Page::new();
    let is_news = |timed: &&Timed| !(timed.was_served && timed.source == Some(PodSource::Cluster));
    let listed: Vec<_> = report.pods.iter().filter(is_news).collect();
    let answers: Vec<_> = listed.iter().map(|timed| &timed.answer).collect();
    page.table(0, &["POD", "FROM", "NODE", "OUTCOME", "DETAIL"], listed.iter().copied().map(row).collect());

    moves(&mut page, report);
    evictions(&mut page, report);
    let waiting: Vec<_> =
        listed.iter().copied().filter(|timed| timed.answer.outcome != PodOutcome::Allocated).collect();
    causes(&mut page, &waiting, now);
    if let Some(nodes) = report.nodes.as_ref().filter(|_| !report.pods.is_empty()) {
        remainders(&mut page, nodes);
    }
    if !report.pods.is_empty() {
        capacity(&mut page, &report.capacity);
    }

    page.gaps(&report.unseen);
    page.gap();
    let unchecked: BTreeSet<_> = answers.iter().flat_map(|answer| &answer.unchecked).collect();
    if !unchecked.is_empty() {
        page.line(0, [styled(WARY, format!("Not checked: {}.", some_of(unchecked, usize::MAX)))]);
    }
    let total = format!("{} of {} allocated.", answers.len() - waiting.len(), counted(answers.len(), "pod"));
    page.line(0, [styled(if waiting.is_empty() { GOOD } else { BAD }, total)]);
    let part = |title: &str, belongs: fn(&Timed) -> bool| {
        let pods: Vec<_> = listed.iter().filter(|timed| belongs(timed)).collect();
        let allocated = pods.iter().filter(|timed| timed.answer.outcome == PodOutcome::Allocated).count();
        (!pods.is_empty()).then(|| format!("{title}: {allocated} of {}.", pods.len()))
    };
    let unlisted = report.pods.len() - listed.len();
    let notes = [
        part("From the files", |timed| timed.source == Some(PodSource::Files)),
        part("From drained nodes", |timed| timed.drained_from.is_some()),
        (unlisted > 0).then(|| {
            format!("Not listed: {} that the cluster has already served.", counted(unlisted, "pod"))
        }),
    ];
    notes.into_iter().flatten().for_each(|note| page.say(0, note));
    page
}

fn moves(page: &mut Page, report: &Simulation) {
    let rows = report.pods.iter().flat_map(|timed| {
        timed.moves.iter().flatten().map(|MovedPod { pod, from, to }| {
            vec![plain(pod), plain(from), plain(to), plain(&timed.answer.pod)]
        })
    });
    let rows: Vec<_> = rows.collect();
    if !rows.is_empty() {
        page.heading("Moved");
        page.table(1, &["POD", "FROM", "TO", "FOR"], rows);
    }
}

fn evictions(page: &mut Page, report: &Simulation) {
    let rows = report.pods.iter().flat_map(|timed| {
        let row = |victim| vec![plain(victim), plain(&timed.answer.pod)];
        timed.victims.iter().flatten().map(row)
    });
    let rows: Vec<_> = rows.collect();
    if !rows.is_empty() {
        page.heading("Evicted");
        page.table(1, &["POD", "FOR"], rows);
    }
}

/// Pods in a row that are told the same, as those of a group are, share one entry.
fn causes(page: &mut Page, waiting: &[&Timed], now: Timestamp) {
    let mut runs = waiting.chunk_by(|Timed { answer: a, .. }, Timed { answer: b, .. }| {
        (&a.pod.namespace, &a.node, a.reason, &a.message) == (&b.pod.namespace, &b.node, b.reason, &b.message)
    });
    for run in runs.by_ref().take(DETAILED_CAUSES) {
        let Timed { answer: first, queue, .. } = run[0];
        let others = match run.len() - 1 {
            0 => String::new(),
            count => format!(" and {}", counted(count, "more pod")),
        };
        page.gap();
        page.line(0, [styled(STRONG, &first.pod), plain(others + ": "), styled(BAD, first.reason)]);
        page.say(1, &first.message);
        if let Some(outlook) = queue {
            let start = render::start(outlook, now);
            page.say(1, format!("It would be number {} in line, and start {start}.", outlook.position));
        }
        first.diagnosis.iter().for_each(|diagnosis| render::diagnosis(page, diagnosis));
    }
    let left_out = runs.flatten().count();
    if left_out > 0 {
        page.gap();
        page.say(0, format!("-o json has the detail of {left_out} more."));
    }
}

fn row(timed: &Timed) -> Vec<Cell> {
    let answer = &timed.answer;
    let from = match (&timed.drained_from, timed.source) {
        (Some(node), _) => plain(node),
        (None, Some(PodSource::Files)) => styled(STRONG, "files"),
        (None, Some(PodSource::Cluster)) => plain("cluster"),
        (None, None) => plain(""),
    };
    let (outcome, detail) = match answer.outcome {
        PodOutcome::Allocated => (styled(GOOD, "allocated"), devices(timed)),
        PodOutcome::Unallocatable => (styled(BAD, "unallocatable"), answer.reason.into()),
        PodOutcome::Error => (styled(BAD, "error"), answer.reason.into()),
        PodOutcome::Undecided => (styled(WARY, "undecided"), answer.reason.into()),
    };
    vec![
        plain(answer.pod.clone()),
        from,
        plain(answer.node.as_deref().unwrap_or("<none>")),
        outcome,
        plain(detail),
    ]
}

fn devices(Timed { answer, extended_resources, .. }: &Timed) -> String {
    let named = |result: &DeviceResult| match render::manner(result) {
        manner if manner.is_empty() => result.device.to_string(),
        manner => format!("{} ({manner})", result.device),
    };
    let claimed = answer.claims.iter().flat_map(|claim| claim.allocation.results()).map(named);
    let from_plugins = extended_resources.iter().map(|(resource, count)| format!("{count} {resource}"));
    some_of(claimed.chain(from_plugins), usize::MAX)
}

fn remainders(page: &mut Page, nodes: &[NodeRemainder]) {
    let mut sum =
        NodeRemainder { name: "all nodes".into(), resources: BTreeMap::new(), devices: BTreeMap::new() };
    for node in nodes {
        for (sums, rooms) in [(&mut sum.resources, &node.resources), (&mut sum.devices, &node.devices)] {
            rooms.iter().for_each(|(name, room)| *sums.entry(name.clone()).or_default() += *room);
        }
    }
    if sum.resources.is_empty() && sum.devices.is_empty() {
        return;
    }
    let shown = |name: &&Name| [CPU, MEMORY, PODS].contains(&name.as_str()) || is_extended_resource(name);
    let resources: Vec<_> = sum.resources.keys().filter(shown).collect();
    let cell = |room: Option<&Headroom>| match room {
        Some(Headroom { free, total }) if *free > Quantity::ZERO => plain(format!("{free}/{total}")),
        Some(Headroom { total, .. }) => styled(WARY, format!("0/{total}")),
        None => styled(FAINT, "-"),
    };
    let row = |node: &NodeRemainder| {
        let rooms = resources.iter().map(|name| node.resources.get(*name));
        let rooms = rooms.chain(sum.devices.keys().map(|driver| node.devices.get(driver)));
        [plain(&node.name)].into_iter().chain(rooms.map(cell)).collect()
    };
    let mut rows: Vec<Vec<_>> = nodes.iter().take(LISTED_NODES).map(row).collect();
    if nodes.len() > LISTED_NODES {
        rows.push(vec![styled(FAINT, format!("{} more", nodes.len() - LISTED_NODES))]);
    }
    rows.extend((nodes.len() > 1).then(|| row(&sum)));

    let names = resources.iter().copied().chain(sum.devices.keys());
    let titles: Vec<_> = names.map(|name| name.to_uppercase()).collect();
    page.heading("Free afterwards");
    page.table(1, &Vec::from_iter(["NODE"].into_iter().chain(titles.iter().map(String::as_str))), rows);
}

fn capacity(page: &mut Page, by_driver: &BTreeMap<Name, Breakdown>) {
    if by_driver.is_empty() {
        return;
    }
    let row = |(driver, sum): (&Name, &Breakdown)| {
        let causes = [
            (sum.too_small, "too small"),
            (sum.short_of_cpu, "short of CPU"),
            (sum.short_of_memory, "short of memory"),
            (sum.unwanted, "not asked for"),
        ];
        let unusable: Vec<_> = causes
            .iter()
            .filter(|(amount, _)| *amount > 0.0)
            .map(|(amount, cause)| format!("{amount} {cause}"))
            .collect();
        let allocated =
            format!("{} of {} ({:.1}%)", sum.allocated, sum.total, 100.0 * sum.allocated / sum.total);
        vec![
            plain(driver),
            plain(allocated),
            plain(sum.usable.to_string()),
            plain(if unusable.is_empty() { "0".into() } else { unusable.join(", ") }),
        ]
    };
    page.heading("Devices");
    page.table(
        1,
        &["DRIVER", "ALLOCATED", "USABLE", "OF NO USE TO THESE PODS"],
        by_driver.iter().map(row).collect(),
    );
}
