//! The placeholders in claimant's own namespace, and the devices that their nominations keep.
//!
//! Each device of a nomination counts as used once: as saved, or as allocated to one of its placeholders.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use imbl::OrdMap;

use super::{
    Ledger, MultiMap, Standing,
    multimap::{old_and_new, put},
    usage::pools_of,
};
use crate::model::{
    Allocation, Claim, ClaimKey, DeviceResult, GroupKey, JobTracking, Loan, Means, Name, Nomination,
    Placeholder, Pod, PodKey, PoolId, Reservation, Uid, Victim, is_nomination_name, placeholder_name,
};

/// The indexes of placeholders and nominations.
#[derive(Clone, Debug, Default)]
pub(super) struct Placeholders {
    /// Without it, no claim counts as a placeholder.
    pub namespace: Option<Name>,
    by_uid: MultiMap<Uid, ClaimKey>,
    /// For each nomination, those of its devices that no placeholder is allocated yet.
    pub saved: OrdMap<ClaimKey, Arc<Allocation>>,
    /// By the UID in the name of a group's placeholder, the places that it does not show yet.
    pub unstored: OrdMap<Uid, Arc<Reservation>>,
    /// The stored reservations of pods that move, each with the UID in the name of its placeholder.
    pub landings: OrdMap<GroupKey, Uid>,
    /// What is being written in place of savers' nominations.
    pub rewritten: OrdMap<ClaimKey, Arc<Nomination>>,
    /// The nominations that name a pod: as a nominee, a victim, a borrower, a mover or its successor.
    pub by_pod: MultiMap<PodKey, ClaimKey>,
    by_pool: MultiMap<PoolId, ClaimKey>,
}

fn pods_in(nomination: &Nomination) -> impl Iterator<Item = PodKey> {
    let nominees = nomination.pods.iter().map(|nominee| nomination.key_of(nominee));
    let landing = nomination.reservation.iter().filter(|reservation| reservation.landing.is_some());
    let places = landing.flat_map(|reservation| &reservation.places);
    let moving = places.flat_map(|place| place.successor.iter().map(|it| &it.name).chain([&place.name]));
    nominees
        .chain(nomination.victims.iter().map(Victim::key))
        .chain(nomination.loans.iter().map(Loan::key))
        .chain(moving.map(|name| PodKey::new(nomination.namespace.clone(), name.clone())))
}

impl Ledger {
    /// Says in which namespace claims count as placeholders.
    pub fn set_own_namespace(&mut self, namespace: Name) {
        self.placeholders.namespace = Some(namespace);
    }

    /// The name of a pod's placeholder: without a serial the one that stores its nomination, and with one a saving.
    pub fn placeholder_key(&self, pod: &Uid, serial: Option<usize>) -> ClaimKey {
        ClaimKey::new(self.placeholders.namespace.clone().unwrap_or_default(), placeholder_name(pod, serial))
    }

    /// What the claim is a placeholder for. A claim in another namespace is none, whatever its label.
    pub fn own_placeholder<'a>(&self, claim: &'a Claim) -> Option<&'a Arc<Placeholder>> {
        claim.placeholder().filter(|_| self.placeholders.namespace.as_ref() == Some(&claim.key.namespace))
    }

    /// Whether the claim's devices are shown as saved. A claim that is reserved is in use, whatever its name and label.
    pub fn is_saving(&self, claim: &Claim) -> bool {
        self.own_placeholder(claim).is_some() && claim.reserved_for.is_empty()
    }

    /// The nomination that this placeholder stores.
    pub fn nomination(&self, key: &ClaimKey) -> Option<(&Arc<Claim>, &Arc<Nomination>)> {
        let claim = self.claim(key).filter(|claim| !claim.deleting)?;
        let placeholder = self
            .own_placeholder(claim)
            .filter(|placeholder| is_nomination_name(&key.name, &placeholder.uid))?;
        Some((claim, placeholder.nomination.as_ref()?))
    }

    /// Whether there is any nomination or reservation.
    pub fn saves_anything(&self) -> bool {
        !self.placeholders.saved.is_empty()
    }

    /// Every nomination, with the claim that stores it.
    pub fn nominations(&self) -> impl Iterator<Item = (&Arc<Claim>, &Arc<Nomination>)> {
        self.placeholders.saved.keys().filter_map(|key| self.nomination(key))
    }

    /// The nomination that keeps devices for this very pod.
    pub fn nomination_for(&self, pod: &Pod) -> Option<(&Arc<Claim>, &Arc<Nomination>)> {
        let mut naming = self.placeholders.by_pod.get(&pod.key).filter_map(|key| self.nomination(key));
        naming.find(|(_, nomination)| nomination.node_of(pod).is_some())
    }

    /// The nominations and reservations that name the pod.
    pub fn nominations_naming(&self, pod: &PodKey) -> impl Iterator<Item = &ClaimKey> + use<'_> {
        self.placeholders.by_pod.get(pod)
    }

    /// The plans that have claimant evict the pod.
    pub fn plans_to_evict<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Arc<Nomination>> {
        let naming = self.nominations_naming(&pod.key).filter_map(|key| self.nomination(key));
        naming.map(|(_, nomination)| nomination).filter(|nomination| nomination.evicts(pod))
    }

    /// The very pod that a nomination lists, unless it is gone or has finished.
    pub fn victim(&self, victim: &Victim) -> Option<&Arc<Pod>> {
        self.any_pod(&victim.key()).filter(|pod| pod.uid == victim.uid && !pod.is_done())
    }

    /// Whether the victim is gone or being deleted. One that has finished by itself is neither.
    pub fn was_removed(&self, victim: &Victim) -> bool {
        self.any_pod(&victim.key()).is_none_or(|pod| pod.uid != victim.uid || pod.deleting)
    }

    /// The nominations that keep devices of the pool.
    pub fn nominations_in(&self, pool: &PoolId) -> impl Iterator<Item = &ClaimKey> + use<'_> {
        self.placeholders.by_pool.get(pool)
    }

    /// The placeholders whose devices the pods of these nominations could have.
    pub fn placeholders_of<'a>(
        &'a self,
        nominations: impl IntoIterator<Item = &'a Arc<Claim>>,
    ) -> Vec<ClaimKey> {
        let all = nominations.into_iter().flat_map(|claim| self.savings(claim).chain([claim]));
        all.map(|claim| claim.key.clone()).collect()
    }

    /// The placeholders that have, or are to have, the devices that were freed for a nomination.
    pub fn savings(&self, nomination: &Claim) -> impl Iterator<Item = &Arc<Claim>> + use<'_> {
        let uid = nomination.placeholder().map(|placeholder| placeholder.uid.clone()).unwrap_or_default();
        let own = nomination.key.clone();
        self.placeholders.by_uid.get(&uid).filter(move |key| **key != own).filter_map(|key| self.claim(key))
    }

    /// The nomination's devices that no placeholder has.
    pub fn yet_to_save(&self, nomination: &ClaimKey) -> &[DeviceResult] {
        self.placeholders.saved.get(nomination).map_or(&[], |saved| saved.results())
    }

    /// Removes a nomination and its savings from a copy of the ledger.
    pub fn drop_nomination(&mut self, nomination: &Claim) {
        nomination.placeholder().iter().for_each(|it| self.retain_unstored_places(&it.uid, |_| false));
        let keys: Vec<_> = self.savings(nomination).map(|claim| claim.key.clone()).collect();
        // In this order, the savings' devices do not pass back to the nomination one by one.
        [&nomination.key].into_iter().chain(&keys).for_each(|key| self.set_claim(key, None));
    }

    /// The nominations whose devices the claim may have.
    pub(super) fn nominations_open_to(&self, claim: &Claim) -> Vec<ClaimKey> {
        if !self.saves_anything() {
            return Vec::new();
        }
        if let Some(placeholder) = self.own_placeholder(claim) {
            return vec![self.placeholder_key(&placeholder.uid, None)];
        }
        let owner = self.owner_of(claim).into_iter();
        let members = claim.pod_groups().flat_map(|group| self.pod_group_members(&group));
        let pooled = owner.clone().flat_map(|pod| self.nominations_pooled_with(claim, pod));
        let users: Vec<_> = owner.chain(members).chain(self.pods_naming(&claim.key)).collect();
        users
            .iter()
            .flat_map(|pod| {
                [
                    self.nomination_for(pod).map(|(claim, _)| claim.key.clone()),
                    self.reservation_open_to(pod),
                    self.places_kept_for(pod).map(|key| self.reservation_key(&key)),
                ]
            })
            .flatten()
            .chain(pooled)
            .chain(self.lender_to_all(users.iter().copied()))
            .collect()
    }

    /// Follows a change to a claim, which the ledger has taken in.
    pub(super) fn index_placeholder(&mut self, old: Option<&Claim>, new: Option<&Claim>) {
        let mut changed = Vec::new();
        let [before, now] = [old, new].map(|claim| self.own_placeholder(claim?)?.nomination.clone());
        if let Some(old) =
            old.filter(|old| before.is_some() && new.is_none_or(|new| new.version != old.version))
        {
            self.placeholders.rewritten.remove(&old.key);
        }
        self.note_new_nomination(before.as_deref(), now.as_deref());
        for (claim, is_new) in old_and_new(old, new) {
            let Some(placeholder) = self.own_placeholder(claim) else { continue };
            let Placeholders { by_uid, by_pod, by_pool, landings, .. } = &mut self.placeholders;
            by_uid.set(placeholder.uid.clone(), &claim.key, is_new);
            if let Some(nomination) = &placeholder.nomination {
                pods_in(nomination).for_each(|pod| by_pod.set(pod, &claim.key, is_new));
                if let Some(landing) = nomination.reservation.as_ref().filter(|it| it.landing.is_some()) {
                    put(landings, &landing.group_key(), is_new.then(|| placeholder.uid.clone()));
                    // The plan that waits for it.
                    let movers = landing.places.iter().map(|place| landing.predecessor(place));
                    self.effects
                        .claims
                        .extend(movers.flat_map(|pod| Vec::from_iter(by_pod.get(&pod).cloned())));
                }
                pools_of(&nomination.devices)
                    .into_iter()
                    .for_each(|pool| by_pool.set(pool, &claim.key, is_new));
                let is_untracked = |key: &PodKey| {
                    self.pods.by_key.get(key).is_some_and(|pod| pod.job_tracking == JobTracking::Suspended)
                };
                self.effects.pods.extend(pods_in(nomination).filter(is_untracked));
                if !nomination.displaces.is_empty() {
                    self.effects.claims.extend(self.placeholders.saved.keys().cloned());
                }
            }
            changed.push(placeholder.uid.clone());
        }
        changed.dedup();
        for uid in &changed {
            if let Some(stored) =
                self.nomination(&self.placeholder_key(uid, None)).and_then(|(_, it)| it.reservation.clone())
            {
                let places: BTreeMap<_, _> = stored.places.iter().map(|place| (&place.uid, place)).collect();
                // A standby has seen the same loss as the leader, and must not give the place a later deadline.
                self.retain_unstored_places(uid, |place| {
                    let is_newer = place.until.is_some() || place.successor.is_some();
                    places.get(&place.uid).is_none_or(|stored| is_newer && *stored != place)
                });
            }
            self.charge_nomination(uid);
        }
    }

    /// Notes whom it concerns that a nomination is made, changed or ended. A loan changes nothing for the nominees.
    fn note_new_nomination(&mut self, old: Option<&Nomination>, new: Option<&Nomination>) {
        let is_saver = |nomination: Option<&Nomination>| nomination.is_some_and(Nomination::saves_up);
        self.effects.savers_changed |= is_saver(old) != is_saver(new);
        for (own, other) in [(old, new), (new, old)] {
            let Some(own) = own else { continue };
            let is_new = |loan: &&Loan| other.is_none_or(|other| !other.loans.contains(loan));
            self.effects.pods.extend(own.loans.iter().filter(is_new).map(Loan::key));
            let is_same = other.is_some_and(|other| {
                own.loans != other.loans && (&own.pods, own.room) == (&other.pods, other.room)
            });
            self.effects.pods.extend(own.pods.iter().filter(|_| !is_same).map(|nominee| own.key_of(nominee)));
        }
        // The reservations of its movers are of no more use.
        let movers = old.filter(|old| old.means == Means::Move).into_iter().flat_map(|old| &old.victims);
        let naming =
            movers.flat_map(|mover| Vec::from_iter(self.placeholders.by_pod.get(&mover.key()).cloned()));
        self.effects.claims.extend(naming);
        // The nominees' room is free again, and it may include a device plugin's devices.
        let kept: BTreeSet<_> =
            new.filter(|new| new.saves_up()).into_iter().flat_map(Nomination::nodes).collect();
        let vacated = old.into_iter().flat_map(Nomination::nodes).filter(|node| !kept.contains(node));
        self.effects.vacated_nodes.named.extend(vacated.cloned());
    }

    /// A device passes between the nomination and a placeholder in one step, and so is never free.
    pub(super) fn charge_nomination(&mut self, uid: &Uid) {
        let key = self.placeholder_key(uid, None);
        let all = match self.placeholders.unstored.get(uid) {
            Some(unstored) => self.reservation(&unstored.group_key()).map(|merged| merged.devices()),
            None => self.nomination(&key).map(|(_, nomination)| nomination.devices.clone()),
        };
        let new = all.map(|mut saved| {
            if let Some(next) = self.placeholders.rewritten.get(&key) {
                let known: BTreeSet<_> = saved.results().iter().map(DeviceResult::device_id).collect();
                let added = next.devices.results().iter().filter(|it| !known.contains(&it.device_id()));
                saved.devices.results.extend(added.cloned());
            }
            let savings =
                self.placeholders.by_uid.get(uid).filter_map(|key| self.claim(key)?.allocation.as_ref());
            let kept: BTreeSet<_> = savings
                .flat_map(|kept| kept.results())
                .map(|it| (it.device_id(), it.share_id.clone()))
                .collect();
            saved
                .devices
                .results
                .retain(|result| !kept.contains(&(result.device_id(), result.share_id.clone())));
            Arc::new(saved)
        });
        if self.placeholders.saved.get(&key) == new.as_ref() {
            return self.effects.claims.extend(self.placeholders.by_uid.get(uid).cloned());
        }
        if let Some(old) = self.placeholders.saved.remove(&key) {
            self.end_use(&key, Standing::Saved, &old, new.as_deref());
        }
        if let Some(new) = new {
            self.accounts.charge(&key, Standing::Saved, true, &new);
            self.placeholders.saved.insert(key, new);
        }
        self.effects.claims.extend(self.placeholders.by_uid.get(uid).cloned());
    }
}
