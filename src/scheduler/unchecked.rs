//! What an answer about a pod leaves out.

use super::unseen_for_volumes;
use crate::{ledger::Ledger, model::Pod};

/// The field under which volumes are listed.
pub const VOLUMES_FIELD: &str = "spec.volumes";

/// The pod's fields that bear on the choice of its node, and that no filter or score has followed.
pub fn unchecked_fields(pod: &Pod, ledger: &Ledger) -> Vec<&'static str> {
    let volumes = unseen_for_volumes(pod, ledger).map(|_| VOLUMES_FIELD);
    volumes.into_iter().chain(pod.scheduling().unchecked.iter().copied()).collect()
}
