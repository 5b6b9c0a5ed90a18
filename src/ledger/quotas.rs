//! ResourceQuotas, by namespace.

use std::sync::Arc;

use super::{
    Ledger,
    multimap::{in_namespace, put},
};
use crate::model::{Name, Pod, Quota, QuotaKey};

impl Ledger {
    /// Stores or removes a quota. Its use of CPU and memory changes with every pod, and that concerns nobody.
    pub(super) fn set_quota(&mut self, key: &QuotaKey, new: Option<Quota>) {
        let new = new.map(Arc::new);
        let old = put(&mut self.quotas, key, new.clone());
        let old_limits = old.iter().flat_map(|quota| quota.limits_on_claims());
        if old_limits.ne(new.iter().flat_map(|quota| quota.limits_on_claims())) {
            self.effects.changed_quotas.insert(key.namespace.clone());
        }
    }

    /// The quotas of a namespace.
    pub fn quotas_in<'a>(&'a self, namespace: &'a Name) -> impl Iterator<Item = &'a Arc<Quota>> {
        in_namespace(&self.quotas, namespace)
    }

    /// Whether claims count against a quota in the namespace.
    pub fn limits_claims_in(&self, namespace: &Name) -> bool {
        self.quotas_in(namespace).any(|quota| quota.limits_on_claims().next().is_some())
    }

    /// Whether the pod waits behind our gate, where claims that are made for it would use up a quota.
    pub fn waits_under_quota(&self, pod: &Pod) -> bool {
        pod.unbound().has_our_gate && self.limits_claims_in(&pod.key.namespace)
    }
}
