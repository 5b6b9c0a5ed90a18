//! The gated and deferred pods that wait for a node, and when each is tried again.
//!
//! Any freed device could help any gated pod, and trying all would cost the length of the line each time. So of
//! pods that ask for the same, only the first is tried. The next follows once that one fares otherwise than before.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{
    ledger::{MultiMap, Nodes},
    model::{Moment, NodeName, PodKey, Reason},
    plan::queue::{Rank, Unit},
};

/// So many lines are tried at once whenever something is freed. Each further one adds a pause between rounds, so that
/// pods which cannot be placed leave time for those that can.
const UNPACED_LINES: usize = 16;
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
}

#[derive(Debug, Default)]
pub(super) struct Units {
    records: BTreeMap<Unit, Record>,
    /// All lines but those for a node.
    lines: BTreeMap<Line, BTreeSet<(Rank, Unit)>>,
    by_node: MultiMap<NodeName, PodKey>,
    /// When the firsts in line were last tried, or are to be.
    round_at: Moment,
    /// Counts the changes that could help, so that a search can tell whether it has missed one.
    pub easings: u64,
    due: Vec<(Unit, Moment)>,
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
        let new = Record { rank, waiting: None, not_before: now, failures: 0 };
        self.records.entry(unit.clone()).or_insert(new);
        if self.rank(unit).is_some_and(|known| known.joined(rank) != known) {
            self.leave_line(unit, now);
            self.records.entry(unit.clone()).and_modify(|record| record.rank = record.rank.joined(rank));
        }
        self.wake(unit, now);
    }

    pub fn wake(&mut self, unit: &Unit, at: Moment) {
        self.due.extend(self.records.get(unit).map(|record| (unit.clone(), at.max(record.not_before))));
    }

    pub fn take_due(&mut self) -> Vec<(Unit, Moment)> {
        std::mem::take(&mut self.due)
    }

    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// Something has changed on these nodes that could make a pod fit.
    pub fn ease(&mut self, nodes: &Nodes, now: Moment) {
        if nodes.is_empty() {
            return;
        }
        self.easings += 1;
        let mut deferred: Vec<_> =
            nodes.named.iter().flat_map(|node| self.by_node.get(node)).cloned().collect();
        deferred.extend(nodes.all.then(|| self.by_node.values().cloned()).into_iter().flatten());
        deferred.into_iter().for_each(|pod| self.wake(&Unit::Pod(pod), now));
        if self.round_at <= now {
            self.round_at = self.next_round(now);
            let firsts: Vec<_> =
                self.lines.values().filter_map(BTreeSet::first).map(|(_, unit)| unit.clone()).collect();
            firsts.iter().for_each(|unit| self.wake(unit, self.round_at));
        }
    }

    fn next_round(&self, now: Moment) -> Moment {
        let paced = self.lines.len().saturating_sub(UNPACED_LINES);
        now.max(self.round_at + PAUSE_PER_LINE * paced as u32)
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
            self.leave_line(unit, now);
        }
        let Some(record) = self.records.get_mut(unit) else { return };
        record.waiting = waiting;
        record.not_before = not_before;
        match line {
            Line::Node(node, pod) => self.by_node.insert(node, &pod),
            line => drop(self.lines.entry(line).or_default().insert((record.rank, unit.clone()))),
        }
        if easings != self.easings {
            self.wake(unit, if self.round_at > now { self.round_at } else { self.next_round(now) });
        }
    }

    /// Whatever has become of the unit may be due to the next of its kind too.
    pub fn leave_line(&mut self, unit: &Unit, now: Moment) {
        let Some(record) = self.records.get_mut(unit) else { return };
        let place = (record.rank, unit.clone());
        match record.waiting.take() {
            None => {}
            Some((Line::Node(node, pod), _)) => self.by_node.remove(node, &pod),
            Some((line, _)) => {
                let Some(units) = self.lines.get_mut(&line) else { return };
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
        units.take_due();
        (units, all)
    }

    #[test]
    fn only_the_first_of_a_kind_is_tried_until_it_fares_otherwise() {
        let now = Duration::from_secs(1);
        let (mut units, all) = waiting([7, 7, 7].into_iter());
        units.ease(&ALL, now);
        assert_eq!(units.take_due(), [(all[0].clone(), now)]);
        units.wait(&all[0], Line::Kind(7), Reason::DevicesInUse, 1, now, now);
        assert_eq!(units.take_due(), []);
        units.wait(&all[0], Line::Kind(7), Reason::DevicesTainted, 1, now, now);
        assert_eq!(units.take_due(), [(all[1].clone(), now)]);
        units.forget(&all[1], now);
        assert_eq!(units.take_due(), [(all[2].clone(), now)]);
    }

    #[test]
    fn rounds_over_many_kinds_are_paced_and_none_is_lost() {
        let now = Duration::from_secs(1);
        let (mut units, _) = waiting(0..116);
        units.ease(&ALL, now);
        assert_eq!(units.take_due().len(), 116);
        units.ease(&ALL, now);
        units.ease(&ALL, now);
        let due = units.take_due();
        assert_eq!(due.len(), 116);
        assert!(due.iter().all(|(_, at)| *at == now + 100 * PAUSE_PER_LINE));
    }
}
