//! The pods among which victims are chosen, and who goes along with them.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;

use super::{
    Method,
    cost::{Cost, RoomTaken},
    eligibility::{Disruptions, Eligibility, RunningGroup},
    movers::party_of,
};
use crate::{
    claims::Needs,
    ledger::Ledger,
    model::{ClaimKey, GroupKey, Pod, PodKey, sums},
    scheduler::{attracts, holders},
};

/// A pod, or a group that goes whole.
#[derive(Clone, Debug)]
pub(super) struct Evictable {
    pub pods: Vec<Arc<Pod>>,
    pub cost: Cost,
    pub disruptions: Disruptions,
    /// For a single member of a group, the position of that.
    pub group: Option<usize>,
}

pub(super) fn pods_of<'a>(candidates: impl IntoIterator<Item = &'a Evictable>) -> Vec<Arc<Pod>> {
    candidates.into_iter().flat_map(|candidate| &candidate.pods).cloned().collect()
}

/// A group whose members are candidates one by one.
struct RunningMembers {
    /// With more of them in a set, `whole` goes in their place.
    spare: usize,
    /// None if some member cannot go. Its level is that of the members that are chosen.
    whole: Option<Evictable>,
    /// It has no member to spare, and all have one priority. So it is a single candidate.
    is_indivisible: bool,
}

/// Gathers candidates, which are then known by their position.
pub(super) struct Evictables<'a> {
    pub list: Vec<Evictable>,
    pub eligibility: &'a Eligibility<'a>,
    /// What any set but the empty one costs of that.
    pub room: RoomTaken,
    positions: HashMap<&'a PodKey, Option<usize>>,
    groups: Vec<RunningMembers>,
    /// None for a group whose members do not need each other.
    group_positions: BTreeMap<GroupKey, Option<usize>>,
    members_seen: usize,
    /// The preemptors that must be near other pods. Those are not evicted for them.
    attracted: Vec<&'a Pod>,
    ledger: &'a Ledger,
    floor: i64,
}

impl<'a> Evictables<'a> {
    pub fn new(pods: &'a [Needs], ledger: &'a Ledger, eligibility: &'a Eligibility<'a>, floor: i64) -> Self {
        let mut attracted: Vec<_> = pods
            .iter()
            .map(|needs| &*needs.pod)
            .filter(|pod| !pod.scheduling().affinity.is_empty())
            .collect();
        attracted.dedup_by(|a, b| a.scheduling().affinity == b.scheduling().affinity);
        Self {
            list: Vec::new(),
            eligibility,
            room: RoomTaken::NONE,
            positions: HashMap::default(),
            groups: Vec::new(),
            group_positions: BTreeMap::new(),
            members_seen: 0,
            attracted,
            ledger,
            floor,
        }
    }

    /// None if the pod cannot go.
    pub fn add(&mut self, pod: &'a Arc<Pod>) -> Option<usize> {
        self.eligibility.admits(pod).ok()?;
        if let Some(known) = self.positions.get(&pod.key) {
            return *known;
        }
        if matches!(self.eligibility.rules.method, Method::Move(_)) {
            let party = party_of(pod, self.ledger);
            // A budget need allow only one party at a time.
            let candidate =
                self.candidate(&party).map(|it| Evictable { disruptions: Disruptions::new(), ..it });
            return self.insert(candidate, party);
        }
        let key = pod.group_key().filter(|_| self.eligibility.evicts() && !pod.deleting);
        let group = key.as_ref().and_then(|key| self.add_group(key));
        let alone = self.candidate(&[pod]).map(|candidate| Evictable { group, ..candidate });
        let (candidate, members) = match group.map(|group| &self.groups[group]).zip(key) {
            Some((group, key)) if group.is_indivisible => {
                let whole = group.whole.clone().zip(alone).map(|(whole, chosen)| whole.at_level_of(&chosen));
                (whole, self.ledger.members_of(&key).filter(|member| !member.deleting).collect())
            }
            Some((group, _)) if group.spare == 0 && group.whole.is_none() => (None, vec![pod]),
            _ => (alone, vec![pod]),
        };
        self.insert(candidate, members)
    }

    fn insert(&mut self, candidate: Option<Evictable>, members: Vec<&'a Arc<Pod>>) -> Option<usize> {
        let position = candidate.is_some().then_some(self.list.len());
        self.positions.extend(members.into_iter().map(|member| (&member.key, position)));
        self.list.extend(candidate);
        position
    }

    fn add_group(&mut self, key: &GroupKey) -> Option<usize> {
        if let Some(known) = self.group_positions.get(key) {
            return *known;
        }
        let running = RunningGroup::of(key, self.ledger, self.eligibility.rules.leaving);
        let position = running.is_some().then_some(self.groups.len());
        if let Some(RunningGroup { members, spare }) = running {
            let priority = |pod: &Pod| self.eligibility.priority_of(pod);
            let is_indivisible =
                spare == 0 && members.iter().all(|pod| priority(pod) == priority(members[0]));
            let whole = self
                .candidate(&members)
                .map(|whole| Evictable { cost: Cost { level: Cost::NOTHING.level, ..whole.cost }, ..whole });
            self.members_seen += members.len();
            self.groups.push(RunningMembers { spare, whole, is_indivisible });
        }
        self.group_positions.insert(key.clone(), position);
        position
    }

    fn candidate(&self, members: &[&Arc<Pod>]) -> Option<Evictable> {
        let mut candidate =
            Evictable { pods: Vec::new(), cost: Cost::NOTHING, disruptions: Disruptions::new(), group: None };
        for pod in members.iter().copied() {
            if self.attracted.iter().any(|preemptor| attracts(preemptor, pod, self.ledger)) {
                return None;
            }
            self.eligibility
                .admits_with_its_group(pod)
                .and_then(|()| self.eligibility.count(pod, &mut candidate.disruptions))
                .ok()?;
            candidate.cost = candidate.cost.plus(self.eligibility.cost_of(pod, self.floor));
            candidate.pods.push(pod.clone());
        }
        Some(candidate)
    }

    /// Those that must all go for the claim to be released. None if it cannot be.
    pub fn add_holders(&mut self, claim: &ClaimKey) -> Option<Vec<usize>> {
        let claim = self.ledger.claim(claim).filter(|claim| claim.allocation.is_some())?;
        let pods = holders(claim, self.ledger, self.eligibility.knows_every_pod)?;
        let mut positions = pods.into_iter().map(|pod| self.add(pod)).collect::<Option<Vec<_>>>()?;
        positions.sort_unstable();
        positions.dedup();
        Some(positions)
    }

    /// Who goes if the set is chosen: a whole group in place of more members than it can spare. Where that group cannot
    /// go they stay as they are, and the set has no [cost](Self::cost).
    pub fn victims(&self, set: &[usize]) -> Vec<&Evictable> {
        let too_many = self.groups_below_their_size(set);
        let whole = |group: usize| self.groups[group].whole.as_ref().filter(|_| too_many.contains(&group));
        let chosen = set.iter().map(|position| &self.list[*position]);
        let singles = chosen.filter(|candidate| candidate.group.and_then(whole).is_none());
        singles.chain(too_many.iter().copied().filter_map(whole)).collect()
    }

    fn groups_below_their_size(&self, set: &[usize]) -> Vec<usize> {
        let mut groups: Vec<_> = set.iter().filter_map(|position| self.list[*position].group).collect();
        groups.sort_unstable();
        let by_group = groups.chunk_by(|a, b| a == b);
        by_group
            .filter(|chosen| chosen.len() > self.groups[chosen[0]].spare)
            .map(|chosen| chosen[0])
            .collect()
    }

    /// None if a budget forbids the set, or it would leave a group below its size.
    pub fn cost(&self, set: &[usize]) -> Option<Cost> {
        if self.groups_below_their_size(set).into_iter().any(|group| self.groups[group].whole.is_none()) {
            return None;
        }
        let victims = self.victims(set);
        let disruptions =
            sums(victims.iter().flat_map(|it| &it.disruptions).map(|(budget, count)| (budget, *count)));
        let level = set.iter().map(|position| self.list[*position].cost.level).max();
        let base = level.map_or(Cost::NOTHING, |level| Cost { level, room: self.room, ..Cost::NOTHING });
        let is_allowed =
            disruptions.into_iter().all(|(budget, count)| count <= self.eligibility.left(budget));
        is_allowed.then(|| victims.iter().fold(base, |sum, victim| sum.plus(victim.cost)))
    }

    /// How many pods have been looked at.
    pub fn pods_seen(&self) -> usize {
        self.positions.len().max(self.members_seen)
    }
}

impl Evictable {
    fn at_level_of(self, other: &Self) -> Self {
        Self { cost: Cost { level: other.cost.level, ..self.cost }, ..self }
    }
}
