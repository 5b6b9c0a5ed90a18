//! Labels that ask for the pod webhooks on claimant's own namespace, which those webhooks leave out.

use std::{collections::BTreeSet, fmt, time::Duration};

use serde::Serialize;
use tokio::time::sleep;
use tracing::warn;

use super::configuration::Webhook;
use crate::{
    controller::{Handle, Stop},
    ledger::Ledger,
    model::Name,
};

const INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct IgnoredLabel {
    pub namespace: Name,
    pub key: &'static str,
    pub value: Name,
}

impl IgnoredLabel {
    /// The labels of claimant's own namespace under which a webhook would be called in any other.
    pub fn all_in(ledger: &Ledger, own_namespace: &str) -> BTreeSet<Self> {
        let found = |webhook: Webhook| {
            let (key, values) = webhook.opt_in()?;
            let value = ledger.namespace_labels(own_namespace)?.get(key)?;
            values.contains(&value.as_str()).then(|| Self {
                namespace: own_namespace.into(),
                key,
                value: value.clone(),
            })
        };
        [Webhook::Gate, Webhook::Defer, Webhook::Binding].into_iter().filter_map(found).collect()
    }
}

impl fmt::Display for IgnoredLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.key, self.value)
    }
}

/// Logs each such label once, and again only if it is taken off and put back.
pub(super) async fn report(handle: Handle) -> Stop {
    let mut reported = BTreeSet::new();
    loop {
        let present = handle.read(|state, _| IgnoredLabel::all_in(&state.ledger, handle.cluster.namespace()));
        for label in present.difference(&reported) {
            warn!(
                namespace = %label.namespace,
                %label,
                "a label on claimant's own namespace is ignored; run the pods or claimant in another namespace"
            );
        }
        reported = present;
        sleep(INTERVAL).await;
    }
}
