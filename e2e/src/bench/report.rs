//! The figures as Markdown, and how they stand against the targets.

use std::fmt::Write;
use std::{fs, thread};

use anyhow::Result;

use self::Bound::{AtLeast, AtMost, Over, Under};
use self::Quantity::{Excess, Itself, Ratio};
use super::figures::Measure::*;
use super::figures::{Figures, Measure, Summary, rounded};
use super::side::Side::{
    self, Claimant, Deferred, Extender, Floor, Installed, Placing, PlacingDefaults, Stock, StockDefaults,
};
use crate::Release;

type Figure = (Measure, Side);

enum Quantity {
    Itself(Figure),
    Ratio(Figure, Figure),
    Excess(Figure, Figure),
}

enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Over(f64),
    Under(f64),
}

#[rustfmt::skip]
const TARGETS: &[(&str, Quantity, Bound)] = &[
    ("Burst, guard off, against the three-write floor", Ratio((BurstRate, Claimant), (BurstRate, Floor)), AtLeast(0.85)),
    ("Burst, guard off, against stock", Ratio((BurstRate, Claimant), (BurstRate, Stock)), AtLeast(1.6)),
    ("Burst as installed, against stock at its defaults", Ratio((BurstRate, Installed), (BurstRate, StockDefaults)), AtLeast(8.0)),
    ("Burst as installed, against the three-write floor", Ratio((BurstRate, Installed), (BurstRate, Floor)), AtLeast(0.8)),
    ("250 pods on one claim, against 250 with their own", Ratio((SharedClaimTime, Installed), (OwnClaimsTime, Installed)), AtMost(1.5)),
    ("CPU per pod, against stock", Ratio((BurstCpu, Claimant), (BurstCpu, Stock)), AtMost(0.2)),
    ("Peak memory at 5,000 nodes, against kube-scheduler", Ratio((LargeMemory, Claimant), (LargeMemory, Stock)), AtMost(0.2)),
    ("Ten times the nodes: CPU per pod", Ratio((WideCpu, Claimant), (SmallCpu, Claimant)), AtMost(1.3)),
    ("Ten times the nodes: memory", Ratio((WideMemory, Claimant), (SmallMemory, Claimant)), AtMost(10.0)),
    ("Ten times the other pods: CPU per pod", Ratio((LargeCpu, Claimant), (WideCpu, Claimant)), AtMost(1.3)),
    ("Ten times the other pods: memory", Ratio((LargeMemory, Claimant), (WideMemory, Claimant)), AtMost(10.0)),
    ("Ten times the pods served: CPU per pod", Ratio((LargeBurstCpu, Claimant), (LargeCpu, Claimant)), AtMost(1.3)),
    ("2,000 waiting pods: writes", Itself((WaitingWrites, Claimant)), AtMost(0.0)),
    ("2,000 waiting pods: CPU above idle", Excess((WaitingCpu, Claimant), (IdleCpu, Claimant)), AtMost(0.5)),
    ("CPU per freed device, 2,000 waiting against 200", Ratio((LongQueueCpu, Claimant), (ShortQueueCpu, Claimant)), AtMost(2.0)),
    ("Extender, against kube-scheduler's own DRA plugin", Ratio((SchedulingRate, Extender), (SchedulingRate, Stock)), AtLeast(1.5)),
    ("Extender, binds that fail while filling up", Itself((FailedBinds, Extender)), Under(15.0)),
    ("`place` before kube-scheduler, against it alone, at its defaults", Ratio((PlacingRate, PlacingDefaults), (PlacingRate, StockDefaults)), AtLeast(0.8)),
    ("The same with its rate limits lifted", Ratio((PlacingRate, Placing), (PlacingRate, Stock)), AtLeast(0.9)),
    ("Writes for a Job's pod, against stock", Ratio((JobPodWrites, Placing), (JobPodWrites, Stock)), AtMost(1.25)),
    ("Replacing a lost member", Itself((ReplacementTime, Placing)), AtMost(1000.0)),
    ("Asking for a node", Itself((MarkTime, Placing)), AtMost(1000.0)),
    ("`simulate` on ten times the input: alike pods", Ratio((AlikeTime, Claimant), (SmallAlikeTime, Claimant)), AtMost(15.0)),
    ("The same for unlike pods", Ratio((UnlikeTime, Claimant), (SmallUnlikeTime, Claimant)), AtMost(15.0)),
    ("The same for groups of four", Ratio((GroupsTime, Claimant), (SmallGroupsTime, Claimant)), AtMost(15.0)),
    ("The same for preemptors", Ratio((PreemptorsTime, Claimant), (SmallPreemptorsTime, Claimant)), AtMost(15.0)),
    ("The same for a group with many more pods than its size", Ratio((ElasticTime, Claimant), (SmallElasticTime, Claimant)), AtMost(15.0)),
    ("`replay` on ten times the input", Ratio((ReplayTime, Claimant), (SmallReplayTime, Claimant)), AtMost(15.0)),
    ("`queue` on ten times the input", Ratio((QueueTime, Claimant), (SmallQueueTime, Claimant)), AtMost(15.0)),
    ("`map` on ten times the input", Ratio((MapTime, Claimant), (SmallMapTime, Claimant)), AtMost(15.0)),
    ("Planning moves, against kube-scheduler's CPU for one pod", Ratio((MovePlanTime, Claimant), (LargeSchedulerCpu, Stock)), Under(1.0)),
    ("Peak memory at 5,000 nodes, every feature on", Itself((FullMemory, Claimant)), AtMost(100.0)),
    ("GPUs in use on a mixed cluster: `place`, against kube-scheduler alone", Ratio((Fill, Placing), (Fill, Stock)), Over(1.0)),
    ("CPU of `fit`, against kube-scheduler's for one pod", Ratio((FitCpu, Claimant), (LargeSchedulerCpu, Stock)), AtMost(0.1)),
    ("The same for a new kind of pod", Ratio((NewSizeFitCpu, Claimant), (LargeSchedulerCpu, Stock)), AtMost(0.1)),
    ("The same for a pod with a new selector", Ratio((NewSelectorFitCpu, Claimant), (LargeSchedulerCpu, Stock)), AtMost(0.1)),
    ("CPU to choose victims, against kube-scheduler's for one pod", Ratio((OneVictimCpu, Claimant), (LargeSchedulerCpu, Stock)), Under(1.0)),
    ("The same for a pod of 6 GPUs", Ratio((SomeVictimsCpu, Claimant), (LargeSchedulerCpu, Stock)), Under(1.0)),
    ("`status`, against `kubectl get`", Ratio((StatusTime, Claimant), (StatusTime, Side::Kubectl)), AtMost(1.0)),
    ("`explain`, against `kubectl get`", Ratio((ExplainTime, Claimant), (StatusTime, Side::Kubectl)), AtMost(1.0)),
    ("`status` on ten times the cluster: time", Ratio((StatusTime, Claimant), (SmallStatusTime, Claimant)), AtMost(12.0)),
    ("`status` on ten times the cluster: memory", Ratio((StatusMemory, Claimant), (SmallStatusMemory, Claimant)), AtMost(12.0)),
    ("`explain` on ten times the cluster: time", Ratio((ExplainTime, Claimant), (SmallExplainTime, Claimant)), AtMost(12.0)),
    ("`explain` on ten times the cluster: memory", Ratio((ExplainMemory, Claimant), (SmallExplainMemory, Claimant)), AtMost(12.0)),
    ("A small `fit` beside a huge one, against idle", Ratio((BusyFitTime, Claimant), (IdleFitTime, Claimant)), AtMost(3.0)),
    ("Peak memory at 5,000 nodes, scheduler API on", Itself((LargeMemory, Extender)), AtMost(80.0)),
    ("CPU to place 1,024 pods, against kube-scheduler's for five", Ratio((PlacedGroupCpu, Claimant), (FivePodsSchedulerCpu, Stock)), AtMost(1.0)),
    ("The same to refute them", Ratio((RefutedGroupCpu, Claimant), (FivePodsSchedulerCpu, Stock)), AtMost(1.0)),
    ("A group in segments of 16, against none: CPU", Ratio((SegmentedGroupCpu, Claimant), (UnsegmentedGroupCpu, Claimant)), AtMost(2.0)),
    ("CPU for a pod with a spread and a new volume, against kube-scheduler's", Ratio((SpreadPodCpu, Claimant), (SpreadPodCpu, Stock)), Under(0.25)),
    ("Ten times the pods in a group: CPU", Ratio((PlacedGroupCpu, Claimant), (SmallGroupCpu, Claimant)), AtMost(12.0)),
    ("`fit` from one pool for all nodes, against their own", Ratio((CommonPoolFitTime, Claimant), (LocalPoolsFitTime, Claimant)), AtMost(3.0)),
    ("Updating a rack's slice, against one node's", Ratio((RackSliceCpu, Installed), (LocalSliceCpu, Installed)), AtMost(8.0)),
    ("Allocating from a rack's pool, against one node's", Ratio((RackAllocationCpu, Installed), (LocalAllocationCpu, Installed)), AtMost(8.0)),
    ("A review while racks' slices change, against idle", Ratio((BusyReviewTime, Installed), (IdleReviewTime, Installed)), AtMost(1.2)),
    ("A simple pod behind many selectors, against idle", Ratio((ServeTimeBesideSelectors, Claimant), (IdleServeTime, Claimant)), AtMost(3.0)),
    ("The same after a device is freed", Ratio((ServeTimeAfterFreeing, Claimant), (IdleServeTime, Claimant)), AtMost(3.0)),
    ("The same behind hard searches", Ratio((ServeTimeBesideSearches, Claimant), (IdleServeTime, Claimant)), AtMost(3.0)),
    ("Pod created to container running: pinned, against stock", Ratio((StartDelay, Claimant), (StartDelay, Stock)), AtMost(1.5)),
    ("Pod created to container running: extender, against stock", Ratio((StartDelay, Extender), (StartDelay, Stock)), AtMost(1.5)),
    ("Pod created to container running: deferred, against stock", Ratio((DeferredStartDelay, Deferred), (DeferredStartDelay, Stock)), AtMost(1.1)),
];

impl Quantity {
    fn of(&self, figures: &Figures) -> Option<f64> {
        let median = |(measure, side): &Figure| figures.median(*measure, *side);
        match self {
            Itself(figure) => median(figure),
            Ratio(ours, theirs) => Some(median(ours)? / median(theirs)?),
            Excess(ours, base) => Some(median(ours)? - median(base)?),
        }
    }

    fn unit(&self) -> String {
        match self {
            Ratio(..) => "x".to_owned(),
            Itself((measure, _)) | Excess((measure, _), _) => format!(" {}", measure.unit()),
        }
    }
}

fn targets(figures: &Figures) -> Result<String> {
    let mut table = "| Measure | Target | Measured | Result |\n|---|---|---|---|\n".to_owned();
    for (title, quantity, bound) in TARGETS {
        let Some(value) = quantity.of(figures) else { continue };
        let (words, limit, met) = match *bound {
            AtLeast(limit) => ("at least", limit, value >= limit),
            AtMost(limit) => ("at most", limit, value <= limit),
            Over(limit) => ("over", limit, value > limit),
            Under(limit) => ("under", limit, value < limit),
        };
        let unit = quantity.unit();
        let verdict = if met { "met" } else { "**missed**" };
        writeln!(table, "| {title} | {words} {limit}{unit} | {}{unit} | {verdict} |", rounded(value))?;
    }
    Ok(table)
}

fn samples(figures: &Figures) -> Result<String> {
    let mut table = "| Measure | Side | Median | Range | Samples |\n|---|---|---|---|---|\n".to_owned();
    let mut above = None;
    for (measure, side, Summary { median, least, most, count }) in figures.summaries() {
        let title = if above.replace(measure) == Some(measure) { "" } else { measure.title() };
        let [median, least, most] = [median, least, most].map(rounded);
        writeln!(table, "| {title} | {side} | {median} {} | {least} to {most} | {count} |", measure.unit())?;
    }
    Ok(table)
}

fn machine() -> Result<String> {
    let field = |file: &str, name: &str| {
        let page = fs::read_to_string(file).ok()?;
        Some(page.lines().find(|line| line.starts_with(name))?.split_once(':')?.1.trim().to_owned())
    };
    let model = field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.to_owned());
    let kib: f64 = field("/proc/meminfo", "MemTotal").unwrap_or_default().trim_end_matches(" kB").parse()?;
    Ok(format!(
        "{} cores of {model} and {:.0} GiB",
        thread::available_parallelism()?,
        kib / f64::from(1 << 20)
    ))
}

pub fn markdown(figures: &Figures, short: bool) -> Result<String> {
    let warning = if short { "**The short form: sizes are a hundredth of those named.**\n\n" } else { "" };
    Ok(format!(
        "{warning}Kubernetes {} on {}, shared by every process.\n\n{}\n{}\n\
         claimant gave no device twice. Stock did so {} times in {} allocations.\n",
        Release::V1_34.version(),
        machine()?,
        targets(figures)?,
        samples(figures)?,
        figures.stock_overlaps,
        figures.stock_allocations,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_are_judged_on_medians_and_left_out_when_unmeasured() {
        let mut figures = Figures::default();
        for (side, rate) in
            [(Claimant, 150.0), (Claimant, 10.0), (Claimant, 160.0), (Floor, 160.0), (Stock, 100.0)]
        {
            figures.add(BurstRate, side, rate);
        }
        let table = targets(&figures).unwrap();
        let rows: Vec<_> = table.lines().skip(2).collect();
        assert_eq!(
            rows,
            [
                "| Burst, guard off, against the three-write floor | at least 0.85x | 0.94x | met |",
                "| Burst, guard off, against stock | at least 1.6x | 1.50x | **missed** |",
            ]
        );
    }
}
