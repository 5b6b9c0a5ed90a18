//! Evicts members so that their controller makes them anew.
//!
//! Nobody goes unless all may: a controller must be there to make each again, and the budgets must allow the whole set. Once
//! one has gone, the rest follow whatever else changes.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use crate::{
    ledger::Ledger,
    model::{
        Eviction, JobTracking, Pod, PodKey, TakeDown, TakeDownPurpose, Timestamp, Victim, Write, after,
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
    let victim = |pod: &&Arc<Pod>| Victim { group: Some(0), ..Victim::of(pod) };
    let slowest = pods.iter().map(|pod| pod.time_to_stop(now)).max().unwrap_or_default();
    let until = after(now, PATIENCE + slowest);
    Ok(TakeDown { purpose, victims: pods.iter().map(victim).collect(), until: whole_seconds(until) })
}

/// Whether all of these may be evicted.
pub(super) fn check(pods: &[&Arc<Pod>], ledger: &Ledger) -> Result<(), String> {
    match pods.iter().find(|pod| !ledger.will_make_again(pod)) {
        Some(pod) => Err(format!("No controller is known to make pod {} again.", pod.key.name)),
        None => ledger.budget_against(pods.iter().map(|pod| &***pod)).map_or(Ok(()), Err),
    }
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
        evictions(due, due, |_| Eviction::TakeDown(self.take_down.purpose), is_counted)
    }
}
