//! The decision on another scheduler's Binding, as far as the cache can make it.

use super::{BindRequest, State};
use crate::{
    claims::{Needs, extended::first_backed, readiness},
    model::{Cause, Moment, NodeName, ObjectKey, PodKey, Purpose, SCHEDULER_NAME, Timestamp, Uid},
    reconcile::{Goal, phase::placed::outlasts_a_binding},
};

/// What to do with a Binding that the webhook has been sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BindingCheck {
    Admit,
    /// Admit it once an attempt has stored the pod's allocation.
    Allocate(BindRequest),
    /// The cache lacks the pod.
    Unseen,
    /// Ask again when the state has changed, and refuse with this if it does not soon.
    NotYet(Cause),
}

impl State {
    /// Decides whether the pod may be bound to the node, which it may once it has its devices there and will keep them.
    pub fn check_binding(
        &self,
        key: &PodKey,
        uid: Option<&Uid>,
        node: &NodeName,
        wall: Timestamp,
        now: Moment,
    ) -> BindingCheck {
        let ledger = &self.ledger;
        let not_yet = |message: &str| BindingCheck::NotYet(Cause::unbindable(message));
        let pod = ledger
            .any_pod(key)
            .filter(|pod| uid.is_none_or(|uid| *uid == pod.uid) && !pod.is_done() && pod.node.is_none());
        let Some(pod) = pod else { return BindingCheck::Unseen };
        // Only `claimant release` binds a deferred pod for us, and it is then served as a pinned one.
        if !pod.may_need_devices() || pod.unbound().scheduler == SCHEDULER_NAME {
            return BindingCheck::Admit;
        }
        if !self.permission.leads(now) || !self.listed.suffice_to_serve() {
            return not_yet("claimant is still reading the cluster. Bind the pod again.");
        }
        let Some(view) = ledger.node(node).map(|node| ledger.view(node)) else {
            return BindingCheck::NotYet(Cause::node_not_found(node));
        };
        let needs = Needs::of(ledger, pod);
        let lacks_extended = first_backed(pod, &view).is_some();
        let knows_dra = self.settings.scheduler_knows_dra(pod);
        // Such a scheduler has allocated all of the pod's claims along with that of its extended resources.
        let has_its_own = knows_dra
            && needs
                .surplus
                .iter()
                .any(|claim| claim.purpose == Purpose::ExtendedResources && claim.lists(pod));
        if has_its_own || (needs.entries.is_empty() && !lacks_extended) || !self.settings.serves(node, ledger)
        {
            return BindingCheck::Admit;
        }
        let attempt = self.binds.request_for(key);
        let is_ready = needs.are_reserved()
            && needs.claims().all(|claim| {
                readiness(claim).is_ok()
                    && claim.allocation.as_ref().is_some_and(|allocation| allocation.admits(&view.node))
            })
            && (!lacks_extended
                || needs
                    .entries
                    .iter()
                    .any(|need| need.entry.is_none() && pod.extended_claim.as_ref() == Some(&need.key.name)));
        if is_ready && attempt.is_some_and(|own| own.node == *node && own.goal == Goal::Bind) {
            return BindingCheck::Admit;
        }
        if pod.bind_token.is_some() || attempt.is_some_and(|other| other.goal != Goal::Admit) {
            return not_yet(&format!("claimant is placing or binding pod {key} itself."));
        }
        if pod.unbound().is_gated() {
            return not_yet(&format!("Pod {key} has scheduling gates."));
        }
        let is_kept = pod.unbound().placed.is_none() || outlasts_a_binding(pod, node, wall);
        let is_written_to =
            needs.keys().any(|claim| self.outstanding.is_under_way(&ObjectKey::Claim(claim.clone())));
        if is_ready && is_kept && !is_written_to {
            return BindingCheck::Admit;
        }
        // The scheduler's own allocation, which the guard has admitted and the watch has yet to show.
        if attempt.is_none() && needs.keys().any(|claim| ledger.hold(claim).is_some()) {
            return not_yet(&format!("An allocation for pod {key} is still being stored."));
        }
        BindingCheck::Allocate(BindRequest::new(pod, node, None, Goal::Admit))
    }
}
