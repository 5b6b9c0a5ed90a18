//! Which pods are alike in their volumes. A claim's name sets a pod apart only if another pod has that claim too.

use std::collections::BTreeSet;

use super::claims::{ClaimState, PodClaim, claims_of};
use crate::{
    ledger::{Ledger, volume_claims_of},
    model::{Pod, VolumeClaimKey},
    scheduler::digest,
};

/// The claims that more than one of these pods have.
pub(crate) fn shared_claims<'a>(pods: impl Iterator<Item = &'a Pod>) -> BTreeSet<VolumeClaimKey> {
    let mut seen = BTreeSet::new();
    pods.flat_map(volume_claims_of).filter(|key| !seen.insert(key.clone())).collect()
}

/// Equal for pods to which the volume filter that is not local says the same. `shared` are the claims that the pod has
/// in common with those that are placed together with it.
pub(crate) fn volumes_digest(pod: &Pod, ledger: &Ledger, shared: &BTreeSet<VolumeClaimKey>) -> u64 {
    let storage = ledger.storage();
    let of_claim = |PodClaim { key, state, .. }: PodClaim| {
        let has_other_users = shared.contains(&key) || ledger.has_other_users(&key, &pod.key);
        let wanted = match &state {
            ClaimState::Unbound(claim) => {
                Some((&claim.request, &claim.selected_node, claim.prebound.as_ref().map(|it| &it.reach)))
            }
            _ => None,
        };
        digest((has_other_users.then_some(&key), wanted))
    };
    digest(Vec::from_iter(claims_of(pod, storage).map(of_claim)))
}
