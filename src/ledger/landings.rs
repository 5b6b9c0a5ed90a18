//! The reservations that keep places for the successors of pods that are moved.

use std::sync::Arc;

use super::Ledger;
use crate::model::{GroupKey, Place, Pod, Reservation, Successor, Uid};

impl Ledger {
    /// The name of each such reservation that is stored.
    pub fn landing_keys(&self) -> impl Iterator<Item = &GroupKey> {
        self.placeholders.landings.keys()
    }

    /// The stored reservation that has a place for this mover's successor.
    pub fn landing_of(&self, mover: &Pod) -> Option<&Arc<Reservation>> {
        let naming = self.nominations_naming(&mover.key).filter_map(|key| self.nomination(key));
        let mut reservations = naming.filter_map(|(_, nomination)| nomination.reservation.as_ref());
        reservations.find(|it| it.landing.is_some() && it.places.iter().any(|place| place.uid == mover.uid))
    }

    /// The name of the reservation in which the pod has been given a mover's place.
    pub fn landing_for(&self, pod: &Pod) -> Option<&GroupKey> {
        let is_its = |place: &Place| place.successor.as_ref().is_some_and(|it| it.uid == pod.uid);
        let own = self.placeholders.landings.iter().filter(|(key, _)| key.namespace == pod.key.namespace);
        let has_place = |(_, uid): &(_, &Uid)| {
            let stored =
                self.nomination(&self.placeholder_key(uid, None)).and_then(|(_, it)| it.reservation.as_ref());
            stored
                .into_iter()
                .chain(self.placeholders.unstored.get(*uid))
                .flat_map(|it| &it.places)
                .any(is_its)
        };
        own.filter(|_| pod.node.is_none()).find(has_place).map(|(key, _)| key)
    }

    /// The name of the reservation, beside its group's, whose places the pod may take: a mover's, or its Workload's.
    pub fn places_kept_for(&self, pod: &Pod) -> Option<GroupKey> {
        self.landing_for(pod).cloned().or_else(|| self.workload_reservation_for(pod))
    }

    /// Gives each of these waiting pods the place of a mover that it succeeds, if there is one. Returns the reservations
    /// that have changed.
    pub fn assign_landings(&mut self, pods: &[Arc<Pod>]) -> Vec<GroupKey> {
        let namespace = pods.first().map(|first| &first.key.namespace);
        let mut keys: Vec<_> =
            self.landing_keys().filter(|key| Some(&key.namespace) == namespace).cloned().collect();
        keys.retain(|key| {
            let Some(mut reservation) = self.reservation(key) else { return false };
            let mut open = std::mem::take(&mut reservation.places);
            open.retain(|place| place.successor.is_none() && self.has_left(&reservation, place));
            let is_new =
                |pod: &&Arc<Pod>| self.landing_for(pod).is_none() && self.nomination_for(pod).is_none();
            for pod in pods.iter().filter(is_new) {
                let Some(position) = open.iter().position(|place| reservation.is_for(place, pod)) else {
                    continue;
                };
                let successor = Some(Successor { name: pod.key.name.clone(), uid: pod.uid.clone() });
                reservation.places.push(Place { successor, ..open.remove(position) });
            }
            let has_changed = !reservation.places.is_empty();
            self.keep_places(reservation);
            has_changed
        });
        keys
    }

    /// The very pod whose successor a place is for, unless it is gone.
    pub fn predecessor_of(&self, reservation: &Reservation, place: &Place) -> Option<&Arc<Pod>> {
        self.any_pod(&reservation.predecessor(place)).filter(|pod| pod.uid == place.uid)
    }

    /// Whether that pod is gone, has ended or is being deleted.
    pub fn has_left(&self, reservation: &Reservation, place: &Place) -> bool {
        self.predecessor_of(reservation, place).is_none_or(|pod| !pod.is_live())
    }
}
