//! A copy of the cluster on which pods are assumed, removed and evicted. What is done to it shows in no other copy.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use derive_more::Deref;

use super::{
    Snapshot,
    leaving::{after_ending, after_evicting, after_leaving, remove_pods},
};
use crate::{
    claims::Needs,
    fragmentation::Mix,
    ledger::{AssumedPod, Earmarks, Ledger},
    model::{Claim, NodeName, Nomination, ObjectKey, Place, Pod, PodKey, Timestamp},
    scheduler::{group_priority, members_to_come},
};

/// A pod that its own scheduler is about to bind, with the node and the devices that it is likely to take.
#[derive(Clone, Debug)]
pub struct ExpectedPod {
    pub pod: Arc<Pod>,
    pub node: NodeName,
    pub earmarks: Earmarks,
}

/// It reads as a [`Snapshot`]. A clone takes constant time, and a change costs the nodes that it touches.
#[derive(Clone, Deref)]
pub struct Scenario {
    #[deref]
    snapshot: Snapshot,
    /// A claim whose consumers are all absent or finished is being freed. False for files and partial reads, where an
    /// absent pod may run.
    pub knows_every_pod: bool,
    expected: Arc<[ExpectedPod]>,
}

/// Each pod of the nomination that still exists or is still to come, with its node.
pub fn nominees(nomination: &Nomination, ledger: &Ledger) -> Vec<AssumedPod> {
    let existing = nomination.pods.iter().filter_map(|nominee| {
        let pod = ledger
            .any_pod(&nomination.key_of(nominee))
            .filter(|pod| pod.uid == nominee.uid && pod.is_live())?;
        Some(AssumedPod { pod: pod.clone(), node: nominee.node.clone() })
    });
    let mut nominees: Vec<_> = existing.collect();
    if nominees.len() < nomination.pods.len() {
        let pods: Vec<_> = nominees.iter().map(|nominee| nominee.pod.clone()).collect();
        let nodes: BTreeMap<_, _> =
            nomination.pods.iter().map(|nominee| (&nominee.uid, &nominee.node)).collect();
        let nominee = |pod: Arc<Pod>| Some(AssumedPod { node: NodeName::clone(nodes.get(&pod.uid)?), pod });
        nominees.extend(members_to_come(&pods, ledger, Timestamp::MAX).into_iter().filter_map(nominee));
    }
    nominees
}

/// For a saver that is moving, a stand-in for each nominee on a node that is not stored yet.
fn moving_nominees(claim: &Claim, stored: &Nomination, ledger: &Ledger) -> Vec<AssumedPod> {
    let Some(next) = ledger.unstored_nomination(&claim.key) else { return Vec::new() };
    let mut moving = nominees(next, ledger);
    moving.retain(|nominee| stored.node_of(&nominee.pod) != Some(&nominee.node));
    for AssumedPod { pod, .. } in &mut moving {
        // No real pod can have this name.
        let key = PodKey::new(pod.key.namespace.clone(), format!("next place of {}", pod.uid));
        *pod = Arc::new(Pod { key, ..Pod::clone(pod) });
    }
    moving
}

impl Scenario {
    /// The cluster as it is in the snapshot.
    pub fn new(snapshot: &Snapshot, knows_every_pod: bool) -> Self {
        Self { snapshot: snapshot.clone(), knows_every_pod, expected: Arc::default() }
    }

    /// With these pods still to come. They count in the result of [`Self::seen_by`].
    pub fn expecting(self, expected: Arc<[ExpectedPod]>) -> Self {
        Self { expected, ..self }
    }

    /// The cluster as these pods should see it. Their own nomination and reservation keep nothing from them. The expected
    /// pods, and the nominees and places of their priority or higher, count as load on their nodes. So do other schedulers'
    /// nominees. A lender's nominees leave their room to a borrower.
    ///
    /// Devices that are allocated to the pods' placeholders stay in use, as they are until those are deleted. Whoever
    /// asks about a later moment calls [`Self::without_savings_of`] first.
    pub fn seen_by(&self, pods: &[Arc<Pod>]) -> Self {
        self.seen_on(pods, |_| true)
    }

    /// [`Self::seen_by`], for pods that ask about some nodes only. What is to come to the others costs nothing then.
    pub fn seen_on(&self, pods: &[Arc<Pod>], is_asked: impl Fn(&NodeName) -> bool) -> Self {
        let now = self.ledger();
        if self.expected.is_empty() && !now.saves_anything() && now.foreign_nominees().next().is_none() {
            return self.clone();
        }
        // A spread compares the pods' nodes with all others.
        let has_spread = pods.iter().any(|pod| !pod.scheduling().spread.is_empty());
        let is_asked = |node: &NodeName| has_spread || is_asked(node);
        let priority = group_priority(pods.iter().map(Arc::as_ref), now);
        let own: BTreeSet<_> =
            pods.iter().filter_map(|pod| now.nomination_for(pod)).map(|(claim, _)| &claim.key).collect();
        let keys: BTreeSet<_> = pods.iter().map(|pod| &pod.key).collect();
        let lenders: BTreeSet<_> = pods.iter().filter_map(|pod| Some(now.loan_to(pod)?.0)).collect();
        let groups: BTreeSet<_> =
            pods.iter().flat_map(|pod| [pod.group_key(), now.places_kept_for(pod)]).flatten().collect();
        self.imagining(|ledger| {
            for (claim, nomination) in now.nominations() {
                if own.contains(&claim.key) {
                    ledger.delete(&ObjectKey::Claim(claim.key.clone()));
                } else if nomination.priority >= priority
                    && !lenders.contains(&claim.key)
                    && now.nodes_kept_by(&claim.key).any(&is_asked)
                {
                    let all =
                        nominees(nomination, now).into_iter().chain(moving_nominees(claim, nomination, now));
                    all.for_each(|nominee| _ = ledger.assume_bound(nominee));
                }
            }
            for reservation in now.reservations() {
                if groups.contains(&reservation.group_key()) {
                    ledger.drop_reservation(&reservation.group_key());
                } else if reservation.priority >= priority {
                    // Until its predecessor has left the node, that takes the room.
                    let is_vacant = |place: &&Place| {
                        now.predecessor_of(reservation, place)
                            .is_none_or(|pod| pod.is_done() || pod.node.as_ref() != Some(&place.node))
                    };
                    for place in
                        reservation.places.iter().filter(|place| is_asked(&place.node)).filter(is_vacant)
                    {
                        ledger.assume_bound(AssumedPod {
                            pod: reservation.stand_in(place),
                            node: place.node.clone(),
                        });
                    }
                }
            }
            self.expected
                .iter()
                .filter(|other| is_asked(&other.node) && !keys.contains(&other.pod.key))
                .for_each(|other| assume(ledger, other.clone()));
            for nominee in
                now.foreign_nominees().filter(|it| is_asked(&it.node) && !keys.contains(&it.pod.key))
            {
                if now.priority_of(&nominee.pod) >= priority && now.nomination_for(&nominee.pod).is_none() {
                    ledger.assume_bound(nominee);
                }
            }
        })
    }

    /// Without these nominations, and with what was saved for them free.
    pub fn without_nominations<'a>(&self, nominations: impl IntoIterator<Item = &'a Arc<Claim>>) -> Self {
        let nominations: Vec<_> = nominations.into_iter().collect();
        if nominations.is_empty() {
            return self.clone();
        }
        self.imagining(|ledger| nominations.into_iter().for_each(|claim| ledger.drop_nomination(claim)))
    }

    /// [`Self::without_nominations`], for those of these pods.
    pub fn without_savings_of(&self, pods: &[Arc<Pod>]) -> Self {
        let own = pods.iter().filter_map(|pod| self.ledger().nomination_for(pod));
        self.without_nominations(BTreeMap::from_iter(own.map(|(claim, _)| (&claim.key, claim))).into_values())
    }

    /// With the pod on its node, and its devices taken.
    pub fn assuming(&self, pod: ExpectedPod) -> Self {
        self.imagining(|ledger| assume(ledger, pod))
    }

    /// Once just these pods have gone, and the claims that only they use are released.
    pub fn after_removing(&self, gone: &[Arc<Pod>]) -> Self {
        self.imagining(|ledger| remove_pods(ledger, gone, self.knows_every_pod))
    }

    /// Like [`Self::after_removing`], and the claims that nobody uses any more are released too.
    pub fn after_ending(&self, gone: &[Arc<Pod>]) -> Self {
        self.imagining(|ledger| *ledger = after_ending(ledger, gone, self.knows_every_pod))
    }

    /// See [`Snapshot::without`].
    pub fn without_load_of(&self, pods: &[Needs]) -> Self {
        Self { snapshot: self.without(pods), ..self.clone() }
    }

    /// Like [`Self::after_removing`], but the pods' budgets then allow so many fewer evictions.
    pub fn after_evicting(&self, gone: &[Arc<Pod>]) -> Self {
        if gone.is_empty() {
            return self.clone();
        }
        self.imagining(|ledger| *ledger = after_evicting(ledger, gone, self.knows_every_pod))
    }

    /// Once these pods have gone, and so have all that are terminating and not slow to stop. A pod that is stuck stays.
    pub fn after_leaving(&self, gone: &[Arc<Pod>], now: Timestamp) -> Self {
        self.imagining(|ledger| *ledger = after_leaving(ledger, gone, now, self.knows_every_pod))
    }

    /// Makes a change that is not imagined: one that a dry run takes as stored.
    pub fn store<T>(&mut self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = self.ledger().clone();
        let result = change(&mut ledger);
        ledger.take_effects();
        self.snapshot.update(ledger);
        result
    }

    /// See [`Snapshot::set_mix`].
    pub fn set_mix(&mut self, mix: &Arc<Mix>) {
        self.snapshot.set_mix(mix);
    }

    /// With any change to the ledger.
    pub fn imagining(&self, change: impl FnOnce(&mut Ledger)) -> Self {
        // All copies share the prices, which must come from the real state.
        self.prices();
        let mut copy = self.clone();
        copy.store(change);
        copy
    }
}

fn assume(ledger: &mut Ledger, ExpectedPod { pod, node, earmarks }: ExpectedPod) {
    ledger.earmark(&pod.key, earmarks);
    ledger.assume_bound(AssumedPod { pod, node });
}
