//! The cheapest set of candidates that passes a test, by branch and bound. It relies on one thing: a set that passes
//! still does with more candidates in it.

use std::cmp::Reverse;

use super::{
    candidates::{Evictable, Evictables},
    cost::Cost,
    steps::StepBudget,
};
use crate::allocator::Exhausted;

/// What is known of a candidate's going without running the test.
#[derive(Clone, Debug)]
pub(super) struct Gain {
    /// At most so much of each thing that is lacking.
    pub gains: Vec<u64>,
    /// Equal for candidates that can stand in for each other. None for one that is of no use.
    pub kind: Option<u64>,
}

impl Gain {
    pub fn add(&mut self, offset: usize, gains: &[u64]) {
        self.gains
            .iter_mut()
            .skip(offset)
            .zip(gains)
            .for_each(|(sum, gain)| *sum = sum.saturating_add(*gain));
    }
}

/// The fields of a [`Cost`] that the search lowers, one after the other.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Improvement {
    LowerLevel,
    Quicker,
    FewerPods,
    /// Less work lost, less room, or younger pods.
    BetterTie,
}

impl Improvement {
    /// Whether something of this cost can be, or be part of, a set that beats `known` in this way.
    fn admits(self, cost: Cost, known: Cost) -> bool {
        let is_no_worse = cost.level <= known.level && cost.is_slow <= known.is_slow;
        match self {
            Self::LowerLevel => cost.level < known.level,
            Self::Quicker => is_no_worse && known.is_slow && !cost.is_slow,
            Self::FewerPods => is_no_worse && cost.pods < known.pods,
            Self::BetterTie => {
                let tie = |cost: Cost| (cost.work_lost, cost.room, cost.age);
                is_no_worse && cost.pods <= known.pods && tie(cost) < tie(known)
            }
        }
    }
}

/// Says which costs a set may have.
type Within<'a> = &'a dyn Fn(Cost) -> bool;

/// Candidates by their position.
pub(super) type Set = Vec<usize>;

/// One search among some candidates.
pub(super) struct SetSearch<'a> {
    pub candidates: &'a Evictables<'a>,
    /// One for each candidate.
    pub effects: &'a [Gain],
    /// What a set must gain to be worth testing.
    pub lacking: &'a [u64],
    pub test: &'a mut dyn FnMut(&[usize]) -> bool,
    pub steps: &'a StepBudget<'a>,
    /// Of the steps that may be spent in all.
    pub limit: u64,
}

impl SetSearch<'_> {
    /// The best set that costs less than `bound`, which is lowered to its cost. If the steps run out, it is the best so
    /// far, and none of it is needless.
    pub fn best(&mut self, bound: &mut Option<Cost>) -> Option<Set> {
        let mut best = None;
        let _ = self.improve(bound, &mut best);
        best
    }

    fn improve(&mut self, bound: &mut Option<Cost>, best: &mut Option<Set>) -> Result<(), Exhausted> {
        for goal in
            [Improvement::LowerLevel, Improvement::Quicker, Improvement::FewerPods, Improvement::BetterTie]
        {
            while bound.map_or(goal == Improvement::LowerLevel, |known| goal.admits(Cost::NOTHING, known)) {
                let known = *bound;
                let within = &|cost| known.is_none_or(|known| goal.admits(cost, known));
                let open = self.open(within);
                let found = match (goal, known) {
                    (Improvement::FewerPods | Improvement::BetterTie, Some(known)) => self.search(
                        Vec::new(),
                        &open,
                        within,
                        known.pods - usize::from(goal == Improvement::FewerPods),
                    )?,
                    _ => self.any(open, within)?,
                };
                let Some(set) = found else { break };
                *bound = self.candidates.cost(&set);
                *best = Some(set);
            }
        }
        Ok(())
    }

    fn candidate(&self, position: usize) -> &Evictable {
        &self.candidates.list[position]
    }

    /// The youngest first, or of pods that move those that lose the least.
    fn open(&self, within: Within) -> Set {
        let is_open =
            |position: &usize| self.effects[*position].kind.is_some() && self.is_within(&[*position], within);
        let mut open: Set = (0..self.effects.len()).filter(is_open).collect();
        open.sort_by_key(|position| (self.candidate(*position).cost.age, self.candidate(*position).cost));
        open
    }

    /// Whether the pods fit once the set has gone. The sums are checked first, since they cost little.
    pub fn passes(&mut self, set: &[usize]) -> bool {
        self.steps.spend(1 + set.len() / 16);
        (0..self.lacking.len()).all(|i| self.still_lacking(set, i) == 0) && (self.test)(set)
    }

    fn still_lacking(&self, set: &[usize], i: usize) -> u64 {
        set.iter().fold(self.lacking[i], |lacking, position| {
            lacking.saturating_sub(self.effects[*position].gains[i])
        })
    }

    fn is_within(&self, set: &[usize], within: Within) -> bool {
        self.candidates.cost(set).is_some_and(within)
    }

    /// Some set that is allowed, of any size.
    fn any(&mut self, open: Set, within: Within) -> Result<Option<Set>, Exhausted> {
        self.steps.check_against(self.limit)?;
        if !self.passes(&open) {
            return Ok(None);
        }
        let set = self.without_needless(open.clone())?;
        if self.is_within(&set, within) {
            return Ok(Some(set));
        }
        let is_unlimited =
            |candidate: &Evictable| candidate.disruptions.is_empty() && candidate.group.is_none();
        let (set, limited): (Set, Set) =
            open.into_iter().partition(|position| is_unlimited(self.candidate(*position)));
        self.search(set, &limited, within, usize::MAX)
    }

    /// A set that passes, of the given candidates and at most `most` open ones. None of it is needless.
    fn search(
        &mut self,
        mut set: Set,
        open: &[usize],
        within: Within,
        most: usize,
    ) -> Result<Option<Set>, Exhausted> {
        self.extend(&mut set, open, within, most)?.then(|| self.without_needless(set)).transpose()
    }

    /// Spares whom it can of a set that passes, the dearest first.
    pub fn without_needless(&mut self, mut set: Set) -> Result<Set, Exhausted> {
        set.sort_by_key(|position| Reverse(self.candidate(*position).cost));
        // Those before `needed` must stay in. Of a long list, most are spared many at a time.
        let mut needed = 0;
        let mut stride = (set.len() / 2).max(1);
        while needed < set.len() {
            self.steps.check_overrun()?;
            let end = set.len().min(needed + stride);
            let rest = [&set[..needed], &set[end..]].concat();
            if self.passes(&rest) {
                set = rest;
                stride *= 2;
            } else if end - needed == 1 {
                needed += 1;
                stride = 1;
            } else {
                stride = (end - needed) / 2;
            }
            stride = stride.min(set.len());
        }
        Ok(set)
    }

    /// Adds open candidates, of at most `room` pods of their own, until the set passes.
    fn extend(
        &mut self,
        set: &mut Set,
        open: &[usize],
        within: Within,
        room: usize,
    ) -> Result<bool, Exhausted> {
        if self.passes(set) {
            return Ok(true);
        }
        self.steps.spend(open.len() * set.len() / 64);
        let may_join = |position: &usize| {
            self.candidate(*position).cost.pods <= room
                && self.is_within(&[&set[..], &[*position]].concat(), within)
        };
        let mut open: Set = open.iter().copied().filter(may_join).collect();
        while let Some(&next) = open.first() {
            self.steps.check_against(self.limit)?;
            if self.fewest_more(set, &open) > room || !self.passes(&[&set[..], &open].concat()) {
                break;
            }
            set.push(next);
            if self.extend(set, &open[1..], within, room - self.candidate(next).cost.pods)? {
                return Ok(true);
            }
            set.pop();
            open.retain(|position| self.effects[*position].kind != self.effects[next].kind);
        }
        Ok(false)
    }

    /// How many of the open candidates it takes at least to gain what the set still lacks.
    fn fewest_more(&self, set: &[usize], open: &[usize]) -> usize {
        let for_one = |i: usize| {
            how_many_make(
                self.still_lacking(set, i),
                open.iter().map(|position| self.effects[*position].gains[i]).collect(),
            )
        };
        (0..self.lacking.len()).map(for_one).max().unwrap_or(0)
    }
}

/// How many of the amounts it takes at least to reach the total.
pub(super) fn how_many_make(mut total: u64, mut amounts: Vec<u64>) -> usize {
    amounts.sort_unstable_by_key(|amount| Reverse(*amount));
    let is_needed = |amount: &u64| {
        let is_needed = total > 0;
        total = total.saturating_sub(*amount);
        is_needed
    };
    amounts.into_iter().take_while(is_needed).count()
}
