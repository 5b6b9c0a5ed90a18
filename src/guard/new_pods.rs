//! Holds new pods back for claimant: behind a gate, or with their `nodeName` deferred.
//!
//! Any replica answers, and nothing is stored. The API server may ask again after other webhooks have
//! changed the pod, so each change follows from the pod as it is then.

use super::{
    Guard,
    call::{ReviewCall, ReviewReply},
    configuration::Webhook,
};
use crate::{
    claims::{needs_devices, needs_placing},
    model::{NodeName, PINNED_NODE_ANNOTATION, PLACED_ANNOTATION, SCHEDULER_NAME},
    reconcile::State,
    wire::{NewPod, PodChange, ReviewError},
};

impl Guard {
    pub(super) async fn change_new_pod(&self, call: &ReviewCall<'_>) -> Result<ReviewReply, ReviewError> {
        let (id, new) = call.decode(|review| review.new_pod()).await?;
        let new = new?;
        let changes = self.handle.read(|state, _| match call.webhook {
            Webhook::Defer => Vec::from_iter(defer(&new, state)),
            _ => gate(&new, state),
        });
        Ok(ReviewReply::Admitted(id.admit_with(new.patch(&changes))))
    }
}

fn gate(new: &NewPod, state: &State) -> Vec<PodChange> {
    let pod = &new.pod;
    let is_ours_to_place = pod.node.is_none()
        && !new.pod.is_node_bound
        && pod.unbound().scheduler != SCHEDULER_NAME
        && needs_placing(pod, &state.ledger);
    let changes = [
        // As in a copy of a pod that was placed. No devices are reserved for this one.
        new.annotation(PLACED_ANNOTATION).map(|_| PodChange::RemovePlaced),
        (is_ours_to_place && !new.has_our_gate()).then_some(PodChange::AddGate),
        // A later webhook has given it a node, and the API server would refuse a pod with both.
        (pod.node.is_some() && new.has_our_gate()).then_some(PodChange::RemoveGate),
    ];
    changes.into_iter().flatten().collect()
}

fn defer(new: &NewPod, state: &State) -> Option<PodChange> {
    let pod = &new.pod;
    // A later webhook may have made another scheduler the pod's, which would take it to any node.
    let taken_over =
        new.annotation(PINNED_NODE_ANNOTATION).filter(|_| pod.unbound().scheduler != SCHEDULER_NAME);
    let node =
        pod.node.clone().or_else(|| taken_over.filter(|name| !name.is_empty()).cloned().map(NodeName))?;
    let is_due = !new.pod.is_node_bound && !new.has_gates() && needs_devices(pod, &state.ledger);
    // Nobody would bind a pod to a node that `--node-selector` leaves out.
    (is_due && state.settings.serves(&node, &state.ledger)).then_some(PodChange::Defer(node))
}
