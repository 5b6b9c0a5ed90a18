//! Whether kube-scheduler's own preemption could make room for a pod.
//!
//! It evicts pods of lower priority from one node, for anything but the devices of claims, and no budget stops it.

use std::{slice::from_ref, sync::Arc};

use super::occupancy::{Occupancy, OccupiedNode};
use crate::{
    claims::Needs,
    model::Pod,
    scheduler::{Candidate, Checks, Query, Scenario},
};

/// So many nodes that look right are tried in full.
const MAX_TRIES: usize = 8;

/// Whether some node has the pod's devices free, and refuses it only for pods of lower priority.
pub fn stock_preemption_helps(needs: &Needs, scenario: &Scenario) -> bool {
    let ledger = scenario.ledger();
    let priority = ledger.priority_of(&needs.pod);
    if ledger.never_preempts(&needs.pod) || !ledger.may_have_priority_below(priority) {
        return false;
    }
    let is_lower = |pod: &Pod| ledger.priority_of(pod) < priority;
    let is_curable = |node: &OccupiedNode| {
        let mut freed = vec![0u64; node.lacking.iter().count()];
        for (_, amounts) in node.loads().filter(|(pod, _)| is_lower(pod)) {
            freed.iter_mut().zip(amounts).for_each(|(sum, amount)| *sum = sum.saturating_add(amount));
        }
        node.pods().any(|pod| is_lower(pod))
            && node.lacking.iter().zip(freed).all(|((_, lacking), freed)| lacking <= freed)
            && node.conflicts.iter().all(|pod| is_lower(pod))
            && node.surpluses.iter().all(|surplus| {
                node.pods().filter(|pod| is_lower(pod) && surplus.among.contains(&pod.key)).count() as u64
                    >= surplus.count
            })
    };
    let query = Query { quick: true, ..Query::default() };
    let mut occupancy = Occupancy::new(scenario, needs, Checks::All);
    let victims_on = |Candidate { node, .. }: Candidate| {
        let occupied = occupancy.node(&node).filter(is_curable)?;
        let victims: Vec<Arc<Pod>> = occupied.pods().filter(|pod| is_lower(pod)).cloned().collect();
        Some((node, victims))
    };
    let fits =
        |scenario: &Scenario, node| !scenario.rank(needs, query.among(from_ref(&node))).fits.is_empty();
    let with_free_devices = scenario.rank(needs, Query { checks: Checks::Lasting, ..query }).fits;
    let mut refusing = with_free_devices.into_iter().filter_map(victims_on).take(MAX_TRIES);
    refusing.any(|(node, victims)| {
        !fits(scenario, node.clone()) && fits(&scenario.after_removing(&victims), node)
    })
}
