//! What becomes of the loans that a saver has made. None may outlast its end.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    claims::{Needs, extended::lacks_claim_on},
    ledger::Ledger,
    model::{Loan, NodeName, Nomination, PlacedOn, Pod, PodKey, PoolId, Timestamp, Write, after},
};

/// What is due for a saver's loans.
#[derive(Default)]
pub(super) struct LoanUpkeep {
    /// They delete borrowers, or take devices back from those that are not bound.
    pub writes: Vec<Write>,
    /// The borrowers that lose their loans, or have no use for them.
    pub ended: BTreeSet<PodKey>,
    /// Those of them that did not start in time.
    pub lapsed: Vec<Arc<Pod>>,
    /// When something is next due.
    pub due: Option<Timestamp>,
}

/// Whether the pod has all that it needs on the node. A claim of extended resources may come only after it is placed.
pub(super) fn has_devices(pod: &Arc<Pod>, node: &NodeName, ledger: &Ledger) -> bool {
    Needs::of(ledger, pod).are_reserved()
        && !ledger.node(node).is_some_and(|node| lacks_claim_on(pod, node, ledger))
}

/// Whether the borrower has yet to take what is lent.
pub(super) fn is_pending(loan: &Loan, ledger: &Ledger) -> bool {
    ledger.borrower(loan).is_some_and(|pod| {
        let counts = pod.node.is_some() || !pod.entries.is_empty() || ledger.binding(&pod.key).is_some();
        let has_taken = counts && has_devices(pod, &loan.node, ledger);
        !pod.has_started() && !has_taken
    })
}

/// The pools whose devices stay out of placeholders, since a borrower is about to take some.
pub(super) fn pools_on_loan(nomination: &Nomination, ledger: &Ledger) -> BTreeSet<PoolId> {
    let pending = nomination.loans.iter().filter(|loan| is_pending(loan, ledger));
    let views = pending.filter_map(|loan| ledger.node(&loan.node)).map(|node| ledger.view(node));
    views.flat_map(|view| view.pools).map(|pool| pool.pool.id.clone()).collect()
}

/// Whether a placeholder still has devices that these pods have borrowed.
pub(in crate::reconcile) fn await_loans(pods: &[Arc<Pod>], ledger: &Ledger) -> bool {
    let lender = pods.iter().find_map(|pod| ledger.nomination(ledger.loan_to(pod)?.0));
    lender.is_some_and(|(claim, nomination)| {
        let lent = pools_on_loan(nomination, ledger);
        let held = ledger
            .savings(claim)
            .filter_map(|it| it.allocation.as_ref().or(ledger.hold(&it.key).map(|it| &it.allocation)));
        held.flat_map(|allocation| allocation.results()).any(|result| lent.contains(&result.pool_id()))
    })
}

impl LoanUpkeep {
    /// Looks at each loan whose borrower has not ended.
    pub fn of(nomination: &Nomination, ledger: &Ledger, now: Timestamp) -> Self {
        let mut upkeep = Self::default();
        for (loan, pod) in nomination.loans.iter().filter_map(|loan| Some((loan, ledger.borrower(loan)?))) {
            let has_room = pod.node.is_some() && !is_pending(loan, ledger);
            if has_room && !is_in_the_way(pod, nomination, ledger) {
                upkeep.ended.insert(pod.key.clone());
            } else if has_room {
                upkeep.recall(loan, pod, now);
            } else if now < loan.start_by {
                upkeep.note_due(loan.start_by);
            } else if has_any_devices(pod, ledger) {
                upkeep.writes.extend(take_back(loan, pod));
                upkeep.recall(loan, pod, now);
            } else {
                upkeep.ended.insert(pod.key.clone());
                upkeep.lapsed.push(pod.clone());
            }
        }
        upkeep
    }

    /// Deletes the borrower at the last moment that has it gone by the loan's end, unless it is on its way by then.
    fn recall(&mut self, loan: &Loan, pod: &Arc<Pod>, now: Timestamp) {
        let run_time = &pod.scheduling().run_time;
        if pod.deleting && pod.grace_seconds <= run_time.grace_seconds {
            return;
        }
        let stopped = pod.started_at.zip(run_time.until_stopped()).map(|(start, limit)| after(start, limit));
        let is_on_its_way =
            if pod.deleting { pod.leaves_by } else { stopped }.is_some_and(|end| end <= loan.until);
        let due = if is_on_its_way { Ok(loan.until) } else { loan.until.saturating_sub(run_time.grace()) };
        match due {
            Ok(due) if now < due => self.note_due(due),
            _ => self.writes.push(Write::EndLoan { pod: pod.clone(), dry_run: false }),
        }
    }

    fn note_due(&mut self, time: Timestamp) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }
}

/// Its scheduler may have put it elsewhere, and a member of a group may have needed nothing that is saved.
fn is_in_the_way(pod: &Pod, nomination: &Nomination, ledger: &Ledger) -> bool {
    let mut results =
        ledger.claims_of(&pod.key).flat_map(|claim| &claim.allocation).flat_map(|it| it.results());
    nomination.nodes().any(|node| pod.node.as_ref() == Some(node))
        || results.any(|own| nomination.devices.results().iter().any(|it| it.pool_id() == own.pool_id()))
}

fn has_any_devices(pod: &Arc<Pod>, ledger: &Ledger) -> bool {
    let needs = Needs::of(ledger, pod);
    ledger.binding(&pod.key).is_some()
        || needs.claims().any(|claim| claim.allocation.is_some() || ledger.hold(&claim.key).is_some())
}

/// A placement that has long expired has the pod's devices given back, whoever allocated them. An attempt ends by itself.
fn take_back(loan: &Loan, pod: &Arc<Pod>) -> Option<Write> {
    let unbound = pod.unbound();
    let expired = PlacedOn { node: loan.node.clone(), until: Timestamp::UNIX_EPOCH };
    let is_with_scheduler = pod.node.is_none()
        && !unbound.is_gated()
        && unbound.deferred_to.is_none()
        && pod.bind_token.is_none();
    (is_with_scheduler && unbound.placed.as_ref() != Some(&expired))
        .then(|| Write::Place { pod: pod.clone(), placed: Some(expired) })
}
