//! From a pod to its claims, their classes, and the volumes that CSI drivers attach for it.

use std::sync::Arc;

use smol_str::format_smolstr;

use super::Storage;
use crate::model::{CsiVolume, Owner, Pod, StorageClass, Version, VolumeClaim, VolumeClaimSource};

impl Storage {
    /// The claim that the pod has from this source. For a pod that is yet to be created, it may be the one that will be
    /// made from its template.
    pub fn claim_of(&self, pod: &Pod, source: &VolumeClaimSource) -> Option<Arc<VolumeClaim>> {
        let key = source.key(&pod.key);
        let stored = self.claims.get(&key).cloned();
        let is_own =
            |owner: &Owner| owner.uid == pod.uid || (owner.uid.is_empty() && owner.name == pod.key.name);
        let is_foreseen = pod.version == Version::default() || (self.is_excerpt && self.claims.is_empty());
        let (stored, template) = match source {
            VolumeClaimSource::Named(_) => (stored, None),
            VolumeClaimSource::StatefulSet(template) => (stored, Some(template)),
            VolumeClaimSource::Ephemeral(template) => (
                stored.filter(|claim| claim.owner.as_ref().is_some_and(is_own)),
                is_foreseen.then_some(template),
            ),
        };
        stored.or_else(|| {
            let request = template?.request.clone();
            Some(Arc::new(VolumeClaim { key, request, ..VolumeClaim::default() }))
        })
    }

    /// The claim's class. The API server writes the default class into a claim as it stores it.
    pub fn class_of(&self, claim: &VolumeClaim) -> Option<&Arc<StorageClass>> {
        match &claim.request.class {
            Some(name) => self.classes.get(name),
            None => self.default_class().filter(|_| claim.uid.is_empty()),
        }
    }

    /// The pod's volumes that a CSI driver attaches, or will.
    pub fn csi_volumes<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = CsiVolume> + 'a {
        let volumes = &pod.scheduling().volumes;
        let claims = volumes.claims.iter().filter_map(|source| self.claim_of(pod, source));
        let inline = volumes.disks.iter().filter_map(|disk| disk.csi.clone());
        claims.filter_map(|claim| self.csi_volume(&claim)).chain(inline)
    }

    /// A claim without a volume counts for the provisioner of its class.
    fn csi_volume(&self, claim: &VolumeClaim) -> Option<CsiVolume> {
        if let Some(volume) = claim.volume.as_ref().and_then(|name| self.volumes.get(name)) {
            return volume.csi.clone();
        }
        let class = self.class_of(claim)?;
        Some(CsiVolume {
            driver: class.migrated_to.clone().or(class.provisioner.clone())?,
            handle: format_smolstr!("claim {}", claim.key),
            is_in_tree: class.migrated_to.is_some(),
        })
    }
}
