//! The objects that are there when a replay begins. Most never change in a forecast, so the server gets its copy of one only
//! when that is about to be read or written.

use std::{collections::BTreeSet, sync::Arc};

use super::{Arrival, Mode, Played, workloads_of};
use crate::{
    claims::Needs,
    ledger::Ledger,
    model::{Claim, FINALIZER, Moment, ObjectKey, Pod, Version, time_between},
    reconcile::State,
};

impl Played {
    /// Takes in the pods of the ledger, but for those that a forecast can leave alone until they end.
    pub(super) fn take_in_initial(&mut self, ledger: &Ledger) {
        for claim in ledger.claims().filter(|claim| claim.version == Version::default()) {
            let mut claim = Claim::clone(claim);
            // A server would have got the finalizer along with the allocation.
            claim
                .finalizers
                .extend((claim.allocation.is_some() && !claim.has_finalizer()).then(|| FINALIZER.into()));
            self.server.put_claim(claim);
        }
        let mut namespaces = BTreeSet::new();
        for pod in ledger.all_pods().filter(|pod| !pod.is_done()) {
            if namespaces.insert(&pod.key.namespace) {
                self.opt_in(&pod.key.namespace, ledger);
            }
            workloads_of(pod).into_iter().for_each(|key| self.count_as_open(key));
            if self.mode == Mode::Forecast && self.only_runs_on(pod, ledger) {
                let end = pod.leaves_by.or(ledger.end_of(pod, self.start).map(|end| end.expected));
                self.untracked_ends.extend(end.map(|at| (time_between(self.start, at), pod.key.clone())));
            } else {
                let pod = self.track(Arrival::of(pod));
                self.server.put_pod(pod);
            }
        }
    }

    /// Whether the pod has its node and devices, and its start is past or bears on no limit and no group.
    fn only_runs_on(&self, pod: &Arc<Pod>, ledger: &Ledger) -> bool {
        let is_start_of_account = || pod.membership().is_some() || ledger.end_of(pod, self.start).is_some();
        pod.version != Version::default()
            && pod.bind_token.is_none()
            && !pod.is_reported(false)
            && ((pod.has_started() && pod.started_at.is_some()) || !is_start_of_account())
            && Needs::of(ledger, pod).is_served()
    }

    /// Whether the controller has anything to do for the pod when it takes over.
    pub fn needs_turn(&self, pod: &Pod) -> bool {
        pod.is_done() || self.live.contains_key(&pod.key)
    }

    /// Gives the server the controller's copy of a pod or claim, unless it has its own. The controller must have caught up.
    pub fn load(&mut self, key: &ObjectKey, state: &State, now: Moment) {
        match key {
            ObjectKey::Claim(key) if let Some(claim) = state.ledger.claim(key) => {
                self.server.claims.entry(key.clone()).or_insert_with(|| Claim::clone(claim));
            }
            ObjectKey::Pod(key) if !self.server.pods.contains_key(key) => {
                let Some(pod) = state.ledger.any_pod(key) else { return };
                self.server.pods.insert(key.clone(), Pod::clone(pod));
                if !pod.is_done() {
                    self.track(Arrival::of(pod));
                    self.start_if_ready(key, state, now);
                }
            }
            _ => {}
        }
    }
}
