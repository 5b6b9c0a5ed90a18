//! The map for a browser: each device in the colour of its holder, and beside them the queue and the jobs.

use std::{cmp::Reverse, collections::BTreeSet};

use maud::{Markup, html};

use super::{domain_title, short, summary};
use crate::{
    cli::render,
    model::{Name, Timestamp, counted},
    report::{
        census::DeviceCount,
        map::{ClusterMap, DevicePart, MapDevice, MapJob, MapNode, NodeState},
    },
};

/// A table's further rows are folded away.
const SHOWN_ROWS: usize = 12;
/// Beyond so many nodes, their names are left to the tooltips and their devices are drawn smaller.
const FEW_NODES: usize = 128;

struct Drawing<'a> {
    map: &'a ClusterMap,
    /// A namespace's colour is that of its position here.
    namespaces: Vec<&'a Name>,
}

pub fn body(map: &ClusterMap, now: Timestamp) -> Markup {
    let namespaces = BTreeSet::from_iter(map.jobs.iter().map(|job| &job.namespace)).into_iter().collect();
    let drawing = Drawing { map, namespaces };
    let waiting = map.queue.iter().map(|entry| {
        html! {
            tr {
                td { (entry.namespace) "/" (entry.name) } td { (entry.pods) } td { (entry.reason) }
                td { (render::start(&entry.outlook, now)) }
            }
        }
    });
    html! {
        p { (summary(map)) " As of " (now.strftime("%F %R UTC")) "." }
        @for gap in &map.unseen { p.warning { "Could not see " (gap.what) ": " (gap.effect) "." } }
        div.sheet {
            main {
                p.legend {
                    "Colour by "
                    label { input #by-job type="radio" name="colour" checked; "job" }
                    label { input #by-namespace type="radio" name="colour"; "namespace" }
                    span { i {} " free" } span { i.held.saved style="--j:0;--n:0" {} " saved" }
                    span { i.broken {} " broken" } span { i.cordoned {} " cordoned" } span { i.down {} " down" }
                }
                p #pointed { "Point at a job to see all its devices." }
                div #map .dense[map.nodes.len() > FEW_NODES] { div #veil {} (drawing.domains(&map.nodes, 0)) }
            }
            aside {
                (table("Queue", &["Job", "Pods", "Reason", "Starts"], waiting.collect(), "Nothing waits."))
                (drawing.jobs("Saved", |job| job.saved, "Nothing is saved."))
                (drawing.jobs("In use", |job| job.allocated, "No device is in use."))
            }
        }
    }
}

fn table(title: &str, columns: &[&str], rows: Vec<Markup>, if_empty: &str) -> Markup {
    let (shown, folded) = rows.split_at(rows.len().min(SHOWN_ROWS));
    let with_rows = |rows: &[Markup]| {
        html! {
            table { tr { @for column in columns { th { (column) } } } @for row in rows { (row) } }
        }
    };
    html! {
        h2 { (title) }
        @if rows.is_empty() { p { (if_empty) } } @else { (with_rows(shown)) }
        @if !folded.is_empty() { details { summary { (counted(folded.len(), "more row")) } (with_rows(folded)) } }
    }
}

impl Drawing<'_> {
    fn domains(&self, nodes: &[MapNode], depth: usize) -> Markup {
        let Some(label) = self.map.by.get(depth) else {
            return html! { div.nodes { @for node in nodes { (self.node(node)) } } };
        };
        html! {
            div.domains {
                @for nodes in nodes.chunk_by(|a, b| a.domain[depth] == b.domain[depth]) {
                    section.narrowest[depth + 1 == self.map.by.len()] {
                        h3 { (domain_title(label, nodes[0].domain[depth].as_ref())) }
                        (self.domains(nodes, depth + 1))
                    }
                }
            }
        }
    }

    fn node(&self, node: &MapNode) -> Markup {
        let title = format!(
            "{}: {}, {} of {} in use",
            node.name,
            node.state.words(),
            node.allocated,
            node.devices.len()
        );
        html! {
            div.node.down[node.state == NodeState::Down].cordoned[node.state == NodeState::Cordoned] title=(title) {
                @if self.map.nodes.len() <= FEW_NODES { b { (node.name) } }
                @for device in &node.devices { (self.device(device, node.state)) }
            }
        }
    }

    fn device(&self, device: &MapDevice, state: NodeState) -> Markup {
        match &device.parts[..] {
            [whole] if whole.size == DeviceCount::ONE => self.part(whole),
            parts => html! {
                i.broken[device.is_broken() && state != NodeState::Down].unknown[state == NodeState::Unknown] {
                    @for part in parts { (self.part(part)) }
                }
            },
        }
    }

    fn part(&self, part: &DevicePart) -> Markup {
        let height =
            (part.size < DeviceCount::ONE).then(|| format!(";height:{:.1}%", 100.0 * part.size.as_f64()));
        let style = self.colours(part.job) + &height.unwrap_or_default();
        html! { i.held.saved[part.is_saved] data-job=(part.job) style=(style) {} }
    }

    fn colours(&self, job: usize) -> String {
        let namespace = self.namespaces.binary_search(&&self.map.jobs[job].namespace).unwrap_or_default();
        format!("--j:{job};--n:{namespace}")
    }

    /// The jobs that have any of an amount, the largest first.
    fn jobs(&self, title: &str, amount: fn(&MapJob) -> DeviceCount, if_empty: &str) -> Markup {
        let mut jobs: Vec<_> = self.map.jobs.iter().enumerate().collect();
        jobs.retain(|(_, job)| amount(job) > DeviceCount::ZERO);
        jobs.sort_by_key(|(_, job)| Reverse(amount(job)));
        let level = self.map.by.last().map(|label| short(label));
        let row = |(id, job): (usize, &MapJob)| {
            html! {
                tr data-job=(id) {
                    td { i.held style=(self.colours(id)) {} " " (job.namespace) "/" (job.name) }
                    td { (amount(job)) } td { (job.nodes) } @if level.is_some() { td { (job.domains) } }
                }
            }
        };
        let domains = level.map(|level| format!("{level}s"));
        let columns: Vec<_> = ["Job", "Devices", "Nodes"].into_iter().chain(domains.as_deref()).collect();
        table(title, &columns, jobs.into_iter().map(row).collect(), if_empty)
    }
}
