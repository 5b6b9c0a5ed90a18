//! A plan is stored only once its pods' claims exist.
//!
//! A quota or an admission policy may forbid them, and only the API server knows. Nobody must be evicted for such a pod.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{State, contenders::AwaitedClaims};
use crate::{
    claims::Needs,
    ledger::AssumedPod,
    model::{Cause, Moment, Nomination, ObjectKey, Pod, Write},
    reconcile::{
        Action,
        queue::{Unit, Work},
        quota,
        serve::{creation, not_created},
        step::Creator,
    },
    scheduler::nominees,
};

/// How often to look whether the stock controller has made the claims.
const RECHECK: Duration = Duration::from_secs(1);
/// A shorter wait for it is not worth a write.
const TOLD_AFTER: Duration = Duration::from_secs(3);

impl State {
    /// The writes to make before the nomination, or None if all its claims exist. There are none while those are left to
    /// the stock controller.
    pub(super) fn create_claims_first(
        &mut self,
        unit: &Unit,
        nomination: &Nomination,
        now: Moment,
    ) -> Option<Vec<Action>> {
        let pods: Vec<_> = self.existing_nominees(nomination).map(|binding| binding.pod).collect();
        let mut claims = BTreeSet::new();
        let mut actions = Vec::new();
        let all_needs = Needs::of_all(&self.ledger, &pods);
        for needs in &all_needs {
            let missing = needs.uncreated().filter(|need| claims.insert(ObjectKey::Claim(need.key.clone())));
            actions.extend(missing.filter_map(|need| creation(needs, need, false)));
        }
        let waiting = self.claim_creation.waiting_claims(self.settings.creation);
        if let Ok(Some(in_the_way)) = quota::make_room(&all_needs, &self.ledger, waiting) {
            return Some(
                in_the_way.claims.into_iter().map(|claim| Write::DeleteClaim(claim).into()).collect(),
            );
        }
        let contender = self.backlog.contenders.records.get_mut(unit)?;
        let since = contender.awaited_claims.take().map_or(now, |awaited| awaited.since);
        contender.awaited_claims = Some(AwaitedClaims { pods, since });
        let last = actions.last()?.write.target().0;
        if self.claim_creation.creator(self.settings.creation, Some(since), now) != Creator::Us {
            self.backlog.queue.retry_at(&Work::Contending(unit.clone()), now + RECHECK);
            return Some(Vec::new());
        }
        self.backlog.contenders.last_created = Some(last);
        Some(actions)
    }

    /// A claim of extended resources is made anew for each attempt, so it is only tried.
    pub(super) fn try_extended_claims(&self, nomination: &Nomination) -> Vec<Action> {
        let dry_run = |AssumedPod { pod, node }: AssumedPod| {
            let needs = Needs::of(&self.ledger, &pod);
            let need = needs.missing_extended(&self.ledger.view(self.ledger.node(&node)?))?;
            let mut action = creation(&needs, &need, false)?;
            if let Write::CreateClaim { dry_run, .. } = &mut action.write {
                *dry_run = true;
            }
            Some(action)
        };
        self.existing_nominees(nomination).filter_map(dry_run).collect()
    }

    /// No claim can be made for a pod that is still to come.
    fn existing_nominees(&self, nomination: &Nomination) -> impl Iterator<Item = AssumedPod> + use<> {
        nominees(nomination, &self.ledger).into_iter().filter(|nominee| !nominee.pod.is_to_come)
    }

    /// Whether the last plan still lacks a claim that is left to the stock controller, so that a new search is of no use.
    pub(super) fn awaits_stock_controller(&mut self, unit: &Unit, now: Moment) -> bool {
        let awaited =
            self.backlog.contenders.records.get(unit).and_then(|record| record.awaited_claims.clone());
        let Some(AwaitedClaims { pods, since }) = awaited else { return false };
        let missing_entry = |pod: &Arc<Pod>| {
            Needs::of(&self.ledger, self.ledger.latest_taking_turns(pod)?).uncreated().next()?.entry.clone()
        };
        let Some(entry) = pods.iter().find_map(missing_entry) else { return false };
        if self.claim_creation.creator(self.settings.creation, Some(since), now) == Creator::Us {
            return false;
        }
        if now >= since + TOLD_AFTER {
            self.note_no_victims(&pods, Some(&nothing_freed(&not_created(&entry))));
        }
        self.backlog.queue.retry_at(&Work::Contending(unit.clone()), now + RECHECK);
        true
    }

    /// The API server has refused to create a claim, which may be one that a plan waits for.
    pub(super) fn note_claim_refused(&mut self, write: &Write, error: &str, now: Moment) {
        let key = write.target().0;
        let wants_it = |pod: &Arc<Pod>| {
            matches!(&key, ObjectKey::Claim(key) if key.namespace == pod.key.namespace
                && Needs::of(&self.ledger, pod).keys().any(|own| own == key))
        };
        let waiting = self.backlog.contenders.records.iter().find_map(|(unit, record)| {
            let pods = &record.awaited_claims.as_ref()?.pods;
            pods.iter().any(wants_it).then(|| (unit.clone(), pods.clone()))
        });
        if let Some((unit, pods)) = waiting {
            let cause = nothing_freed(&write.failure(error));
            self.note_no_victims(&pods, Some(&cause));
            self.note_no_plan(&unit, Err(cause), Duration::ZERO, now);
        }
    }
}

fn nothing_freed(why: &Cause) -> Cause {
    Cause::new(
        why.reason,
        format!("Nothing is freed or saved for it until its claims exist. {}", why.message),
    )
}
