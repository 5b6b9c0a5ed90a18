//! The command line: flags, reading and tables. What a command shows is worked out in [`crate::report`].

mod devices;
mod dump;
mod explain;
mod html;
mod label_selector;
mod map;
mod options;
mod page;
mod queue;
mod read;
mod release;
mod render;
mod replay;
mod run;
mod simulate;
mod status;
mod without;

use std::{env, path::Path, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// The command could not do its work, which is also what clap says of bad usage.
const TROUBLE: u8 = 2;

const EXAMPLES: &str = "\
Examples:
  claimant run --sole-allocator       Serve the pods of a cluster where nothing else allocates
  claimant status                     See how the cluster is doing
  claimant map                        See where there is room
  claimant explain trainer -n ml      Ask why a pod is waiting
  claimant queue -A                   See when each job starts
  claimant devices --node gpu-7       See who holds a node's devices
  claimant simulate -f manifests/     Try pods and claims without a cluster";

/// Gives Kubernetes pods their DRA devices, whoever schedules them
#[derive(Parser)]
#[command(name = "claimant", version, after_help = EXAMPLES, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the controller
    Run(Box<run::Args>),
    /// Sum up the devices, their holders and the pods that wait
    Status(status::Args),
    /// Draw the nodes by rack and by use, in a terminal or as a web page
    Map(map::Args),
    /// Show a pod's devices, or why a pod or workload waits and what would help
    Explain(explain::Args),
    /// List what waits, in order, with the reason and the expected start
    Queue(queue::Args),
    /// List each node's devices with their state, holders and taints
    Devices(devices::Args),
    /// Try pods on files or on a copy of the cluster, and change nothing
    Simulate(simulate::Args),
    /// Run workloads from files through time, and show how long they wait
    Replay(replay::Args),
    /// Print all that claimant reads of the cluster, as one file for -f
    Dump(dump::Args),
    /// Free the pods that are gated or deferred for claimant, when no controller will
    Release(release::Args),
    /// Print a completion script for a shell
    #[command(after_help = "Examples:\n  source <(claimant completions bash)\n  \
        claimant completions fish > ~/.config/fish/completions/claimant.fish")]
    Completions { shell: clap_complete::Shell },
}

/// Runs the `claimant` command with this process's arguments.
pub fn main() -> ExitCode {
    crate::cluster::drop_empty_no_proxy_entries();
    let cli = Cli::from_arg_matches(&root().get_matches()).unwrap_or_else(|error| error.exit());
    let done = match cli.command {
        Command::Run(run) => {
            return run.run().map_or_else(|error| fail(&error, ExitCode::FAILURE), |()| ExitCode::SUCCESS);
        }
        Command::Status(args) => status::run(&args),
        Command::Map(args) => map::run(&args),
        Command::Dump(args) => dump::run(&args),
        Command::Explain(args) => explain::run(&args),
        Command::Devices(args) => devices::run(&args),
        Command::Simulate(args) => simulate::run(&args),
        Command::Queue(args) => queue::run(&args),
        Command::Replay(args) => replay::run(&args),
        Command::Release(args) => release::run(&args),
        Command::Completions { shell } => completions(shell),
    };
    done.unwrap_or_else(|error| fail(&error, TROUBLE.into()))
}

fn fail(error: &anyhow::Error, status: ExitCode) -> ExitCode {
    page::complain("error", &format!("{error:#}"));
    status
}

/// kubectl runs a program named `kubectl-claimant` as `kubectl claimant`, so help says that.
fn root() -> clap::Command {
    fn as_plugin(command: clap::Command) -> clap::Command {
        let Some(help) = command.get_after_help().map(ToString::to_string) else { return command };
        command.after_help(help.replace("\n  claimant ", "\n  kubectl claimant "))
    }
    let program = env::args_os().next().unwrap_or_default();
    if Path::new(&program).file_stem().is_some_and(|name| name == "kubectl-claimant") {
        as_plugin(Cli::command()).mut_subcommands(as_plugin).bin_name("kubectl claimant")
    } else {
        Cli::command()
    }
}

fn completions(shell: clap_complete::Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "claimant", &mut script);
    page::emit(&script)?;
    Ok(ExitCode::SUCCESS)
}
