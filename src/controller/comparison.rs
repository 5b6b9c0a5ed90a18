//! Compares the ledger with fresh lists now and then, in case a watch has missed something.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::sleep;
use tracing::{debug, warn};

use super::{Handle, Stop};
use crate::{
    cluster::CallError,
    model::{Kind, ObjectKey, Version},
};

const MAX_INTERVAL: Duration = Duration::from_secs(300);
/// How long a watch gets to show what a list has shown.
const WATCH_LAG: Duration = Duration::from_secs(5);

type Versions = BTreeMap<ObjectKey, Version>;

pub(super) async fn run(handle: Handle, backstop: Option<Duration>) -> Stop {
    loop {
        sleep(backstop.unwrap_or(MAX_INTERVAL).min(MAX_INTERVAL)).await;
        for kind in Kind::JUDGED_BY {
            match compare(&handle, kind).await {
                Ok(missed) if missed.is_empty() => {}
                Ok(missed) => {
                    let example = missed.first().map(ToString::to_string);
                    warn!(count = missed.len(), example, "the ledger differs from the API server");
                    handle.metrics.differences.inc_by(missed.len() as u64);
                    handle.cluster.start_over("a watch has missed changes");
                    break;
                }
                Err(error) => debug!(%error, "cannot compare the ledger with the API server"),
            }
        }
    }
}

/// The objects on which the ledger and the server disagree, though neither changed while we looked.
async fn compare(handle: &Handle, kind: Kind) -> Result<BTreeSet<ObjectKey>, CallError> {
    let cached = || {
        handle
            .read(|state, _| state.listed.suffice_to_judge().then(|| state.ledger.clone()))
            .map(|ledger| ledger.versions(kind))
    };
    let Some(cached_before) = cached() else { return Ok(BTreeSet::new()) };
    let listed_before = list(handle, kind).await?;
    let mut suspects = differences(&cached_before, &listed_before);
    if suspects.is_empty() {
        return Ok(suspects);
    }
    sleep(WATCH_LAG).await;
    let listed_after = list(handle, kind).await?;
    let Some(cached_after) = cached() else { return Ok(BTreeSet::new()) };
    suspects.retain(|key| {
        cached_after.get(key) == cached_before.get(key) && listed_after.get(key) == listed_before.get(key)
    });
    Ok(suspects)
}

async fn list(handle: &Handle, kind: Kind) -> Result<Versions, CallError> {
    let resource = handle.apis.read().of(kind);
    let mut versions = Versions::new();
    let listing = handle.cluster.list(resource, None, |raw| {
        versions.extend(
            raw.version().map(|version| (ObjectKey::new(kind, raw.namespace(), raw.name()), version)),
        );
    });
    listing.await.map(|_| versions)
}

fn differences(a: &Versions, b: &Versions) -> BTreeSet<ObjectKey> {
    a.keys().chain(b.keys()).filter(|key| a.get(key) != b.get(key)).cloned().collect()
}
