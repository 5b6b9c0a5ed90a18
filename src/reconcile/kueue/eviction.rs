//! Whom a Workload may preempt: whole Workloads of lower priority that Kueue can be told to stop, and no other pod.

use std::{collections::BTreeSet, sync::Arc};

use smol_str::ToSmolStr;

use super::stand_ins::{StandIns, scheduling_mut};
use crate::{
    ledger::Ledger,
    model::{KueueWorkload, Membership, Object, Pod, PodKey, Timestamp},
    reconcile::nomination::{send_back::can_send_back, victims::being_evicted},
    scheduler::Scenario,
};

/// The cluster as the search for victims must see it. That search goes by the priorities and groups of pods, so here each
/// Workload's pods are one group and have its priority.
pub(super) struct ByWorkload {
    pub scenario: Scenario,
    pub stand_ins: StandIns,
    /// The pods that would look like victims, and belong to no such Workload.
    pub spared: BTreeSet<PodKey>,
}

/// The Workloads that this one may send back.
pub(super) fn outranked_by<'a>(
    workload: &'a KueueWorkload,
    ledger: &'a Ledger,
) -> impl Iterator<Item = &'a Arc<KueueWorkload>> {
    ledger
        .kueue_workloads()
        .filter(|other| other.priority < workload.priority && can_send_back(other, ledger))
}

/// The pods that claimant or Kueue is stopping anyway.
pub(super) fn leaving_pods(ledger: &Ledger, now: Timestamp) -> BTreeSet<PodKey> {
    let stopped = ledger.kueue_workloads().filter(|workload| workload.is_being_stopped());
    let pods = stopped.flat_map(|workload| ledger.pods_of_workload(workload)).filter(|pod| !pod.deleting);
    pods.map(|pod| pod.key.clone()).chain(being_evicted(ledger, now)).collect()
}

impl ByWorkload {
    /// `seen` is the cluster as the stand-ins see it with their own priority.
    pub fn new(workload: &KueueWorkload, stand_ins: &StandIns, seen: &Scenario) -> Self {
        let ledger = seen.ledger();
        let raised = |pod: &Arc<Pod>| Arc::new(Pod { priority: workload.priority, ..Pod::clone(pod) });
        let stand_ins = StandIns {
            parts: stand_ins.parts.iter().map(|part| part.iter().map(raised).collect()).collect(),
        };
        let mut changed: Vec<_> =
            outranked_by(workload, ledger).flat_map(|it| as_one_group(it, ledger)).collect();
        let open: BTreeSet<_> = changed.iter().map(|pod| &pod.key).collect();
        let all = ledger.nodes().flat_map(|node| ledger.pods_on(&node.name)).chain(ledger.unbound_pods());
        let spared = all
            .filter(|pod| {
                !pod.deleting && ledger.priority_of(pod) < workload.priority && !open.contains(&pod.key)
            })
            .map(|pod| pod.key.clone())
            .collect();
        changed.extend(stand_ins.pods().iter().filter(|pod| !pod.is_to_come).map(|pod| Pod::clone(pod)));
        let scenario =
            seen.imagining(|ledger| changed.into_iter().for_each(|pod| ledger.apply(Object::Pod(pod))));
        Self { scenario, stand_ins, spared }
    }
}

fn as_one_group(workload: &KueueWorkload, ledger: &Ledger) -> Vec<Pod> {
    let live: Vec<_> = ledger.pods_of_workload(workload).filter(|pod| pod.is_live()).collect();
    let size = Some(live.len().to_smolstr());
    let membership = Membership { name: workload.key.group_key().name, size, ..Membership::default() };
    let member = |pod: &Arc<Pod>| {
        let mut member = Pod { priority: workload.priority, group: None, ..Pod::clone(pod) };
        scheduling_mut(&mut member).membership = Some(membership.clone().into());
        member
    };
    live.into_iter().map(member).collect()
}
