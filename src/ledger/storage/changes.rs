//! Stores changes to volumes and to what they come from, and notes which gated pods they may help.
//!
//! A change to a claim or its volume wakes just the pods that have that claim. Any other change counts as more room on
//! the nodes, but only if it is for the better and some gated pod could use it. Drivers republish their capacities all
//! the time, and that must not have every waiting pod tried again.

use std::{collections::BTreeSet, sync::Arc};

use imbl::OrdMap;

use super::{Storage, volume_claims_of};
use crate::{
    ledger::{Ledger, journal::Entry, multimap::put},
    model::{
        CsiDriver, CsiNode, Kind, Name, NodeName, PodKey, StorageCapacity, StorageCapacityKey, StorageClass,
        Volume, VolumeAttachment, VolumeClaim, VolumeClaimKey,
    },
};

/// The old and the new form of an object. None means that it does not exist.
struct Change<T> {
    old: Option<Arc<T>>,
    new: Option<Arc<T>>,
}

impl<T> Change<T> {
    /// The old form with false, and then the new one with true.
    fn steps(&self) -> impl Iterator<Item = (&Arc<T>, bool)> {
        self.old.iter().map(|old| (old, false)).chain(self.new.iter().map(|new| (new, true)))
    }
}

impl Ledger {
    /// Stores or removes an object. None if it is the same in all that we read.
    fn replace<K: Ord + Clone, T: PartialEq>(
        &mut self,
        objects: fn(&mut Storage) -> &mut OrdMap<K, Arc<T>>,
        key: &K,
        new: Option<T>,
    ) -> Option<(Change<T>, &mut Storage)> {
        let storage = Arc::make_mut(&mut self.storage);
        if objects(storage).get(key).map(Arc::as_ref) == new.as_ref() {
            return None;
        }
        self.accounts.journal.note(Entry::NoNode);
        let new = new.map(Arc::new);
        Some((Change { old: put(objects(storage), key, new.clone()), new }, storage))
    }

    pub(in crate::ledger) fn set_volume_claim(&mut self, key: &VolumeClaimKey, claim: Option<VolumeClaim>) {
        let Some((change, storage)) = self.replace(|it| &mut it.claims, key, claim) else { return };
        for (claim, is_in) in change.steps() {
            claim.volume.iter().for_each(|volume| storage.claims_by_volume.set(volume.clone(), key, is_in));
        }
        // While it was unbound, a volume or some capacity may have been counted for it.
        let settled = change.old.as_ref().filter(|old| {
            old.bound_volume().is_none() && change.new.as_ref().is_none_or(|new| new.bound_volume().is_some())
        });
        let class = settled.and_then(|old| old.request.class.as_ref()).filter(|class| {
            storage.available_volumes(class).is_some() || storage.capacities_of(class).is_some()
        });
        class.into_iter().for_each(|class| self.offer(class, u64::MAX));
        self.wake_users_of(key);
    }

    pub(in crate::ledger) fn set_volume(&mut self, name: &Name, volume: Option<Volume>) {
        let Some((change, storage)) = self.replace(|it| &mut it.volumes, name, volume) else { return };
        let is_free = |volume: &Volume| volume.is_available && volume.claim.is_none();
        let mut claims: Vec<_> = storage.claims_by_volume.get(name).cloned().collect();
        for (volume, is_in) in change.steps() {
            if let Some((claim, _)) = &volume.claim {
                storage.volumes_by_claim.set(claim.clone(), name, is_in);
                claims.push(claim.clone());
            } else if is_free(volume) {
                let index = storage.available.entry(volume.class.clone()).or_default();
                index.set(name, &volume.reach, volume.properties.bytes, is_in.then_some(volume));
            }
        }
        let attachments =
            storage.attachments_by_volume.get(name).filter_map(|it| storage.attachments.get(it));
        let nodes: Vec<_> = attachments.map(|attachment| attachment.node.clone()).collect();
        nodes.iter().for_each(|node| self.note_attachments_of(node, change.new.is_none()));
        claims.iter().for_each(|claim| self.wake_users_of(claim));
        if let Some(volume) = change.new.filter(|volume| is_free(volume)) {
            self.offer(&volume.class, volume.properties.bytes);
        }
    }

    pub(in crate::ledger) fn set_storage_class(&mut self, name: &Name, class: Option<StorageClass>) {
        if self.replace(|it| &mut it.classes, name, class).is_some() {
            self.accounts.journal.note(Entry::Everything);
            self.wake_every_volume_user();
        }
    }

    pub(in crate::ledger) fn set_csi_driver(&mut self, name: &Name, driver: Option<CsiDriver>) {
        if self.replace(|it| &mut it.drivers, name, driver).is_some() {
            self.wake_every_volume_user();
        }
    }

    pub(in crate::ledger) fn set_csi_node(&mut self, name: &NodeName, node: Option<CsiNode>) {
        if self.replace(|it| &mut it.nodes, name, node).is_some() {
            self.note_attachments_of(name, true);
        }
    }

    pub(in crate::ledger) fn set_capacity(&mut self, key: &StorageCapacityKey, new: Option<StorageCapacity>) {
        let Some((change, storage)) = self.replace(|it| &mut it.capacities, key, new) else { return };
        for (capacity, is_in) in change.steps() {
            let index = storage.capacities_by_class.entry(capacity.class.clone()).or_default();
            index.set(key, &capacity.reach, capacity.largest, is_in.then_some(capacity));
        }
        let has_grown = |new: &Arc<StorageCapacity>| {
            change.old.as_ref().is_none_or(|old| new.largest > old.largest || new.total > old.total)
        };
        if let Some(capacity) = change.new.clone().filter(has_grown) {
            self.offer(&capacity.class, capacity.largest);
        }
    }

    pub(in crate::ledger) fn set_attachment(&mut self, name: &Name, new: Option<VolumeAttachment>) {
        let Some((change, storage)) = self.replace(|it| &mut it.attachments, name, new) else { return };
        for (attachment, is_in) in change.steps() {
            storage.attachments_by_node.set(attachment.node.clone(), name, is_in);
            storage.attachments_by_volume.set(attachment.volume.clone(), name, is_in);
            match is_in && attachment.deleting {
                true => storage.detaching.insert(name.clone()),
                false => storage.detaching.remove(name),
            };
        }
        change.steps().for_each(|(it, _)| self.note_attachments_of(&it.node, change.new.is_none()));
    }

    /// Notes whether a kind could not be listed. Pods that need it are not checked for as long as that lasts.
    pub fn set_unlisted(&mut self, kind: Kind, is_unlisted: bool) {
        if self.storage.unlisted.contains(&kind) != is_unlisted {
            let unlisted = &mut Arc::make_mut(&mut self.storage).unlisted;
            _ = if is_unlisted { unlisted.insert(kind) } else { unlisted.remove(&kind) };
            self.wake_every_volume_user();
        }
    }

    /// Also notes the nodes that have the claim, since what they attach may have changed.
    fn wake_users_of(&mut self, claim: &VolumeClaimKey) {
        let nodes: BTreeSet<_> =
            self.other_users(claim, &PodKey::default()).map(|(_, node)| node.clone()).collect();
        nodes.into_iter().for_each(|node| self.accounts.journal.note(Entry::Node(node)));
        let users = &self.volume_users;
        let gated = users.by_claim.get(claim).filter(|pod| users.gated.contains(*pod));
        self.effects.gated_pods.extend(gated.cloned());
    }

    fn wake_every_volume_user(&mut self) {
        self.effects.gated_pods.extend(self.volume_users.gated.iter().cloned());
    }

    /// Notes that a volume of the class and of up to this size may be had now.
    fn offer(&mut self, class: &Name, bytes: u64) {
        let gated = self.volume_users.gated.iter().filter_map(|key| self.any_pod(key));
        let mut claims =
            gated.flat_map(|pod| volume_claims_of(pod)).filter_map(|it| self.storage.claims.get(&it));
        let is_wanted = claims.any(|claim| {
            let request = &claim.request;
            claim.volume.is_none()
                && request.class.as_ref() == Some(class)
                && request.properties.bytes <= bytes
        });
        drop(claims);
        self.effects.vacated_nodes.all |= is_wanted;
    }

    /// Notes a change in what the node can attach.
    fn note_attachments_of(&mut self, node: &NodeName, may_help: bool) {
        self.accounts.journal.note(Entry::Node(node.clone()));
        if may_help && !self.volume_users.gated.is_empty() {
            self.effects.vacated_nodes.named.insert(node.clone());
        }
    }
}
