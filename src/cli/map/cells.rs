//! The map in a terminal: one character for each node, which says enough without its colour.

use clap::builder::styling::{AnsiColor, Style};
use unicode_width::UnicodeWidthStr;

use super::{domain_title, short, summary};
use crate::{
    cli::page::{BAD, BUSY, Cell, FAINT, GOOD, Page, STRONG, WARY, plain, styled},
    model::{abridged, counts, printable},
    report::map::{ClusterMap, MapNode, NodeState},
};

/// For a node that is partly used, by eighths.
const SHADES: [char; 7] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇'];
const SAVED: Style = AnsiColor::Magenta.on_default().bold();
/// In a pipe.
const USUAL_WIDTH: usize = 80;
const MAX_NAME_BYTES: usize = 24;
const GAP: usize = 2;

fn look(state: NodeState, part_in_use: f64) -> (char, Style) {
    match state {
        NodeState::Down => ('X', BAD.bold()),
        NodeState::Cordoned => ('C', WARY.bold()),
        NodeState::Broken => ('!', BAD.bold()),
        NodeState::Saved => ('S', SAVED),
        NodeState::Unknown => ('?', FAINT),
        NodeState::Full => ('█', BUSY),
        NodeState::Partial => {
            (SHADES[((part_in_use * 8.0).round() as usize).clamp(1, SHADES.len()) - 1], BUSY)
        }
        NodeState::Free => ('o', GOOD.bold()),
    }
}

pub fn page(map: &ClusterMap) -> Page {
    let mut page = Page::new();
    let width = page.width().unwrap_or(USUAL_WIDTH);
    page.say(0, summary(map));
    legend(&mut page, &map.nodes, width);
    let (narrowest, wider) = map.by.split_last().map_or((None, &[][..]), |(last, wider)| (Some(last), wider));
    for nodes in map.nodes.chunk_by(|a, b| a.domain[..wider.len()] == b.domain[..wider.len()]) {
        let path =
            wider.iter().zip(&nodes[0].domain).map(|(label, value)| domain_title(label, value.as_ref()));
        let title =
            path.chain(narrowest.map(|label| format!("by {}", short(label)))).collect::<Vec<_>>().join(", ");
        page.gap();
        if !title.is_empty() {
            page.line(0, [styled(STRONG, title)]);
        }
        domains(&mut page, nodes, width);
    }
    page.gaps(&map.unseen);
    page
}

/// Each state that some node has, with how many do.
fn legend(page: &mut Page, nodes: &[MapNode], width: usize) {
    let counts = counts(nodes.iter().map(|node| node.state));
    let mut line = Vec::new();
    let mut left = width;
    for (state, count) in counts.into_iter().rev() {
        let (sign, style) = look(state, 0.5);
        let text = format!(" {count} {}   ", state.words());
        if left < text.len() + 1 {
            page.line(0, std::mem::take(&mut line));
            left = width;
        }
        left = left.saturating_sub(text.len() + 1);
        line.extend([styled(style, sign), plain(text)]);
    }
    if !line.is_empty() {
        page.line(0, line);
    }
}

/// The narrowest domains, in as many columns as fit. One that is wider than the page takes several lines.
fn domains(page: &mut Page, nodes: &[MapNode], width: usize) {
    let name = |node: &MapNode| match node.domain.last() {
        Some(value) => printable(&abridged(value.as_deref().unwrap_or("(none)"), MAX_NAME_BYTES)) + " ",
        None => String::new(),
    };
    let domains: Vec<_> = nodes.chunk_by(|a, b| a.domain == b.domain).map(|it| (name(&it[0]), it)).collect();
    let name_width = domains.iter().map(|(name, _)| name.width()).max().unwrap_or(0);
    let largest = domains.iter().map(|(_, nodes)| nodes.len()).max().unwrap_or(0);
    let length = largest.min(width.saturating_sub(name_width)).max(1);
    let mut pieces = Vec::new();
    for (name, nodes) in &domains {
        for (index, nodes) in nodes.chunks(length).enumerate() {
            let name = if index == 0 { name } else { "" };
            let label = styled(FAINT, format!("{name}{}", " ".repeat(name_width - name.width())));
            let padding = plain(" ".repeat(length - nodes.len() + GAP));
            pieces.push([vec![label], cells(nodes), vec![padding]].concat());
        }
    }
    for row in pieces.chunks(((width + GAP) / (name_width + length + GAP)).max(1)) {
        page.line(0, row.concat());
    }
}

fn cells(nodes: &[MapNode]) -> Vec<Cell> {
    let looks: Vec<_> = nodes
        .iter()
        .map(|node| look(node.state, node.allocated.as_f64() / node.devices.len() as f64))
        .collect();
    let run =
        |looks: &[(char, Style)]| styled(looks[0].1, String::from_iter(looks.iter().map(|(sign, _)| sign)));
    looks.chunk_by(|a, b| a.1 == b.1).map(run).collect()
}
