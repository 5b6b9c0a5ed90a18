//! Volumes, their claims and classes, and what the CSI drivers say of nodes and capacity.

mod by_topology;
mod changes;
mod pod_claims;

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use imbl::{OrdMap, OrdSet};

pub use self::by_topology::ByTopology;
use super::{Ledger, MultiMap};
use crate::{
    ledger::multimap::old_and_new,
    model::{
        CsiDriver, CsiNode, Kind, Name, NodeName, Pod, PodKey, StorageCapacity, StorageCapacityKey,
        StorageClass, Volume, VolumeAttachment, VolumeClaim, VolumeClaimKey,
    },
};

/// The objects that the volume filters read, with their indexes. A clone takes constant time.
#[derive(Clone, Debug, Default)]
pub struct Storage {
    pub claims: OrdMap<VolumeClaimKey, Arc<VolumeClaim>>,
    pub volumes: OrdMap<Name, Arc<Volume>>,
    pub classes: OrdMap<Name, Arc<StorageClass>>,
    pub drivers: OrdMap<Name, Arc<CsiDriver>>,
    pub nodes: OrdMap<NodeName, Arc<CsiNode>>,
    pub capacities: OrdMap<StorageCapacityKey, Arc<StorageCapacity>>,
    pub attachments: OrdMap<Name, Arc<VolumeAttachment>>,
    /// The kinds that could not be listed, for lack of a right.
    pub unlisted: BTreeSet<Kind>,
    /// The objects are from files that are no dump, and that may well leave a kind out.
    pub is_excerpt: bool,
    /// By class, the volumes that are available and name no claim.
    available: OrdMap<Name, ByTopology<Name, Volume>>,
    capacities_by_class: OrdMap<Name, ByTopology<StorageCapacityKey, StorageCapacity>>,
    volumes_by_claim: MultiMap<VolumeClaimKey, Name>,
    claims_by_volume: MultiMap<Name, VolumeClaimKey>,
    attachments_by_node: MultiMap<NodeName, Name>,
    attachments_by_volume: MultiMap<Name, Name>,
    /// The attachments that are being deleted.
    detaching: OrdSet<Name>,
}

/// The pods that have volumes.
#[derive(Clone, Debug, Default)]
pub(super) struct VolumeUsers {
    by_claim: MultiMap<VolumeClaimKey, PodKey>,
    /// Those that have our gate.
    gated: OrdSet<PodKey>,
}

impl Storage {
    /// Whether a claim, volume or class that is not here may exist all the same.
    pub fn may_lack(&self, kind: Kind) -> bool {
        let has_none = match kind {
            Kind::VolumeClaim => self.claims.is_empty(),
            Kind::Volume => self.volumes.is_empty(),
            _ => self.classes.is_empty(),
        };
        self.unlisted.contains(&kind) || (self.is_excerpt && has_none)
    }

    /// Of several default classes the newest counts, as in the API server.
    pub fn default_class(&self) -> Option<&Arc<StorageClass>> {
        self.classes.values().filter(|class| class.is_default).min_by_key(|class| Reverse(class.created))
    }

    /// The volumes of a class that are available and name no claim, if there are any.
    pub fn available_volumes(&self, class: &str) -> Option<&ByTopology<Name, Volume>> {
        self.available.get(class).filter(|index| !index.is_empty())
    }

    /// Whether a claim is bound to the volume. In a file, only the claim may say so.
    pub fn is_bound(&self, volume: &Name) -> bool {
        let mut claims = self.claims_by_volume.get(volume).filter_map(|key| self.claims.get(key));
        claims.any(|claim| claim.bound_volume().is_some())
    }

    /// The volumes whose `claimRef` names the claim.
    pub fn volumes_naming<'a>(&'a self, claim: &'a VolumeClaim) -> impl Iterator<Item = &'a Arc<Volume>> {
        let volumes = self.volumes_by_claim.get(&claim.key).filter_map(|name| self.volumes.get(name));
        volumes.filter(|volume| volume.claim.iter().any(|(_, uid)| uid.is_empty() || *uid == claim.uid))
    }

    /// The capacities that are published for a class.
    pub fn capacities_of(&self, class: &str) -> Option<&ByTopology<StorageCapacityKey, StorageCapacity>> {
        self.capacities_by_class.get(class)
    }

    /// Whether the class provisions only where a published capacity has room.
    pub fn tracks_capacity(&self, class: &StorageClass) -> bool {
        let driver = class.provisioner.as_ref().and_then(|name| self.drivers.get(name));
        driver.is_some_and(|driver| driver.publishes_capacity)
    }

    /// The attachments of one node.
    pub fn attachments_to(&self, node: &NodeName) -> impl Iterator<Item = &Arc<VolumeAttachment>> + use<'_> {
        self.attachments_by_node.get(node).filter_map(|name| self.attachments.get(name))
    }
}

/// The keys of the pod's claims, whether or not they exist.
pub fn volume_claims_of(pod: &Pod) -> impl Iterator<Item = VolumeClaimKey> {
    pod.scheduling().volumes.claims.iter().map(|source| source.key(&pod.key))
}

impl Ledger {
    /// What the volume filters read. The pointer changes whenever any of it does.
    pub fn storage(&self) -> &Arc<Storage> {
        &self.storage
    }

    /// Notes that the objects are from files that are no dump.
    pub fn take_storage_as_excerpt(&mut self) {
        Arc::make_mut(&mut self.storage).is_excerpt = true;
    }

    /// Whether any other pod has the claim, on a node or not.
    pub fn has_other_users(&self, claim: &VolumeClaimKey, pod: &PodKey) -> bool {
        self.volume_users.by_claim.get(claim).any(|other| other != pod)
    }

    /// The other pods that have the claim, and are on a node or about to be.
    pub fn other_users<'a>(
        &'a self,
        claim: &VolumeClaimKey,
        pod: &'a PodKey,
    ) -> impl Iterator<Item = (&'a Arc<Pod>, &'a NodeName)> + use<'a> {
        self.volume_users.by_claim.get(claim).filter(move |key| *key != pod).filter_map(|key| {
            let other = self.any_pod(key).filter(|other| !other.is_done())?;
            Some((other, other.node.as_ref().or_else(|| Some(&self.binding(key)?.node))?))
        })
    }

    /// Takes out the attachments that go with these pods, as it will be once they have gone.
    pub fn detach_volumes_of(&mut self, gone: &[Arc<Pod>]) {
        let storage = self.storage.clone();
        for (pod, node) in gone.iter().filter_map(|pod| Some((pod, pod.node.as_ref()?))) {
            for claim in volume_claims_of(pod).filter_map(|key| storage.claims.get(&key)) {
                let own = storage.attachments_to(node).filter(|it| Some(&it.volume) == claim.volume.as_ref());
                own.for_each(|attachment| self.set_attachment(&attachment.name, None));
            }
        }
    }

    /// Takes out the attachments that are being deleted.
    pub fn finish_detaching(&mut self) {
        self.storage.detaching.clone().iter().for_each(|name| self.set_attachment(name, None));
    }

    pub(super) fn index_volume_user(&mut self, old: Option<&Pod>, new: Option<&Pod>) {
        let versions = old_and_new(old, new);
        for (pod, is_in) in versions.filter(|(pod, _)| !pod.scheduling().volumes.is_empty()) {
            let VolumeUsers { by_claim, gated } = &mut self.volume_users;
            volume_claims_of(pod).for_each(|claim| by_claim.set(claim, &pod.key, is_in));
            match is_in && pod.unbound().has_our_gate {
                true => gated.insert(pod.key.clone()),
                false => gated.remove(&pod.key),
            };
        }
    }
}
