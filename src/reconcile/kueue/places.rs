//! Finds places for a Workload's stand-ins, and makes its reservation of them.

use std::sync::Arc;

use super::stand_ins::StandIns;
use crate::{
    claims::{Grant, Needs},
    ledger::{AssumedPod, Earmarks, Ledger},
    model::{AdmissionPlan, Allocation, Cause, KueueWorkload, Maker, NodeName, Place, Pod, Reservation},
    reconcile::{
        group::places::place_of,
        serve::{set_share_ids, share_ids},
    },
    scheduler::{Placed, Scenario, victims::Preemption},
};

/// Each stand-in's node and devices, once the victims have gone.
#[derive(Debug, Default)]
pub(super) struct Found {
    pub pods: Vec<(AssumedPod, Earmarks)>,
    pub victims: Vec<Arc<Pod>>,
}

/// The cluster as the Workload should see it: nothing that is kept for it is in its way.
pub(super) fn seen_by(workload: &KueueWorkload, stand_ins: &StandIns, cluster: &Scenario) -> Scenario {
    let key = workload.key.group_key();
    match cluster.ledger().has_reservation_for(&key) {
        true => cluster.imagining(|ledger| ledger.drop_reservation(&key)).seen_by(&stand_ins.pods()),
        false => cluster.seen_by(&stand_ins.pods()),
    }
}

impl Found {
    /// The pods where an answer has put them.
    pub fn of(pods: &[Arc<Pod>], placed: Placed) -> Self {
        let pods = pods.iter().cloned().zip(placed.pods);
        let pods = pods.map(|(pod, it)| (AssumedPod { pod, node: it.node }, Grant::earmarks(&it.grants)));
        Self { pods: pods.collect(), victims: Vec::new() }
    }

    /// Has `search` place each part beside those before it.
    pub fn part_by_part(
        stand_ins: &StandIns,
        seen: &Scenario,
        search: impl Fn(&[Needs], &Scenario) -> Result<Preemption, Cause>,
    ) -> Result<Self, Cause> {
        let mut all = Self::default();
        let mut scenario = seen.clone();
        for (position, part) in stand_ins.parts.iter().enumerate() {
            let Preemption { victims, placed, .. } =
                search(&Needs::of_all(scenario.ledger(), part), &scenario)?;
            let Self { pods, .. } = Self::of(part, placed);
            if position + 1 < stand_ins.parts.len() {
                scenario = scenario.after_evicting(&victims).imagining(|ledger| {
                    for (assumed, earmarks) in pods.iter().cloned() {
                        ledger.earmark(&assumed.pod.key, earmarks);
                        ledger.assume_bound(assumed);
                    }
                });
            }
            all.pods.extend(pods);
            all.victims.extend(victims);
        }
        Ok(all)
    }

    /// The nodes, one for each pod.
    pub fn nodes(&self) -> impl Iterator<Item = &NodeName> {
        self.pods.iter().map(|(assumed, _)| &assumed.node)
    }

    /// The same places always make the same reservation, so that a repeated turn writes nothing new.
    pub fn into_reservation(
        self,
        workload: &KueueWorkload,
        plan: AdmissionPlan,
        ledger: &Ledger,
    ) -> Reservation {
        let seed =
            plan.demand.bytes().fold(0u128, |seed, byte| seed.wrapping_mul(31).wrapping_add(byte.into()));
        let mut ids = share_ids(seed);
        let maker = Maker { kind: "Workload".into(), name: workload.key.name.clone(), ..Maker::default() };
        let priority = self.pods.iter().map(|(assumed, _)| ledger.priority_of(&assumed.pod)).min();
        let place = |(AssumedPod { pod, node }, earmarks): (AssumedPod, Earmarks)| -> Place {
            let mut devices =
                Allocation::of(earmarks.iter().flat_map(|(_, it)| it.occupying()).cloned().collect());
            set_share_ids(&mut devices, &mut ids);
            place_of(&Needs::of(ledger, &pod), &maker, &node, [&devices].into_iter())
        };
        Reservation {
            namespace: workload.key.namespace.clone(),
            group: workload.key.group_key().name,
            size: self.pods.len(),
            priority: priority.unwrap_or_default(),
            places: self.pods.into_iter().map(place).collect(),
            admission: Some(plan),
            ..Reservation::default()
        }
    }
}
