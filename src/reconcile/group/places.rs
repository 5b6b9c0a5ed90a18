//! Which places a group keeps, and for how long.
//!
//! A place is what a lost member had, and no more. It ends when a successor is bound, when the workload no longer wants one,
//! when somebody with a better right has its devices, or when its time is up.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::Roster;
use crate::{
    claims::{Need, Needs, QuotaDemand},
    ledger::{Ledger, Standing, Use},
    model::{
        Allocation, Claim, ClaimKey, DeviceResult, GroupName, JOB_SET_LABEL, Maker, NodeName, OptIn, Place,
        Pod, Reservation, Timestamp, Uid, WorkloadKey, WorkloadKind, WorkloadShape, after,
    },
    scheduler::{GroupTerms, group_priority, live_members},
};

/// Where a workload cannot be read, a group that has had no pod for so long is taken to have ended.
const EMPTY_FOR: Duration = Duration::from_secs(8);

/// The place that a member leaves as it fails or is deleted. None if it is in no group that a workload makes whole again.
pub(in crate::reconcile) fn left_by(pod: &Arc<Pod>, ledger: &Ledger) -> Option<Reservation> {
    let node = pod.node.as_ref().filter(|_| pod.membership().and(pod.maker()).is_some())?;
    // What a victim frees belongs to whoever it goes for.
    let is_victim = ledger.plans_to_evict(pod).next().is_some();
    if is_victim || !ledger.has_opted_in(&pod.key.namespace, OptIn::Place) {
        return None;
    }
    let is_its_alone = |claim: &&Arc<Claim>| claim.reserved_for.len() == 1 && claim.lists(pod);
    let allocations =
        ledger.claims_of(&pod.key).filter(is_its_alone).filter_map(|claim| claim.allocation.as_deref());
    let place = place_for(&Needs::of(ledger, pod), node, allocations)?;
    reservation_of(pod, vec![place], ledger)
}

/// The place of a member that was lost before claimant looked, if it is still terminating or still has its devices. The
/// timeout counts from its deletion, so that no new leader renews it.
pub(in crate::reconcile) fn left_earlier_by(
    pod: &Arc<Pod>,
    timeout: Duration,
    ledger: &Ledger,
) -> Option<Reservation> {
    let is_lost = !pod.succeeded && (!pod.is_live());
    let mut left = is_lost.then(|| left_by(pod, ledger))??;
    left.places.retain(|place| !pod.is_done() || !place.devices.is_empty());
    let grace = Duration::from_secs(pod.grace_seconds.into());
    let until = pod.leaves_by.and_then(|due| due.saturating_sub(grace).ok()?.saturating_add(timeout).ok());
    left.places.iter_mut().for_each(|place| place.until = until);
    Some(left).filter(|left| !left.is_empty())
}

/// The place on this node, with these devices, for a pod like this one. None if no workload would make such a pod.
pub(in crate::reconcile) fn place_for<'a>(
    needs: &Needs,
    node: &NodeName,
    allocations: impl Iterator<Item = &'a Allocation>,
) -> Option<Place> {
    let maker = needs.pod.maker().filter(|_| needs.pod.is_replaced())?;
    Some(place_of(needs, maker, node, allocations))
}

/// The same, for a pod that this maker is sure to make.
pub(in crate::reconcile) fn place_of<'a>(
    needs: &Needs,
    maker: &Maker,
    node: &NodeName,
    allocations: impl Iterator<Item = &'a Allocation>,
) -> Place {
    let pod = &needs.pod;
    let mut quota = QuotaDemand::default();
    let generated = needs.distinct().filter(|need| need.claim().is_none_or(|claim| claim.is_owned_by(pod)));
    generated.filter_map(Need::valid_spec).for_each(|spec| quota.add(&QuotaDemand::of_claim(spec)));
    let requests = pod.requirements().requests.nonzero();
    Place {
        name: pod.key.name.clone(),
        uid: pod.uid.clone(),
        maker: Maker { uid: Uid::default(), ..maker.clone() },
        job_set: pod.scheduling().labels.get(JOB_SET_LABEL).cloned(),
        index: pod.scheduling().index.filter(|_| pod.scheduling().labels.contains_key(JOB_SET_LABEL)),
        node: node.clone(),
        requests: requests.map(|(name, amount)| (name.clone(), amount)).collect(),
        devices: allocations.flat_map(Allocation::occupying).map(DeviceResult::as_saved).collect(),
        quota: quota.0,
        ..Place::default()
    }
}

/// These places, for the group of this member. None unless its pods need each other.
pub(in crate::reconcile) fn reservation_of(
    member: &Pod,
    places: Vec<Place>,
    ledger: &Ledger,
) -> Option<Reservation> {
    let size = GroupTerms::of_group(&[member], None, ledger).ok()?.size.filter(|size| *size > 1)?;
    Some(Reservation {
        namespace: member.key.namespace.clone(),
        group: member.group_key()?.name,
        size,
        priority: ledger.priority_of(member),
        places,
        ..Reservation::default()
    })
}

/// While a JobSet restarts, no Job says how many pods it wants. A successor that is lost in turn has used the earlier place up.
fn keep_latest_of_each_index(places: &mut Vec<Place>) {
    let slot = |place: &Place| Some((place.maker.name.clone(), place.index?));
    let mut latest = BTreeMap::new();
    for (slot, until) in places.iter().filter_map(|place| Some((slot(place)?, place.until))) {
        latest.entry(slot).and_modify(|known| *known = until.max(*known)).or_insert(until);
    }
    places.retain(|place| {
        slot(place)
            .is_none_or(|slot| latest.get(&slot) == Some(&place.until) && latest.remove(&slot).is_some())
    });
}

/// Decides which places of one reservation still hold.
pub(super) struct PlaceReview<'a> {
    pub roster: &'a Roster<'a>,
    pub reservation: &'a Reservation,
    /// How long the group has had no pod, not even one that is terminating.
    pub empty_for: Duration,
    pub timeout: Duration,
    pub now: Timestamp,
}

impl PlaceReview<'_> {
    /// The reservation with only those, each with its deadline. It has the lowest priority of the group's members.
    pub fn kept(&self) -> Reservation {
        let ledger = self.roster.ledger;
        let own: BTreeSet<_> = self.reservation.places.iter().map(|place| &place.uid).collect();
        let until = after(self.now, self.timeout);
        let mut places = self.reservation.places.clone();
        places.iter_mut().for_each(|place| _ = place.until.get_or_insert(until));
        let may_keep = ledger.has_opted_in(&self.reservation.namespace, OptIn::Place)
            && !ledger.is_displaced(self.roster.key);
        places.retain(|place| may_keep && place.until > Some(self.now) && self.is_usable(place, &own));
        keep_latest_of_each_index(&mut places);
        self.keep_as_many_as_are_wanted(&mut places, &own);
        self.keep_within_quota(&mut places, &own);
        let priority =
            group_priority(self.roster.live.iter().map(|pod| &***pod), ledger).min(self.reservation.priority);
        Reservation { places, priority, ..self.reservation.clone() }
    }

    /// Whether a successor could still run there, and nobody else has or counts on what it keeps.
    fn is_usable(&self, place: &Place, predecessors: &BTreeSet<&Uid>) -> bool {
        let ledger = self.roster.ledger;
        let own_key = ledger.reservation_key(self.roster.key);
        let is_own_pod = |pod: &Arc<Pod>| {
            predecessors.contains(&pod.uid)
                || (pod.node.is_none() && pod.group_key().as_ref() == Some(self.roster.key))
        };
        // The plan under which the first members were placed has the same devices until it is deleted.
        let placed = self.roster.live.iter().filter(|pod| place.is_to_come && ledger.node_of(pod).is_some());
        let plan = placed.filter_map(|pod| ledger.nomination_for(pod)).map(|(claim, _)| &claim.key).next();
        // So has the reservation under which they were moved.
        let is_landing = |key: &ClaimKey| {
            let landing =
                ledger.nomination(key).and_then(|(_, it)| it.reservation.as_ref()?.landing.as_ref());
            landing.is_some_and(|landing| landing.group.as_ref() == Some(&self.roster.key.name))
        };
        let is_own_key = |key: &ClaimKey| *key == own_key || Some(key) == plan || is_landing(key);
        let is_own = |used: &Use| {
            is_own_key(&used.holder)
                || ledger.claim(&used.holder).is_some_and(|claim| match ledger.own_placeholder(claim) {
                    Some(placeholder) => is_own_key(&ledger.placeholder_key(&placeholder.uid, None)),
                    // The claim of a predecessor that is gone has no pod, and is about to be released.
                    None => {
                        claim.key.namespace == self.reservation.namespace
                            && claim.pods().all(|key| ledger.any_pod(&key).is_none_or(is_own_pod))
                    }
                })
        };
        let is_taken = |result: &DeviceResult| {
            let excludes = |used: &Use| {
                used.is_saving || (result.share_id.is_none() && used.standing != Standing::Earmarked)
            };
            let pool = ledger.pool_with_usage(&result.pool_id());
            pool.is_some_and(|pool| {
                pool.usage.of(&result.device).iter().any(|used| excludes(used) && !is_own(used))
            })
        };
        // A group that is starting does not give way to a saver, or its first members would hold their devices in vain.
        let mut savers = ledger.nominations().filter(|(_, other)| other.saves_up() && !place.is_to_come);
        ledger.node(&place.node).is_some_and(|node| !node.unschedulable && !node.is_down())
            && !place.devices.iter().any(is_taken)
            && !savers.any(|(_, saver)| saver.nodes().any(|node| *node == place.node))
    }

    /// A place on a node where a member has been bound is the first to go, since that member has most likely taken it.
    fn keep_as_many_as_are_wanted(&self, places: &mut Vec<Place>, predecessors: &BTreeSet<&Uid>) {
        let mut bound = live_members(self.roster.key, self.roster.ledger);
        bound.retain(|pod| pod.node.is_some() && !predecessors.contains(&pod.uid));
        let occupied: BTreeSet<_> = bound.iter().filter_map(|pod| pod.node.as_ref()).collect();
        let arrived: BTreeSet<_> = bound.iter().map(|pod| &pod.key.name).collect();
        places.retain(|place| !(place.is_to_come && arrived.contains(&place.name)));
        places.sort_by_key(|place| (!place.is_to_come, occupied.contains(&place.node)));
        let mut of_group =
            self.reservation.size.max(self.roster.size).saturating_sub(bound.len() + self.roster.finished);
        let mut by_maker = BTreeMap::new();
        places.retain(|place| {
            let is_fellow = |pod: &&&Arc<Pod>| pod.maker().is_some_and(|maker| maker.is_same(&place.maker));
            let lacking = || {
                self.wanted_by_workload(place)
                    .map(|it| it.saturating_sub(bound.iter().filter(is_fellow).count()))
            };
            let left =
                by_maker.entry(place.maker.clone()).or_insert_with(lacking).as_mut().unwrap_or(&mut of_group);
            left.checked_sub(1).map(|rest| *left = rest).is_some()
        });
    }

    /// How many pods the place's workload wants in the group. None if only the group's size can tell.
    fn wanted_by_workload(&self, place: &Place) -> Option<usize> {
        let ledger = self.roster.ledger;
        let namespace = &self.reservation.namespace;
        let is_over =
            |key: &WorkloadKey| ledger.is_gone(key) || ledger.workload(key).is_some_and(|it| it.is_at_rest);
        let by_pods_alone = (self.empty_for >= EMPTY_FOR).then_some(0);
        let own = place.maker.workload(namespace)?;
        // A JobSet that restarts deletes its Jobs, and makes them again.
        match place.job_set.as_ref().map(|name| WorkloadKind::JobSet.named(namespace, name)) {
            Some(set) if is_over(&set) => return Some(0),
            Some(set) if is_over(&own) => return by_pods_alone.filter(|_| ledger.workload(&set).is_none()),
            None if is_over(&own) => return Some(0),
            _ => {}
        }
        match (ledger.workload(&own).map(|workload| &workload.shape), &self.reservation.group) {
            (Some(WorkloadShape::LeaderWorkerSet { replicas }), GroupName::Replica { index, .. }) => {
                index.parse().is_ok_and(|index: usize| index >= *replicas).then_some(0)
            }
            (Some(_), _) => ledger.workload(&own)?.pods_wanted(),
            (None, _) => by_pods_alone,
        }
    }

    /// A tenant cannot have more devices, allocated and kept together, than its quota.
    fn keep_within_quota(&self, places: &mut Vec<Place>, predecessors: &BTreeSet<&Uid>) {
        let ledger = self.roster.ledger;
        let namespace = &self.reservation.namespace;
        if ledger.quotas_in(namespace).next().is_none() {
            return;
        }
        let is_own = |claim: &Claim| {
            let is_successor =
                |pod: &Arc<Pod>| pod.node.is_none() && pod.group_key().as_ref() == Some(self.roster.key);
            claim.owner.as_ref().is_some_and(|owner| {
                predecessors.contains(&owner.uid)
                    || ledger.any_pod(&claim.pod_key(&owner.name)).is_some_and(is_successor)
            })
        };
        let mut held = QuotaDemand::of_places(namespace, std::slice::from_ref(self.roster.key), ledger);
        let allocated =
            ledger.claims_in(namespace).filter(|claim| claim.allocation.is_some() && !is_own(claim));
        allocated
            .filter_map(|claim| claim.spec.as_deref().ok())
            .for_each(|spec| held.add(&QuotaDemand::of_claim(spec)));
        places.retain(|place| {
            held.add(&QuotaDemand(place.quota.clone()));
            held.is_within_limits(namespace, ledger)
        });
    }
}
