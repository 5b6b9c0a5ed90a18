//! What became of the pods in a replay: each one's runs, and the sums that an operator compares.

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;

use crate::{
    model::{DeviceId, GroupKey, Name, NodeName, PodKey, Timestamp, time_between},
    replay::{DeviceUse, PodHistory, Run, RunEnd, Sample, Usage},
};

/// The most devices that a job of each class has, but for the last class.
const SIZE_CLASSES: [u64; 6] = [0, 1, 4, 8, 32, 128];

/// All that `replay` says.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplayReport {
    pub summary: Summary,
    pub pods: Vec<PodRuns>,
    #[serde(skip)]
    pub jobs: Vec<Job>,
    #[serde(skip)]
    pub usage: Usage,
}

/// The sums.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub started_at: Timestamp,
    pub ended_at: Timestamp,
    /// By size of job, the smallest first.
    pub waits: Vec<Waits>,
    pub all_waits: Waits,
    /// The mean wait, with each job weighted by its devices.
    pub wait_per_device_seconds: f64,
    /// By driver, or by the resource of a device plugin.
    pub devices: BTreeMap<Name, DeviceHours>,
    pub evictions: usize,
    /// How many of the evictions were moves.
    pub moves: usize,
    pub loans: usize,
    pub pods_never_run: usize,
}

/// How long some jobs have waited.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Waits {
    pub fewest_devices: u64,
    pub most_devices: u64,
    pub jobs: usize,
    pub mean_seconds: f64,
    pub median_seconds: f64,
    pub p95_seconds: f64,
    pub longest_seconds: f64,
}

/// How the time of a driver's devices was spent.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceHours {
    pub devices: f64,
    pub hours: f64,
    pub hours_at_work: f64,
    pub hours_saved_idle: f64,
}

/// A pod. Its replacements are further runs.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodRuns {
    #[serde(flatten)]
    pub pod: PodKey,
    pub created_at: Timestamp,
    pub runs: Vec<RunView>,
}

/// A run. It has no end if it went on for ever.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunView {
    node: NodeName,
    devices: Vec<DeviceView>,
    started_at: Timestamp,
    ended_at: Option<Timestamp>,
    end: Option<RunEnd>,
}

#[derive(Serialize)]
struct DeviceView {
    driver: Name,
    pool: Name,
    device: Name,
}

/// A single pod, or the members of a group that came together. It waits until its last pod has started.
pub struct Job {
    pub created: Timestamp,
    pub wait: Duration,
    pub devices: u64,
}

impl ReplayReport {
    /// Sums up a replay that began at `start`.
    pub fn new(pods: Vec<PodHistory>, usage: Usage, start: Timestamp) -> Self {
        let runs = || pods.iter().flat_map(|pod| &pod.runs);
        let times = runs().map(|run| run.ended.map_or(run.started, |(at, _)| at));
        let end = times.chain(pods.iter().map(|pod| pod.created)).fold(start, Timestamp::max);
        let mut jobs = jobs_of(&pods, start);
        jobs.sort_by_key(|job| (job.size_class(), job.wait));
        let classes = jobs.chunk_by(|a, b| a.size_class() == b.size_class());
        let hours = |(name, total): (&Name, &f64)| {
            let samples = usage.devices.get(name).map_or(&[][..], Vec::as_slice);
            (name.clone(), DeviceHours::of(samples, *total, time_between(start, end)))
        };
        let weighted: f64 = jobs.iter().map(|job| job.devices as f64 * job.wait.as_secs_f64()).sum();
        let summary = Summary {
            started_at: start,
            ended_at: end,
            waits: classes.map(Waits::of).collect(),
            all_waits: Waits::of(&jobs),
            wait_per_device_seconds: weighted
                / jobs.iter().map(|job| job.devices as f64).sum::<f64>().max(1.0),
            devices: usage.totals.iter().map(hours).collect(),
            moves: runs().filter(|run| run.ended.is_some_and(|(_, end)| end == RunEnd::Moved)).count(),
            evictions: runs().filter(|run| run.ended.is_some_and(|(_, end)| end.is_interruption())).count(),
            loans: usage.loans,
            pods_never_run: pods.iter().filter(|pod| pod.runs.is_empty()).count(),
        };
        Self { summary, pods: pods.into_iter().map(PodRuns::from).collect(), jobs, usage }
    }
}

/// Those that have started, of which one pod at least did so in the replay.
fn jobs_of(pods: &[PodHistory], start: Timestamp) -> Vec<Job> {
    let mut singles = Vec::new();
    let mut groups = BTreeMap::<(&GroupKey, Timestamp), Job>::new();
    for pod in pods {
        let Some(run) = pod.runs.first().filter(|run| run.started >= start) else { continue };
        let devices = run.plugin_devices.saturating_add(run.devices.len() as u64);
        let own = Job { created: pod.created, wait: time_between(pod.created, run.started), devices };
        let Some(group) = &pod.group else {
            singles.push(own);
            continue;
        };
        let job = groups.entry((group, pod.created)).or_insert(Job { devices: 0, ..own });
        job.wait = job.wait.max(own.wait);
        job.devices = job.devices.saturating_add(devices);
    }
    singles.extend(groups.into_values());
    singles
}

impl RunView {
    /// When it ended, if claimant stopped it.
    pub fn interrupted_at(&self) -> Option<Timestamp> {
        self.ended_at.filter(|_| self.end.is_some_and(RunEnd::is_interruption))
    }
}

impl Job {
    fn size_class(&self) -> usize {
        SIZE_CLASSES.partition_point(|most| *most < self.devices)
    }
}

impl Waits {
    fn of(jobs: &[Job]) -> Self {
        let mut seconds: Vec<_> = jobs.iter().map(|job| job.wait.as_secs_f64()).collect();
        seconds.sort_by(f64::total_cmp);
        let percentile = |rank: usize| {
            seconds.get((seconds.len() * rank).div_ceil(100).saturating_sub(1)).copied().unwrap_or_default()
        };
        let sizes = || jobs.iter().map(|job| job.devices);
        Self {
            fewest_devices: sizes().min().unwrap_or_default(),
            most_devices: sizes().max().unwrap_or_default(),
            jobs: jobs.len(),
            mean_seconds: seconds.iter().fold(0.0, |sum, wait| sum + wait) / seconds.len().max(1) as f64,
            median_seconds: percentile(50),
            p95_seconds: percentile(95),
            longest_seconds: percentile(100),
        }
    }
}

impl DeviceHours {
    fn of(samples: &[Sample<DeviceUse>], devices: f64, span: Duration) -> Self {
        let hours = |part: fn(&DeviceUse) -> f64| {
            Sample::integral(samples, Duration::ZERO..span, part) / Duration::from_hours(1).as_secs_f64()
        };
        Self {
            devices,
            hours: devices * span.div_duration_f64(Duration::from_hours(1)),
            hours_at_work: hours(|it| it.at_work),
            hours_saved_idle: hours(|it| it.saved),
        }
    }
}

impl From<PodHistory> for PodRuns {
    fn from(PodHistory { key, created, runs, .. }: PodHistory) -> Self {
        let device =
            |DeviceId { pool, name }| DeviceView { driver: pool.driver, pool: pool.name, device: name };
        let view = |run: Run| RunView {
            node: run.node,
            devices: run.devices.into_iter().map(device).collect(),
            started_at: run.started,
            ended_at: run.ended.map(|(at, _)| at),
            end: run.ended.map(|(_, end)| end),
        };
        Self { pod: key, created_at: created, runs: runs.into_iter().map(view).collect() }
    }
}
