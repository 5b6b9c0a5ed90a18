//! Decides whether some pods need a new ProvisioningRequest, and what it says.
//!
//! A request cannot be changed. It is kept for as long as it is for the same pods and may yet be granted, whatever else
//! happens in the cluster, since another could buy nodes a second time.

use std::{sync::Arc, time::Duration};

use smol_str::format_smolstr;

use super::{
    domains::{Domains, rules_with_new_nodes},
    pod_sets::PodSets,
};
use crate::{
    claims::Needs,
    model::{
        Name, NewProvisioning, Pod, ProvisioningAnswer, ProvisioningAttempt, ProvisioningKey,
        ProvisioningOwner, StoredProvisioning, Timestamp, digest, long_digest, time_between,
    },
    reconcile::snapshots::LazyScenario,
};

/// How long after the last domain was asked for in vain the first is tried again.
const START_OVER_AFTER: Duration = Duration::from_secs(300);
/// The least time for which a request stands that has failed.
const RETRY_AFTER: Duration = Duration::from_secs(30);

/// Pods that want new nodes, all or none.
#[derive(Clone, Debug)]
pub struct NodeAsk {
    pub owner: ProvisioningOwner,
    /// Their annotations give the topology. Any of them may be a stand-in that was made from a template, with a name and a
    /// UID of its own.
    pub pods: Vec<Arc<Pod>>,
}

/// What the decision for one [`NodeAsk`] reads.
#[derive(Debug)]
pub struct RequestInput {
    pub(in crate::reconcile) key: ProvisioningKey,
    pub(in crate::reconcile) ask: Arc<NodeAsk>,
    pub(in crate::reconcile) class: Name,
    pub(in crate::reconcile) stored: Option<StoredProvisioning>,
    pub(in crate::reconcile) cluster: LazyScenario,
}

impl RequestInput {
    /// The request that is to take the place of the stored one, if any is. It may take as long as a search.
    pub fn plan(&self, now: Timestamp) -> Option<NewProvisioning> {
        let pods = long_digest(self.ask.pods.iter().map(|pod| &*pod.uid).chain([self.class.as_str()]));
        let Some(stored) = self.stored.as_ref().filter(|stored| stored.attempt.digest == pods) else {
            return self.request(pods, Vec::new(), now);
        };
        let ProvisioningAttempt { refused, domain, is_partial, .. } = &stored.attempt;
        let age = time_between(stored.created, now);
        match (stored.answer, domain) {
            (ProvisioningAnswer::NoCapacity, Some(domain)) => {
                self.request(pods, refused.iter().chain([domain]).cloned().collect(), now)
            }
            (ProvisioningAnswer::NoCapacity, None) if age >= START_OVER_AFTER => {
                self.request(pods, Vec::new(), now)
            }
            (ProvisioningAnswer::Ended, _) if age >= RETRY_AFTER => self.request(pods, Vec::new(), now),
            (ProvisioningAnswer::Provisioned, _) if *is_partial => {
                self.request(pods, refused.clone(), now).filter(|new| !new.attempt.is_partial)
            }
            _ => None,
        }
    }

    /// None while a pod that exists lacks a claim, which is about to be made.
    fn request(&self, pods: Name, refused: Vec<Name>, now: Timestamp) -> Option<NewProvisioning> {
        let ledger = &self.cluster.ledger;
        let needs = Needs::of_all(ledger, self.ask.pods.iter().map(|pod| ledger.latest(pod).unwrap_or(pod)));
        if needs.iter().any(|needs| ledger.latest(&needs.pod).is_some() && !needs.has_all_claims()) {
            return None;
        }
        let rules = rules_with_new_nodes(&needs, ledger)?;
        let scenario = self.cluster.get().seen_by(&self.ask.pods);
        let domains = Domains::choose(&needs, &rules, &refused, &scenario);
        let PodSets { sets, is_partial } = PodSets::of(&needs, &domains, &scenario);
        Some(NewProvisioning {
            // A new name each time, so that the autoscaler's cache cannot pair it with the templates of the last.
            name: format_smolstr!("claimant-{}-{}", self.key.id, digest([now.to_string().as_str()])),
            key: self.key.clone(),
            class: self.class.clone(),
            owner: self.ask.owner.clone(),
            attempt: ProvisioningAttempt { digest: pods, refused, domain: domains.named, is_partial },
            pod_sets: sets,
        })
    }
}
