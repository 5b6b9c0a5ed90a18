//! The writes that bring a reservation's placeholders in line with it.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    ledger::Ledger,
    model::{Claim, GroupKey, Nomination, Place, Reservation, Write},
    reconcile::nomination::next_saving,
};

/// None if the placeholder says what is `wanted`. Otherwise the write that changes that, unless it has to wait.
pub(in crate::reconcile) fn storing_write(
    group: &GroupKey,
    wanted: Option<&Reservation>,
    ledger: &Ledger,
) -> Option<Option<Write>> {
    let key = ledger.reservation_key(group);
    Some(match (ledger.stored_reservation(group), wanted.map(as_much_as_can_be_stored)) {
        // An earlier one that cannot be read, or is being deleted, goes in its own turn.
        (None, Some(_)) if ledger.claim(&key).is_some() => None,
        (None, Some(new)) => Some(Write::CreatePlaceholder { key, placeholder: new.into_placeholder() }),
        (Some((claim, _)), None) => Some(Write::DeleteClaim(claim.clone())),
        (Some((claim, old)), Some(new)) if **old != new => {
            Some(Write::UpdatePlaceholder { claim: claim.clone(), placeholder: new.into_placeholder() })
        }
        (None, None) | (Some(_), Some(_)) => return None,
    })
}

/// Deletes the savings that have devices of no place. Once there are none, and if it `may_save`, saves what is free.
pub(in crate::reconcile) fn saving_writes(
    claim: &Arc<Claim>,
    stored: &Reservation,
    may_save: bool,
    ledger: &Ledger,
) -> Vec<Write> {
    let devices = stored.devices();
    let kept: BTreeSet<_> = devices.results().iter().map(|it| (it.device_id(), &it.share_id)).collect();
    let has_others = |saving: &&Arc<Claim>| {
        saving
            .allocation
            .iter()
            .flat_map(|it| it.results())
            .any(|it| !kept.contains(&(it.device_id(), &it.share_id)))
    };
    let surplus = ledger.savings(claim).filter(|saving| !saving.deleting).filter(has_others);
    let deletions: Vec<_> = surplus.cloned().map(Write::DeleteClaim).collect();
    if deletions.is_empty() && may_save { Vec::from_iter(next_saving(claim, ledger)) } else { deletions }
}

/// An annotation has a limit. The places that pass it are kept only for as long as this replica leads.
fn as_much_as_can_be_stored(reservation: &Reservation) -> Reservation {
    let bytes = |value: serde_json::Value| value.to_string().len() + 1;
    let mut stored = Reservation { places: Vec::new(), ..reservation.clone() };
    let mut size = bytes(serde_json::json!(stored));
    let fits = |place: &&Place| {
        size += bytes(serde_json::json!(place));
        size <= Nomination::MAX_BYTES
    };
    stored.places = reservation.places.iter().take_while(fits).cloned().collect();
    stored
}
