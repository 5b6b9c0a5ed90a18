//! The sums of a replay, for people.

use crate::{
    cli::page::{BAD, GOOD, Page, age, plain, span, styled},
    model::{counted, some_of},
    report::replay::{ReplayReport, Summary, Waits},
};

pub const WAIT_TITLES: [&str; 6] = ["DEVICES", "JOBS", "MEAN", "MEDIAN", "95TH", "LONGEST"];
pub const DEVICE_TITLES: [&str; 4] = ["DRIVER", "DEVICES", "AT WORK", "SAVED AND IDLE"];
const NAMED_PODS: usize = 5;

/// Draws the waits by size of job, the devices' use, and the pods that never ran.
pub fn page(report: &ReplayReport) -> Page {
    let summary = &report.summary;
    let mut page = Page::new();
    page.heading("Waits");
    page.table(
        1,
        &WAIT_TITLES,
        wait_rows(summary).iter().map(|row| row.iter().map(plain).collect()).collect(),
    );
    page.heading("Devices");
    page.table(
        1,
        &DEVICE_TITLES,
        device_rows(summary).iter().map(|row| row.iter().map(plain).collect()).collect(),
    );
    page.gap();
    page.say(0, sums(summary));
    page.line(0, [styled(if summary.pods_never_run == 0 { GOOD } else { BAD }, verdict(report))]);
    page
}

pub fn wait_rows(summary: &Summary) -> Vec<[String; 6]> {
    let row = |size: String, waits: &Waits| {
        let [mean, median, p95, longest] =
            [waits.mean_seconds, waits.median_seconds, waits.p95_seconds, waits.longest_seconds].map(seconds);
        [size, waits.jobs.to_string(), mean, median, p95, longest]
    };
    let size = |waits: &Waits| match (waits.fewest_devices, waits.most_devices) {
        (fewest, most) if fewest == most => most.to_string(),
        (fewest, most) => format!("{fewest}-{most}"),
    };
    summary
        .waits
        .iter()
        .map(|waits| row(size(waits), waits))
        .chain([row("any".into(), &summary.all_waits)])
        .collect()
}

pub fn device_rows(summary: &Summary) -> Vec<[String; 4]> {
    let rows = summary.devices.iter().map(|(driver, it)| {
        let part =
            |hours: f64| format!("{:.1}% ({hours:.0} h)", 100.0 * hours / it.hours.max(f64::MIN_POSITIVE));
        [driver.to_string(), it.devices.to_string(), part(it.hours_at_work), part(it.hours_saved_idle)]
    });
    rows.collect()
}

/// The figures that are in no table.
pub fn sums(summary: &Summary) -> String {
    let moves = if summary.moves > 0 { format!(" ({} to move)", summary.moves) } else { String::new() };
    format!(
        "Over {}, the mean wait for each device was {}, with {}{moves} and {}.",
        age(summary.started_at, summary.ended_at),
        seconds(summary.wait_per_device_seconds),
        counted(summary.evictions, "eviction"),
        counted(summary.loans, "loan")
    )
}

/// How many pods ran, and which did not.
pub fn verdict(report: &ReplayReport) -> String {
    let ran = format!(
        "{} of {} ran.",
        report.pods.len() - report.summary.pods_never_run,
        counted(report.pods.len(), "pod")
    );
    let never = report.pods.iter().filter(|pod| pod.runs.is_empty()).map(|pod| pod.pod.to_string());
    match report.summary.pods_never_run {
        0 => ran,
        _ => format!("{ran} No room ever came for {}.", some_of(never, NAMED_PODS)),
    }
}

pub fn seconds(seconds: f64) -> String {
    span(seconds.round() as i64)
}
