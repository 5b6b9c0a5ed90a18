//! Pods, indexed by what they refer to.

use std::{collections::BTreeMap, sync::Arc};

use super::{Ledger, MultiMap};
use crate::model::{ClaimKey, NodeName, Pod, PodKey, TemplateKey};

#[derive(Debug, Default)]
pub(super) struct Pods {
    pub by_key: BTreeMap<PodKey, Arc<Pod>>,
    pub by_claim: MultiMap<ClaimKey, PodKey>,
    pub by_template: MultiMap<TemplateKey, PodKey>,
    pub by_node: MultiMap<NodeName, PodKey>,
}

impl Pods {
    fn insert(&mut self, pod: Arc<Pod>) {
        pod.named_claims().for_each(|claim| self.by_claim.insert(claim, &pod.key));
        pod.templates().for_each(|template| self.by_template.insert(template, &pod.key));
        pod.node.iter().for_each(|node| self.by_node.insert(node.clone(), &pod.key));
        self.by_key.insert(pod.key.clone(), pod);
    }

    fn remove(&mut self, key: &PodKey) -> Option<Arc<Pod>> {
        let pod = self.by_key.remove(key)?;
        pod.named_claims().for_each(|claim| self.by_claim.remove(claim, key));
        pod.templates().for_each(|template| self.by_template.remove(template, key));
        pod.node.iter().for_each(|node| self.by_node.remove(node.clone(), key));
        Some(pod)
    }
}

impl Ledger {
    pub(super) fn set_pod(&mut self, key: &PodKey, pod: Option<Pod>) {
        let old = self.pods.remove(key);
        let new = pod.filter(Pod::may_need_devices).map(Arc::new);
        if let Some(pod) = &new {
            self.pods.insert(pod.clone());
        }
        self.effects.claims.extend(self.claims.by_pod.get(key).cloned());
        for pod in old.iter().chain(&new) {
            self.effects.pods.insert(key.clone());
            for claim in pod.named_claims() {
                // Pods on other nodes may be leaving an unused allocation to this one.
                if self.claim(&claim).is_some_and(|c| c.allocation.is_some() && c.reserved_for.is_empty()) {
                    self.effects.pods.extend(self.pods.by_claim.get(&claim).cloned());
                }
                self.effects.claims.insert(claim);
            }
        }
    }

    /// Only pods that [may need devices](Pod::may_need_devices) are kept.
    pub fn pod(&self, key: &PodKey) -> Option<&Arc<Pod>> {
        self.pods.by_key.get(key)
    }

    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.by_key.values()
    }

    /// The pods whose spec or status names the claim.
    pub fn pods_naming(&self, claim: &ClaimKey) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.by_claim.get(claim).filter_map(|key| self.pod(key))
    }
}
