//! Labels that ask for the pod webhooks on claimant's own namespace, which those webhooks leave out.

use std::collections::BTreeSet;

use derive_more::Display;
use serde::Serialize;

use crate::{
    ledger::Ledger,
    model::{MODE_LABEL, Name, OptIn},
};

/// One such label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Display)]
#[display("{key}={value}")]
pub struct IgnoredLabel {
    pub namespace: Name,
    pub key: &'static str,
    pub value: &'static str,
}

impl IgnoredLabel {
    /// The labels of claimant's own namespace under which a webhook would be called in any other.
    pub fn all_in(ledger: &Ledger, own_namespace: &str) -> BTreeSet<Self> {
        let found = |(key, value)| {
            let is_set = ledger.namespace_labels(own_namespace)?.get(key)? == value;
            is_set.then(|| Self { namespace: own_namespace.into(), key, value })
        };
        [OptIn::Place.label(), OptIn::DeferPinned.label(), (MODE_LABEL, "check")]
            .into_iter()
            .filter_map(found)
            .collect()
    }
}
