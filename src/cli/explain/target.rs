//! What the user has named, in kubectl's words.

use std::sync::Arc;

use anyhow::{Error, Result, anyhow, bail};
use strum::IntoEnumIterator;

use crate::{
    input::nearest,
    model::{Pod, WorkloadKind, some_of},
    wire::Controller,
};

const POD_WORDS: [&str; 3] = ["po", "pod", "pods"];

/// The pod or workload that is to be explained, as it was typed.
#[derive(Clone)]
pub struct TargetName {
    /// What stands before the slash, unless that says "pod". A namespace may be named like a kind.
    pub prefix: Option<String>,
    pub name: String,
}

impl TargetName {
    /// Reads `NAME`, `KIND/NAME` or `NAMESPACE/NAME`.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (prefix, name) = match text.split_once('/') {
            Some((word, name)) if POD_WORDS.contains(&word) || word == "Pod" => (None, name),
            Some((prefix, name)) => (Some(prefix), name),
            None => (None, text),
        };
        if matches!(name, "" | "." | "..") || name.contains('/') || prefix == Some("") {
            return Err("expected NAME, KIND/NAME or NAMESPACE/NAME");
        }
        Ok(Self { prefix: prefix.map(Into::into), name: name.into() })
    }

    /// The kind that the prefix names, as `job`, `Jobs`, `job.batch` or `sts` do.
    pub fn kind(&self) -> Option<WorkloadKind> {
        let prefix = self.prefix.as_ref()?.to_lowercase();
        let (word, group) = prefix.split_once('.').unwrap_or((&prefix, ""));
        let is_meant = |kind: &WorkloadKind| {
            let mut versions = kind.source().versions.iter();
            let group = versions.find_map(|it| group.strip_prefix(it)?.strip_prefix('.')).unwrap_or(group);
            words(*kind).any(|known| known == word) && (group.is_empty() || group == kind.source().group)
        };
        WorkloadKind::iter().find(is_meant)
    }

    /// Adds to a failure the kind that the prefix may have been meant for.
    pub fn with_nearest_kind(&self, error: Error) -> Error {
        let known = WorkloadKind::iter().flat_map(words).chain(POD_WORDS).filter(|it| it.len() > 2);
        let prefix = self.prefix.as_deref().filter(|_| !error.to_string().ends_with('?'));
        let is_slip =
            |meant: &&str| prefix.is_some_and(|word| strsim::osa_distance(word, meant) <= 1 + word.len() / 6);
        match prefix.and_then(|word| nearest(word, known)).filter(is_slip) {
            Some(meant) => anyhow!("{error:#}; did you mean {meant}/{}?", self.name),
            None => error,
        }
    }
}

fn words(kind: WorkloadKind) -> impl Iterator<Item = &'static str> {
    let plural = kind.source().plural;
    let short = match kind {
        WorkloadKind::CronJob => Some("cj"),
        WorkloadKind::DaemonSet => Some("ds"),
        WorkloadKind::Deployment => Some("deploy"),
        WorkloadKind::JobSet => Some("js"),
        WorkloadKind::LeaderWorkerSet => Some("lws"),
        WorkloadKind::ReplicaSet => Some("rs"),
        WorkloadKind::StatefulSet => Some("sts"),
        _ => None,
    };
    [plural.trim_end_matches('s'), plural].into_iter().chain(short)
}

/// The one pod of this name in the namespace, or in any. A failure suggests the nearest name.
pub fn find_pod(pods: &[Arc<Pod>], namespace: Option<&str>, name: &str) -> Result<Arc<Pod>> {
    let known = pods.iter().map(|pod| (pod.key.namespace.as_str(), pod.key.name.as_str(), pod));
    find("pod", known, namespace, name).cloned()
}

/// Like [`find_pod`], for a workload of one kind.
pub fn find_workload<'a>(
    known: impl Iterator<Item = &'a Controller>,
    kind: WorkloadKind,
    namespace: Option<&str>,
    name: &str,
) -> Result<Controller> {
    let known = known.filter(|id| id.is(kind)).map(|id| (id.namespace.as_str(), id.name.as_str(), id));
    find(kind.name(), known, namespace, name).cloned()
}

/// Among things that come with their namespace and name, and may come more than once.
fn find<'a, T: Copy>(
    noun: &str,
    known: impl Iterator<Item = (&'a str, &'a str, T)>,
    namespace: Option<&str>,
    name: &str,
) -> Result<T> {
    let known: Vec<_> = known.filter(|it| namespace.is_none_or(|only| it.0 == only)).collect();
    let mut found: Vec<_> = known.iter().filter(|it| it.1 == name).collect();
    found.sort_by_key(|it| it.0);
    found.dedup_by_key(|it| it.0);
    match &found[..] {
        [only] => Ok(only.2),
        [] => {
            let place = namespace.map_or("any namespace".into(), |only| format!("namespace {only}"));
            let meant = nearest(name, known.iter().map(|it| it.1));
            let hint = meant.map(|meant| format!("; did you mean {meant}?")).unwrap_or_default();
            bail!("there is no {noun} {name} in {place}{hint}")
        }
        several => {
            let namespaces = some_of(several.iter().map(|it| it.0), 5);
            bail!("there is a {noun} {name} in each of the namespaces {namespaces}: choose one with -n")
        }
    }
}
