//! claimant and stock Kubernetes side by side, on a real control plane.

mod commands;
mod fairness;
mod figures;
mod files;
mod fit;
mod floor;
mod groups;
mod jobs;
mod kubelet;
mod memory;
mod placing;
mod plot;
mod racks;
mod report;
mod round;
mod scale;
mod side;
mod stage;
mod throughput;
mod victims;
mod waiting;

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ValueEnum;
use parking_lot::Mutex;

use self::figures::{Figures, Measure};
use self::side::Side;
use self::stage::Stage;
use crate::node::isolation;

#[derive(clap::Args)]
pub struct Options {
    /// Run only these, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    scenarios: Vec<Scenario>,
    /// How often each side is measured
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// One round at a hundredth of the size, without the kubelet: it shows only that the benchmark works
    #[arg(long, conflicts_with = "rounds")]
    short: bool,
    /// Where to write results.md, results.svg and figures.json
    #[arg(long, default_value = "target/bench")]
    out: PathBuf,
    /// Keep the figures in --out that this run does not measure again
    #[arg(long)]
    amend: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Scenario {
    /// A burst of pods with template claims
    Burst,
    /// A job whose pods share one claim
    Shared,
    /// Pods that replace each other on a nearly full cluster
    Churn,
    /// A burst on partitioned GPUs
    Partitions,
    /// Thousands of pods that wait
    Waiting,
    /// kube-scheduler with claimant as its extender
    Extender,
    /// A burst under kube-scheduler, with and without `claimant/mode: place`
    Placing,
    /// Gangs from the Job controller under the same two, a lost member, and a pod that asks for a node
    Jobs,
    /// How far the same two fill a mixed cluster
    Fill,
    /// Pools that each span a rack
    Racks,
    /// Large groups, with topology levels and with a pool that reaches every node
    Groups,
    /// A simple pod beside another namespace's hard ones
    Fairness,
    /// Up to 5,000 nodes and 20,000 pods
    Scale,
    /// Choosing victims on 5,000 full nodes
    Victims,
    /// `status` and `explain` beside kubectl, on up to 5,000 nodes and 50,000 pods
    Commands,
    /// `simulate`, `replay`, `queue` and `map` on files of 500 and 5,000 nodes
    Files,
    /// From a new pod to a running container (needs root)
    Kubelet,
    /// The same for a deferred pinned pod (needs root)
    Deferred,
}

impl Scenario {
    fn needs_kubelet(self) -> bool {
        matches!(self, Self::Kubelet | Self::Deferred)
    }
}

pub async fn run(options: Options) -> Result<()> {
    let mut scenarios = options.scenarios.clone();
    if scenarios.is_empty() {
        scenarios.extend(Scenario::value_variants().iter().filter(|s| !options.short || !s.needs_kubelet()));
    }
    if scenarios.iter().any(|scenario| scenario.needs_kubelet()) {
        isolation::ensure_prerequisites()?;
    }
    let earlier = if options.amend { Figures::load(&options.out)? } else { Figures::default() };
    let bench = Bench { options, started: Instant::now(), figures: Mutex::default() };
    for scenario in scenarios {
        bench.play(scenario).await?;
        // After each scenario, so that a failure loses only its own figures.
        bench.write(&earlier)?;
    }
    if !isolation::is_isolated() {
        println!("\n{}", fs::read_to_string(bench.options.out.join("results.md"))?);
        eprintln!("The table and the plot are in {}", bench.options.out.display());
    }
    Ok(())
}

/// One run: how large it is, and what it has measured.
struct Bench {
    options: Options,
    started: Instant,
    figures: Mutex<Figures>,
}

impl Bench {
    /// Each scenario has a new control plane, so that its figures do not depend on which ran before it.
    async fn play(&self, scenario: Scenario) -> Result<()> {
        match scenario {
            Scenario::Burst => throughput::burst(self, &Stage::start().await?).await,
            Scenario::Shared => throughput::shared_claim(self, &Stage::start().await?).await,
            Scenario::Racks => racks::run(self, &Stage::start().await?).await,
            Scenario::Groups => groups::run(self, &Stage::start().await?).await,
            Scenario::Fairness => {
                fairness::run(self, &Stage::with_gates(vec!["DRAConsumableCapacity"]).await?).await
            }
            Scenario::Churn => throughput::churn(self, &Stage::start().await?).await,
            Scenario::Partitions => throughput::partitions(self, &Stage::start().await?).await,
            Scenario::Extender => throughput::extender(self, &Stage::start().await?).await,
            Scenario::Waiting => waiting::run(self, &Stage::start().await?).await,
            Scenario::Scale => scale::run(self, &Stage::start().await?).await,
            Scenario::Victims => victims::run(self, &Stage::start().await?).await,
            Scenario::Commands => commands::run(self, &Stage::start().await?).await,
            Scenario::Placing => placing::rate(self, &Stage::start().await?).await,
            Scenario::Fill => placing::fill(self, &Stage::start().await?).await,
            Scenario::Jobs => jobs::run(self, &Stage::start().await?).await,
            Scenario::Files => files::run(self).await,
            Scenario::Kubelet => kubelet::pinned(self).await,
            Scenario::Deferred => kubelet::deferred(self).await,
        }
    }

    fn size(&self, full: usize) -> usize {
        if self.options.short { full.div_ceil(100) } else { full }
    }

    fn span(&self, full: Duration) -> Duration {
        if self.options.short { full / 10 } else { full }
    }

    fn rounds(&self) -> usize {
        if self.options.short { 1 } else { self.options.rounds.into() }
    }

    /// Each side once per round, in an order that reverses, so that drift favours none.
    fn turns(&self, sides: &[Side]) -> Vec<Side> {
        let back_and_forth = sides.iter().chain(sides.iter().rev()).cycle();
        back_and_forth.take(sides.len() * self.rounds()).copied().collect()
    }

    fn say(&self, text: &str) {
        let seconds = self.started.elapsed().as_secs();
        eprintln!("[{:2}:{:02}] {text}", seconds / 60, seconds % 60);
    }

    fn record(&self, measure: Measure, side: Side, value: f64) {
        self.say(&format!("{}, {side}: {} {}", measure.title(), figures::rounded(value), measure.unit()));
        self.figures.lock().add(measure, side, value);
    }

    fn write(&self, earlier: &Figures) -> Result<()> {
        let mut figures = earlier.clone();
        figures.update(self.figures.lock().clone());
        let out = &self.options.out;
        fs::create_dir_all(out)?;
        figures.save(out)?;
        fs::write(out.join("results.md"), report::markdown(&figures, self.options.short)?)?;
        Ok(fs::write(out.join("results.svg"), plot::svg(&figures))?)
    }
}
