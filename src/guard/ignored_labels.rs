//! Logs the labels that ask for the pod webhooks on claimant's own namespace, which those webhooks leave out.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::sleep;
use tracing::warn;

use crate::{
    controller::{Handle, Stop},
    report::ignored_labels::IgnoredLabel,
};

const INTERVAL: Duration = Duration::from_secs(2);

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
