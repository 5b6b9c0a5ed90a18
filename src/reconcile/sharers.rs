//! The pods to reserve a claim for in one write. A claim takes one write at a time, so a job whose pods
//! share one would otherwise be served pod by pod.

use std::sync::Arc;

use crate::{
    claims::{Needs, Status, status},
    ledger::Ledger,
    model::{Claim, Consumer, Phase, Pod, Requirement},
    selector::Selectors,
};

/// A copy of the ledger, in which the pods that share a claim are found without the lock.
#[derive(Clone, Debug)]
pub(super) struct Sharers {
    ledger: Ledger,
    node_selector: Vec<Requirement>,
}

impl Sharers {
    /// None unless the pod is pinned, and about to reserve a claim that is allocated already.
    pub fn of(needs: &Needs, ledger: &Ledger, node_selector: &[Requirement]) -> Option<Box<Self>> {
        let is_to_reserve = |claim: &Arc<Claim>| claim.allocation.is_some() && !needs.has_reservation(claim);
        (needs.pod.node.is_some() && needs.claims().any(is_to_reserve))
            .then(|| Box::new(Self { ledger: ledger.clone(), node_selector: node_selector.to_vec() }))
    }

    /// The pinned pods, other than `first`, that wait for this claim alone. There are none if the claim
    /// lacks room for all that wait, since pods with further claims may have the better right to it.
    pub fn consumers(&self, claim: &Claim, first: &Pod, selectors: &Selectors) -> Vec<Consumer> {
        let waits =
            |pod: &&Arc<Pod>| pod.phase == Phase::Pending && !pod.deleting && !claim.is_reserved_for(pod);
        let waiting: Vec<_> = self.ledger.pods_naming(&claim.key).filter(waits).collect();
        if claim.reserved_for.len() + waiting.len() > self.ledger.features.max_consumers {
            return Vec::new();
        }
        let others = waiting
            .into_iter()
            .filter(|pod| pod.key != first.key && self.can_use_only(claim, pod, selectors));
        others.map(|pod| Consumer::pod(pod)).collect()
    }

    fn can_use_only(&self, claim: &Claim, pod: &Arc<Pod>, selectors: &Selectors) -> bool {
        let node = pod.node.as_ref().and_then(|node| self.ledger.node(node));
        let Some(node) = node.filter(|node| node.labels.satisfy(&self.node_selector)) else { return false };
        let needs = Needs::of(&self.ledger, pod);
        matches!(&needs.entries[..], [need] if need.key == claim.key && !need.for_group
            && status(&needs, need, &self.ledger.view(node), false, selectors) == Status::Usable)
    }
}
