//! Who may save up, and for which devices.
//!
//! Each saver's devices are chosen with all that is saved for others taken as gone for good. So each needs only running pods
//! to end, and no two can wait for each other.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc, time::Duration};

use super::loans::pools_on_loan;
use crate::{
    claims::{Grant, Needs},
    ledger::{Ledger, OVERDUE_AFTER, Standing},
    model::{
        Allocation, Claim, ClaimKey, DeviceResult, End, Means, Nomination, PLACEHOLDER_REQUEST, Placeholder,
        TIME_TO_START, Timestamp, Write, after, whole_seconds,
    },
    selector::{SelectorSet, Selectors},
};

/// The most results that an allocation can have.
const MAX_RESULTS: usize = 32;

/// The flags of saving up.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct SavingSettings {
    /// How long a pod waits before devices are saved for it, and again after a saving that has timed out.
    pub after: Duration,
    pub timeout: Duration,
    /// How many devices the savers behind the first in line may ask for together.
    pub limit: usize,
}

impl SavingSettings {
    /// With the default of the other two flags.
    pub fn after(after: Duration) -> Self {
        Self { after, timeout: Duration::from_secs(30 * 60), limit: 16 }
    }
}

/// By priority and then age. The least is first.
pub type PlaceInLine = (Reverse<i32>, Timestamp);

/// The savers in the order of their line, each with the key of its nomination and how many devices it asks for.
pub struct Savers<'a>(Vec<(PlaceInLine, &'a ClaimKey, usize)>);

impl<'a> Savers<'a> {
    /// Those that are stored.
    pub fn of(ledger: &'a Ledger) -> Self {
        let savers = ledger.nominations().filter_map(|(claim, nomination)| match nomination.means {
            Means::SaveUp { needed, .. } => Some((nomination.place_in_line(), &claim.key, needed)),
            _ => None,
        });
        Self(BTreeSet::from_iter(savers).into_iter().collect())
    }

    /// Whether a saver at this place is within the limit. `own` is its nomination's key, whether or not it has one.
    pub fn allow(&self, place: PlaceInLine, own: &ClaimKey, needed: usize, limit: usize) -> bool {
        let mut ahead = self
            .0
            .iter()
            .take_while(|(other, key, _)| (*other, *key) < (place, own))
            .filter(|it| it.1 != own);
        ahead.next().is_none() || ahead.map(|(.., needed)| needed).sum::<usize>() + needed <= limit
    }
}

/// [`Savers::allow`], for one question.
pub fn may_save(place: PlaceInLine, own: &ClaimKey, needed: usize, limit: usize, ledger: &Ledger) -> bool {
    Savers::of(ledger).allow(place, own, needed, limit)
}

/// The write that has the placeholder store this nomination.
pub(super) fn storing(claim: &Arc<Claim>, nomination: Arc<Nomination>) -> Option<Write> {
    let placeholder =
        Placeholder { nomination: Some(nomination), ..Placeholder::clone(claim.placeholder()?) };
    Some(Write::UpdatePlaceholder { claim: claim.clone(), placeholder })
}

/// The writes that empty the placeholders with a device that is lent, or that the saver has moved away from.
pub(super) fn emptying(claim: &Claim, nomination: &Nomination, ledger: &Ledger) -> Vec<Write> {
    let lent = pools_on_loan(nomination, ledger);
    let id = |result: &DeviceResult| (result.device_id(), result.share_id.clone());
    let kept: BTreeSet<_> = nomination.devices.results().iter().map(id).collect();
    let is_unwanted = |result: &DeviceResult| lent.contains(&result.pool_id()) || !kept.contains(&id(result));
    let has_unwanted =
        |saving: &&Arc<Claim>| saving.allocation.iter().flat_map(|it| it.results()).any(is_unwanted);
    let savings = ledger.savings(claim).filter(|saving| !saving.deleting && saving.reserved_for.is_empty());
    savings
        .filter(has_unwanted)
        .map(|saving| Write::Release { claim: saving.clone(), leaving: Vec::new() })
        .collect()
}

/// When a saving times out. One whose start is bounded lasts until that has clearly passed.
pub(super) fn saving_ends(timeout: Timestamp, room: Option<End>) -> Timestamp {
    let bounded =
        room.and_then(|room| room.latest).map(|latest| after(latest, TIME_TO_START + OVERDUE_AFTER));
    whole_seconds(bounded.map_or(timeout, |bounded| bounded.max(timeout)))
}

/// The next write that puts what is free of a nomination's devices into a placeholder, so that other allocators look elsewhere.
pub fn next_saving(claim: &Arc<Claim>, ledger: &Ledger) -> Option<Write> {
    let mut free = Allocation::default();
    let lent = pools_on_loan(claim.placeholder()?.nomination.as_ref()?, ledger);
    for result in ledger.yet_to_save(&claim.key).iter().filter(|result| !lent.contains(&result.pool_id())) {
        if ledger.is_taken_whole(result) {
            continue;
        }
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
    let spec = needs.spec_of(&grant.claim);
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
