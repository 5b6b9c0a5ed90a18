//! What an answer about a pod leaves out.

use crate::{ledger::Ledger, model::Pod};

/// The pod's fields that bear on the choice of its node, and that no filter or score has followed.
pub fn unchecked_fields(pod: &Pod, _: &Ledger) -> Vec<&'static str> {
    let volumes = (!pod.scheduling().volumes.is_empty()).then_some("spec.volumes");
    volumes.into_iter().chain(pod.scheduling().unchecked.iter().copied()).collect()
}
