//! PodDisruptionBudgets.

use super::{DisruptionBudgetKey, Pod, Requirement};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DisruptionBudget {
    pub key: DisruptionBudgetKey,
    /// Without one, the budget covers no pod. An empty one covers the whole namespace.
    pub selector: Option<Vec<Requirement>>,
    pub allowance: Allowance,
    /// Its status says that it asks for some pods to be ready, and that so many are.
    pub is_stated_met: bool,
    /// `unhealthyPodEvictionPolicy: AlwaysAllow`.
    pub always_allows_unready: bool,
}

/// How many of a budget's pods may be evicted. Only a hand-written budget has no status that states it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowance {
    Stated(u32),
    MinAvailable(PodCount),
    MaxUnavailable(PodCount),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodCount {
    Pods(u32),
    Percent(u32),
}

impl PodCount {
    /// A percentage is rounded up.
    pub fn among(self, pods: u32) -> u32 {
        match self {
            Self::Pods(count) => count,
            Self::Percent(percent) => pods.saturating_mul(percent).div_ceil(100),
        }
    }
}

impl DisruptionBudget {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.key.namespace == pod.key.namespace
            && self.selector.as_ref().is_some_and(|selector| pod.scheduling().labels.satisfy(selector))
    }
}
