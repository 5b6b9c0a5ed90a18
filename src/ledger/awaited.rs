//! The claims that kube-scheduler has yet to make for the extended resources of placed pods.
//!
//! It deletes such a claim if it finds one, and chooses the devices of its own. So we can neither reserve devices for the
//! pod nor say which it will get. What is known is the node, and that follows from `claimant/placed` alone.

use std::sync::Arc;

use super::{AssumedPod, Ledger};
use crate::model::{Claim, ClaimKey, NodeName, Pod, Purpose};

/// The claim of a pod that we have sent to a node, should DRA back one of its resources there.
#[derive(Clone, Debug)]
pub struct AwaitedClaim {
    pub pod: Arc<Pod>,
    /// The nomination whose saved devices the claim may have.
    pub nomination: Option<ClaimKey>,
}

impl Ledger {
    /// Whether a claim for the pod's extended resources has its devices, or is being given them.
    pub fn has_extended_claim(&self, pod: &Pod) -> bool {
        self.claims_of(&pod.key).any(|claim| {
            claim.purpose == Purpose::ExtendedResources
                && claim.is_owned_by(pod)
                && (claim.allocation.is_some() || self.hold(&claim.key).is_some())
        })
    }

    /// Those that are still to come on the node. What is saved for a gated nominee counts in place of its claim.
    pub(super) fn claims_awaited_on(&self, node: &NodeName) -> Vec<AwaitedClaim> {
        let awaited = |AssumedPod { pod, .. }: &AssumedPod| {
            let nomination = self.nomination_for(pod).map(|(claim, _)| claim.key.clone());
            let is_sent =
                pod.unbound().placed.is_some() || (pod.unbound().has_our_gate && nomination.is_none());
            let of_workload = || Some(self.reservation_key(&self.places_kept_for(pod)?));
            let nomination = nomination.or_else(of_workload).or_else(|| self.reservation_open_to(pod));
            (is_sent && !self.has_extended_claim(pod)).then(|| AwaitedClaim { pod: pod.clone(), nomination })
        };
        self.bindings_to(node)
            .filter(|binding| !binding.pod.containers.is_empty())
            .filter_map(awaited)
            .collect()
    }

    /// The other nominations whose devices a placed nominee's claim of extended resources may have: those of the pods
    /// that await such a claim on its node. kube-scheduler takes the first free devices there, whomever they were saved
    /// for. Were it refused, it would choose the same again, and two nominees could keep each other out.
    pub(super) fn nominations_pooled_with(&self, claim: &Claim, owner: &Pod) -> Vec<ClaimKey> {
        let is_pooled = claim.purpose == Purpose::ExtendedResources && self.nomination_for(owner).is_some();
        let awaited =
            self.placement_of(owner).filter(|_| is_pooled).map(|it| self.claims_awaited_on(&it.node));
        awaited.into_iter().flatten().filter_map(|other| other.nomination).collect()
    }
}
