//! `claimant release`: undoes what would wait for ever without a controller.
//!
//! It is safe to repeat, and to run beside a controller: every write is conditional on what was just read.

mod placeholders;
mod pods;
mod requests;
mod session;
mod workloads;

use std::process::ExitCode;

use anyhow::Result;

use super::page::{self, Page};
use crate::{cluster::Connection, model::counted};
use session::Session;

/// Where the manifests install claimant.
const INSTALL_NAMESPACE: &str = "claimant-system";

const EXAMPLES: &str = "\
Examples:
  # See what is held back
  claimant release --dry-run

  # After an uninstall, or after turning --pod-webhooks off
  claimant release

  # One team's pods
  claimant release -n ml";

// The flags of `claimant release`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Free only the pods in this namespace
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Free the pods in every namespace, as without --namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// The namespace that claimant runs in, whose placeholders are deleted [default: claimant-system, and the context's]
    #[arg(long, value_name = "NAME")]
    controller_namespace: Option<String>,
    /// Only print what would be done. With =server, the API server also checks each write
    #[arg(long, value_name = "MODE", value_enum, default_value = "none", num_args = 0..=1,
          require_equals = true, default_missing_value = "client")]
    dry_run: session::DryRun,
    #[command(flatten)]
    connection: Connection,
}

/// What became of one object.
struct Released {
    /// As in `pod ml/trainer`.
    object: String,
    /// What was done to it, or why nothing could be.
    result: Result<String>,
}

/// Frees the pods, deletes the ProvisioningRequests and placeholders, wakes Kueue's Workloads, and prints a line for each.
pub fn run(args: &Args) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let namespace = args.namespace.as_deref().filter(|_| !args.all_namespaces);
    let outcomes = runtime.block_on(async {
        let _spinner = page::progress("Releasing");
        let session = Session::open(&args.connection, args.dry_run).await?;
        let homes = match &args.controller_namespace {
            Some(home) => [home.as_str()].into(),
            None => [INSTALL_NAMESPACE, session.cluster.namespace()].into(),
        };
        // First, since a request that outlives its pods' start buys their nodes again.
        let failed = |kind: &'static str| move |why| vec![Released { object: kind.into(), result: Err(why) }];
        let requests = requests::delete_all(&session, namespace).await;
        let mut outcomes = requests.unwrap_or_else(failed("ProvisioningRequests"));
        outcomes.extend(pods::free_all(&session, namespace).await?);
        let placeholders = placeholders::delete_all(&session, &homes, namespace).await;
        outcomes.extend(placeholders.unwrap_or_else(failed("placeholders")));
        outcomes.extend(workloads::wake_all(&session, namespace).await.unwrap_or_else(failed("workloads")));
        anyhow::Ok(outcomes)
    })?;
    report(&outcomes, args.dry_run.suffix())
}

fn report(outcomes: &[Released], suffix: &str) -> Result<ExitCode> {
    let mut page = Page::new();
    let mut failures = Vec::new();
    for Released { object, result } in outcomes {
        match result {
            Ok(done) => page.say(0, format!("{object} {done}{suffix}")),
            Err(error) => failures.push(format!("{object}: {error:#}")),
        }
    }
    if outcomes.is_empty() {
        page.say(0, "Nothing waits for claimant.");
    }
    page.print()?;
    if failures.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    failures.iter().for_each(|failure| page::complain("error", failure));
    page::complain("error", &format!("could not release {}", counted(failures.len(), "object")));
    Ok(ExitCode::FAILURE)
}
