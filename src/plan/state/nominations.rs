//! The turns of stored nominations, and of the placeholders that belong to them.

use std::{sync::Arc, time::Duration};

use super::{Clock, State};
use crate::{
    model::{Cause, Claim, Means, Moment, Nomination, ObjectKey, Reason, Write},
    plan::{
        Action,
        nomination::{
            advance::{Advance, Input, Stage},
            what_if::nominees,
        },
        queue::{Unit, Work},
    },
};

/// How long a nomination lasts while no pod is on its way out and its own do not take their devices.
const LAPSE: Duration = Duration::from_secs(60);
/// How long a nomination outlasts doubts about its victims. It evicts nobody meanwhile.
const PATIENCE: Duration = Duration::from_secs(10);
/// Deadlines and budgets can end a nomination without any event that concerns it.
const RECHECK: Duration = Duration::from_secs(1);

impl State {
    /// Deletes a placeholder that belongs to no nomination.
    pub(super) fn sweep_placeholder(&self, claim: &Arc<Claim>) -> Option<Action> {
        let placeholder = self.ledger.own_placeholder(claim)?;
        let is_orphan =
            self.ledger.nomination(&self.ledger.placeholder_key(&placeholder.uid, None)).is_none();
        is_orphan.then(|| Write::DeleteClaim(claim.clone()).into())
    }

    pub(super) fn begin_nomination(
        &mut self,
        claim: Arc<Claim>,
        nomination: Arc<Nomination>,
        work: &Work,
        clock: Clock,
    ) -> Option<Input> {
        self.backlog.queue.retry_at(work, clock.now + RECHECK);
        let lapses_at = self.backlog.contenders.watch(&claim.uid, clock.now).active_at + LAPSE;
        let lacks_budgets = self.settings.preemption && !self.can_preempt() && clock.now < lapses_at;
        if !self.permission.is_fenced() || lacks_budgets {
            return None;
        }
        let keys = || nomination.pods.iter().map(|nominee| nomination.key_of(nominee));
        let is_allocating =
            |key| self.ledger.claims_of(&key).any(|claim| self.ledger.hold(&claim.key).is_some());
        let is_being_served = keys().any(|key| self.binds.is_earmarked(&key) || is_allocating(key));
        let is_unwritable =
            |key: &ObjectKey| self.outstanding.is_under_way(key) || self.outstanding.has_failed(key);
        let unwritable = keys().filter(|key| is_unwritable(&ObjectKey::Pod(key.clone()))).collect();
        let watched = self.backlog.contenders.watch(&claim.uid, clock.now);
        if is_being_served {
            watched.active_at = clock.now;
        }
        let is_out_of_patience = watched.in_doubt_since.is_some_and(|since| clock.now >= since + PATIENCE);
        let ending = if watched.is_superseded {
            Some("Other victims have been chosen.".into())
        } else if !nomination.saves_up() && clock.now >= lapses_at && !is_being_served {
            Some(format!(
                "No victim has been on its way out for {} s, so the devices are no longer saved.",
                LAPSE.as_secs()
            ))
        } else {
            None
        };
        Some(Input {
            ending: ending.map(|message| Cause::new(Reason::DevicesInUse, message)),
            refused: self
                .backlog
                .contenders
                .refused
                .iter()
                .map(|(pod, (_, answer))| (pod.clone(), answer.clone()))
                .collect(),
            ledger: self.ledger.clone(),
            preempts: self.settings.preemption,
            saving: self.settings.saving,
            options: self.options(true),
            now: clock.wall,
            is_out_of_patience,
            is_being_served,
            unwritable,
            claim,
            nomination,
        })
    }

    pub(super) fn commit_nomination(&mut self, input: &Input, advance: Advance, now: Moment) -> Vec<Action> {
        let Input { claim, nomination, .. } = input;
        let Advance { mut writes, stage } = advance;
        let pods: Vec<_> =
            nominees(nomination, &self.ledger).into_iter().map(|binding| binding.pod).collect();
        let is_current =
            self.ledger.nomination(&claim.key).is_some_and(|(cached, _)| cached.uid == claim.uid);
        // While the guard is not in force, what is freed could go to anyone.
        if !is_current || pods.len() < nomination.pods.len() || !self.permission.may_allocate(now) {
            writes.retain(|write| !matches!(write, Write::Evict { .. }));
        }
        let contenders = &mut self.backlog.contenders;
        writes.retain(|write| !matches!(write, Write::Evict { pod, .. } if contenders.evicted.contains(&(pod.key.clone(), pod.uid.clone()))));
        let watched = contenders.watch(&claim.uid, now);
        if stage == (Stage::Waiting { has_leavers: true }) {
            watched.active_at = now;
        }
        watched.in_doubt_since = (stage == Stage::InDoubt).then(|| watched.in_doubt_since.unwrap_or(now));
        let is_superseded = watched.is_superseded;
        let Some(unit) = pods.first().map(|pod| Unit::of(pod, &self.ledger)) else {
            return writes.into_iter().map(Action::from).collect();
        };
        let result = match stage {
            _ if is_superseded || !is_current => None,
            Stage::Waiting { .. } | Stage::InDoubt => None,
            Stage::Ready | Stage::Served => Some(Ok(())),
            Stage::Ended(cause) => Some(Err(cause)),
        };
        if let Some(contender) = contenders.records.get_mut(&unit) {
            if let (Means::SaveUp { until, .. }, Some(saving)) = (nomination.means, input.saving)
                && until <= input.now
            {
                contender.saves_from = now.saturating_add(saving.after);
            }
            if contender.call.is_some() && result.is_some() {
                contender.result = result.clone();
            }
        }
        if let Some(Err(cause)) = result {
            contenders.note_miss(&unit, Duration::ZERO, now);
            self.note_no_victims(&pods, Some(&cause).filter(|cause| cause.reason == Reason::EvictionRefused));
        }
        if is_superseded {
            self.backlog.queue.retry_at(&Work::contending(unit), now + RECHECK / 10);
        }
        writes.into_iter().map(Action::from).collect()
    }

    pub(super) fn prune_nominations(&mut self, now: Moment) {
        let contenders = &mut self.backlog.contenders;
        contenders.refused.retain(|_, (until, _)| now < *until);
        contenders.evicted.retain(|(key, uid)| {
            self.ledger.any_pod(key).is_some_and(|pod| pod.uid == *uid && !pod.deleting)
        });
        contenders.watched.retain(|uid, _| self.ledger.nominations().any(|(claim, _)| claim.uid == *uid));
    }
}
