//! A replay over time, as plots for a browser.

use std::{fmt::Write as _, ops::Range, time::Duration};

use maud::{Markup, html};

use super::table;
use crate::{
    cli::html,
    model::{Moment, Timestamp, after, time_between},
    replay::Sample,
    report::replay::ReplayReport,
};

/// A plot shows the mean over each of this many equal intervals, so its size does not grow with the replay.
const INTERVALS: u32 = 440;
const INTERVAL_WIDTH: u32 = 2;
const LEFT: u32 = 70;
const TOP: f64 = 10.0;
const HEIGHT: f64 = 150.0;

/// A value for each interval.
struct Series {
    name: &'static str,
    values: Vec<f64>,
}

/// The time that every plot covers.
struct Axis {
    start: Timestamp,
    interval: Duration,
}

/// The tables, and then the plots.
pub fn body(report: &ReplayReport) -> Markup {
    let ReplayReport { summary, usage, jobs, pods } = report;
    let start = summary.started_at;
    let axis = Axis {
        start,
        interval: (time_between(start, summary.ended_at) / INTERVALS).max(Duration::from_millis(1)),
    };
    let count = |value: f64| format!("{}", (value * 10.0).round() / 10.0);
    let longest_wait = |is_large: bool| {
        let chosen = jobs.iter().filter(|job| (job.devices > 8) == is_large);
        axis.fold(chosen.map(|job| (job.created, job.wait.as_secs_f64())), f64::max)
    };
    let evictions = pods.iter().flat_map(|pod| &pod.runs).filter_map(|run| run.interrupted_at());
    html! {
        p { (table::verdict(report)) " " (table::sums(summary)) }
        (html::table(table::WAIT_TITLES, &table::wait_rows(summary)))
        (html::table(table::DEVICE_TITLES, &table::device_rows(summary)))
        @for (driver, samples) in &usage.devices {
            (axis.plot(&format!("Devices of {driver}"), count, &[
                Series { name: "at work", values: axis.means(samples, |it| it.at_work) },
                Series { name: "saved and idle", values: axis.means(samples, |it| it.saved) },
            ]))
        }
        (axis.plot("Pods that wait", count, &[Series { name: "pods", values: axis.means(&usage.waiting_pods, |it| *it as f64) }]))
        @for (title, is_large) in [("up to 8 devices", false), ("more than 8 devices", true)] {
            (axis.plot(&format!("Jobs of {title}"), table::seconds, &[
                Series { name: "longest wait, by time of arrival", values: longest_wait(is_large) },
            ]))
        }
        (axis.plot("Evictions", count, &[
            Series { name: "pods stopped", values: axis.fold(evictions.map(|at| (at, 1.0)), |a, b| a + b) },
        ]))
    }
}

impl Axis {
    fn means<T>(&self, samples: &[Sample<T>], value: impl Fn(&T) -> f64) -> Vec<f64> {
        let range = |index: u32| -> Range<Moment> { self.interval * index..self.interval * (index + 1) };
        (0..INTERVALS)
            .map(|index| Sample::integral(samples, range(index), &value) / self.interval.as_secs_f64())
            .collect()
    }

    fn fold(&self, points: impl Iterator<Item = (Timestamp, f64)>, join: fn(f64, f64) -> f64) -> Vec<f64> {
        let mut values = vec![0.0; INTERVALS as usize];
        for (at, value) in points {
            let index = time_between(self.start, at).div_duration_f64(self.interval) as usize;
            let joined = &mut values[index.min(INTERVALS as usize - 1)];
            *joined = join(*joined, value);
        }
        values
    }

    /// Stacks the series on one another. It is empty if they are all zero.
    fn plot(&self, title: &str, label: impl Fn(f64) -> String, series: &[Series]) -> Markup {
        let up_to = |last: usize| -> Vec<f64> {
            (0..INTERVALS as usize)
                .map(|index| series[..=last].iter().map(|it| it.values[index]).sum())
                .collect()
        };
        let stacked: Vec<_> = (0..series.len()).map(up_to).collect();
        let highest = stacked.iter().flatten().copied().fold(0.0, f64::max);
        let right = LEFT + INTERVALS * INTERVAL_WIDTH;
        let y = |value: f64| TOP + HEIGHT * (1.0 - value / highest);
        let outline = |values: &[f64]| {
            let mut path = format!("M{LEFT} {}", y(0.0));
            values.iter().for_each(|value| _ = write!(path, "V{:.1}h{INTERVAL_WIDTH}", y(*value)));
            format!("{path}V{}Z", y(0.0))
        };
        html! {
            @if highest > 0.0 {
                h2 { (title) }
                div.legend { @for (index, it) in series.iter().enumerate() { span class={ "series-" (index) } { "■ " (it.name) } } }
                svg viewBox={ "0 0 " (right + 10) " " (TOP + HEIGHT + 24.0) } role="img" aria-label=(title) {
                    @for value in [0.0, highest / 2.0, highest] {
                        line x1=(LEFT) x2=(right) y1=(y(value)) y2=(y(value)) {}
                        text x=(LEFT - 6) y=(y(value) + 4.0) text-anchor="end" { (label(value)) }
                    }
                    @for (index, values) in stacked.iter().enumerate().rev() {
                        path class={ "series-" (index) } d=(outline(values)) {}
                    }
                    @for (index, anchor) in [(0, "start"), (INTERVALS / 2, "middle"), (INTERVALS, "end")] {
                        text x=(LEFT + index * INTERVAL_WIDTH) y=(y(0.0) + 18.0) text-anchor=(anchor) {
                            (after(self.start, self.interval * index).strftime("%F %R UTC"))
                        }
                    }
                }
            }
        }
    }
}
