//! What the eviction of a pod costs its owner: a part of a PodDisruptionBudget, or one of a Job's retries.

use std::{collections::BTreeMap, sync::Arc};

use super::{Ledger, multimap::in_namespace};
use crate::model::{Allowance, DisruptionBudget, DisruptionBudgetKey, Health, JobTracking, Pod};

/// The Eviction API refuses a pod that more than one budget covers.
#[derive(Clone, Copy, Debug)]
pub struct SeveralBudgets;

impl Ledger {
    /// Whether any PodDisruptionBudget is cached.
    pub fn has_disruption_budgets(&self) -> bool {
        !self.budgets.is_empty()
    }

    /// The budget of this name.
    pub fn disruption_budget(&self, key: &DisruptionBudgetKey) -> Option<&Arc<DisruptionBudget>> {
        self.budgets.get(key)
    }

    /// The budget that the Eviction API would charge for the pod, if any.
    pub fn budget_charged_for(&self, pod: &Pod) -> Result<Option<&Arc<DisruptionBudget>>, SeveralBudgets> {
        if pod.health == Health::Pending || pod.node.is_none() || !pod.is_live() {
            return Ok(None);
        }
        let mut covering = in_namespace(&self.budgets, &pod.key.namespace).filter(|it| it.covers(pod));
        let Some(budget) = covering.next() else { return Ok(None) };
        if covering.next().is_some() {
            return Err(SeveralBudgets);
        }
        let goes_free =
            pod.health == Health::Unready && (budget.always_allows_unready || self.is_met(budget));
        Ok(Some(budget).filter(|_| !goes_free))
    }

    /// A sentence on the budget that does not allow all of these to be evicted at once, if there is one.
    pub fn budget_against<'a>(&self, pods: impl Iterator<Item = &'a Pod>) -> Option<String> {
        let mut disruptions = BTreeMap::<_, u32>::new();
        for pod in pods {
            match self.budget_charged_for(pod) {
                Ok(budget) => budget.into_iter().for_each(|it| *disruptions.entry(&it.key).or_default() += 1),
                Err(SeveralBudgets) => {
                    return Some(format!("More than one PodDisruptionBudget covers pod {}.", pod.key.name));
                }
            }
        }
        let (budget, count) =
            disruptions.into_iter().find(|(key, count)| *count > self.disruptions_allowed(key))?;
        Some(format!("PodDisruptionBudget {} does not allow {count} evictions.", budget.name))
    }

    /// How many more evictions the budget allows. Without a status, that is worked out from its pods.
    pub fn disruptions_allowed(&self, key: &DisruptionBudgetKey) -> u32 {
        let Some(budget) = self.budgets.get(key) else { return 0 };
        match budget.allowance {
            Allowance::Stated(allowed) => allowed,
            _ => self.ready_pods(budget).saturating_sub(self.desired_pods(budget)),
        }
    }

    /// Whether the budget asks for some pods to be ready, and that many are.
    pub fn is_met(&self, budget: &DisruptionBudget) -> bool {
        match budget.allowance {
            Allowance::Stated(_) => budget.is_stated_met,
            _ => (1..=self.ready_pods(budget)).contains(&self.desired_pods(budget)),
        }
    }

    fn covered_pods<'a>(&'a self, budget: &'a DisruptionBudget) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.pods_in(&budget.key.namespace).filter(|pod| !pod.is_done() && budget.covers(pod))
    }

    fn ready_pods(&self, budget: &DisruptionBudget) -> u32 {
        let is_ready = |pod: &&Arc<Pod>| pod.node.is_some() && !pod.deleting && pod.health == Health::Ready;
        self.covered_pods(budget).filter(is_ready).count() as u32
    }

    /// For a budget without a status.
    fn desired_pods(&self, budget: &DisruptionBudget) -> u32 {
        let expected = self.covered_pods(budget).count() as u32;
        match budget.allowance {
            Allowance::Stated(_) => 0,
            Allowance::MinAvailable(count) => count.among(expected),
            Allowance::MaxUnavailable(count) => expected.saturating_sub(count.among(expected)),
        }
    }

    /// Whether the pod's Job would count its eviction as a failure, without having asked for that.
    pub fn would_cost_a_retry(&self, pod: &Pod) -> bool {
        let JobTracking::By(name) = &pod.job_tracking else { return false };
        self.job(&pod.key.namespace, name).is_none_or(|job| !job.has_disruption_rule)
    }
}
