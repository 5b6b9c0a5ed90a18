//! Flags that several commands share.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::Serialize;

use super::page::{self, Page};
use crate::{
    allocator::Placement, input, model::ExtendedResources, reconcile::SavingSettings,
    report::settings::AnswerSettings,
};

/// The value of `-o`.
#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum OutputFormat {
    #[default]
    Table,
    Wide,
    Json,
    Yaml,
}

impl OutputFormat {
    /// Prints a view as JSON or YAML, or as the page that `table` draws of it.
    pub fn print<R: Serialize>(self, report: &R, table: impl FnOnce(&R) -> Page) -> Result<()> {
        match self {
            Self::Table | Self::Wide => table(report).print(),
            Self::Json => page::print_json(report),
            Self::Yaml => page::print_yaml(report),
        }
    }
}

/// The value of `-o` for a command that can also write a web page.
#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum PageFormat {
    #[default]
    Table,
    Json,
    Yaml,
    /// One file for a browser, which loads nothing
    Html,
}

impl PageFormat {
    /// As [`OutputFormat::print`], or by `print_html`.
    pub fn print<R: Serialize>(
        self,
        report: &R,
        table: impl FnOnce(&R) -> Page,
        print_html: impl FnOnce(&R) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::Table => table(report).print(),
            Self::Json => page::print_json(report),
            Self::Yaml => page::print_yaml(report),
            Self::Html => print_html(report),
        }
    }
}

/// How devices and nodes are chosen. For `run`, a flag that is not given has its default. For the other commands
/// it is as the leader has it.
#[derive(Debug, Default, clap::Args)]
pub struct Tuning {
    /// Which of the devices that fit to choose [default: best-fit, or as the leader]
    #[arg(long, value_name = "MODE", value_enum)]
    placement: Option<Placement>,
    /// Give devices to a pinned pod on a node that is cordoned, or whose NoSchedule taint it does not tolerate
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    ignore_node_taints: Option<bool>,
    /// A file that says how to score nodes
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    counting: Counting,
    /// Preempt or move no pod until it has run this long [default: 0s, or as the leader]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    min_run_time: Option<Duration>,
}

/// What is done for pods that lack room. A flag that is not given is as in [`Tuning`].
#[derive(Debug, Default, clap::Args)]
pub struct MakingRoom {
    /// Evict pods of lower priority for their devices. In a cluster, that needs the guard
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub preemption: Option<bool>,
    /// Move pods that allow it, to make room for one that waits. In a cluster, that needs --pod-webhooks
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub moves: Option<bool>,
    /// Keep freed devices for a pod or group that has waited this long. 0s turns it off
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    save_up_after: Option<Duration>,
    /// The longest that devices are kept idle for one pod or group at a stretch, unless limits bound its start [default: 30m]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    save_up_timeout: Option<Duration>,
    /// How many devices may be saved up for pods behind the first in line, all together [default: 16]
    #[arg(long, value_name = "N")]
    save_up_limit: Option<usize>,
}

impl MakingRoom {
    /// Puts each flag that was given in the place of its setting.
    pub fn lay_over(&self, settings: &mut AnswerSettings) {
        settings.preemption = self.preemption.unwrap_or(settings.preemption);
        settings.moves = self.moves.unwrap_or(settings.moves);
        let with_flags = |known: SavingSettings| SavingSettings {
            after: self.save_up_after.unwrap_or(known.after),
            timeout: self.save_up_timeout.unwrap_or(known.timeout),
            limit: self.save_up_limit.unwrap_or(known.limit),
        };
        let saving = settings.saving.or(self.save_up_after.map(SavingSettings::after));
        settings.saving = saving.map(with_flags).filter(|saving| !saving.after.is_zero());
    }
}

/// What counts as a device. It is the part of [`Tuning`] that `status` has too.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Counting {
    /// The resources of device plugins that count as devices, with commas. May be empty [default: nvidia.com/gpu,amd.com/gpu, or as the leader]
    #[arg(long, value_name = "NAMES")]
    extended_resources: Option<ExtendedResources>,
}

impl From<Counting> for Tuning {
    fn from(counting: Counting) -> Self {
        Self { counting, ..Self::default() }
    }
}

impl Tuning {
    /// The settings, with each flag that was given in the place of theirs.
    pub fn laid_over(&self, mut settings: AnswerSettings) -> Result<AnswerSettings> {
        if let Some(path) = &self.config {
            settings.set_config(&input::read_text(path)?).with_context(|| path.display().to_string())?;
        }
        settings.placement = self.placement.unwrap_or(settings.placement);
        settings.ignore_node_taints = self.ignore_node_taints.unwrap_or(settings.ignore_node_taints);
        settings.min_run_time = self.min_run_time.unwrap_or(settings.min_run_time);
        settings.extended_resources =
            self.counting.extended_resources.clone().unwrap_or(settings.extended_resources);
        Ok(settings)
    }
}
