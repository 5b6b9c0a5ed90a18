//! Where an unbound pod is already meant to go.

use super::Ledger;
use crate::model::{NodeName, OptIn, Pod};

impl Ledger {
    /// The node that the pod is placed on or deferred to. Any tenant can write the annotation of a deferred pod, so
    /// it does not count in a namespace that is known not to have opted in.
    pub fn destination<'a>(&self, pod: &'a Pod) -> Option<&'a NodeName> {
        let unbound = pod.unbound();
        let may_defer = |_: &&NodeName| {
            self.namespace_labels(&pod.key.namespace).is_none_or(|labels| OptIn::DeferPinned.is_in(labels))
        };
        unbound.placed.as_ref().map(|placed| &placed.node).or(unbound.deferred_to.as_ref().filter(may_defer))
    }
}
