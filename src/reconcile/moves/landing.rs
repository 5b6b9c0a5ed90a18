//! The next step for the reservation of one party of movers.
//!
//! A place is kept while a plan is to evict its mover, and after that until the successor is bound or the time is up.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use crate::{
    ledger::{Ledger, Standing, Use},
    model::{
        Cause, Claim, DeviceResult, GroupKey, Means, NodeName, Nomination, Place, Pod, PodKey, Reason,
        Reservation, Timestamp, Write, after, whole_seconds,
    },
    reconcile::group::storing::{saving_writes, storing_write},
};

/// What the turn reads.
#[derive(Clone, Debug)]
pub struct LandingInput {
    pub key: GroupKey,
    pub ledger: Ledger,
    /// How long a successor has to come and be bound, once its predecessor has stopped.
    pub timeout: Duration,
    pub now: Timestamp,
}

/// What the turn has decided.
#[derive(Debug)]
pub struct LandingStep {
    /// What is to be kept from now on.
    pub reservation: Option<Reservation>,
    pub writes: Vec<Write>,
}

/// The nodes that are reserved for these successors, if that is what they are.
pub fn landing_nodes(pods: &[Arc<Pod>], ledger: &Ledger) -> Option<Vec<NodeName>> {
    let reservation = ledger.reservation(pods.iter().find_map(|pod| ledger.landing_for(pod))?)?;
    Some(Vec::from_iter(BTreeSet::from_iter(reservation.places.into_iter().map(|place| place.node))))
}

/// Why a successor cannot be placed yet, if its predecessor still has a claim that both name. It would follow that back.
pub fn awaits_predecessor(pod: &Arc<Pod>, ledger: &Ledger) -> Option<Cause> {
    ledger.landing_for(pod)?;
    let is_anothers = |claim: &&Arc<Claim>| !claim.reserved_for.is_empty() && !claim.lists(pod);
    let claim = pod.named_claims().filter_map(|key| ledger.claim(&key)).find(is_anothers)?;
    let message = format!("The pod that it replaces has yet to give up ResourceClaim {}.", claim.key.name);
    Some(Cause::new(Reason::DevicesInUse, message))
}

impl LandingInput {
    /// Plans the step.
    pub fn next(&self) -> LandingStep {
        let ledger = &self.ledger;
        let known = ledger.reservation(&self.key).filter(|_| !ledger.is_displaced(&self.key));
        let reservation = known.and_then(|known| {
            let mut places: Vec<_> = known.places.iter().filter_map(|it| self.kept(&known, it)).collect();
            places.sort_by(|a, b| a.uid.cmp(&b.uid));
            Some(Reservation { places, ..known }).filter(|kept| !kept.is_empty())
        });
        let writes = match (
            storing_write(&self.key, reservation.as_ref(), ledger),
            ledger.stored_reservation(&self.key),
        ) {
            (Some(write), _) => Vec::from_iter(write),
            // Even a successor that is left to its scheduler is to see the devices as free.
            (None, Some((claim, stored))) if stored.places.iter().any(|it| it.successor.is_some()) => {
                ledger.savings(claim).filter(|it| !it.deleting).cloned().map(Write::DeleteClaim).collect()
            }
            (None, Some((claim, stored))) => saving_writes(claim, stored, true, ledger),
            (None, None) => Vec::new(),
        };
        LandingStep { reservation, writes }
    }

    /// The place as it is from now on. None if it is no longer needed, or of no use.
    fn kept(&self, reservation: &Reservation, place: &Place) -> Option<Place> {
        let ledger = &self.ledger;
        let mover = ledger.predecessor_of(reservation, place);
        let successor = place.successor.as_ref().and_then(|it| {
            let key = PodKey::new(reservation.namespace.clone(), it.name.clone());
            ledger.any_pod(&key).filter(|pod| pod.uid == it.uid)
        });
        // The members of a group may take each other's devices.
        let is_being_taken = reservation.places.iter().any(|place| place.successor.is_some());
        if successor.is_some_and(|pod| pod.node.is_some()) || !self.is_usable(place, is_being_taken) {
            return None;
        }
        if !ledger.has_left(reservation, place) {
            return mover.is_some_and(|pod| self.is_to_move(pod)).then(|| place.clone());
        }
        let is_unwanted = mover.is_some_and(|pod| pod.succeeded && !pod.deleting)
            || (place.successor.is_none() && !self.may_get_successor(reservation, place));
        let stopping = mover.map(|pod| pod.time_to_stop(self.now)).unwrap_or_default();
        let until =
            place.until.unwrap_or(whole_seconds(after(self.now, self.timeout.saturating_add(stopping))));
        (!is_unwanted && self.now < until).then(|| Place {
            until: Some(until),
            successor: place.successor.clone().filter(|_| successor.is_some_and(|pod| !pod.is_done())),
            ..place.clone()
        })
    }

    /// False once the mover's workload has ended, or has as many pods on nodes as it wants.
    fn may_get_successor(&self, reservation: &Reservation, place: &Place) -> bool {
        let ledger = &self.ledger;
        // A JobSet may make its Jobs again.
        let Some(key) = place.maker.workload(&reservation.namespace).filter(|_| place.job_set.is_none())
        else {
            return true;
        };
        let Some(workload) = ledger.workload(&key) else { return !ledger.is_gone(&key) };
        let runs = |pod: &&Arc<Pod>| {
            pod.node.is_some() && pod.is_live() && pod.maker().is_some_and(|it| it.is_same(&place.maker))
        };
        let running = || ledger.pods_in(&key.namespace).filter(runs).count();
        !workload.is_at_rest && workload.pods_wanted().is_none_or(|wanted| running() < wanted)
    }

    /// A saver's plan counts from when it is sent.
    fn is_to_move(&self, pod: &Pod) -> bool {
        let ledger = &self.ledger;
        let moves_it = |plan: &Arc<Nomination>| plan.means == Means::Move && plan.evicts(pod);
        ledger.plans_to_evict(pod).any(moves_it)
            || ledger.savers().filter_map(|(claim, _)| ledger.unstored_nomination(&claim.key)).any(moves_it)
    }

    /// Whether the node takes pods, and no pod but a successor has one of the devices.
    fn is_usable(&self, place: &Place, is_being_taken: bool) -> bool {
        let ledger = &self.ledger;
        let is_anothers = |used: &Use| used.standing == Standing::Stored && !used.is_saving;
        let is_taken = |result: &DeviceResult| {
            let pool = ledger.pool_with_usage(&result.pool_id()).filter(|_| result.share_id.is_none());
            pool.is_some_and(|pool| pool.usage.of(&result.device).iter().any(is_anothers))
        };
        ledger.node(&place.node).is_some_and(|node| !node.unschedulable && !node.is_down())
            && (is_being_taken || !place.devices.iter().any(is_taken))
    }
}
