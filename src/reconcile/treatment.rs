//! What claimant is to do with a pod that a webhook has held back.

use crate::{
    ledger::Ledger,
    model::{NodeName, OptIn, Pod, SCHEDULER_NAME},
};

/// What is done with a gated or deferred pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Treatment {
    /// Choose its node, and lift its gate.
    Place,
    /// Bind it to this node once it has its devices there.
    Defer(NodeName),
    /// Lift its gate, since its namespace's label or the flag is off, or the pod is not for claimant to place.
    Ungate,
    /// Likewise, bind it to this node at once.
    Bind(NodeName),
}

impl Treatment {
    /// `is_on` says that we run with `--pod-webhooks`. None for a pod that we do not hold back, and for one that
    /// waits for another gate: it has not been admitted, and gets no devices.
    pub fn of(pod: &Pod, ledger: &Ledger, is_on: bool) -> Option<Self> {
        let unbound = pod.unbound();
        let has = |opt_in| is_on && ledger.has_opted_in(&pod.key.namespace, opt_in);
        match &unbound.deferred_to {
            _ if pod.is_done() => None,
            _ if unbound.has_our_gate && !has(OptIn::Place) => Some(Self::Ungate),
            // Each of the two gates would wait for the other, and the pod must take no devices before its queue admits it.
            _ if unbound.has_our_gate && unbound.has_volcano_gate => Some(Self::Ungate),
            _ if unbound.has_other_gates => None,
            // No scheduler would come for it, and our condition would make it pass for a pod that we deferred.
            _ if unbound.has_our_gate && unbound.scheduler == SCHEDULER_NAME => Some(Self::Ungate),
            None => unbound.has_our_gate.then_some(Self::Place),
            Some(node) if has(OptIn::DeferPinned) => Some(Self::Defer(node.clone())),
            // Any tenant can write the annotation, but only we write the condition, or reserve for such a pod.
            Some(node) => {
                (pod.condition.is_some() || ledger.has_reservation(pod)).then(|| Self::Bind(node.clone()))
            }
        }
    }

    /// Whether the pod is let go without being given devices.
    pub fn frees_the_pod(&self) -> bool {
        matches!(self, Self::Ungate | Self::Bind(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Condition, Namespace, Object, PodKey, Unbound};

    fn treatment(unbound: Unbound, was_told: bool, label: Option<OptIn>, is_on: bool) -> Option<Treatment> {
        let mut ledger = Ledger::default();
        let labels =
            label.iter().map(|label| label.label()).map(|(key, value)| (key.into(), value.into())).collect();
        ledger.apply(Object::Namespace(Namespace { name: "team".into(), labels }));
        let condition = was_told.then(Box::<Condition>::default);
        let pod =
            Pod { key: PodKey::new("team", "p"), unbound: Some(unbound.into()), condition, ..Pod::default() };
        Treatment::of(&pod, &ledger, is_on)
    }

    #[test]
    fn a_gated_pod_is_placed_once_ours_is_its_last_gate_and_freed_without_the_label_or_the_flag() {
        let gated = |has_other_gates| Unbound { has_our_gate: true, has_other_gates, ..Unbound::default() };
        assert_eq!(treatment(gated(false), false, Some(OptIn::Place), true), Some(Treatment::Place));
        assert_eq!(treatment(gated(true), false, Some(OptIn::Place), true), None);
        assert_eq!(treatment(gated(true), false, None, true), Some(Treatment::Ungate));
        assert_eq!(treatment(gated(false), false, Some(OptIn::Place), false), Some(Treatment::Ungate));
    }

    #[test]
    fn the_annotation_alone_gets_no_pod_bound() {
        let deferred = || Unbound { deferred_to: Some("n".into()), ..Unbound::default() };
        assert_eq!(
            treatment(deferred(), false, Some(OptIn::DeferPinned), true),
            Some(Treatment::Defer("n".into()))
        );
        assert_eq!(treatment(deferred(), false, Some(OptIn::Place), true), None);
        let gated = Unbound { scheduler: SCHEDULER_NAME.into(), has_our_gate: true, ..Unbound::default() };
        assert_eq!(treatment(gated, false, Some(OptIn::Place), true), Some(Treatment::Ungate));
        assert_eq!(treatment(deferred(), true, None, true), Some(Treatment::Bind("n".into())));
    }
}
