//! The command line.

mod label_selector;
mod run;

use std::process::ExitCode;

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::allocator::Placement;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the controller
    Run(run::Run),
}

#[derive(Clone, Copy, Debug, Args)]
struct PlacementFlag {
    /// Which of the devices that fit to choose
    #[arg(long, value_name = "MODE", default_value = "best-fit")]
    placement: PlacementMode,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum PlacementMode {
    /// Keep a pod's devices close together, and large devices free
    BestFit,
    /// The first in the stock allocator's order
    FirstFit,
}

impl PlacementFlag {
    fn get(self) -> Placement {
        match self.placement {
            PlacementMode::BestFit => Placement::BestFit,
            PlacementMode::FirstFit => Placement::FirstFit,
        }
    }
}

/// Runs the `claimant` program with the process's arguments.
pub fn main() -> ExitCode {
    let Command::Run(run) = Cli::parse().command;
    match run.run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("claimant: {error:#}");
            ExitCode::FAILURE
        }
    }
}
