//! The gated and deferred pods that wait for a node, and when each is tried again.
//!
//! Any freed device could help any gated pod, and trying all would cost the length of the line each time. So of
//! pods that ask for the same, only the first is tried. The next follows once that one fares otherwise than before.
//!
//! Where there are many such lines, only those at the front are tried at once, and the others in paced rounds. That never
//! changes the order, since a unit that is about to be placed first gives way to any that is [ahead](Units::untried_ahead).

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{
    ledger::{MultiMap, Nodes},
    model::{Moment, NodeName, PodKey, Reason},
    reconcile::queue::{Rank, Unit},
};

/// So many lines are tried at once whenever something is freed. Each further one adds a pause between rounds, so that
/// pods which cannot be placed leave time for those that can.
const UNPACED_LINES: usize = 16;
/// While there are more lines, no namespace has more of those places.
const UNPACED_PER_NAMESPACE: usize = 4;
const PAUSE_PER_LINE: Duration = Duration::from_millis(4);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

/// Where a unit waits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Line {
    /// With the pods that ask for the same.
    Kind(u64),
    Alone(Unit),
    /// A deferred pod, for a change on its node.
    Node(NodeName, PodKey),
}

#[derive(Debug)]
struct Record {
    rank: Rank,
    waiting: Option<(Line, Reason)>,
    not_before: Moment,
    /// Attempts that have failed in a row.
    failures: u32,
    /// Its last turn found nodes that a unit ahead of it had not been offered.
    must_look_ahead: bool,
    /// The units that have given way to it, and are woken once it has had its turn.
    followers: Vec<Unit>,
}

/// The units of one line.
#[derive(Debug, Default)]
struct Waiting {
    units: BTreeSet<(Rank, Unit)>,
    /// The count of easings at which one of them was last found not to fit.
    tried_at: u64,
    /// Why that was. It is the same for all.
    reason: Option<Reason>,
}

/// When each node was last eased, by the count of easings.
#[derive(Debug, Default)]
struct EasedAt {
    all: u64,
    by_node: BTreeMap<NodeName, u64>,
}

#[derive(Debug, Default)]
pub(super) struct Units {
    records: BTreeMap<Unit, Record>,
    /// All lines but those for a node.
    lines: BTreeMap<Line, Waiting>,
    by_node: MultiMap<NodeName, PodKey>,
    /// Those whose turn has begun or been put off, and that later ones could overtake meanwhile.
    unanswered: BTreeSet<Unit>,
    last_round: Moment,
    next_round: Option<Moment>,
    /// Counts the changes that could help, so that a search can tell whether it has missed one.
    pub easings: u64,
    /// That of the last easing which was more than a pod's leaving.
    changed_at: u64,
    eased_at: EasedAt,
    due: Vec<(Unit, Moment)>,
}

impl Waiting {
    /// Whether it could fit by now on nodes that were last eased, and changed, at these counts.
    fn is_untried(&self, eased_at: u64, changed_at: u64) -> bool {
        match self.reason {
            // Nobody waits for a search that is too hard to end.
            Some(Reason::SearchBudgetExceeded) => false,
            Some(
                Reason::NoMatchingDevices
                | Reason::NodeTainted
                | Reason::NodeUnschedulable
                | Reason::GroupIncomplete
                | Reason::InvalidGroup
                | Reason::InvalidClaim
                | Reason::TemplateNotFound
                | Reason::ClaimNotFound
                | Reason::DeviceClassNotFound,
            ) => self.tried_at < eased_at.min(changed_at),
            _ => self.tried_at < eased_at,
        }
    }
}

impl Units {
    pub fn rank(&self, unit: &Unit) -> Option<Rank> {
        self.records.get(unit).map(|record| record.rank)
    }

    pub fn all(&self) -> impl Iterator<Item = &Unit> {
        self.records.keys()
    }

    /// A pod of the unit is new or has changed.
    pub fn ask(&mut self, unit: &Unit, rank: Rank, now: Moment) {
        let new = Record {
            rank,
            waiting: None,
            not_before: now,
            failures: 0,
            must_look_ahead: false,
            followers: Vec::new(),
        };
        let known = self.records.entry(unit.clone()).or_insert(new).rank;
        self.set_rank(unit, known.joined(rank), now);
        self.wake(unit, now);
    }

    pub fn set_rank(&mut self, unit: &Unit, rank: Rank, now: Moment) {
        if self.rank(unit).is_some_and(|known| known != rank) {
            self.remove_from_line(unit, now);
            self.records.entry(unit.clone()).and_modify(|record| record.rank = rank);
        }
    }

    pub fn wake(&mut self, unit: &Unit, at: Moment) {
        self.due.extend(self.records.get(unit).map(|record| (unit.clone(), at.max(record.not_before))));
    }

    pub fn take_due(&mut self, now: Moment) -> Vec<(Unit, Moment)> {
        if self.next_round.take_if(|at| *at <= now).is_some() {
            self.last_round = now;
            let stale = self.lines.values().filter(|line| line.tried_at < self.easings);
            let firsts: Vec<_> =
                stale.filter_map(|line| line.units.first()).map(|(_, unit)| unit.clone()).collect();
            firsts.iter().for_each(|unit| self.wake(unit, now));
        }
        std::mem::take(&mut self.due)
    }

    /// Forgets the nodes that are gone.
    pub fn prune(&mut self, exists: impl Fn(&NodeName) -> bool) {
        self.eased_at.by_node.retain(|node, _| exists(node));
    }

    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn next_round(&self) -> Option<Moment> {
        self.next_round
    }

    /// Something has happened on these nodes that could make a pod fit. `is_change` says that it was more than a pod's leaving.
    pub fn ease(&mut self, nodes: &Nodes, is_change: bool, now: Moment) {
        if nodes.is_empty() {
            return;
        }
        self.easings += 1;
        if is_change {
            self.changed_at = self.easings;
        }
        if nodes.all {
            self.eased_at.all = self.easings;
        }
        self.eased_at.by_node.extend(nodes.named.iter().map(|node| (node.clone(), self.easings)));
        let mut deferred: Vec<_> =
            nodes.named.iter().flat_map(|node| self.by_node.get(node)).cloned().collect();
        deferred.extend(nodes.all.then(|| self.by_node.values().cloned()).into_iter().flatten());
        deferred.into_iter().for_each(|pod| self.wake(&Unit::Pod(pod), now));
        self.try_again(now);
    }

    /// Has the next round come, and the lines at the front tried before that.
    fn try_again(&mut self, now: Moment) {
        let paced = self.lines.len().saturating_sub(UNPACED_LINES);
        let at = now.max(self.last_round + PAUSE_PER_LINE * paced as u32);
        self.next_round = Some(at);
        if at == now {
            return;
        }
        let mut by_namespace = BTreeMap::<_, BTreeSet<_>>::new();
        for first in self.untried(self.easings) {
            let own = by_namespace.entry(first.1.namespace()).or_default();
            own.insert(first);
            if own.len() > UNPACED_PER_NAMESPACE {
                own.pop_last();
            }
        }
        let front: BTreeSet<_> = by_namespace.into_values().flatten().collect();
        let front: Vec<_> = front.into_iter().take(UNPACED_LINES).map(|(_, unit)| unit.clone()).collect();
        front.iter().for_each(|unit| self.wake(unit, now));
    }

    /// The first of each line that could fit by now on nodes that were last eased at this count.
    fn untried(&self, eased_at: u64) -> impl Iterator<Item = &(Rank, Unit)> {
        let lines = self.lines.values().filter(move |line| line.is_untried(eased_at, self.changed_at));
        lines.filter_map(|line| line.units.first())
    }

    /// In order, the units ahead of this one that have not been tried on these nodes as they are now.
    pub fn untried_ahead(&self, unit: &Unit, nodes: &Nodes) -> Vec<Unit> {
        let Some(own) = self.rank(unit) else { return Vec::new() };
        let named = nodes.named.iter().filter_map(|node| self.eased_at.by_node.get(node)).copied();
        let eased_at = if nodes.all { self.easings } else { named.fold(self.eased_at.all, u64::max) };
        let unanswered = self.unanswered.iter().filter_map(|other| Some((self.rank(other)?, other)));
        let untried = self.untried(eased_at).map(|(rank, other)| (*rank, other)).chain(unanswered);
        let ahead: BTreeSet<_> = untried.filter(|(rank, _)| *rank < own).collect();
        ahead.into_iter().map(|(_, other)| other.clone()).collect()
    }

    pub fn must_look_ahead(&self, unit: &Unit) -> bool {
        self.records.get(unit).is_some_and(|record| record.must_look_ahead)
    }

    /// Until its turn has ended, no later unit takes what it could use.
    pub fn keep_place(&mut self, unit: &Unit) {
        self.unanswered.insert(unit.clone());
    }

    /// The unit has found nodes, but gets them only once `ahead` has had its turn. Without one, it has yet to look who is ahead.
    pub fn give_way(&mut self, unit: &Unit, ahead: Option<&Unit>, now: Moment) {
        self.keep_place(unit);
        self.records.entry(unit.clone()).and_modify(|record| record.must_look_ahead = true);
        match ahead.and_then(|ahead| Some((ahead, self.records.get_mut(ahead)?))) {
            Some((ahead, record)) => {
                record.followers.push(unit.clone());
                self.due.push((ahead.clone(), now));
            }
            None => self.due.push((unit.clone(), now)),
        }
    }

    /// The unit does not fit, by a search that began at `easings`. It is not tried again before `not_before`.
    pub fn wait(
        &mut self,
        unit: &Unit,
        line: Line,
        reason: Reason,
        easings: u64,
        not_before: Moment,
        now: Moment,
    ) {
        let waiting = Some((line.clone(), reason));
        if self.records.get(unit).is_some_and(|record| record.waiting != waiting) {
            self.remove_from_line(unit, now);
        }
        self.end_turn(unit, now);
        let Some(record) = self.records.get_mut(unit) else { return };
        record.waiting = waiting;
        record.not_before = not_before;
        let is_deferred = matches!(line, Line::Node(..));
        match line {
            Line::Node(node, pod) => self.by_node.insert(node, &pod),
            line => {
                let line = self.lines.entry(line).or_default();
                line.units.insert((record.rank, unit.clone()));
                line.tried_at = line.tried_at.max(easings);
                line.reason = Some(reason);
            }
        }
        if easings != self.easings {
            if is_deferred { self.wake(unit, now) } else { self.try_again(now) }
        }
    }

    /// The unit has had its turn, and waits for no node any more.
    pub fn leave_line(&mut self, unit: &Unit, now: Moment) {
        self.end_turn(unit, now);
        self.remove_from_line(unit, now);
    }

    fn end_turn(&mut self, unit: &Unit, now: Moment) {
        self.unanswered.remove(unit);
        if let Some(record) = self.records.get_mut(unit) {
            record.must_look_ahead = false;
            self.due.extend(record.followers.drain(..).map(|follower| (follower, now)));
        }
    }

    /// Wakes the next unit with the same requests, which may now fare otherwise too.
    fn remove_from_line(&mut self, unit: &Unit, now: Moment) {
        let Some(record) = self.records.get_mut(unit) else { return };
        let place = (record.rank, unit.clone());
        match record.waiting.take() {
            None => {}
            Some((Line::Node(node, pod), _)) => self.by_node.remove(node, &pod),
            Some((line, _)) => {
                let Some(Waiting { units, .. }) = self.lines.get_mut(&line) else { return };
                units.remove(&place);
                match units.range(place..).next().cloned() {
                    Some((_, next)) => self.wake(&next, now),
                    None if units.is_empty() => drop(self.lines.remove(&line)),
                    None => {}
                }
            }
        }
    }

    pub fn forget(&mut self, unit: &Unit, now: Moment) {
        self.leave_line(unit, now);
        self.records.remove(unit);
    }

    /// An attempt has failed. Returns whether that is worth telling: the first may just have lost a race.
    pub fn note_failure(&mut self, unit: &Unit, now: Moment) -> bool {
        let Some(record) = self.records.get_mut(unit) else { return false };
        let is_repeat = record.failures > 0;
        if is_repeat {
            record.not_before = now + (FIRST_BACKOFF * 2u32.pow(record.failures.min(8))).min(MAX_BACKOFF);
        }
        record.failures += 1;
        is_repeat
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;

    use super::*;

    const ALL: Nodes = Nodes { all: true, named: BTreeSet::new() };

    fn waiting(lines: impl Iterator<Item = u64>) -> (Units, Vec<Unit>) {
        let mut units = Units::default();
        let mut add = |(i, line): (usize, u64)| {
            let unit = Unit::Pod(PodKey::new("team", format!("p{i:03}")));
            units.ask(&unit, Rank::Serving(Reverse(0), None), Moment::ZERO);
            units.wait(&unit, Line::Kind(line), Reason::DevicesInUse, 0, Moment::ZERO, Moment::ZERO);
            unit
        };
        let all = lines.enumerate().map(&mut add).collect();
        units.take_due(Moment::ZERO);
        (units, all)
    }

    #[test]
    fn only_the_first_of_a_kind_is_tried_until_it_fares_otherwise() {
        let now = Duration::from_secs(1);
        let (mut units, all) = waiting([7, 7, 7].into_iter());
        units.ease(&ALL, false, now);
        assert_eq!(units.take_due(now), [(all[0].clone(), now)]);
        units.wait(&all[0], Line::Kind(7), Reason::DevicesInUse, 1, now, now);
        assert_eq!(units.take_due(now), []);
        units.wait(&all[0], Line::Kind(7), Reason::DevicesTainted, 1, now, now);
        assert_eq!(units.take_due(now), [(all[1].clone(), now)]);
        units.forget(&all[1], now);
        assert_eq!(units.take_due(now), [(all[2].clone(), now)]);
    }

    #[test]
    fn rounds_over_many_kinds_are_paced_and_none_is_lost() {
        let now = Duration::from_secs(1);
        let (mut units, _) = waiting(0..116);
        units.ease(&ALL, false, now);
        assert_eq!(units.take_due(now).len(), 116);
        units.ease(&ALL, false, now);
        assert_eq!(units.take_due(now).len(), UNPACED_PER_NAMESPACE);
        let next = now + 100 * PAUSE_PER_LINE;
        assert_eq!(units.next_round(), Some(next));
        assert_eq!(units.take_due(next).len(), 116);
    }

    #[test]
    fn a_crowd_in_one_namespace_does_not_pace_a_younger_pod_of_another() {
        let now = Duration::from_millis(1);
        let (mut units, _) = waiting(0..116);
        let other = Unit::Pod(PodKey::new("other", "p"));
        units.ask(&other, Rank::Serving(Reverse(-1), None), now);
        units.wait(&other, Line::Kind(200), Reason::DevicesInUse, 0, now, now);
        units.take_due(now);
        units.ease(&ALL, false, now);
        assert!(units.take_due(now).contains(&(other, now)));
    }
}
