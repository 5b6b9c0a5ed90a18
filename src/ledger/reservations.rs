//! The places that are kept for the pods of groups.
//!
//! The stock controller frees a failed pod's devices within milliseconds, sooner than a placeholder can be stored. So a place
//! counts from the moment that its pod is seen to be lost, and is *unstored* until the watch shows it on the placeholder.

use std::{collections::BTreeSet, sync::Arc};

use super::{Ledger, multimap::put};
use crate::model::{Claim, ClaimKey, GroupKey, Place, Pod, Reservation, Uid};

const FEW_NOMINATIONS: usize = 4;

impl Ledger {
    /// The name of the placeholder that stores the group's reservation. Its devices are saved under that name.
    pub fn reservation_key(&self, group: &GroupKey) -> ClaimKey {
        self.placeholder_key(&group.placeholder_uid(), None)
    }

    /// What the group's placeholder says.
    pub fn stored_reservation(&self, group: &GroupKey) -> Option<(&Arc<Claim>, &Arc<Reservation>)> {
        let (claim, nomination) = self.nomination(&self.reservation_key(group))?;
        Some((claim, nomination.reservation.as_ref()?))
    }

    /// The group's reservation, with its unstored places.
    pub fn reservation(&self, group: &GroupKey) -> Option<Reservation> {
        let stored = self.stored_reservation(group).map(|(_, stored)| Reservation::clone(stored));
        let Some(unstored) = self.placeholders.unstored.get(&group.placeholder_uid()) else { return stored };
        let mut merged =
            stored.unwrap_or_else(|| Reservation { places: Vec::new(), ..Reservation::clone(unstored) });
        let newer: BTreeSet<_> = unstored.places.iter().map(|place| &place.uid).collect();
        merged.places.retain(|place| !newer.contains(&place.uid));
        merged.places.extend(unstored.places.iter().cloned());
        Some(merged)
    }

    /// The stored and the unstored part of every reservation.
    pub fn reservations(&self) -> impl Iterator<Item = &Arc<Reservation>> {
        let stored = self.nominations().filter_map(|(_, nomination)| nomination.reservation.as_ref());
        stored.chain(self.placeholders.unstored.values())
    }

    /// Whether the group has a reservation, stored or not.
    pub fn has_reservation_for(&self, group: &GroupKey) -> bool {
        let saved = &self.placeholders.saved;
        // The key is a digest, which takes longer to make than a few nominations take to look at.
        let may_have_any = saved.len() > FEW_NOMINATIONS || self.reservations().next().is_some();
        may_have_any && saved.contains_key(&self.reservation_key(group))
    }

    /// Whether somebody who is ahead in line has taken the group's reservation over.
    pub fn is_displaced(&self, group: &GroupKey) -> bool {
        self.stored_reservation(group).is_some_and(|(claim, _)| {
            self.nominations().any(|(_, other)| other.displaces.contains(&claim.uid))
        })
    }

    /// The name under which devices are kept that this pod may have, as a member of its group.
    pub fn reservation_open_to(&self, pod: &Pod) -> Option<ClaimKey> {
        let group = pod.group_key().filter(|group| pod.node.is_none() && self.has_reservation_for(group))?;
        Some(self.reservation_key(&group))
    }

    /// Keeps these places from now on, beside those that the group has. Each replaces any earlier one of its UID.
    pub fn keep_places(&mut self, mut added: Reservation) {
        if added.places.is_empty() {
            return;
        }
        let uid = added.group_key().placeholder_uid();
        let newer: BTreeSet<_> = added.places.iter().map(|place| place.uid.clone()).collect();
        let earlier = self.placeholders.unstored.get(&uid).into_iter().flat_map(|known| &known.places);
        added.places.splice(..0, earlier.filter(|place| !newer.contains(&place.uid)).cloned());
        self.set_unstored(&uid, Reservation { take_down: None, ..added });
    }

    /// Keeps only those of the group's unstored places that `keep` picks.
    pub fn retain_unstored_places(&mut self, group: &Uid, keep: impl Fn(&Place) -> bool) {
        let known = self.placeholders.unstored.get(group).filter(|known| !known.places.iter().all(&keep));
        let Some(mut reservation) = known.map(|known| Reservation::clone(known)) else { return };
        let ended = reservation.places.extract_if(.., |place| !keep(place));
        self.effects.vacated_nodes.named.extend(ended.map(|place| place.node));
        self.set_unstored(group, reservation);
    }

    /// Removes the group's reservation and its savings from a copy of the ledger.
    pub fn drop_reservation(&mut self, group: &GroupKey) {
        match self.stored_reservation(group) {
            Some((claim, _)) => self.drop_nomination(&claim.clone()),
            None => self.retain_unstored_places(&group.placeholder_uid(), |_| false),
        }
    }

    /// Each group that has a pod or a reservation, once.
    pub fn groups(&self) -> BTreeSet<GroupKey> {
        let reserved = self
            .reservations()
            .filter(|it| it.admission.is_none() && it.landing.is_none())
            .map(|it| it.group_key());
        self.pods.by_group.keys().cloned().chain(reserved).collect()
    }

    /// A change wakes the group, whose turn comes back here until its write has landed. So the same again must be none.
    fn set_unstored(&mut self, uid: &Uid, reservation: Reservation) {
        if self.placeholders.unstored.get(uid).is_some_and(|known| **known == reservation) {
            return;
        }
        put(
            &mut self.placeholders.unstored,
            uid,
            (!reservation.places.is_empty()).then(|| Arc::new(reservation)),
        );
        self.accounts.journal.note(super::Entry::NoNode);
        self.charge_nomination(uid);
    }
}
