//! The headline figures as one bar chart.

use super::figures::{Figures, Measure, Summary, rounded};
use super::side::Side;

const PANELS: [(Measure, &str); 6] = [
    (Measure::BurstRate, "more is better"),
    (Measure::ChurnRate, "more is better"),
    (Measure::PartitionRate, "more is better"),
    (Measure::SchedulingRate, "more is better"),
    (Measure::BurstCpu, "less is better"),
    (Measure::LargeMemory, "less is better"),
];
const WIDTH: u32 = 720;
const ROW: u32 = 22;
/// Where the bars start, and how long the longest of a panel is.
const LEFT: f64 = 200.0;
const LENGTH: f64 = 450.0;

pub fn svg(figures: &Figures) -> String {
    let mut body = String::new();
    let mut y = 0;
    for (measure, direction) in PANELS {
        let bars: Vec<_> = figures.summaries().filter(|(other, ..)| *other == measure).collect();
        let Some(longest) = bars.iter().map(|(.., summary)| summary.most).reduce(f64::max) else { continue };
        y += ROW * 3 / 2;
        let title = measure.title();
        let unit = measure.unit();
        body += &format!(
            "<text x='12' y='{y}'><tspan font-weight='bold'>{title}</tspan> ({unit}, {direction})</text>\n"
        );
        for (_, side, summary) in bars {
            y += ROW;
            body += &bar(side, &summary, LENGTH / longest, y);
        }
    }
    let caption = y + ROW * 3 / 2;
    let height = y + ROW * 2;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' viewBox='0 0 {WIDTH} {height}' \
         font-family='sans-serif' font-size='13' fill='#222'>\n<title>claimant beside stock Kubernetes</title>\n\
         <rect width='100%' height='100%' fill='#fff'/>\n{body}\
         <text x='12' y='{caption}' fill='#666'>Bars are medians, and lines span the rounds.</text>\n</svg>\n"
    )
}

fn bar(side: Side, summary: &Summary, scale: f64, baseline: u32) -> String {
    let colour = match side {
        Side::Claimant
        | Side::Installed
        | Side::Extender
        | Side::Deferred
        | Side::Placing
        | Side::PlacingDefaults => "#3b82c4",
        Side::Stock | Side::StockDefaults => "#e8a33d",
        Side::Floor | Side::Kubectl => "#bbb",
    };
    let [least, most] = [summary.least, summary.most].map(|value| LEFT + value * scale);
    let length = summary.median * scale;
    let value = rounded(summary.median);
    format!(
        "<g transform='translate(0 {baseline})'><text x='{LEFT}' dx='-8' text-anchor='end'>{side}</text>\
         <rect x='{LEFT}' y='-13' width='{length:.1}' height='16' fill='{colour}'/>\
         <path d='M{least:.1} -5H{most:.1}' stroke='#222'/><text x='{most:.1}' dx='6'>{value}</text></g>\n"
    )
}
