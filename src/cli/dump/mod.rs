//! `claimant dump`: what claimant reads of a cluster, in one file.

mod allow_list;

use std::process::ExitCode;

use anyhow::Result;
use serde_json::Value;
use strum::IntoEnumIterator;

use self::allow_list::AllowList;
use super::{page, read::Reader};
use crate::{
    cluster::Connection,
    model::{Kind, WorkloadKind, some_of},
    wire::{HEADER_FIELD, PRIORITY_CLASSES, RUNTIME_CLASSES, Resource, Source, TRAINING_RUNTIMES},
};

const EXAMPLES: &str = "\
Examples:
  # Take the cluster home
  claimant dump > dump.json
  claimant status -f dump.json";

/// The flags of `claimant dump`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Where to look for what you may not list in all namespaces [default: that of the context]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Keep the opaque parameters for drivers, which may hold secrets
    #[arg(long)]
    keep_parameters: bool,
    #[command(flatten)]
    connection: Connection,
}

/// Prints the dump. Nothing is printed before all is read, so that a failure leaves no dump that lacks claims.
pub fn run(args: &Args) -> Result<ExitCode> {
    let allowed = AllowList { keeps_parameters: args.keep_parameters };
    let mut items = String::new();
    let mut failure = Ok(());
    let mut add = |resource: Resource, json: &str| match serde_json::from_str::<Value>(json) {
        Ok(object) => {
            let mut object = allowed.apply(resource.source.kind, object);
            object["apiVersion"] = resource.api_version().into();
            object["kind"] = resource.source.kind.into();
            items += if items.is_empty() { "\n" } else { ",\n" };
            items += &page::printable_json(&object.to_string());
        }
        Err(error) => failure = Err(anyhow::anyhow!("cannot read a {}: {error}", resource.source.kind)),
    };
    let mut reader = Reader::connect(&args.connection, args.namespace.as_deref())?;
    reader.installation.iter().for_each(|(source, object)| add(source.stable(), &object.to_string()));
    sources().try_for_each(|source| reader.list(source, |_, resource, raw| add(resource, raw.json())))?;
    let header = reader.into_objects().extras.header.unwrap_or_default();
    failure?;
    if !header.unseen.is_empty() {
        let resources = some_of(header.unseen.iter().map(|unlisted| &unlisted.resource), usize::MAX);
        page::complain("warning", &format!("for lack of rights, the dump lacks some or all {resources}"));
    }
    let header = page::printable_json(&serde_json::to_string(&header)?);
    let start =
        format!(r#"{{"apiVersion":"v1","kind":"List","metadata":{{}},"{HEADER_FIELD}":{header},"items":["#);
    [&start, &items, "\n]}\n"].into_iter().try_for_each(|part| page::emit(part.as_bytes()))?;
    Ok(ExitCode::SUCCESS)
}

fn sources() -> impl Iterator<Item = Source> {
    let workloads = WorkloadKind::iter().map(WorkloadKind::source);
    [Source::of(Kind::Quota), PRIORITY_CLASSES, RUNTIME_CLASSES]
        .into_iter()
        .chain(workloads)
        .chain(TRAINING_RUNTIMES)
        .chain(Kind::FOR_ANSWERING.map(Source::of))
}
