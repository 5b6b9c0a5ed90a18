//! When pods will have left, by their own limits and by those of their workloads.

use std::{sync::Arc, time::Duration};

use imbl::OrdSet;

use super::Ledger;
use crate::model::{
    End, LONGEST_LIMIT, Phase, Pod, PodKey, Timestamp, Workload, after, max_execution_time, time_between,
};

/// How long a pod may stay past its end before nobody counts on its going.
pub const OVERDUE_AFTER: Duration = Duration::from_secs(60);

/// The indexes of limits.
#[derive(Clone, Debug, Default)]
pub(super) struct Limits {
    /// How many pods and workloads have one.
    count: usize,
    /// The pods that wait and have a limit of their own, the shortest first.
    waiting: OrdSet<(Duration, PodKey)>,
}

fn has_limit(pod: &Pod) -> bool {
    let scheduling = pod.scheduling();
    !pod.is_done() && scheduling.run_time.limit().or(max_execution_time(&scheduling.labels)).is_some()
}

/// The limit of a pod that claimant has told to wait, or that another scheduler has yet to place.
fn limit_while_waiting(pod: &Pod) -> Option<Duration> {
    let is_with_scheduler = pod.node.is_none() && !pod.unbound().is_gated() && !pod.unbound().concerns_us();
    let waits = pod.phase == Phase::Pending && !pod.deleting && (pod.is_reported(false) || is_with_scheduler);
    pod.scheduling().run_time.limit().filter(|_| waits && pod.takes_turns())
}

impl Ledger {
    /// Updates the indexes for a change to a pod.
    pub(super) fn index_limit(&mut self, key: &PodKey, old: Option<&Pod>, new: Option<&Pod>) {
        self.limits.count += usize::from(new.is_some_and(has_limit));
        self.limits.count -= usize::from(old.is_some_and(has_limit));
        if let Some(limit) = old.and_then(limit_while_waiting) {
            self.limits.waiting.remove(&(limit, key.clone()));
        }
        if let Some(limit) = new.and_then(limit_while_waiting) {
            self.limits.waiting.insert((limit, key.clone()));
            self.effects.may_lend = true;
        }
    }

    /// Updates them for a change to a workload.
    pub(super) fn index_workload_limit(&mut self, old: Option<&Workload>, new: Option<&Workload>) {
        let has_limit = |workload: &Workload| workload.time_limit.is_some() && !workload.is_at_rest;
        self.limits.count += usize::from(new.is_some_and(has_limit));
        self.limits.count -= usize::from(old.is_some_and(has_limit));
    }

    /// Whether any pod or workload says how long it runs.
    pub fn has_time_limits(&self) -> bool {
        self.limits.count > 0
    }

    /// The waiting pods whose own limit is no longer than this.
    pub fn waiting_with_limit_within(&self, time: Duration) -> impl Iterator<Item = &Arc<Pod>> {
        let short = self.limits.waiting.iter().take_while(move |(limit, _)| *limit <= time);
        short.filter_map(|(_, key)| self.pod(key))
    }

    /// When the pod will have left, and no sooner than `now`. One that has not started is taken to start now, which nothing
    /// enforces. None if it has no limit, or is long overdue.
    pub fn end_of(&self, pod: &Pod, now: Timestamp) -> Option<End> {
        if pod.is_done() {
            return Some(End::at(now));
        }
        let run_time = &pod.scheduling().run_time;
        let enforced = match self.loan_to(pod) {
            // Unlike its deadline, that holds even if it is deleted with a longer grace period.
            Some((_, loan)) => Some(loan.until),
            None if pod.deleting => pod.leaves_by.filter(|due| time_between(now, *due) <= LONGEST_LIMIT),
            None => pod.started_at.zip(run_time.limit()).map(|(start, limit)| after(start, limit)),
        };
        let is_on_time = |end: &Timestamp| time_between(*end, now) <= OVERDUE_AFTER;
        let latest = enforced.filter(is_on_time).map(|end| end.max(now));
        let estimated = self.estimated_ends(pod, now).filter(is_on_time).min();
        let expected = latest.into_iter().chain(estimated).min()?;
        Some(End { expected: expected.max(now), latest })
    }

    /// The ends that no kubelet enforces.
    fn estimated_ends(&self, pod: &Pod, now: Timestamp) -> impl Iterator<Item = Timestamp> {
        let scheduling = pod.scheduling();
        let start = pod.started_at.unwrap_or(now);
        let is_yet_to_start = pod.started_at.is_none() && self.loan_to(pod).is_none();
        let deadline = scheduling.run_time.deadline_seconds.filter(|_| is_yet_to_start);
        let own = [deadline.map(|it| Duration::from_secs(it.into())), max_execution_time(&scheduling.labels)];
        let workloads = pod.labelled_workloads().filter_map(|key| self.workload(&key));
        let of_workloads = workloads.map(move |it| (it.started.unwrap_or(start), it.time_limit));
        let limits = own.map(|limit| (start, limit)).into_iter().chain(of_workloads);
        limits.filter(|_| !pod.deleting).filter_map(|(start, limit)| {
            let limit = limit? + scheduling.run_time.grace();
            (limit <= LONGEST_LIMIT).then(|| after(start, limit))
        })
    }
}
