//! What is particular to nominations that save up: their loans, and changes to them that are on their way.
//!
//! A saver that moves has been told when it starts. So its new nodes are kept from the moment that the write is sent, and its
//! old ones until the watch shows another version of its placeholder.

use std::sync::Arc;

use super::{Ledger, journal::Entry};
use crate::model::{
    Allocation, Claim, ClaimKey, Consumer, Loan, NodeName, Nomination, Placeholder, Pod, Purpose,
};

impl Ledger {
    /// The nominations of the pods and groups that save up.
    pub fn savers(&self) -> impl Iterator<Item = (&Arc<Claim>, &Arc<Nomination>)> {
        self.nominations().filter(|(_, nomination)| nomination.saves_up())
    }

    /// The nodes that the nomination keeps, with those that it is moving to.
    pub fn nodes_kept_by<'a>(&'a self, key: &ClaimKey) -> impl Iterator<Item = &'a NodeName> + use<'a> {
        let stored = self.nomination(key).map(|(_, nomination)| nomination);
        stored.into_iter().chain(self.unstored_nomination(key)).flat_map(|nomination| nomination.nodes())
    }

    /// What is being written in place of the nomination.
    pub fn unstored_nomination(&self, key: &ClaimKey) -> Option<&Arc<Nomination>> {
        self.placeholders.rewritten.get(key)
    }

    /// Keeps all that this nomination names, beside what the placeholder does.
    pub fn rewrite_nomination(&mut self, claim: &Claim, nomination: Arc<Nomination>) {
        let Some(placeholder) = claim.placeholder() else { return };
        nomination.nodes().for_each(|node| self.accounts.journal.note(Entry::Node(node.clone())));
        self.placeholders.rewritten.insert(claim.key.clone(), nomination);
        self.charge_nomination(&placeholder.uid);
    }

    /// In a copy of the ledger, frees all that a saver keeps. Its borrowers still have their loans' ends.
    pub fn keep_only_loans(&mut self, claim: &Claim) {
        self.drop_nomination(claim);
        let Some(placeholder) = claim.placeholder() else { return };
        let Some(nomination) = placeholder.nomination.as_ref().filter(|it| !it.loans.is_empty()) else {
            return;
        };
        let emptied =
            Nomination { pods: Vec::new(), devices: Allocation::default(), ..Nomination::clone(nomination) };
        let placeholder = Placeholder { nomination: Some(emptied.into()), ..Placeholder::clone(placeholder) };
        self.set_claim(
            &claim.key,
            Some(Claim { purpose: Purpose::Placeholder(placeholder.into()), ..claim.clone() }),
        );
    }

    /// The pod's loan, with the name of its lender's nomination. One that is being withdrawn is none.
    pub fn loan_to(&self, pod: &Pod) -> Option<(&ClaimKey, &Loan)> {
        if !self.saves_anything() {
            return None;
        }
        self.nominations_naming(&pod.key).find_map(|key| {
            let loan = self.nomination(key)?.1.loans.iter().find(|loan| loan.uid == pod.uid)?;
            self.unstored_nomination(key).is_none_or(|next| next.loans.contains(loan)).then_some((key, loan))
        })
    }

    /// The very pod that has the loan, unless it is gone or has finished.
    pub fn borrower(&self, loan: &Loan) -> Option<&Arc<Pod>> {
        self.any_pod(&loan.key()).filter(|pod| pod.uid == loan.uid && !pod.is_done())
    }

    /// Whether the claim has its devices on loan, and one of these would be a new consumer that may keep them for longer.
    pub fn refuses_consumers(&self, claim: &Claim, consumers: &[Consumer]) -> bool {
        let borrows = |consumer: &Consumer| {
            self.consuming_pod(claim, consumer).is_some_and(|pod| self.loan_to(pod).is_some())
        };
        self.saves_anything()
            && claim.reserved_for.iter().any(borrows)
            && consumers.iter().any(|consumer| !claim.reserved_for.contains(consumer) && !borrows(consumer))
    }

    /// The nomination that lends to all of a claim's users.
    pub(super) fn lender_to_all<'a>(&self, users: impl Iterator<Item = &'a Arc<Pod>>) -> Option<ClaimKey> {
        let mut lenders = users.filter(|pod| !pod.is_done()).map(|pod| self.loan_to(pod).map(|(key, _)| key));
        let first = lenders.next()??;
        lenders.all(|other| other == Some(first)).then(|| first.clone())
    }
}
