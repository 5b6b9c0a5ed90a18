//! What must hold of groups and their reservations after every write.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use claimant::{
    model::{Claim, DeviceId, Object, Place, Reservation, TakeDownPurpose, Timestamp, Uid},
    reconcile::Event,
};

use super::{Cluster, workloads::Workload};
use crate::{hardware::rack_of, replica::REPAIR_TIMEOUT};

/// What the stored objects no longer show.
#[derive(Default)]
pub struct History {
    /// How much of the server's log has been read.
    position: usize,
    /// Every device that each pod has had.
    devices: BTreeMap<Uid, BTreeSet<DeviceId>>,
    /// When each placeholder first had a place for each lost pod's successor.
    first_kept: BTreeMap<(Uid, Uid), Timestamp>,
    /// The pods whose successors have been given a place elsewhere.
    moved: BTreeSet<Uid>,
    /// Of each take-down that was stored.
    pub purposes: Vec<TakeDownPurpose>,
}

pub fn reservation_in(claim: &Claim) -> Option<&Reservation> {
    claim.placeholder()?.nomination.as_ref()?.reservation.as_deref()
}

impl History {
    fn note(&mut self, claim: &Claim) {
        for consumer in &claim.reserved_for {
            let results = claim.allocation.iter().flat_map(|allocation| allocation.results());
            self.devices.entry(consumer.uid.clone()).or_default().extend(results.map(|it| it.device_id()));
        }
    }

    fn check(&mut self, claim: &Claim, workloads: &[Workload], now: Timestamp) -> Result<(), String> {
        let Some(reservation) = reservation_in(claim).filter(|it| it.landing.is_none()) else {
            return Ok(());
        };
        let own = Vec::from_iter(workloads.iter().filter(|it| it.group() == reservation.group));
        let slots = Vec::from_iter(own.iter().flat_map(|workload| workload.spec.slots));
        let purpose = reservation.take_down.as_ref().map(|take_down| take_down.purpose);
        self.purposes.extend(purpose);
        if purpose == Some(TakeDownPurpose::Move) {
            self.moved.extend(reservation.places.iter().map(|place| place.uid.clone()));
        }
        let wanted: usize = slots.iter().map(|demand| demand.gpus).sum();
        if reservation.devices().results().len() > wanted || reservation.places.len() > slots.len() {
            return Err(format!("{} keeps more than it has asked for: {reservation:?}", reservation.group));
        }
        for place in reservation.places.iter().filter(|place| !self.moved.contains(&place.uid)) {
            // The place of a worker that has yet to be made is chosen afresh whenever its leader is placed.
            let had = self.devices.get(&place.uid).filter(|_| !place.is_to_come);
            let first_kept = *self.first_kept.entry((claim.uid.clone(), place.uid.clone())).or_insert(now);
            let since = if had.is_some() { first_kept } else { now };
            if place.until.is_none_or(|until| until > since + REPAIR_TIMEOUT) {
                return Err(format!(
                    "a place that is kept since {since} would outlive its timeout: {place:?}"
                ));
            }
            if had.is_some_and(|had| place.devices.iter().any(|kept| !had.contains(&kept.device_id()))) {
                return Err(format!("{} keeps more than it had: {place:?}", reservation.group));
            }
        }
        Ok(())
    }
}

impl Cluster<'_> {
    pub fn check_history(&mut self) -> Result<(), String> {
        let server = &self.world.server;
        let news = &server.log[std::mem::replace(&mut self.history.position, server.log.len())..];
        if news.is_empty() {
            return Ok(());
        }
        self.world.safety.check(server)?;
        for (_, event) in news {
            let Event::Applied(object) = event else { continue };
            let Object::Claim(claim) = &**object else { continue };
            self.history.note(claim);
            self.history.check(claim, &self.workloads, Timestamp::UNIX_EPOCH + self.world.now)?;
        }
        self.workloads
            .iter()
            .filter(|workload| !workload.spec.is_loose)
            .try_for_each(|workload| self.check_rack(workload))
    }

    /// Successors may start in another rack while the last victims have yet to be evicted.
    fn check_rack(&self, workload: &Workload) -> Result<(), String> {
        let plans = self.world.placeholders().filter_map(|claim| claim.placeholder()?.nomination.as_ref());
        let plans = Vec::from_iter(plans);
        let staying =
            workload.running(&self.world.server).filter(|pod| !plans.iter().any(|plan| plan.evicts(pod)));
        match BTreeSet::from_iter(staying.filter_map(|pod| pod.node.as_deref()).map(rack_of)).len() {
            0 | 1 => Ok(()),
            _ => Err(format!("{} runs in two racks", workload.spec.name)),
        }
    }

    /// In a calm, no place stays long past its deadline.
    pub fn check_deadlines(&self) -> Result<(), String> {
        let limit = self.timestamp() - Duration::from_secs(10);
        let is_late = |place: &&Place| place.until.is_some_and(|until| until < limit);
        let late =
            self.world.placeholders().filter_map(reservation_in).flat_map(|it| &it.places).find(is_late);
        late.map_or(Ok(()), |place| Err(format!("a place has outlived its timeout: {place:?}")))
    }
}
