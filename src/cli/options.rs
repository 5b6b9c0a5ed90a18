//! Flags that several commands share.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{ValueEnum, ValueHint};
use serde::Serialize;

use super::{page, page::Page};
use crate::{
    allocator::Placement,
    cluster::Connection,
    input,
    scheduler::{Config, Scorer},
};

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Wide,
    Json,
    Yaml,
}

impl Format {
    pub fn print<R: Serialize>(self, report: &R, table: impl FnOnce(&R) -> Page) -> Result<()> {
        match self {
            Self::Table | Self::Wide => table(report).print(),
            Self::Json => page::print_json(report),
            Self::Yaml => page::print_yaml(report),
        }
    }
}

/// How devices and nodes are chosen.
#[derive(Debug, Default, clap::Args)]
pub struct Tuning {
    #[command(flatten)]
    pub placement: PlacementFlag,
    /// Give devices to a pinned pod on a node that is cordoned, or whose NoSchedule taint it does not tolerate
    #[arg(long)]
    pub ignore_node_taints: bool,
    /// A file that says how to score nodes
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct PlacementFlag {
    /// Which of the devices that fit to choose
    #[arg(long, value_name = "MODE", value_enum, default_value_t)]
    placement: PlacementMode,
}

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
enum PlacementMode {
    /// Keep a pod's devices close together, and large devices free
    #[default]
    BestFit,
    /// Take the first that fit, as the stock allocator does
    FirstFit,
}

impl PlacementFlag {
    pub fn get(self) -> Placement {
        match self.placement {
            PlacementMode::BestFit => Placement::BestFit,
            PlacementMode::FirstFit => Placement::FirstFit,
        }
    }
}

impl Tuning {
    pub fn scorer(&self) -> Result<Scorer> {
        let config = self.given_config()?.unwrap_or_default();
        Ok(Scorer {
            config,
            placement: self.placement.get(),
            node_selector: Vec::new(),
            selectors: Default::default(),
        })
    }

    pub fn given_config(&self) -> Result<Option<Config>> {
        let Some(path) = &self.config else { return Ok(None) };
        Config::parse(&input::read_text(path)?).map(Some).with_context(|| path.display().to_string())
    }
}

/// Where a command that only looks finds its objects.
#[derive(clap::Args)]
pub struct Origin {
    /// Read this file or folder, or - for standard input, in place of a cluster
    #[arg(short = 'f', long = "filename", value_name = "FILE", value_hint = ValueHint::AnyPath)]
    files: Vec<PathBuf>,
    /// The rest of `-f *.yaml`. Were the flag to take several values, it would swallow a pod's name.
    #[arg(hide = true, requires = "files")]
    more_files: Vec<PathBuf>,
    #[command(flatten)]
    pub connection: Connection,
}

impl Origin {
    /// None, if the objects are in a cluster.
    pub fn files(&self) -> Vec<PathBuf> {
        [&self.files[..], &self.more_files].concat()
    }
}
