//! Chooses which of a group's pods start, where more wait than it needs and not all of them fit.
//!
//! Pods of one kind can change places, so the choice is of a count for each kind. The smallest kinds are taken first.

use std::cell::Cell;

use super::kinds::kinds;
use crate::{
    allocator::Exhausted,
    claims::{Needs, Verdict},
    scheduler::{Explanation, GroupRules, Placed, Query, Snapshot},
};

/// How many choices, whole or partial, are searched for a placement.
const MAX_TRIES: usize = 256;
const MAX_QUICK_TRIES: usize = 12;

/// The positions of some pods in their request, with their placement in the same order.
type Choice = (Vec<usize>, Placed);

struct MemberSearch<'a> {
    snapshot: &'a Snapshot,
    pods: &'a [Needs],
    rules: &'a GroupRules,
    query: Query<'a>,
    needed: usize,
    /// A pod may fit only beside another, so a part of a choice says nothing of the whole.
    are_tied: bool,
    tries_left: Cell<usize>,
    is_inexact: Cell<bool>,
}

impl Snapshot {
    /// Any `needed` of the pods that fit together, given that the first so many do not.
    pub(in crate::scheduler) fn choose_members(
        &self,
        pods: &[Needs],
        needed: usize,
        rules: &GroupRules,
        query: Query,
    ) -> Result<Option<Choice>, Exhausted> {
        let mut kinds = kinds(pods, &rules.segments, self, query.checks);
        if kinds.len() == 1 {
            return Ok(None);
        }
        let are_tied = kinds.iter().any(|kind| kind.cluster_wide.has_terms(&kind.needs.pod));
        kinds.retain(|kind| are_tied || !self.rank(kind.needs, query).fits.is_empty());
        let by_kind: Vec<_> = kinds.iter().rev().map(|kind| &kind.members[..]).collect();
        let search = MemberSearch {
            snapshot: self,
            pods,
            rules,
            query: Query { explanation: Explanation::Plain, ..query },
            needed,
            are_tied,
            tries_left: Cell::new(if query.quick { MAX_QUICK_TRIES } else { MAX_TRIES }),
            is_inexact: Cell::new(false),
        };
        match search.extend(&[], &by_kind)? {
            None if search.is_inexact.get() => Err(Exhausted),
            found => Ok(found),
        }
    }
}

impl MemberSearch<'_> {
    fn extend(&self, chosen: &[usize], kinds: &[&[usize]]) -> Result<Option<Choice>, Exhausted> {
        let Some((kind, rest)) = kinds.split_first() else { return Ok(None) };
        let lacking = self.needed - chosen.len();
        let fewest = lacking.saturating_sub(rest.iter().map(|kind| kind.len()).sum());
        let mut most = kind.len().min(lacking);
        if most == lacking {
            if let Some(found) = self.place(&[chosen, &kind[..most]].concat())? {
                return Ok(Some(found));
            }
            most -= 1;
        }
        if fewest > most {
            return Ok(None);
        }
        for count in (fewest..=self.most_that_fit(chosen, &kind[..most])?).rev() {
            if let Some(found) = self.extend(&[chosen, &kind[..count]].concat(), rest)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// How many of `more` fit beside the chosen ones, by bisection.
    fn most_that_fit(&self, chosen: &[usize], more: &[usize]) -> Result<usize, Exhausted> {
        let mut fitting = if self.are_tied { more.len() } else { 0 };
        let mut too_many = more.len() + 1;
        while too_many - fitting > 1 {
            let count = fitting.midpoint(too_many);
            match self.place(&[chosen, &more[..count]].concat())? {
                Some(_) => fitting = count,
                None => too_many = count,
            }
        }
        Ok(fitting)
    }

    fn place(&self, chosen: &[usize]) -> Result<Option<Choice>, Exhausted> {
        self.tries_left.set(self.tries_left.get().checked_sub(1).ok_or(Exhausted)?);
        let mut chosen = chosen.to_vec();
        chosen.sort_unstable();
        let pods: Vec<_> = chosen.iter().map(|position| self.pods[*position].clone()).collect();
        let result = self.snapshot.place_group(&pods, self.rules, Query { quick: true, ..self.query });
        if result.as_ref().is_err_and(|why| why.verdict() == Verdict::Undecided) {
            self.is_inexact.set(true);
        }
        Ok(result.ok().map(|placed| (chosen, placed)))
    }
}
