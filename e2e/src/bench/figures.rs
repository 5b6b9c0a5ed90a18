//! What is measured, and the samples of it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::side::Side;

macro_rules! measures {
    ($($name:ident: $title:literal in $unit:literal,)*) => {
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Measure {
            $($name,)*
        }

        impl Measure {
            pub fn title(self) -> &'static str {
                match self {
                    $(Self::$name => $title,)*
                }
            }

            pub fn unit(self) -> &'static str {
                match self {
                    $(Self::$name => $unit,)*
                }
            }
        }
    };
}

measures! {
    BurstRate: "Burst of 800 pods on 100 nodes" in "pods/s",
    BurstCpu: "CPU per pod in the burst" in "ms",
    BurstServerCpu: "During the burst, the API server and etcd" in "ms/pod",
    BurstStockCpu: "During the burst, the stock components" in "ms/pod",
    BurstClaimantCpu: "During the burst, claimant" in "ms/pod",
    OwnClaimsTime: "Serving 250 pods with their own claims" in "ms",
    SharedClaimTime: "Serving 250 pods on one shared claim" in "ms",
    ChurnRate: "Churn on a cluster 95% full" in "pods/s",
    ChurnCpu: "CPU per pod in churn" in "ms",
    PartitionRate: "Burst of 350 pods on partitioned GPUs" in "pods/s",
    PartitionCpu: "CPU per pod on partitioned GPUs" in "ms",
    IdleCpu: "CPU when idle" in "ms/s",
    WaitingCpu: "CPU with 2,000 waiting pods" in "ms/s",
    WaitingWrites: "Writes with 2,000 waiting pods" in "writes",
    ShortQueueCpu: "CPU per freed device, 200 waiting" in "ms",
    LongQueueCpu: "CPU per freed device, 2,000 waiting" in "ms",
    SchedulingRate: "Scheduling 500 pods on 500 nodes" in "pods/s",
    SchedulingServerCpu: "While scheduling, the API server and etcd" in "ms/pod",
    SchedulingStockCpu: "While scheduling, the stock components" in "ms/pod",
    SchedulingClaimantCpu: "While scheduling, claimant" in "ms/pod",
    FailedBinds: "Failed binds, filling 100 nodes of 2 devices" in "%",
    PlacingRate: "Scheduling a burst on 100 nodes" in "pods/s",
    JobPodWrites: "Everyone's writes for a pod of 40 gangs on claims" in "writes",
    ClaimGangsTime: "Until those 158 pods are bound" in "ms",
    PluginGangsTime: "The same on a device plugin's GPUs" in "ms",
    ReplacementTime: "From a member's deletion until its replacement is bound" in "ms",
    MarkTime: "From a pod's creation until it asks for a node" in "ms",
    Fill: "GPUs in use on a mixed cluster of 40 nodes" in "%",
    SmallCpu: "CPU per pod, 500 nodes and 2,000 other pods" in "ms",
    WideCpu: "CPU per pod, 5,000 nodes and 2,000 other pods" in "ms",
    LargeCpu: "CPU per pod, 5,000 nodes and 20,000 other pods" in "ms",
    LargeBurstCpu: "CPU per pod there, in a burst of 2,000" in "ms",
    LargeSchedulerCpu: "CPU per pod there, kube-scheduler alone" in "ms",
    FitCpu: "CPU per fit call over 5,000 nodes" in "ms",
    NewSizeFitCpu: "The same for a new kind of pod" in "ms",
    NewSelectorFitCpu: "The same for a pod with a new selector" in "ms",
    OneVictimCpu: "CPU to choose victims for 1 GPU on 5,000 full nodes" in "ms",
    SomeVictimsCpu: "The same for 6 GPUs" in "ms",
    StatusTime: "`status` on 5,000 nodes and 50,000 pods, or `kubectl get` of its kinds" in "s",
    StatusMemory: "Its peak memory" in "MiB",
    SmallStatusTime: "The same on a tenth of that" in "s",
    SmallStatusMemory: "Its peak memory" in "MiB",
    ExplainTime: "`explain` on 5,000 nodes and 50,000 pods" in "s",
    ExplainMemory: "Its peak memory" in "MiB",
    SmallExplainTime: "The same on a tenth of that" in "s",
    SmallExplainMemory: "Its peak memory" in "MiB",
    AlikeTime: "`simulate` of 20,000 alike pods on 5,000 nodes" in "s",
    SmallAlikeTime: "The same on a tenth of that" in "s",
    UnlikeTime: "`simulate` of 10,000 unlike pods" in "s",
    SmallUnlikeTime: "The same on a tenth of that" in "s",
    GroupsTime: "`simulate` of 2,500 groups of four" in "s",
    SmallGroupsTime: "The same on a tenth of that" in "s",
    PreemptorsTime: "`simulate` of 5,000 preemptors among 20,000 pods" in "s",
    SmallPreemptorsTime: "The same on a tenth of that" in "s",
    ElasticTime: "`simulate` of one group of 4,000 pods, of which 2,500 fit" in "s",
    SmallElasticTime: "The same on a tenth of that" in "s",
    ReplayTime: "`replay` of 10,000 pods on 5,000 nodes" in "s",
    SmallReplayTime: "The same on a tenth of that" in "s",
    MapTime: "`map` of 5,000 full nodes" in "s",
    SmallMapTime: "The same on a tenth of that" in "s",
    PageTime: "`map -o html` of 5,000 fragmented nodes" in "s",
    SmallPageTime: "The same on a tenth of that" in "s",
    QueueTime: "`queue` there" in "s",
    SmallQueueTime: "The same on a tenth of that" in "s",
    FreeableTime: "`status` there, with the nodes that moves could free" in "s",
    SmallFreeableTime: "The same on a tenth of that" in "s",
    MovePlanTime: "Planning moves for one pod of 8 GPUs there" in "ms",
    IdleFitTime: "A small fit call" in "ms",
    BusyFitTime: "The same beside one for 512 pods and 100,000 names" in "ms",
    SmallGroupCpu: "CPU to place 102 pods of 8 GPUs on 5,000 half-used nodes" in "ms",
    PlacedGroupCpu: "CPU to place 1,024 such pods" in "ms",
    UnsegmentedGroupCpu: "CPU to place 1,024 pods of 4 GPUs there" in "ms",
    SegmentedGroupCpu: "The same in segments of 16" in "ms",
    SpreadPodCpu: "CPU for a pod with a zone spread and a new volume there" in "ms",
    RefutedGroupCpu: "CPU to refute 1,024 such pods" in "ms",
    FivePodsSchedulerCpu: "CPU for five single pods there, kube-scheduler alone" in "ms",
    LocalPoolsFitTime: "A fit call for 128 pods on 2,000 nodes with their own pools" in "ms",
    CommonPoolFitTime: "The same from one pool that reaches them all" in "ms",
    LocalSliceCpu: "CPU per update of a node's slice, 2,000 nodes" in "ms",
    RackSliceCpu: "CPU per update of a rack's slice" in "ms",
    LocalAllocationCpu: "CPU per pod served from a node's pool" in "ms",
    RackAllocationCpu: "CPU per pod served from a rack's pool" in "ms",
    IdleReviewTime: "A reviewed write" in "ms",
    BusyReviewTime: "The same while racks' slices change" in "ms",
    IdleServeTime: "Serving a simple pod" in "ms",
    ServeTimeBesideSelectors: "The same behind 30 new pods of 256 selectors" in "ms",
    ServeTimeAfterFreeing: "The same when a freed device has woken those" in "ms",
    ServeTimeBesideSearches: "The same behind 30 new hard searches" in "ms",
    SmallMemory: "Peak memory, 500 nodes and 2,000 other pods" in "MiB",
    WideMemory: "Peak memory, 5,000 nodes and 2,000 other pods" in "MiB",
    LargeMemory: "Peak memory, 5,000 nodes and 20,000 other pods" in "MiB",
    FullMemory: "The same with every feature on and full caches" in "MiB",
    ServeDelay: "From pod created to served" in "ms",
    StartDelay: "From pod created to container running" in "ms",
    DeferredStartDelay: "The same for a deferred pod, beside a scheduled one" in "ms",
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Figures {
    samples: BTreeMap<Measure, BTreeMap<Side, Vec<f64>>>,
    /// Devices that stock gave twice. One of claimant's ends the run.
    pub stock_overlaps: usize,
    pub stock_allocations: usize,
}

#[derive(Debug, PartialEq)]
pub struct Summary {
    pub median: f64,
    pub least: f64,
    pub most: f64,
    pub count: usize,
}

impl Figures {
    pub fn load(folder: &Path) -> Result<Self> {
        let path = folder.join("figures.json");
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        Ok(fs::write(folder.join("figures.json"), serde_json::to_string_pretty(self)?)?)
    }

    pub fn add(&mut self, measure: Measure, side: Side, value: f64) {
        self.samples.entry(measure).or_default().entry(side).or_default().push(value);
    }

    /// A measure that `newer` has replaces ours for every side, so that no ratio mixes two runs.
    pub fn update(&mut self, newer: Self) {
        self.samples.extend(newer.samples);
        self.stock_overlaps += newer.stock_overlaps;
        self.stock_allocations += newer.stock_allocations;
    }

    pub fn median(&self, measure: Measure, side: Side) -> Option<f64> {
        Some(Summary::of(self.samples.get(&measure)?.get(&side)?)?.median)
    }

    pub fn summaries(&self) -> impl Iterator<Item = (Measure, Side, Summary)> {
        self.samples.iter().flat_map(|(measure, sides)| {
            sides.iter().filter_map(|(side, samples)| Some((*measure, *side, Summary::of(samples)?)))
        })
    }
}

impl Summary {
    fn of(samples: &[f64]) -> Option<Self> {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        let least = *sorted.first()?;
        let most = *sorted.last()?;
        let count = sorted.len();
        Some(Self { median: sorted[(count - 1) / 2].midpoint(sorted[count / 2]), least, most, count })
    }
}

pub fn median(samples: &[f64]) -> Result<f64> {
    Ok(Summary::of(samples).context("there is no sample")?.median)
}

/// In milliseconds.
pub async fn time<T>(work: impl Future<Output = Result<T>>) -> Result<f64> {
    let start = Instant::now();
    work.await?;
    Ok(start.elapsed().as_secs_f64() * 1000.0)
}

/// About three significant digits.
pub fn rounded(value: f64) -> String {
    let decimals = match value.abs() {
        0.0 | 100.0.. => 0,
        10.0.. => 1,
        0.1.. => 2,
        _ => 3,
    };
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle_sample_or_between_the_middle_two() {
        assert_eq!(
            Summary::of(&[9.0, 1.0, 2.0]),
            Some(Summary { median: 2.0, least: 1.0, most: 9.0, count: 3 })
        );
        assert_eq!(Summary::of(&[9.0, 1.0, 2.0, 4.0]).unwrap().median, 3.0);
        assert_eq!(Summary::of(&[]), None);
    }
}
