//! Where an unbound pod is already meant to go. Any tenant can write the annotations that say so, and each counts only
//! beside something that no tenant can write.

use super::Ledger;
use crate::model::{NodeName, OptIn, PlacedOn, Pod};

impl Ledger {
    /// The pod's `claimant/placed`, if our condition or a reservation shows that it was given devices.
    pub fn placement_of<'a>(&self, pod: &'a Pod) -> Option<&'a PlacedOn> {
        pod.unbound().placed.as_ref().filter(|_| pod.is_reported(true) || self.has_reservation(pod))
    }

    /// Whether some claim is reserved for the pod itself.
    pub fn has_reservation(&self, pod: &Pod) -> bool {
        self.claims_of(&pod.key).any(|claim| claim.lists(pod))
    }

    /// The node that the pod is placed on or deferred to. Deferring does not count in a namespace that is known not to
    /// have opted in.
    pub fn destination<'a>(&self, pod: &'a Pod) -> Option<&'a NodeName> {
        let may_defer = |_: &&NodeName| {
            self.namespace_labels(&pod.key.namespace).is_none_or(|labels| OptIn::DeferPinned.is_in(labels))
        };
        let deferred_to = pod.unbound().deferred_to.as_ref().filter(may_defer);
        self.placement_of(pod).map(|placed| &placed.node).or(deferred_to)
    }
}
