//! How full each scoring strategy gets a cluster, on generated workloads. The figures are the same on any machine.
//!
//! `cargo bench --bench packing` prints a table, and draws it in `packing.svg` in cargo's temporary folder.
//! `SEEDS=N` sets how many clusters of each kind are tried, and a word after `--` chooses the workloads by their title.

mod replay;
mod workloads;
#[allow(dead_code)]
#[path = "../../tests/scoring/world.rs"]
mod world;

use std::path::Path;

use fastrand::Rng;
use replay::Arrivals;
use workloads::{Kind, Workload};

const NODES: usize = 80;
/// Each with its name, its configuration and its colour. The second is what the first is compared with.
const STRATEGIES: [(&str, &str, &str); 4] = [
    ("LeastFragmentation", "strategy: LeastFragmentation", "#0072b2"),
    ("MostAllocated", "strategy: MostAllocated", "#e69f00"),
    (
        "RequestedToCapacityRatio",
        "strategy: RequestedToCapacityRatio, shape: [{utilization: 0, score: 0}, {utilization: 80, score: 10}, {utilization: 100, score: 4}]",
        "#009e73",
    ),
    ("LeastAllocated", "strategy: LeastAllocated", "#999999"),
];

struct Row {
    title: String,
    /// By strategy, the mean percentage of GPUs at work.
    means: [f64; STRATEGIES.len()],
    /// The least lead of the first strategy over the second, on any seed, and that seed.
    least_lead: f64,
    worst_seed: u64,
}

fn measure(kind: Kind, arrivals: Arrivals, title: String, seeds: u64) -> Row {
    let run = |seed: u64| {
        let mut rng = Rng::with_seed(seed);
        let workload = Workload::new(kind, NODES, &mut rng);
        STRATEGIES.map(|(_, strategy, _)| replay::replay(&workload, strategy, arrivals, &mut rng.clone()))
    };
    let runs: Vec<_> = (0..seeds).map(run).collect();
    let leads = runs.iter().map(|run| run[0] - run[1]).zip(0..);
    let (least_lead, worst_seed) = leads.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
    Row {
        title,
        means: std::array::from_fn(|i| runs.iter().map(|run| run[i]).sum::<f64>() / runs.len() as f64),
        least_lead,
        worst_seed,
    }
}

/// A dot for each strategy in each row.
fn plot(rows: &[Row]) -> String {
    let least = 10.0 * (rows.iter().flat_map(|row| row.means).fold(100.0, f64::min) / 10.0).floor();
    let x = |percent: f64| 360.0 + 340.0 * (percent - least) / (100.0 - least);
    let bottom = 50 + 24 * rows.len();
    let mut parts = vec![format!(r#"<rect width="730" height="{}" fill="white"/>"#, bottom + 44)];
    for percent in (least as u32..=100).step_by(10) {
        let x = x(percent.into());
        parts.push(format!(r##"<path d="M{x:.0} 40V{bottom}" stroke="#ddd"/><text x="{x:.0}" y="{}" text-anchor="middle">{percent}%</text>"##, bottom + 16));
    }
    parts.push(format!(r#"<text x="530" y="{}" text-anchor="middle">GPUs at work</text>"#, bottom + 36));
    for (i, (name, _, colour)) in STRATEGIES.iter().enumerate().rev() {
        let left = [30, 200, 350, 560][i];
        parts.push(format!(
            r#"<circle cx="{left}" cy="18" r="5" fill="{colour}"/><text x="{}" y="22">{name}</text>"#,
            left + 10
        ));
        parts.extend(rows.iter().zip((58..).step_by(24)).map(|(row, y)| {
            format!(r#"<circle cx="{:.1}" cy="{y}" r="5" fill="{colour}"/>"#, x(row.means[i]))
        }));
    }
    parts.extend(
        rows.iter()
            .zip((62..).step_by(24))
            .map(|(row, y)| format!(r#"<text x="348" y="{y}" text-anchor="end">{}</text>"#, row.title)),
    );
    let size = format!(r#"viewBox="0 0 730 {}" font-family="sans-serif" font-size="13""#, bottom + 44);
    format!("<svg xmlns=\"http://www.w3.org/2000/svg\" {size}>\n{}\n</svg>\n", parts.join("\n"))
}

fn main() -> anyhow::Result<()> {
    let seeds = std::env::var("SEEDS").map_or(Ok(6), |count| count.parse())?;
    println!(
        "| Workload | {} | Least lead (seed) |\n|---|---|---|---|---|---|",
        STRATEGIES.map(|(name, ..)| format!("`{name}`")).join(" | ")
    );
    let mut rows = Vec::new();
    let only = std::env::args().skip(1).find(|argument| !argument.starts_with("--")).unwrap_or_default();
    for (kind, title) in Kind::ALL {
        let titled =
            Arrivals::ALL.into_iter().map(|(arrivals, suffix)| (arrivals, format!("{title}{suffix}")));
        for (arrivals, title) in titled.filter(|(_, title)| title.contains(&only)) {
            let row = measure(kind, arrivals, title, seeds);
            println!(
                "| {} | {} | {:+.1} ({}) |",
                row.title,
                row.means.map(|mean| format!("{mean:.1}%")).join(" | "),
                row.least_lead,
                row.worst_seed
            );
            rows.push(row);
        }
    }
    let lead = rows.iter().map(|row| row.means[0] - row.means[1]).sum::<f64>() / rows.len() as f64;
    let least = rows.iter().map(|row| row.least_lead).fold(f64::INFINITY, f64::min);
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("packing.svg");
    std::fs::write(&path, plot(&rows))?;
    println!("\nLead over MostAllocated: {lead:+.2} points on average, and {least:+.2} on the worst seed.");
    println!("The plot is in {}.", path.display());
    Ok(())
}
