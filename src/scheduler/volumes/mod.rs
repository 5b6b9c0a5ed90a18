//! What a pod's volumes ask of its node, by the rules of kube-scheduler.
//!
//! claimant binds no volume: the pod's scheduler does. So this only foresees whether that scheduler will accept a node.
//!
//! ```text
//! claims ──> binding        which volume an unbound claim would get on a node
//!    ├─────> attachments    how many volumes a node has, by CSI driver
//!    └─────> likeness       which pods are alike, though their claims have other names
//! ```

mod attachments;
mod binding;
mod claims;
mod likeness;

pub(crate) use attachments::check_attachments;
pub(crate) use binding::{Bindings, NO_VOLUME, PROMISED_ELSEWHERE};
pub(crate) use claims::{ClaimProblem, ClaimState, PodClaim, UnboundClaim, claims_of, unbound_claims};
pub(crate) use likeness::{shared_claims, volumes_digest};

use crate::{
    ledger::Ledger,
    model::{CsiVolume, Kind, Pod},
};

/// A kind of object that the pod's volumes depend on, and that claimant has not seen.
pub fn unseen_for_volumes(pod: &Pod, ledger: &Ledger) -> Option<Kind> {
    let storage = ledger.storage();
    let unless_listed =
        |kind: Kind, matters: bool| (matters && storage.unlisted.contains(&kind)).then_some(kind);
    let of_claim = |claim: PodClaim| match claim.state {
        ClaimState::Unknown(kind) => Some(kind),
        ClaimState::Unbound(UnboundClaim { class, .. }) => {
            unless_listed(Kind::CsiDriver, class.provisioner.is_some())
                .or(unless_listed(Kind::StorageCapacity, storage.tracks_capacity(&class)))
        }
        ClaimState::Bound(_) | ClaimState::Unusable(_) => None,
    };
    let of_attachments = || {
        let volumes: Vec<_> = storage.csi_volumes(pod).collect();
        let is_limited = |volume: &CsiVolume| {
            storage.nodes.values().filter_map(|node| node.driver(&volume.driver)).any(|it| it.limit.is_some())
        };
        unless_listed(Kind::CsiNode, !volumes.is_empty()).or_else(|| {
            unless_listed(Kind::VolumeAttachment, true).filter(|_| volumes.iter().any(is_limited))
        })
    };
    claims_of(pod, storage).find_map(of_claim).or_else(of_attachments)
}

/// Whether the pod has a claim that its scheduler must bind, or have provisioned, before it binds the pod.
pub fn has_volumes_to_bind(pod: &Pod, ledger: &Ledger) -> bool {
    !unbound_claims(pod, ledger.storage()).is_empty()
}
