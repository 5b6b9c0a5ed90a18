//! Evicts members so that their controller makes them anew.
//!
//! Nobody goes unless all may: a controller must be there to make each again, and the budgets must allow the whole set. Once
//! one has gone, the rest follow whatever else changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use crate::{
    ledger::{Ledger, SeveralBudgets},
    model::{
        Eviction, JobTracking, Pod, PodKey, TakeDown, TakeDownPurpose, Timestamp, Victim, Write,
        whole_seconds,
    },
    reconcile::nomination::evictions,
};

/// How long victims may take to go, beside their grace period.
const PATIENCE: Duration = Duration::from_secs(300);

/// The take-down of these pods, or a sentence on why they must stay.
pub(super) fn plan(
    purpose: TakeDownPurpose,
    pods: &[&Arc<Pod>],
    ledger: &Ledger,
    now: Timestamp,
) -> Result<TakeDown, String> {
    check(pods, ledger)?;
    let victim = |pod: &&Arc<Pod>| Victim {
        namespace: pod.key.namespace.clone(),
        name: pod.key.name.clone(),
        uid: pod.uid.clone(),
        group: Some(0),
    };
    let slowest = pods.iter().map(|pod| pod.time_to_stop(now)).max().unwrap_or_default();
    let until = now.saturating_add(PATIENCE + slowest).unwrap_or(Timestamp::MAX);
    Ok(TakeDown { purpose, victims: pods.iter().map(victim).collect(), until: whole_seconds(until) })
}

/// Whether all of these may be evicted.
pub(super) fn check(pods: &[&Arc<Pod>], ledger: &Ledger) -> Result<(), String> {
    let mut disruptions = BTreeMap::<_, u32>::new();
    for pod in pods {
        let name = &pod.key.name;
        if !would_be_made_again(pod, ledger) {
            return Err(format!("No controller is known to make pod {name} again."));
        }
        let several = |SeveralBudgets| format!("More than one PodDisruptionBudget covers pod {name}.");
        if let Some(budget) = ledger.budget_charged_for(pod).map_err(several)? {
            *disruptions.entry(&budget.key).or_default() += 1;
        }
    }
    match disruptions.into_iter().find(|(budget, count)| *count > ledger.disruptions_allowed(budget)) {
        Some((budget, count)) => {
            Err(format!("PodDisruptionBudget {} does not allow {count} evictions.", budget.name))
        }
        None => Ok(()),
    }
}

fn would_be_made_again(pod: &Pod, ledger: &Ledger) -> bool {
    let is_active =
        |key| !ledger.is_gone(&key) && ledger.workload(&key).is_none_or(|workload| !workload.is_at_rest);
    !pod.is_node_bound && pod.is_replaced() && pod.workloads().all(is_active)
}

/// A stored take-down, as the ledger shows it.
pub(super) struct Progress<'a> {
    pub take_down: &'a TakeDown,
    pub ledger: &'a Ledger,
    /// The victims whose eviction was sent, and got no answer.
    pub unanswered: &'a BTreeSet<PodKey>,
}

impl<'a> Progress<'a> {
    /// The victims that have neither gone nor finished.
    pub fn present(&self) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.take_down.victims.iter().filter_map(|victim| self.ledger.victim(victim))
    }

    /// Those that have not begun to leave.
    pub fn staying(&self) -> Vec<&'a Arc<Pod>> {
        self.present().filter(|pod| !pod.deleting).collect()
    }

    /// Whether some victim has gone, or may have.
    pub fn has_begun(&self) -> bool {
        !self.unanswered.is_empty()
            || self.take_down.victims.iter().any(|victim| self.ledger.was_removed(victim))
    }

    /// The next writes for these victims. No Job counts them, whatever its failure policy says.
    pub fn writes(&self, due: &[Arc<Pod>]) -> Vec<Write> {
        let is_counted = |pod: &Pod| matches!(pod.job_tracking, JobTracking::By(_));
        evictions(due, due, &Eviction::TakeDown(self.take_down.purpose), is_counted)
    }
}
