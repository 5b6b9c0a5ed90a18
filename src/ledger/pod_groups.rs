//! PodGroups, with their members and claims.

use std::sync::Arc;

use imbl::OrdMap;

use super::{AssumedPod, Ledger, MultiMap, multimap::put};
use crate::model::{Claim, ClaimKey, Name, PlacedMember, Pod, PodGroup, PodGroupKey, PodKey, Purpose, named};

/// The indexes go by name, and have entries for groups that do not exist.
#[derive(Clone, Debug, Default)]
pub(super) struct PodGroups {
    pub by_key: OrdMap<PodGroupKey, Arc<PodGroup>>,
    /// Those that have entries.
    members: MultiMap<PodGroupKey, PodKey>,
    /// Members, by [`PlacedMember::committed`].
    placed: MultiMap<(PodGroupKey, bool), PodKey>,
    /// Members that are an [`AssumedPod`].
    assumed: MultiMap<PodGroupKey, PodKey>,
    /// Those that a group owns or has reserved.
    claims: MultiMap<PodGroupKey, ClaimKey>,
}

fn group_of(pod: &Pod) -> Option<PodGroupKey> {
    pod.pod_group_key().filter(|_| !pod.entries.is_empty())
}

impl Ledger {
    /// Says whether we know every PodGroup that there is.
    pub fn set_pod_groups_served(&mut self, served: bool) {
        if std::mem::replace(&mut self.features.pod_groups, served) != served {
            self.effects.pods.extend(self.pod_groups.members.values().cloned());
            self.effects.claims.extend(self.pod_groups.claims.values().cloned());
        }
    }

    /// Stores or removes a PodGroup, and wakes its members and claims.
    pub(super) fn set_pod_group(&mut self, key: &PodGroupKey, group: Option<PodGroup>) {
        if group.is_some() {
            self.set_pod_groups_served(true);
        }
        put(&mut self.pod_groups.by_key, key, group.map(Arc::new));
        self.wake_members(key);
        self.effects.claims.extend(self.pod_groups.claims.get(key).cloned());
    }

    /// Makes the group's members part of the next effects.
    pub(super) fn wake_members(&mut self, group: &PodGroupKey) {
        self.effects.pods.extend(self.pod_groups.members.get(group).cloned());
    }

    /// Wakes the pinned members without devices, which may be waiting for a claim that another member has just stopped using.
    fn wake_waiting_members(&mut self, group: &PodGroupKey) {
        let pinned = self.pod_groups.placed.get(&(group.clone(), true)).filter_map(|key| self.pod(key));
        let waiting: Vec<_> =
            pinned.filter(|pod| !pod.is_reported(true)).map(|pod| pod.key.clone()).collect();
        self.effects.pods.extend(waiting);
    }

    /// Updates the indexes for a change to a pod.
    pub(super) fn index_member(&mut self, old: Option<&Pod>, new: Option<&Pod>) {
        let before = old.and_then(PlacedMember::of);
        let after = new.and_then(PlacedMember::of);
        let place = |member: &Option<PlacedMember>| member.as_ref().map(|m| (m.uid.clone(), m.node.clone()));
        if let Some((pod, group)) = old.and_then(|pod| Some((pod, group_of(pod)?))) {
            self.pod_groups.members.remove(group.clone(), &pod.key);
            self.effects.claims.extend(self.pod_groups.claims.get(&group).cloned());
            if let Some(member) = &before {
                self.pod_groups.placed.remove((group.clone(), member.committed), &pod.key);
                if place(&before) != place(&after) && self.pod_groups.claims.get(&group).next().is_some() {
                    self.wake_waiting_members(&group);
                }
            }
        }
        if let Some((pod, group)) = new.and_then(|pod| Some((pod, group_of(pod)?))) {
            self.pod_groups.members.insert(group.clone(), &pod.key);
            if let Some(member) = &after {
                self.pod_groups.placed.insert((group, member.committed), &pod.key);
            }
        }
    }

    pub(super) fn index_assumed_member(&mut self, old: Option<&AssumedPod>, new: Option<&AssumedPod>) {
        if let Some((pod, group)) = old.and_then(|AssumedPod { pod, .. }| Some((pod, group_of(pod)?))) {
            self.pod_groups.assumed.remove(group.clone(), &pod.key);
            if self.pod(&pod.key).is_none_or(|pod| pod.node.is_none()) {
                self.wake_waiting_members(&group);
            }
        }
        if let Some((pod, group)) = new.and_then(|AssumedPod { pod, .. }| Some((pod, group_of(pod)?))) {
            self.pod_groups.assumed.insert(group, &pod.key);
        }
    }

    /// Updates the indexes for a change to a claim.
    pub(super) fn index_group_claim(&mut self, key: &ClaimKey, old: Option<&Claim>, new: Option<&Claim>) {
        for group in old.iter().flat_map(|claim| claim.pod_groups()) {
            self.wake_members(&group);
            self.pod_groups.claims.remove(group, key);
        }
        new.iter()
            .flat_map(|claim| claim.pod_groups())
            .for_each(|group| self.pod_groups.claims.insert(group, key));
    }

    /// The PodGroup of this name.
    pub fn pod_group(&self, key: &PodGroupKey) -> Option<&Arc<PodGroup>> {
        self.pod_groups.by_key.get(key)
    }

    /// The PodGroup that the pod names, if it is cached.
    pub fn pod_group_of(&self, pod: &Pod) -> Option<&Arc<PodGroup>> {
        self.pod_group(&pod.pod_group_key()?)
    }

    /// The priority of the pod's PodGroup if that has one, and otherwise the pod's own.
    pub fn priority_of(&self, pod: &Pod) -> i32 {
        self.pod_group_of(pod).and_then(|group| group.priority).unwrap_or(pod.priority)
    }

    /// Whether the pod or its PodGroup has `preemptionPolicy: Never`.
    pub fn never_preempts(&self, pod: &Pod) -> bool {
        pod.never_preempts || self.pod_group_of(pod).is_some_and(|group| group.never_preempts)
    }

    /// The pods with entries that name the group.
    pub fn pod_group_members(&self, group: &PodGroupKey) -> impl Iterator<Item = &Arc<Pod>> + use<'_> {
        self.pod_groups.members.get(group).filter_map(|key| self.pod(key))
    }

    /// The members that have a node or are on their way to one. The [committed](PlacedMember::committed) ones come first.
    pub fn placed_members(
        &self,
        group: &PodGroupKey,
    ) -> impl Iterator<Item = (&Arc<Pod>, PlacedMember)> + use<'_> {
        let placed = |committed| self.pod_groups.placed.get(&(group.clone(), committed));
        let pods = placed(true).chain(placed(false)).filter_map(|key| self.pod(key));
        pods.filter_map(|pod| Some((pod, PlacedMember::of(pod)?)))
    }

    /// The members that are [assumed bound](Self::assume_bound).
    pub fn assumed_members(&self, group: &PodGroupKey) -> impl Iterator<Item = &AssumedPod> + use<'_> {
        self.pod_groups.assumed.get(group).filter_map(|key| self.binding(key))
    }

    /// The claim that was generated for one of the group's entries. Of several, one that has or may be
    /// getting devices outranks even the group's status.
    pub fn generated_claim(&self, group: &PodGroup, entry: &Name) -> Option<&Arc<Claim>> {
        let recorded = named(&group.recorded, entry).and_then(Option::as_ref);
        let is_recorded = |claim: &Claim| Some(&claim.key.name) == recorded;
        let for_entry = |claim: &Claim| {
            is_recorded(claim) || matches!(&claim.purpose, Purpose::Entry(name) if name == entry)
        };
        let rank = |claim: &&Arc<Claim>| {
            let is_unused = claim.reserved_for.is_empty() && self.hold(&claim.key).is_none();
            (is_unused, !is_recorded(claim), claim.deleting)
        };
        let claims = self.pod_groups.claims.get(&group.key).filter_map(|key| self.claim(key));
        claims.filter(|claim| group.owns(claim) && for_entry(claim)).min_by_key(rank)
    }
}
