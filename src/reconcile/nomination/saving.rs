//! Who may save up, and for which devices.
//!
//! Each saver's devices are chosen with all that is saved for others taken as gone for good. So each needs only running pods
//! to end, and no two can wait for each other.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc, time::Duration};

use crate::{
    claims::{Grant, Needs},
    ledger::{Ledger, Standing},
    model::{
        Allocation, Claim, ClaimKey, DeviceResult, Means, PLACEHOLDER_REQUEST, Placeholder, Timestamp, Write,
    },
    selector::{SelectorSet, Selectors},
};

/// The most results that an allocation can have.
const MAX_RESULTS: usize = 32;

/// The flags of saving up.
#[derive(Clone, Copy, Debug)]
pub struct SavingSettings {
    /// How long a pod waits before devices are saved for it, and again after a saving that has timed out.
    pub after: Duration,
    pub timeout: Duration,
    /// How many devices the savers behind the first in line may ask for together.
    pub limit: usize,
}

/// Whether a saver at this place in line is within the limit. `own` is its nomination's key, whether or not it has one.
pub fn may_save(
    place: (Reverse<i32>, Timestamp),
    own: &ClaimKey,
    needed: usize,
    limit: usize,
    ledger: &Ledger,
) -> bool {
    let savers = ledger.nominations().filter_map(|(claim, nomination)| match nomination.means {
        Means::SaveUp { needed, .. } => Some(((nomination.place_in_line(), &claim.key), needed)),
        _ => None,
    });
    let ahead: BTreeSet<_> = savers.filter(|(other, _)| other.1 != own && *other < (place, own)).collect();
    ahead.is_empty() || ahead.iter().skip(1).map(|(_, needed)| needed).sum::<usize>() + needed <= limit
}

/// The next write that puts what is free of a nomination's devices into a placeholder, so that other allocators look elsewhere.
pub fn next_saving(claim: &Arc<Claim>, ledger: &Ledger) -> Option<Write> {
    let mut free = Allocation::default();
    for result in ledger.yet_to_save(&claim.key) {
        free.devices.results.push(result.clone());
        if !ledger.could_save(&claim.key, &free) {
            free.devices.results.pop();
        } else if free.results().len() == MAX_RESULTS {
            break;
        }
    }
    if free.results().is_empty() {
        return None;
    }
    if let Some(empty) = ledger.savings(claim).find(|saving| saving.allocation.is_none() && !saving.deleting)
    {
        let allocate = || Write::AllocatePlaceholder { claim: empty.clone(), allocation: Arc::new(free) };
        return ledger.hold(&empty.key).is_none().then(allocate);
    }
    let placeholder = Placeholder { nomination: None, ..Placeholder::clone(claim.placeholder()?) };
    let key = (1..)
        .map(|serial| ledger.placeholder_key(&placeholder.uid, Some(serial)))
        .find(|key| ledger.claim(key).is_none())?;
    Some(Write::CreatePlaceholder { key, placeholder })
}

/// The node's other devices that would do as well as those of the grant that are not free. Whichever is freed first is kept.
pub(super) fn alternatives(
    needs: &Needs,
    grant: &Grant,
    nomination: &ClaimKey,
    ledger: &Ledger,
    selectors: &Selectors,
) -> Vec<DeviceResult> {
    let spec = needs.entries.iter().find(|need| need.key == grant.claim).and_then(|need| need.spec()?.ok());
    let awaited = grant
        .allocation
        .occupying()
        .filter(|result| !ledger.could_save(nomination, &Allocation::of(vec![(*result).clone()])));
    let requests: BTreeSet<_> = awaited.map(|result| (&result.request, result.pool_id())).collect();
    let mut alternatives = Vec::new();
    for (name, id) in requests {
        let request = spec.and_then(|spec| spec.alternatives().find(|request| request.name == *name));
        let view = ledger.pool_with_usage(&id).filter(|view| !view.pool.spans_nodes());
        let Some((request, view)) = request.zip(view) else { continue };
        let selector_set =
            SelectorSet::new(ledger.classes().get(&request.class), &request.selectors, selectors);
        for slice in &view.pool.slices {
            for (index, device) in slice.devices.iter().enumerate() {
                let uses = view.usage.of(&device.name);
                let is_busy = !uses.is_empty() || !device.consumes.is_empty();
                if is_busy
                    && uses.iter().all(|used| used.standing != Standing::Saved)
                    && selector_set.passes(slice, index) == Some(true)
                {
                    alternatives.push(DeviceResult {
                        request: PLACEHOLDER_REQUEST.into(),
                        driver: id.driver.clone(),
                        pool: id.name.clone(),
                        device: device.name.clone(),
                        ..DeviceResult::default()
                    });
                }
            }
        }
    }
    alternatives
}
