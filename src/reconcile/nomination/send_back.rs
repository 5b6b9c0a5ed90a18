//! Stops a victim that Kueue has admitted through Kueue. Were its pods only evicted, it would keep its quota.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    ledger::Ledger,
    model::{CheckState, KueueWorkload, KueueWrite, Pod, Timestamp, WorkloadStage, Write},
};

/// Whether the Workload is admitted, and has a check of ours through which to say `Retry`.
pub(in crate::reconcile) fn can_send_back(workload: &KueueWorkload, ledger: &Ledger) -> bool {
    workload.stage() == WorkloadStage::Admitted && !ledger.own_entries(workload).is_empty()
}

/// Has Kueue stop the Workload, free its quota and queue it again.
pub(in crate::reconcile) fn send_back(
    workload: &Arc<KueueWorkload>,
    message: &str,
    ledger: &Ledger,
    at: Timestamp,
) -> Write {
    Write::Kueue(KueueWrite::Answer {
        workload: workload.clone(),
        positions: ledger.own_entries(workload),
        state: CheckState::Retry,
        message: message.into(),
        at,
    })
}

/// Sends back the Workloads of the `due` victims. Kueue stops all of a Workload's pods and asks no PodDisruptionBudget, so
/// one is left out if a budget covers a pod of it that is not among the plan's `victims`.
pub(in crate::reconcile) fn send_back_victims(
    due: &[Arc<Pod>],
    victims: &[Arc<Pod>],
    ledger: &Ledger,
    at: Timestamp,
) -> Vec<Write> {
    let counted: BTreeSet<_> = victims.iter().map(|pod| &pod.uid).collect();
    let may_go =
        |pod: &Arc<Pod>| counted.contains(&pod.uid) || matches!(ledger.budget_charged_for(pod), Ok(None));
    let workloads: BTreeMap<_, _> =
        due.iter().filter_map(|pod| ledger.kueue_workload_of(pod)).map(|it| (&it.key, it)).collect();
    let message = "Preempted: Its devices go to work of higher priority.";
    workloads
        .into_values()
        .filter(|workload| can_send_back(workload, ledger) && ledger.pods_of_workload(workload).all(may_go))
        .map(|workload| send_back(workload, message, ledger, at))
        .collect()
}
