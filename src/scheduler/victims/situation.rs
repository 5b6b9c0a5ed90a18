//! The preemptors in a scenario that some pods have left, and whether they fit there.

use std::sync::Arc;

use super::{candidates::Evictables, steps::StepBudget};
use crate::{
    claims::{Needs, Supply, Verdict},
    ledger::Ledger,
    model::Pod,
    scheduler::{Explanation, Placed, Query, Scenario, Unschedulable, schedule, spreads_against},
};

/// The pods' needs are kept in step with the scenario, since a claim that they share with a victim may be released.
#[derive(Clone)]
pub(super) struct Situation {
    pub scenario: Scenario,
    pub pods: Vec<Needs>,
}

impl Situation {
    pub fn ledger(&self) -> &Ledger {
        self.scenario.ledger()
    }

    /// The same pods in a later state of the cluster.
    pub fn moved_to(&self, scenario: Scenario) -> Self {
        let mut pods = self.pods.clone();
        for need in pods.iter_mut().flat_map(|needs| &mut needs.entries).filter(|need| need.claim().is_some())
        {
            if let Some((old, new)) = self.ledger().claim(&need.key).zip(scenario.ledger().claim(&need.key))
                && !Arc::ptr_eq(old, new)
            {
                need.supply = Supply::Claim(new.clone());
                need.lost.take_if(|_| new.allocation.is_none());
            }
        }
        Self { scenario, pods }
    }

    /// Once these pods have gone.
    pub fn without(&self, gone: &[Arc<Pod>]) -> Self {
        self.moved_to(self.scenario.after_removing(gone))
    }

    /// The test that every set of victims must pass.
    pub fn fits_without(&self, gone: &[Arc<Pod>], query: Query, steps: &StepBudget) -> bool {
        let after = self.without(gone);
        let changed = after.ledger().changed_since(self.ledger().cursor());
        let all = self.ledger().node_count();
        let updated = if changed.all { all } else { changed.named.len() };
        steps.spend(
            100 * self.pods.len()
                + 20 * gone.len()
                + 10 * updated
                + query.nodes.names().map_or(all, <[_]>::len),
        );
        let result = after.place(query);
        if result.as_ref().is_err_and(|why| why.verdict() == Verdict::Undecided) {
            steps.note_undecided(false);
        }
        result.is_ok()
    }

    /// The search for victims takes it that one more eviction does no harm. One that empties a domain of the pods' spread
    /// does, so among such candidates a search that finds nothing has ruled nothing out.
    pub fn note_harmful(&self, candidates: &Evictables, steps: &StepBudget) {
        let mut spreading: Vec<_> = self.pods.iter().map(|needs| &needs.pod).collect();
        spreading.dedup_by(|a, b| a.scheduling().spread == b.scheduling().spread);
        spreading.retain(|pod| !pod.scheduling().spread.is_empty());
        let mut victims = candidates.list.iter().flat_map(|candidate| &candidate.pods);
        if victims.any(|victim| !victim.deleting && spreading.iter().any(|pod| spreads_against(pod, victim)))
        {
            steps.is_inexact.set(true);
        }
    }

    /// Whether and where the pods fit as things are.
    pub fn place(&self, query: Query) -> Result<Placed, Unschedulable> {
        let explanation = query.explanation.min(Explanation::Plain);
        schedule(&self.pods, &self.scenario, Query { explanation, ..query })
    }
}
