//! Which PodDisruptionBudgets cover a pod, and what they allow.

use std::sync::Arc;

use super::Ledger;
use crate::model::{Allowance, DisruptionBudget, DisruptionBudgetKey, Pod};

impl Ledger {
    pub fn has_disruption_budgets(&self) -> bool {
        !self.budgets.is_empty()
    }

    pub fn budgets_covering<'a>(&'a self, pod: &Pod) -> impl Iterator<Item = &'a Arc<DisruptionBudget>> {
        let namespace = &pod.key.namespace;
        let from_first =
            self.budgets.range(DisruptionBudgetKey::new(namespace.clone(), "")..).map(|(_, budget)| budget);
        from_first
            .take_while(move |budget| budget.key.namespace == *namespace)
            .filter(|budget| budget.covers(pod))
    }

    /// For a budget without a status, every pod that is on a node and not terminating counts as available.
    pub fn disruptions_allowed(&self, key: &DisruptionBudgetKey) -> u32 {
        let Some(budget) = self.budgets.get(key) else { return 0 };
        let covered = || self.pods_in(&key.namespace).filter(|pod| !pod.is_done() && budget.covers(pod));
        let expected = || covered().count() as u32;
        let desired = match budget.allowance {
            Allowance::Stated(allowed) => return allowed,
            Allowance::MinAvailable(count) => count.among(expected()),
            Allowance::MaxUnavailable(count) => expected().saturating_sub(count.among(expected())),
        };
        (covered().filter(|pod| pod.node.is_some() && !pod.deleting).count() as u32).saturating_sub(desired)
    }
}
