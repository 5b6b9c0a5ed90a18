//! Looks up a pod's PersistentVolumeClaims, and says how far each is.

use std::sync::Arc;

use crate::{
    ledger::Storage,
    model::{
        AccessModes, Kind, Name, NodeName, Pod, StorageClass, Volume, VolumeClaim, VolumeClaimKey,
        VolumeClaimPhase, VolumeClaimSource, VolumeRequest,
    },
    scheduler::{RefusalReason, refusals},
};

refusals! {
    NOT_FOUND: VolumeClaimNotFound as WaitingForVolume =
        "A PersistentVolumeClaim of the pod does not exist, or cannot be used.";
    NOT_BOUND: VolumeClaimNotBound as WaitingForVolume =
        "A PersistentVolumeClaim of the pod must be bound before the pod gets a node.";
}

/// One claim of a pod.
pub(crate) struct PodClaim {
    pub key: VolumeClaimKey,
    pub is_ephemeral: bool,
    /// It has the access mode `ReadWriteOncePod`.
    pub is_exclusive: bool,
    pub state: ClaimState,
}

/// What a claim means for the choice of a node.
pub(crate) enum ClaimState {
    Bound(Arc<Volume>),
    Unbound(UnboundClaim),
    /// No node takes the pod until this changes.
    Unusable(ClaimProblem),
    /// It depends on objects of this kind, which claimant has not seen.
    Unknown(Kind),
}

/// A claim that gets its volume once a node is chosen for its first pod.
#[derive(Clone, Debug)]
pub(crate) struct UnboundClaim {
    pub key: VolumeClaimKey,
    pub request: Arc<VolumeRequest>,
    pub class: Arc<StorageClass>,
    pub selected_node: Option<NodeName>,
    /// A volume that is set aside for the claim. No other existing one is taken then.
    pub prebound: Option<Arc<Volume>>,
}

/// Why a claim keeps its pod from every node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ClaimProblem {
    Missing,
    NotCreatedYet,
    OwnedByAnother,
    Deleting,
    VolumeMissing(Name),
    ClassMissing(Name),
    NotBoundYet,
}

impl ClaimProblem {
    /// The reason, and the sentence that names the claim.
    pub fn explain(&self, claim: &str) -> (RefusalReason, String) {
        let (reason, what) = match self {
            Self::Missing => (NOT_FOUND, "does not exist".into()),
            Self::NotCreatedYet => (NOT_FOUND, "has yet to be created for the pod's ephemeral volume".into()),
            Self::OwnedByAnother => (NOT_FOUND, "was not created for the pod's ephemeral volume".into()),
            Self::Deleting => (NOT_FOUND, "is being deleted".into()),
            Self::VolumeMissing(name) => (NOT_BOUND, format!("has lost its PersistentVolume {name}")),
            Self::ClassMissing(name) => {
                (NOT_BOUND, format!("is not bound, and StorageClass {name} does not exist"))
            }
            Self::NotBoundYet => (NOT_BOUND, "is not bound yet, and binds without waiting for a pod".into()),
        };
        (reason, format!("PersistentVolumeClaim {claim} {what}."))
    }
}

/// In the order of the pod's volumes.
pub(crate) fn claims_of<'a>(pod: &'a Pod, storage: &'a Storage) -> impl Iterator<Item = PodClaim> + 'a {
    pod.scheduling().volumes.claims.iter().map(|source| {
        let is_ephemeral = matches!(source, VolumeClaimSource::Ephemeral(_));
        let claim = storage.claim_of(pod, source);
        let modes = claim.as_ref().map(|claim| claim.request.properties.access_modes).unwrap_or_default();
        let key = source.key(&pod.key);
        let state = match claim {
            Some(claim) => state_of(&claim, storage),
            None if is_ephemeral && storage.claims.contains_key(&key) => {
                ClaimState::Unusable(ClaimProblem::OwnedByAnother)
            }
            None if storage.may_lack(Kind::VolumeClaim) => ClaimState::Unknown(Kind::VolumeClaim),
            None if is_ephemeral => ClaimState::Unusable(ClaimProblem::NotCreatedYet),
            None => ClaimState::Unusable(ClaimProblem::Missing),
        };
        PodClaim { key, is_ephemeral, is_exclusive: modes.include(AccessModes::READ_WRITE_ONCE_POD), state }
    })
}

/// Those that get their volumes once the pod's node is chosen, the smallest first.
pub(crate) fn unbound_claims(pod: &Pod, storage: &Storage) -> Vec<UnboundClaim> {
    let unbound = |claim: PodClaim| if let ClaimState::Unbound(it) = claim.state { Some(it) } else { None };
    let mut claims: Vec<_> = claims_of(pod, storage).filter_map(unbound).collect();
    claims.sort_by_key(|claim| claim.request.properties.bytes);
    claims
}

fn state_of(claim: &VolumeClaim, storage: &Storage) -> ClaimState {
    let missing = |kind, problem| match storage.may_lack(kind) {
        true => ClaimState::Unknown(kind),
        false => ClaimState::Unusable(problem),
    };
    match (&claim.volume, claim.phase) {
        _ if claim.deleting => return ClaimState::Unusable(ClaimProblem::Deleting),
        (Some(name), VolumeClaimPhase::Bound) => {
            let volume = storage.volumes.get(name).cloned().map(ClaimState::Bound);
            return volume
                .unwrap_or_else(|| missing(Kind::Volume, ClaimProblem::VolumeMissing(name.clone())));
        }
        (Some(name), VolumeClaimPhase::Lost) => {
            return ClaimState::Unusable(ClaimProblem::VolumeMissing(name.clone()));
        }
        (Some(_), VolumeClaimPhase::Pending) => return ClaimState::Unusable(ClaimProblem::NotBoundYet),
        (None, _) => {}
    }
    let class = match (storage.class_of(claim), claim.request.class.as_ref()) {
        (Some(class), _) if class.waits_for_consumer => class,
        (None, Some(name)) if !name.is_empty() => {
            return missing(Kind::StorageClass, ClaimProblem::ClassMissing(name.clone()));
        }
        // A claim that is only foreseen will be bound soon after it is made, to a volume that may be anywhere.
        _ if storage.claims.get(&claim.key).is_none_or(|stored| **stored != *claim) => {
            return ClaimState::Unknown(Kind::Volume);
        }
        (None, None) if claim.uid.is_empty() => {
            return missing(Kind::StorageClass, ClaimProblem::NotBoundYet);
        }
        _ => return ClaimState::Unusable(ClaimProblem::NotBoundYet),
    };
    if storage.unlisted.contains(&Kind::Volume) {
        return ClaimState::Unknown(Kind::Volume);
    }
    let is_suitable = |volume: &&Arc<Volume>| volume.class == class.name && volume.can_hold(&claim.request);
    ClaimState::Unbound(UnboundClaim {
        key: claim.key.clone(),
        request: claim.request.clone(),
        class: class.clone(),
        selected_node: claim.selected_node.clone(),
        prebound: storage.volumes_naming(claim).find(is_suitable).cloned(),
    })
}
