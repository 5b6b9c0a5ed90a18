//! The fewest and the most devices that pods could get.

use std::collections::BTreeMap;

use crate::{
    claims::Needs,
    model::{Alternative, Amount},
};

/// The fewest devices that the pods' own claims ask for, which is one at least.
pub fn fewest_devices(pods: &[Needs]) -> usize {
    fewest_claimed(pods).max(1)
}

/// The same, which may be none.
pub(super) fn fewest_claimed(pods: &[Needs]) -> usize {
    let unallocated = pods.iter().flat_map(|needs| &needs.entries).filter(|need| need.allocation().is_none());
    let specs: BTreeMap<_, _> =
        unallocated.filter_map(|need| Some((&need.key, need.valid_spec()?))).collect();
    let fewest = |alternative: &Alternative| match alternative.amount {
        _ if alternative.admin_access => 0,
        Amount::Exactly(count) => count.min(u16::MAX.into()) as usize,
        Amount::All => 1,
    };
    let requests = specs.values().flat_map(|spec| &spec.requests);
    requests.filter_map(|request| request.alternatives.iter().map(fewest).min()).sum()
}

/// The most devices that the pod may be given, if there is a limit.
pub(super) fn most_devices(needs: &Needs) -> Option<u64> {
    let mut total = needs.pod.containers.is_empty().then_some(0u64)?;
    for need in needs.distinct() {
        for request in &need.valid_spec()?.requests {
            let counts = request.alternatives.iter().map(|alternative| match alternative.amount {
                Amount::Exactly(count) => count,
                Amount::All => u64::MAX,
            });
            total = total.checked_add(counts.max()?).filter(|total| *total < u64::MAX)?;
        }
    }
    Some(total)
}
