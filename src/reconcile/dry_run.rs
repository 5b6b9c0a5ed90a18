//! The controller's queue and commit without a cluster: each write counts as stored at once.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    queue::{Queue, Rank, Work},
    serve::{set_share_ids, share_ids},
};
use crate::{
    claims::Needs,
    fragmentation::{Learner, Mix},
    ledger::{Binding, HoldRefusal, Ledger},
    model::{Claim, ClaimKey, Object, Owner, Pod, PodKey, Purpose, Version},
    scheduler::{
        Assignment, gang_of,
        victims::{Rules, after_evicting, after_leaving},
    },
};

/// Where a pod stands in the queue, if it was the `position`th to be read. The least goes first.
pub fn serving_order(pod: &Pod, position: usize, ledger: &Ledger) -> impl Ord + use<> {
    Rank::of_pod(pod, Version(position as u64), ledger)
}

pub struct DryRun {
    ledger: Ledger,
    queue: Queue,
    /// The pods that had their devices from the start, and those that have had their turn.
    seen: Vec<Arc<Pod>>,
    learner: Learner,
    /// By the member that stands for it in the queue, the waiting members of each group in the order of reading.
    groups: BTreeMap<PodKey, Vec<PodKey>>,
}

impl DryRun {
    /// Queues those of the ledger's pods that are to be decided on. `pods` gives the order of reading.
    pub fn new(ledger: Ledger, pods: &[Arc<Pod>]) -> Self {
        let has_claims = |pod: &Pod| !pod.entries.is_empty() || pod.extended_claim.is_some();
        // A pod that is being deleted keeps the devices that it has, and gets no others.
        let is_live =
            |pod: &Arc<Pod>| !pod.is_done() && (!pod.deleting || Needs::of(&ledger, pod).is_served());
        let mut queue = Queue::default();
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (position, pod) in (0..).zip(pods) {
            if !is_live(pod) || (pod.node.is_some() && !has_claims(pod)) {
                continue;
            }
            let rank = Rank::of_pod(pod, Version(position), &ledger);
            match gang_of(pod, &ledger) {
                Some(group) => groups.entry(group).or_default().push((rank, pod.key.clone())),
                None => queue.push(Work::Pod(pod.key.clone()), rank),
            }
        }
        let mut by_lead = BTreeMap::new();
        for (ranks, members) in
            groups.into_values().map(|members| members.into_iter().unzip::<_, _, Vec<_>, Vec<_>>())
        {
            if let Some(rank) = ranks.into_iter().reduce(Rank::joined) {
                queue.push(Work::Pod(members[0].clone()), rank);
                by_lead.insert(members[0].clone(), members);
            }
        }
        let is_settled = |pod: &&Arc<Pod>| {
            pod.node.is_some() && pod.may_need_devices() && Needs::of(&ledger, pod).is_served()
        };
        let seen = pods.iter().filter(is_settled).cloned().collect();
        Self { ledger, queue, seen, learner: Learner::default(), groups: by_lead }
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Takes in pods that have had their turn.
    pub fn decided<'a>(&mut self, pods: impl Iterator<Item = &'a Needs>) {
        let is_new = |needs: &&Needs| needs.pod.may_need_devices() && !needs.is_served();
        self.seen.extend(pods.filter(is_new).map(|needs| needs.pod.clone()));
    }

    pub fn seen(&self) -> &[Arc<Pod>] {
        &self.seen
    }

    /// Learned from the pods so far, and from none that is still queued.
    pub fn mix(&mut self) -> &Arc<Mix> {
        let changes = self.ledger.demand_changes() + self.seen.len() as u64;
        if self.learner.is_due(changes) {
            self.learner.learn(self.seen.iter(), &self.ledger, changes);
        }
        self.learner.mix()
    }

    /// The next pod, or the waiting members of the next group.
    pub fn next_pods(&mut self) -> Option<Vec<Arc<Pod>>> {
        let Work::Pod(key) = self.queue.pop()? else { return None };
        let members = self.groups.remove(&key).unwrap_or_else(|| vec![key]);
        Some(members.iter().filter_map(|key| self.ledger.any_pod(key)).cloned().collect())
    }

    /// Frees what is saved for the pod, for its turn. Returns the placeholders, which are to be restored if it still waits.
    pub fn open_savings(&mut self, pod: &Pod) -> Vec<Claim> {
        let Some((nomination, _)) = self.ledger.nomination_for(pod) else { return Vec::new() };
        let placeholders: Vec<_> = [nomination]
            .into_iter()
            .chain(self.ledger.savings(nomination))
            .map(|claim| Claim::clone(claim))
            .collect();
        self.ledger.drop_nomination(&placeholders[0]);
        self.ledger.take_effects();
        placeholders
    }

    pub fn restore_savings(&mut self, placeholders: Vec<Claim>) {
        placeholders.into_iter().for_each(|claim| self.ledger.apply(Object::Claim(claim)));
        self.ledger.take_effects();
    }

    /// The victims are gone for later pods, and so are the pods that were ending anyway.
    pub fn evict(&mut self, victims: &[Arc<Pod>], rules: &Rules) {
        self.ledger =
            after_leaving(&after_evicting(&self.ledger, victims, rules.knows_every_pod), &[], rules);
        self.ledger.take_effects();
    }

    /// Stores what the controller would write, after the check that it makes of its own writes.
    /// The grants get their share ids from `entropy`.
    pub fn commit(
        &mut self,
        needs: &Needs,
        assignment: &mut Assignment,
        entropy: u128,
    ) -> Result<(), HoldRefusal> {
        let pod = &needs.pod;
        let mut share_ids = share_ids(entropy);
        for grant in &mut assignment.grants {
            let stored = self.ledger.claim(&grant.claim).map(|claim| Claim::clone(claim));
            let mut claim = stored.unwrap_or_else(|| created(needs, &grant.claim));
            if grant.fresh {
                claim.allocation = None;
                claim.reserved_for.clear();
                self.ledger.apply(Object::Claim(claim.clone()));
                set_share_ids(Arc::make_mut(&mut grant.allocation), &mut share_ids);
                self.ledger.has_room(&[(&claim, &grant.allocation)])?;
                claim.allocation = Some(grant.allocation.clone());
            }
            if !needs.has_reservation(&claim) {
                claim.reserved_for.push(needs.consumer(&claim.key));
            }
            self.ledger.apply(Object::Claim(claim));
        }
        self.ledger.assume_bound(Binding { pod: pod.clone(), node: assignment.node.clone() });
        self.ledger.take_effects();
        Ok(())
    }
}

/// A claim as the controller would create it for the pod or its PodGroup.
fn created(needs: &Needs, key: &ClaimKey) -> Claim {
    let entry = needs.entries.iter().find(|need| need.key == *key).and_then(|need| need.entry.clone());
    let group = needs.group_for(key);
    Claim {
        owner: group
            .is_none()
            .then(|| Owner { name: needs.pod.key.name.clone(), uid: needs.pod.uid.clone() }),
        owning_group: group.map(|group| Owner { name: group.key.name.clone(), uid: group.uid.clone() }),
        purpose: entry.map_or(Purpose::ExtendedResources, Purpose::Entry),
        ..Claim::new(key.clone(), Ok(Arc::default()))
    }
}
