//! Keeps another scheduler from binding a pod to a node where it cannot have its devices.

use std::time::Duration;

use tokio::{sync::Semaphore, time::Instant};
use tracing::{debug, info};

use super::{
    Guard,
    call::{ReviewCall, ReviewReply},
};
use crate::{
    claims::needs_devices,
    cluster::{Addresses, Leader},
    model::printable,
    wire::{NewBinding, ReviewError, ReviewId},
};

/// A check keeps its connection while it waits, and its allocation needs another one for the guard's review.
/// So this is well below the connections that one API server may have.
pub(super) const MAX_CHECKS: usize = 128;
/// With the wait for a leader and the way there, it stays within the webhook's timeout, which would admit.
const PATIENCE: Duration = Duration::from_secs(7);
const WAIT_FOR_LEADER: Duration = Duration::from_secs(1);

impl Guard {
    pub(super) async fn check_binding(
        &self,
        call: &ReviewCall<'_>,
        checks: &Semaphore,
    ) -> Result<ReviewReply, ReviewError> {
        let deadline = Instant::now() + PATIENCE;
        let (id, binding) = call.decode(|review| review.new_binding()).await?;
        // A check takes devices, and its answer tells of the cluster.
        if !self.accepts(call.secret) {
            return Ok(ReviewReply::Unauthenticated(id.admit()));
        }
        let binding = binding?;
        if self.is_without_devices(&binding) {
            return Ok(ReviewReply::Admitted(id.admit()));
        }
        // To admit would strand the pods of a burst. Their scheduler tries again.
        let Ok(_check) = checks.try_acquire() else {
            let message = format!("claimant is checking {MAX_CHECKS} other Bindings; try again");
            return Ok(ReviewReply::Denied(id.deny(&message)));
        };
        Ok(match self.handle.known_leader(WAIT_FOR_LEADER).await {
            Leader::Us => self.judge_binding(&id, binding, deadline).await,
            Leader::Other(leader) if !call.forwarded => {
                self.forward_binding(call, leader).await.unwrap_or_else(|| ReviewReply::Unchecked(id.admit()))
            }
            _ => ReviewReply::Unchecked(id.admit()),
        })
    }

    /// Any replica can tell, so such a pod waits neither for the leader nor behind other checks.
    fn is_without_devices(&self, binding: &NewBinding) -> bool {
        self.handle.read(|state, _| {
            let pod = state
                .ledger
                .any_pod(&binding.pod)
                .filter(|pod| binding.uid.as_ref().is_none_or(|uid| *uid == pod.uid));
            state.listed.suffice_to_serve() && pod.is_some_and(|pod| !needs_devices(pod, &state.ledger))
        })
    }

    async fn judge_binding(&self, id: &ReviewId, binding: NewBinding, deadline: Instant) -> ReviewReply {
        let NewBinding { pod, uid, node, dry_run } = binding;
        let patience = deadline.saturating_duration_since(Instant::now());
        let Err(cause) = self.handle.check_binding(pod.clone(), uid, node.clone(), dry_run, patience).await
        else {
            return ReviewReply::Admitted(id.admit());
        };
        let detail = printable(&format!("{}: {}", cause.reason, cause.message));
        info!(pod = printable(&pod.to_string()), node = printable(&node), detail, "refused a Binding");
        ReviewReply::Denied(id.deny(&detail))
    }

    async fn forward_binding(&self, call: &ReviewCall<'_>, leader: Addresses) -> Option<ReviewReply> {
        let path = call.webhook.path(call.secret);
        let reply = self.trust()?.forwarder.ask(leader.guard?, &path, call.body.clone(), PATIENCE).await;
        reply
            .inspect_err(|error| debug!(%error, "the leader does not check a Binding"))
            .ok()
            .map(ReviewReply::Forwarded)
    }
}
