//! The turn in which a saver lends, and what keeps a saver's word while its nomination is being rewritten.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{Clock, State};
use crate::{
    ledger::Ledger,
    model::{ClaimKey, Moment, NodeName, Nomination, ObjectKey, Pod, Write},
    reconcile::{
        Action, Reply,
        nomination::{advance::NominationInput, lending::LendingInput},
        queue::Work,
    },
};

/// How long a pod borrows nothing that has lost a loan, or that claimant may not delete.
const BARRED_FOR: Duration = Duration::from_secs(600);

impl State {
    /// Copies out what a loan depends on. None unless the saver's last turn has left it waiting for pods to end.
    pub(super) fn begin_lending(
        &mut self,
        key: &ClaimKey,
        work: &Work,
        clock: Clock,
    ) -> Option<LendingInput> {
        let (claim, nomination) = self.ledger.nomination(key)?;
        let contenders = &self.backlog.contenders;
        let waits = contenders.watched.get(&claim.uid).is_some_and(|watched| watched.waits_for_ends);
        let is_being_written = self.outstanding.park(&ObjectKey::Claim(key.clone()), work);
        if !waits || is_being_written || self.ledger.unstored_nomination(key).is_some() {
            return None;
        }
        if !self.permission.may_allocate(clock.now) {
            self.permission.held_up.insert(work.clone());
            return None;
        }
        Some(LendingInput {
            claim: claim.clone(),
            nomination: nomination.clone(),
            barred: contenders.barred_from_loans.keys().cloned().collect(),
            cluster: self.scenario(clock),
            now: clock.wall,
        })
    }

    /// Returns the writes, unless the saver has moved on meanwhile.
    pub(super) fn commit_lending(
        &mut self,
        input: &LendingInput,
        writes: Vec<Write>,
        now: Moment,
    ) -> Vec<Action> {
        if writes.iter().any(|write| matches!(write, Write::AllocatePlaceholder { .. })) {
            self.wake_contenders_above(input.nomination.priority, now);
        }
        let key = &input.claim.key;
        let is_current = self.ledger.claim(key).is_some_and(|claim| Arc::ptr_eq(claim, &input.claim))
            && self.ledger.unstored_nomination(key).is_none();
        writes.into_iter().filter(|_| is_current).map(Action::from).collect()
    }

    /// Keeps all that a saver's next nomination names, from now on. False if one of its nodes has changed since the turn
    /// began, so that its times may be wrong.
    pub(super) fn keep_rewritten(&mut self, input: &NominationInput, next: &Arc<Nomination>) -> bool {
        let claim = &input.claim;
        if let Some(sent) = self.ledger.unstored_nomination(&claim.key) {
            return sent == next;
        }
        let changed = self.ledger.changed_since(input.cluster.ledger.cursor());
        let newly_saved = self.saved_since(&input.cluster.ledger);
        let mut nodes = input.nomination.nodes().chain(next.nodes());
        let is_current = !changed.all
            && self.ledger.claim(&claim.key).is_some_and(|cached| Arc::ptr_eq(cached, claim))
            && !nodes.any(|node| changed.named.contains(node) || newly_saved.contains(node));
        if is_current {
            self.ledger.rewrite_nomination(claim, next.clone());
        }
        is_current
    }

    /// The nodes that savers keep now, and did not in this earlier copy of the ledger.
    pub(super) fn saved_since<'a>(&'a self, earlier: &Ledger) -> BTreeSet<&'a NodeName> {
        let mut added = BTreeSet::new();
        for (claim, _) in self.ledger.savers().filter(|_| earlier.cursor() != self.ledger.cursor()) {
            let known: BTreeSet<_> = earlier.nodes_kept_by(&claim.key).collect();
            added.extend(self.ledger.nodes_kept_by(&claim.key).filter(|node| !known.contains(node)));
        }
        added
    }

    /// Has the pod borrow nothing for a while.
    pub(super) fn bar_from_loans(&mut self, pod: &Pod, now: Moment) {
        self.backlog.contenders.barred_from_loans.insert(pod.key.clone(), now + BARRED_FOR);
    }

    /// Takes in the reply to a borrower's deletion, or to its dry run.
    pub(super) fn settle_loan(&mut self, pod: &Pod, reply: &Reply, now: Moment) {
        if matches!(reply, Reply::Refused(_)) {
            self.bar_from_loans(pod, now);
        }
    }
}
