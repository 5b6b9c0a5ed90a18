//! Backfill: what is idle of a saver's devices goes to the first pod in line that will have left before the saver can start.
//!
//! This turn comes after those of all waiting pods, so only a pod that has found no other room borrows. What nobody borrows
//! goes into a placeholder.

use strum::IntoEnumIterator;

use crate::scheduler::Scenario;
use std::{cell::LazyCell, collections::BTreeSet, sync::Arc, time::Duration};

use super::{
    choose::pinned_to,
    loans::{has_devices, is_pending},
    next_saving,
    saving::storing,
};
use crate::{
    claims::Needs,
    ledger::Ledger,
    model::{
        Claim, Loan, NodeName, Nomination, Pod, PodKey, Reason, TIME_TO_START, Timestamp, Write, after,
        time_between, whole_seconds,
    },
    reconcile::{
        node_choice::unchecked,
        queue::{Rank, Unit},
        snapshots::LazyScenario,
    },
    scheduler::{
        Checks, Explanation, NodeSet, Query, has_volumes_to_bind, is_lack_of_room, live_members,
        members_to_come, schedule,
        victims::{Forecast, could_have_devices},
    },
};

/// What a borrower is given to start if a volume has to be made for it.
const TIME_WITH_VOLUMES: Duration = Duration::from_secs(600);
/// In one turn, so many pods or groups that fit by count are searched for.
const MAX_SEARCHES: usize = 16;

/// What the turn reads.
#[derive(Clone, Debug)]
pub struct LendingInput {
    pub claim: Arc<Claim>,
    pub nomination: Arc<Nomination>,
    pub cluster: LazyScenario,
    /// The pods that lately lost a loan, or that claimant may not delete.
    pub barred: BTreeSet<PodKey>,
    pub now: Timestamp,
}

impl LendingInput {
    fn ledger(&self) -> &Ledger {
        &self.cluster.ledger
    }

    /// The writes for one loan, or else the next that saves what is free.
    pub fn next(&self) -> Vec<Write> {
        let saving = next_saving(&self.claim, self.ledger());
        let loan = (saving.is_some() || self.may_have_idle_devices()).then(|| self.first_loan()).flatten();
        loan.unwrap_or_else(|| Vec::from_iter(saving))
    }

    /// No placeholder shows what is idle of a device plugin's.
    fn may_have_idle_devices(&self) -> bool {
        let ledger = self.ledger();
        let mut nodes = self.nomination.nodes().filter_map(|name| ledger.node(name));
        ledger.savings(&self.claim).any(|claim| claim.allocation.is_some())
            || nodes.any(|node| ledger.extended_resources.offered_by(node).next().is_some())
    }

    fn first_loan(&self) -> Option<Vec<Write>> {
        let ledger = self.ledger();
        let pending = self.nomination.loans.iter().filter(|loan| is_pending(loan, ledger));
        let promised: BTreeSet<_> = pending.map(|loan| &loan.node).collect();
        let nodes: BTreeSet<_> = self.nomination.nodes().filter(|node| !promised.contains(node)).collect();
        let open = ledger.placeholders_of([&self.claim]);
        let mut unfit = Vec::<&Arc<Pod>>::new();
        let mut searches = 0..MAX_SEARCHES;
        let without_saver = LazyCell::new(|| self.cluster.get().without_nominations([&self.claim]));
        let mut units = BTreeSet::new();
        for pod in self.candidates() {
            if unfit.iter().any(|other| asks_the_same(pod, other))
                || !self.may_borrow(pod)
                || !units.insert(Unit::of(pod, ledger))
            {
                continue;
            }
            let alone = [Needs::of(ledger, pod)];
            let cluster = self.cluster.get().without_load_of(&alone);
            let mut forecast = Forecast::new(&alone, &cluster, Checks::for_pod(pod), &open);
            let mut possible = nodes.iter().filter(|node| pinned_to(pod).is_none_or(|own| own == **node));
            if !possible.any(|node| forecast.first_room_on(node) == Some(self.now)) {
                unfit.push(pod);
            } else if let Some(pods) = self.with_its_group(pod) {
                if pods.len() > 1
                    && !could_have_devices(
                        &Needs::of_all(ledger, &pods),
                        NodeSet::All,
                        &open,
                        self.cluster.get(),
                    )
                {
                    unfit.push(pod);
                    continue;
                }
                searches.next()?;
                match self.lend_to(&pods, &without_saver, &promised) {
                    Some(writes) => return Some(writes),
                    None => unfit.push(pod),
                }
            }
        }
        None
    }

    /// The waiting pods that could be gone in time, by priority and age.
    fn candidates(&self) -> Vec<&Arc<Pod>> {
        let ledger = self.ledger();
        let Some(room) = self.nomination.room else { return Vec::new() };
        let short = ledger.waiting_with_limit_within(time_between(self.now, room.expected));
        let mut pods: Vec<_> = short.collect();
        pods.sort_by_cached_key(|pod| Rank::of_pod(pod, pod.version, ledger));
        pods
    }

    fn may_borrow(&self, pod: &Pod) -> bool {
        let lacks_room = |reason: &Reason| is_lack_of_room(*reason) || *reason == Reason::SavingUp;
        let waits = !pod.is_reported(false) || Reason::iter().filter(lacks_room).any(|it| pod.waits_with(it));
        waits
            && pod.bind_token.is_none()
            && pod.unbound().placed.is_none()
            && !self.barred.contains(&pod.key)
            && self.nomination.node_of(pod).is_none()
            && self.ledger().loan_to(pod).is_none()
            && self.ledger().binding(&pod.key).is_none()
            && self.terms(pod).is_some()
    }

    /// By when the pod must have started, and by when it is then gone. None if that is not before the saver has room.
    fn terms(&self, pod: &Pod) -> Option<(Timestamp, Timestamp)> {
        let to_start =
            if has_volumes_to_bind(pod, self.ledger()) { TIME_WITH_VOLUMES } else { TIME_TO_START };
        let start_by = whole_seconds(after(self.now, to_start));
        let until = after(start_by, pod.scheduling().run_time.limit()?);
        (until <= self.nomination.room?.expected).then_some((start_by, until))
    }

    /// The pods that start together with this one, if they may all borrow.
    fn with_its_group(&self, pod: &Arc<Pod>) -> Option<Vec<Arc<Pod>>> {
        let ledger = self.ledger();
        let Unit::Gang(group) = Unit::of(pod, ledger) else { return Some(vec![pod.clone()]) };
        let gated = live_members(&group, ledger).into_iter().filter(|pod| pod.unbound().has_our_gate);
        let mut pods: Vec<_> = gated.cloned().collect();
        pods.sort_by(|a, b| (a.scheduling().rank(), a.created).cmp(&(b.scheduling().rank(), b.created)));
        let is_whole = members_to_come(&pods, ledger, self.now).is_empty();
        (is_whole && pods.iter().all(|pod| self.may_borrow(pod))).then_some(pods)
    }

    /// None unless the pods fit with the saver's devices, and need them.
    fn lend_to(
        &self,
        pods: &[Arc<Pod>],
        without_saver: &Scenario,
        promised: &BTreeSet<&NodeName>,
    ) -> Option<Vec<Write>> {
        let cluster = self.cluster.get();
        let first = pods.first()?;
        let is_foreign = first.node.is_none() && !first.unbound().concerns_us();
        let seen = without_saver.without_savings_of(pods).seen_by(pods);
        let mut needs = Needs::of_all(seen.ledger(), pods);
        if !needs.iter().all(|it| frees_its_devices(it, pods, self.ledger())) {
            return None;
        }
        let quick = Query { quick: true, explanation: Explanation::None, ..Query::default() };
        if is_foreign {
            needs = needs.iter().map(Needs::alone).collect();
            // Unlike ours, such a pod has not been found to lack room.
            cluster.rank(&Needs::of(self.ledger(), first).alone(), quick).fits.is_empty().then_some(())?;
        }
        let open: Option<Vec<_>> = (!promised.is_empty()).then(|| {
            self.ledger()
                .nodes()
                .map(|node| node.name.clone())
                .filter(|name| !promised.contains(name))
                .collect()
        });
        let query = match pinned_to(first) {
            Some(node) => Query { quick: true, ..Query::on(std::slice::from_ref(node), Checks::Room) },
            None => Query { nodes: NodeSet::new(open.as_deref()), ..quick },
        };
        let placed = schedule(&needs, &seen, query).ok()?;
        placed.pods.iter().find(|pod| self.nomination.nodes().any(|node| *node == pod.node))?;

        let mut nomination = Nomination::clone(&self.nomination);
        nomination.loans.retain(|loan| self.ledger().borrower(loan).is_some());
        for (pod, assignment) in pods.iter().zip(placed.pods) {
            let (start_by, until) = self.terms(pod)?;
            let PodKey { namespace, name } = pod.key.clone();
            nomination.loans.push(Loan {
                namespace,
                name,
                uid: pod.uid.clone(),
                node: assignment.node,
                start_by,
                until,
            });
        }
        // A loan that could not be ended is not made.
        let dry_run = Write::EndLoan { pod: first.clone(), dry_run: true };
        (!nomination.is_too_large()).then_some(())?;
        Some(vec![dry_run, storing(&self.claim, Arc::new(nomination))?])
    }
}

fn asks_the_same(pod: &Pod, other: &Pod) -> bool {
    fn asks(pod: &Pod) -> impl PartialEq {
        let membership = pod.membership().map(|it| (&it.size, &it.required_topology));
        let own = (pod.unbound().has_our_gate, pod.scheduling().volumes.is_empty(), pinned_to(pod));
        (membership, &pod.entries, &pod.key.namespace, own, pod.requirements())
    }
    asks(pod) == asks(other)
}

/// Whether the end of these pods frees all that this one is given.
fn frees_its_devices(needs: &Needs, borrowers: &[Arc<Pod>], ledger: &Ledger) -> bool {
    let is_borrower = |user: &Arc<Pod>| user.is_done() || borrowers.iter().any(|pod| pod.uid == user.uid);
    let is_served = needs.pod.node.as_ref().is_some_and(|node| has_devices(&needs.pod, node, ledger));
    !is_served
        && unchecked(needs, ledger).is_none()
        && needs.entries.iter().all(|need| {
            !need.for_group && need.allocation().is_none() && ledger.pods_naming(&need.key).all(is_borrower)
        })
}
