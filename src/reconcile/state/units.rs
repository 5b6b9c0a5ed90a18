//! The gated and deferred pods that wait for a node, and when each is tried again.
//!
//! Any freed device could help any gated pod, and trying all of them each time would be too slow. So pods with the same
//! requests stand in one line, of which only the first is tried. The next follows once that one gets another answer.
//!
//! Where there are many lines, only those at the front are tried at once, and the others in paced rounds. That never
//! changes the order, since a unit that is about to be placed first gives way to any that is [ahead](Units::untried_ahead).

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::backoff::Backoff;
use crate::{
    ledger::Nodes,
    model::{Moment, Name, NodeName, Reason},
    reconcile::{
        queue::{Rank, Unit},
        wait_list::WaitList,
    },
};

/// So many lines are tried at once whenever something is freed. Each further one adds a pause between rounds, so that
/// pods which cannot be placed leave time for those that can.
const UNPACED_LINES: usize = 16;
/// While there are more lines, no namespace has more of those places.
const UNPACED_PER_NAMESPACE: usize = 4;
const PAUSE_PER_LINE: Duration = Duration::from_millis(4);
/// After attempts that fail.
const BACKOFF: Backoff =
    Backoff { first: Duration::from_millis(250), factor: 2, max: Duration::from_secs(30) };

/// Where a unit waits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Line {
    /// With the pods or groups that have the same requests, by a hash of those.
    Kind(u64),
    /// One that is like no other.
    Alone(Unit),
    /// A deferred pod, for a change on its node.
    Node(NodeName),
}

#[derive(Debug, Default)]
struct UnitRecord {
    rank: Rank,
    /// Why it last did not fit.
    reason: Option<Reason>,
    not_before: Moment,
    /// Attempts that have failed in a row.
    failures: u32,
    /// Its last turn found nodes that a unit ahead of it had not been offered.
    must_look_ahead: bool,
    /// The units that have given way to it, and are woken once it has had its turn.
    followers: Vec<Unit>,
    /// When the claims are created that an autoscaler has to see.
    claims_due: Option<Moment>,
}

/// The last search that found no room for a unit of some line. It holds for all the units there.
#[derive(Debug)]
struct LastTry {
    /// The capacity generation at which it began.
    generation: u64,
    reason: Reason,
}

/// The capacity generation at which each node last gained room.
#[derive(Debug, Default)]
struct NodeGenerations {
    all: u64,
    by_node: BTreeMap<NodeName, u64>,
}

/// Every unit, the line that it waits in, and what has changed since each line was tried.
#[derive(Debug, Default)]
pub(super) struct Units {
    records: BTreeMap<Unit, UnitRecord>,
    gated: WaitList<Line, Rank, Unit>,
    deferred: WaitList<NodeName, (), Unit>,
    /// Has an entry for each line of `gated`.
    tries: BTreeMap<Line, LastTry>,
    /// Those whose turn has begun or been put off, and that later ones could overtake meanwhile.
    unanswered: BTreeSet<Unit>,
    last_round: Moment,
    next_round: Option<Moment>,
    /// Counts the changes that could help, so that a search can tell whether it has missed one.
    pub capacity_generation: u64,
    /// The generation of the last change that was more than a pod's leaving.
    changed_at: u64,
    gained_at: NodeGenerations,
    due: Vec<(Unit, Moment)>,
}

impl LastTry {
    /// Whether the line could fit by now, on nodes that last gained room and last changed at these generations.
    fn is_outdated(&self, gained_at: u64, changed_at: u64) -> bool {
        match self.reason {
            // Nobody waits for a search that is too hard to end.
            Reason::SearchBudgetExceeded => false,
            // No pod's leaving cures these.
            Reason::NoMatchingDevices
            | Reason::NodeTainted
            | Reason::NodeUnschedulable
            | Reason::GroupIncomplete
            | Reason::GroupBackOff
            | Reason::InvalidGroup
            | Reason::InvalidClaim
            | Reason::TemplateNotFound
            | Reason::ClaimNotFound
            | Reason::DeviceClassNotFound => self.generation < gained_at.min(changed_at),
            _ => self.generation < gained_at,
        }
    }
}

impl Units {
    /// The rank of the unit's turns, if it is known.
    pub fn rank(&self, unit: &Unit) -> Option<Rank> {
        self.records.get(unit).map(|record| record.rank)
    }

    /// The kind of the line in which the unit waits, if that has one.
    pub fn kind(&self, unit: &Unit) -> Option<u64> {
        if let Some((Line::Kind(kind), _)) = self.gated.place(unit) { Some(*kind) } else { None }
    }

    /// When the unit's claims are to be created though it does not fit. None if the unit is not known.
    pub fn claims_due(&mut self, unit: &Unit) -> Option<&mut Option<Moment>> {
        self.records.get_mut(unit).map(|record| &mut record.claims_due)
    }

    /// The gated units that stand for all in their line.
    pub fn first_of_each_line(&self) -> impl Iterator<Item = &Unit> {
        self.tries.keys().filter_map(|line| Some(&self.gated.first(line)?.1))
    }

    /// Every known unit.
    pub fn all(&self) -> impl Iterator<Item = &Unit> {
        self.records.keys()
    }

    /// Queues the unit, since one of its pods is new or has changed.
    pub fn enqueue(&mut self, unit: &Unit, rank: Rank, now: Moment) {
        let known =
            self.records.entry(unit.clone()).or_insert(UnitRecord { rank, ..UnitRecord::default() }).rank;
        self.set_rank(unit, known.joined(rank), now);
        self.wake(unit, now);
    }

    /// Gives the unit another rank. It then loses its place in its line.
    pub fn set_rank(&mut self, unit: &Unit, rank: Rank, now: Moment) {
        if self.rank(unit).is_some_and(|known| known != rank) {
            self.remove_from_line(unit, now);
            self.records.entry(unit.clone()).and_modify(|record| record.rank = rank);
        }
    }

    /// Has the unit tried at this time, or at the end of its pause if that is later.
    pub fn wake(&mut self, unit: &Unit, at: Moment) {
        self.due.extend(self.records.get(unit).map(|record| (unit.clone(), at.max(record.not_before))));
    }

    /// The units that were woken, each with its time. A round that is due wakes the first of each line.
    pub fn take_due(&mut self, now: Moment) -> Vec<(Unit, Moment)> {
        if self.next_round.take_if(|at| *at <= now).is_some() {
            self.last_round = now;
            let stale = self.tries.iter().filter(|(_, last)| last.generation < self.capacity_generation);
            let firsts: Vec<_> =
                stale.filter_map(|(line, _)| Some(self.gated.first(line)?.1.clone())).collect();
            firsts.iter().for_each(|unit| self.wake(unit, now));
        }
        std::mem::take(&mut self.due)
    }

    /// Forgets the nodes that are gone.
    pub fn prune(&mut self, exists: impl Fn(&NodeName) -> bool) {
        self.gained_at.by_node.retain(|node, _| exists(node));
    }

    /// Whether a unit was woken since the last [`Self::take_due`].
    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// When the next round is due.
    pub fn next_round(&self) -> Option<Moment> {
        self.next_round
    }

    /// Notes that these nodes may have more room. `is_change` says that the cause was more than a pod's leaving.
    pub fn note_capacity(&mut self, nodes: &Nodes, is_change: bool, now: Moment) {
        if nodes.is_empty() {
            return;
        }
        self.capacity_generation += 1;
        if is_change {
            self.changed_at = self.capacity_generation;
        }
        if nodes.all {
            self.gained_at.all = self.capacity_generation;
        }
        self.gained_at
            .by_node
            .extend(nodes.named.iter().map(|node| (node.clone(), self.capacity_generation)));
        self.deferred.on(nodes).iter().for_each(|unit| self.wake(unit, now));
        self.try_again(now);
    }

    /// Wakes the first of each line that waits in this namespace for this reason.
    pub fn wake_waiting(&mut self, namespace: &Name, reason: Reason, now: Moment) {
        let lines = self.tries.iter().filter(|(_, last)| last.reason == reason);
        let firsts = lines.filter_map(|(line, _)| Some(self.gated.first(line)?.1.clone()));
        Vec::from_iter(firsts.filter(|unit| unit.namespace() == namespace))
            .iter()
            .for_each(|unit| self.wake(unit, now));
    }

    /// Sets the time of the next round. If that is not now, the lines at the front are tried before it.
    fn try_again(&mut self, now: Moment) {
        let paced = self.tries.len().saturating_sub(UNPACED_LINES);
        let at = now.max(self.last_round + PAUSE_PER_LINE * paced as u32);
        self.next_round = Some(at);
        if at == now {
            return;
        }
        let mut by_namespace = BTreeMap::<_, BTreeSet<_>>::new();
        for first in self.untried(self.capacity_generation) {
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

    /// The first of each line that could fit by now on nodes that last gained room at this generation.
    fn untried(&self, gained_at: u64) -> impl Iterator<Item = &(Rank, Unit)> {
        let lines = self.tries.iter().filter(move |(_, last)| last.is_outdated(gained_at, self.changed_at));
        lines.filter_map(|(line, _)| self.gated.first(line))
    }

    /// In order, the units ahead of this one that have not been tried on these nodes as they are now.
    pub fn untried_ahead(&self, unit: &Unit, nodes: &Nodes) -> Vec<Unit> {
        self.rank(unit).map(|own| self.untried_ahead_of(own, nodes)).unwrap_or_default()
    }

    /// The same, for whoever has this rank.
    pub fn untried_ahead_of(&self, own: Rank, nodes: &Nodes) -> Vec<Unit> {
        let named = nodes.named.iter().filter_map(|node| self.gained_at.by_node.get(node)).copied();
        let gained_at =
            if nodes.all { self.capacity_generation } else { named.fold(self.gained_at.all, u64::max) };
        let unanswered = self.unanswered.iter().filter_map(|other| Some((self.rank(other)?, other)));
        let untried = self.untried(gained_at).map(|(rank, other)| (*rank, other)).chain(unanswered);
        let ahead: BTreeSet<_> = untried.filter(|(rank, _)| *rank < own).collect();
        ahead.into_iter().map(|(_, other)| other.clone()).collect()
    }

    /// Whether the unit's next search must also check the units ahead of it.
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

    /// Puts a unit that does not fit in its line. Its search began at `generation`, and the next is no sooner than `pause`.
    pub fn wait(
        &mut self,
        unit: &Unit,
        line: Line,
        reason: Reason,
        generation: u64,
        pause: Duration,
        now: Moment,
    ) {
        let Some(record) = self.records.get_mut(unit) else { return };
        record.not_before = now + pause;
        let rank = record.rank;
        if record.reason.replace(reason) != Some(reason)
            || self.gated.place(unit).is_none_or(|(old, _)| *old != line)
        {
            self.remove_from_line(unit, now);
        }
        self.end_turn(unit, now);
        let has_missed_a_change = generation != self.capacity_generation;
        if let Line::Node(node) = line {
            self.deferred.insert(node, (), unit.clone());
            if has_missed_a_change {
                self.wake(unit, now);
            }
            return;
        }
        let generation = self.tries.get(&line).map_or(generation, |last| last.generation.max(generation));
        self.tries.insert(line.clone(), LastTry { generation, reason });
        self.gated.insert(line, rank, unit.clone());
        if has_missed_a_change {
            self.try_again(now);
        }
    }

    /// Ends the turn of a unit that waits for no node any more. Wakes the next with the same requests, which may now fit too.
    pub fn remove_and_wake_next(&mut self, unit: &Unit, now: Moment) {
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

    /// Also wakes the unit behind it, for which the last answer may no longer hold either.
    fn remove_from_line(&mut self, unit: &Unit, now: Moment) {
        self.deferred.remove(unit);
        let Some((line, _)) = self.gated.place(unit).cloned() else { return };
        self.gated.remove(unit).iter().for_each(|next| self.wake(next, now));
        if self.gated.first(&line).is_none() {
            self.tries.remove(&line);
        }
    }

    /// Drops a unit that has no pods left.
    pub fn forget(&mut self, unit: &Unit, now: Moment) {
        self.remove_and_wake_next(unit, now);
        self.records.remove(unit);
    }

    /// An attempt has failed. Returns whether that is worth telling: the first may just have lost a race.
    pub fn note_failure(&mut self, unit: &Unit, now: Moment) -> bool {
        let Some(record) = self.records.get_mut(unit) else { return false };
        let is_repeat = record.failures > 0;
        if is_repeat {
            record.not_before = now + BACKOFF.delay(record.failures);
        }
        record.failures += 1;
        is_repeat
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;

    use super::*;
    use crate::model::PodKey;

    fn waiting(lines: impl Iterator<Item = u64>) -> (Units, Vec<Unit>) {
        let mut units = Units::default();
        let mut add = |(i, line): (usize, u64)| {
            let unit = Unit::Pod(PodKey::new("team", format!("p{i:03}")));
            units.enqueue(&unit, Rank::Serving(Reverse(0), None), Moment::ZERO);
            units.wait(&unit, Line::Kind(line), Reason::DevicesInUse, 0, Duration::ZERO, Moment::ZERO);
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
        units.note_capacity(&Nodes::ALL, false, now);
        assert_eq!(units.take_due(now), [(all[0].clone(), now)]);
        units.wait(&all[0], Line::Kind(7), Reason::DevicesInUse, 1, Duration::ZERO, now);
        assert_eq!(units.take_due(now), []);
        units.wait(&all[0], Line::Kind(7), Reason::DevicesTainted, 1, Duration::ZERO, now);
        assert_eq!(units.take_due(now), [(all[1].clone(), now)]);
        units.forget(&all[1], now);
        assert_eq!(units.take_due(now), [(all[2].clone(), now)]);
    }

    #[test]
    fn rounds_over_many_kinds_are_paced_and_none_is_lost() {
        let now = Duration::from_secs(1);
        let (mut units, _) = waiting(0..116);
        units.note_capacity(&Nodes::ALL, false, now);
        assert_eq!(units.take_due(now).len(), 116);
        units.note_capacity(&Nodes::ALL, false, now);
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
        units.enqueue(&other, Rank::Serving(Reverse(-1), None), now);
        units.wait(&other, Line::Kind(200), Reason::DevicesInUse, 0, Duration::ZERO, now);
        units.take_due(now);
        units.note_capacity(&Nodes::ALL, false, now);
        assert!(units.take_due(now).contains(&(other, now)));
    }
}
