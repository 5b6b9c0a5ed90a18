//! Looks through the pods that wait for one that moves would let start. Counting rules out most.

use std::sync::Arc;

use super::plan::{MoveRequest, plan_moves};
use crate::{
    claims::Needs,
    model::{ClaimKey, Moment, Pod, Timestamp},
    reconcile::{
        Unit,
        nomination::choose::{PlanRequest, enough_of, place_in_line},
        snapshots::LazyScenario,
    },
    scheduler::victims::{devices_wanted, idle_devices},
};

/// What a round reads.
#[derive(Clone, Debug)]
pub struct MoveRound {
    /// In the order of their line, each with its pods.
    pub units: Vec<(Unit, Vec<Arc<Pod>>)>,
    pub moving: MoveRequest,
    pub cluster: LazyScenario,
    pub begun: Moment,
    pub now: Timestamp,
}

impl MoveRound {
    /// The first unit for which there is a plan.
    pub fn plan(&self) -> Option<Unit> {
        let ledger = &self.cluster.ledger;
        let cluster = self.cluster.get();
        let at_most = idle_devices(cluster, |used| used.is_saving);
        let has_plan = |pods: &[Arc<Pod>]| {
            let wanted = devices_wanted(&Needs::of_all(ledger, &pods[..enough_of(pods, ledger)]), ledger);
            let is_enough_open = || {
                let open = self.open_to(pods);
                wanted <= idle_devices(cluster, |used| open.contains(&used.holder))
            };
            let request = || PlanRequest::new(pods.to_vec(), self.now, 0);
            wanted <= at_most
                && is_enough_open()
                && plan_moves(&request(), &self.moving, false, cluster).is_some()
        };
        self.units.iter().find(|(_, pods)| has_plan(pods)).map(|(unit, _)| unit.clone())
    }

    /// The holders of what is kept for the pods, or for savers behind them.
    fn open_to(&self, pods: &[Arc<Pod>]) -> Vec<ClaimKey> {
        let ledger = &self.cluster.ledger;
        let place = place_in_line(pods, ledger);
        let savers =
            ledger.savers().filter(|(_, other)| place <= other.place_in_line()).map(|(claim, _)| claim);
        let mut open = ledger.placeholders_of(savers);
        open.extend(pods.first().and_then(|pod| ledger.reservation_open_to(pod)));
        open
    }
}
