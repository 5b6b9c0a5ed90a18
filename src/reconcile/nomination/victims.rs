//! Which of a plan's victims are evicted next.
//!
//! They go a few at a time, so that the plan is checked again in between. A group that must go whole goes in one step,
//! and is finished whatever becomes of the plan. Nobody goes long before the slowest victim has.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use crate::{
    ledger::Ledger,
    model::{Eviction, Means, Nomination, Pod, PodKey, Timestamp, Victim, Write, counts},
    scheduler::{SOON, fewest_running, is_slow, victims::RunningGroup, whole_group_of},
};

/// A plan's victims are evicted in about this many steps, or one by one if they are fewer.
const STEPS: usize = 32;

/// Lists the victims for a nomination. The members of a group that goes whole get its number.
pub(super) fn listed(victims: &[Arc<Pod>], ledger: &Ledger, leaving: &BTreeSet<PodKey>) -> Vec<Victim> {
    let groups: Vec<_> =
        victims.iter().map(|pod| whole_group_of(pod, ledger).filter(|_| !pod.deleting)).collect();
    let mut counts = counts(groups.iter().flatten());
    counts.retain(|key, count| {
        RunningGroup::of(key, ledger, leaving).is_some_and(|group| *count > group.spare)
    });
    let numbers: BTreeMap<_, _> = counts.into_keys().zip(0..).collect();
    let victim = |(pod, group): (&Arc<Pod>, &Option<_>)| Victim {
        group: group.as_ref().and_then(|group| numbers.get(group)).copied(),
        ..Victim::of(pod)
    };
    victims.iter().zip(&groups).map(victim).collect()
}

/// Dry runs for `tried`, and then the eviction of `due`. While a Job would count any of those, this step only sees to it
/// that it will not.
pub fn evictions(
    tried: &[Arc<Pod>],
    due: &[Arc<Pod>],
    why: impl Fn(&Pod) -> Eviction,
    is_counted: impl Fn(&Pod) -> bool,
) -> Vec<Write> {
    let evict = |pod: &Arc<Pod>, dry_run| Write::Evict { pod: pod.clone(), why: why(pod), dry_run };
    let mut writes: Vec<_> = tried.iter().map(|pod| evict(pod, true)).collect();
    writes.extend(due.iter().filter(|pod| is_counted(pod)).cloned().map(Write::Untrack));
    if writes.len() == tried.len() {
        writes.extend(due.iter().map(|pod| evict(pod, false)));
    }
    writes
}

/// The pods that claimant is evicting anyway, and that are gone within minutes.
pub(in crate::reconcile) fn being_evicted(ledger: &Ledger, now: Timestamp) -> BTreeSet<PodKey> {
    let evicting = ledger.nominations().filter(|(_, nomination)| nomination.means == Means::Evict);
    let quick = evicting.map(|(_, nomination)| Victims { nomination, ledger }).filter(|it| !it.are_slow(now));
    quick.flat_map(Victims::present).map(|pod| pod.key.clone()).collect()
}

/// The victims of a stored nomination, as the ledger shows them.
#[derive(Clone, Copy)]
pub struct Victims<'a> {
    pub nomination: &'a Nomination,
    pub ledger: &'a Ledger,
}

/// A group that goes whole, or one pod.
struct Party<'a> {
    staying: Vec<&'a Arc<Pod>>,
    /// How many of those must run for any to be of use.
    fewest: usize,
    has_lost_some: bool,
}

impl<'a> Victims<'a> {
    /// Those that have not gone or finished.
    pub fn present(self) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.nomination.victims.iter().filter_map(|known| self.ledger.victim(known))
    }

    /// Those that have not begun to leave.
    pub fn staying(self) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.present().filter(|pod| !pod.deleting)
    }

    /// Whether some have been evicted.
    pub fn have_begun(self) -> bool {
        self.nomination.victims.iter().any(|victim| self.ledger.was_removed(victim))
    }

    /// Whether some may take more than minutes to stop.
    pub fn are_slow(self, now: Timestamp) -> bool {
        self.present().any(|pod| is_slow(pod, now))
    }

    /// When the last grace period ends of those that are terminating, and were given a long one.
    pub fn long_grace_ends(self) -> Option<Timestamp> {
        let has_long_grace = |pod: &&Arc<Pod>| Duration::from_secs(pod.grace_seconds.into()) > SOON;
        self.present().filter(has_long_grace).filter_map(|pod| pod.leaves_by).max()
    }

    /// None unless claimant is the one to evict them.
    fn parties(self) -> Vec<Party<'a>> {
        let mut parties = BTreeMap::new();
        let listed = self.nomination.victims.iter().filter(|_| self.nomination.means.evicts());
        for (position, known) in listed.enumerate() {
            let new = || Party { staying: Vec::new(), fewest: 1, has_lost_some: false };
            let party = parties.entry(known.group.ok_or(position)).or_insert_with(new);
            party.has_lost_some |= self.ledger.was_removed(known);
            if let Some(pod) = self.ledger.victim(known).filter(|pod| !pod.deleting) {
                party.staying.push(pod);
                party.fewest = party.fewest.max(known.group.map_or(1, |_| fewest_running(pod, self.ledger)));
            }
        }
        parties.into_values().collect()
    }

    /// The rest of each group that has fallen below its size. An eviction that is `unanswered` may still land, so it is
    /// carried through like one that has.
    pub fn to_finish(self, unanswered: &BTreeSet<PodKey>) -> Vec<Arc<Pod>> {
        let mut rest = Vec::new();
        for Party { staying, fewest, has_lost_some } in self.parties() {
            let (unsure, sure): (Vec<_>, Vec<_>) =
                staying.into_iter().partition(|pod| unanswered.contains(&pod.key));
            let is_broken = (has_lost_some || !unsure.is_empty()) && sure.len() < fewest;
            rest.extend(unsure.into_iter().chain(sure.into_iter().filter(|_| is_broken)).cloned());
        }
        rest
    }

    /// Those to evict in the next step.
    pub fn next(self, now: Timestamp) -> Vec<Arc<Pod>> {
        let slowest = self.present().map(|pod| pod.time_to_stop(now)).max().unwrap_or_default();
        let is_due = |party: &Party| party.staying.iter().any(|pod| pod.time_to_stop(now) + SOON >= slowest);
        let most = self.nomination.victims.len().div_ceil(STEPS);
        let mut next = Vec::new();
        for Party { mut staying, fewest, .. } in self.parties().into_iter().filter(is_due) {
            // A member of high priority goes only along with others.
            staying.sort_by_key(|pod| self.ledger.priority_of(pod));
            let spare = staying.len().saturating_sub(fewest);
            let is_any_slow = staying.iter().any(|pod| is_slow(pod, now));
            let count = if spare > 0 && !is_any_slow { spare.min(most - next.len()) } else { staying.len() };
            next.extend(staying.into_iter().take(count).cloned());
            if next.len() >= most {
                break;
            }
        }
        next
    }
}
