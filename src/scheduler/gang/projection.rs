//! Refutes a packing by one dimension alone, in which many more pods are alike.

use std::collections::HashSet;

use num_integer::gcd;

use super::{counters::Units, search::GangSearch};
use crate::{allocator::Exhausted, model::sums};

/// With more, one dimension is hardly easier than all of them.
const MAX_SIZES: usize = 12;
const MAX_BINS: usize = 128;
const MAX_MODULUS: Units = 8;

/// Plain bin packing.
pub(super) struct Projection {
    /// The distinct demands, the largest first, and how many pods are left of each.
    sizes: Vec<Units>,
    remaining: Vec<u32>,
    limits: Vec<Units>,
    /// The bin from which on these pods are known not to fit.
    failures: HashSet<(usize, Vec<u32>)>,
}

impl Projection {
    pub fn new(demands: impl Iterator<Item = (Units, u32)>, limits: Vec<Units>) -> Self {
        let counts = sums(demands.filter(|(size, _)| *size > 0));
        let (sizes, remaining) = counts.into_iter().rev().unzip::<_, u32, _, _>();
        Self { sizes, remaining, limits, failures: HashSet::new() }
    }

    fn pods(&self) -> impl Iterator<Item = (Units, u32)> {
        self.sizes.iter().copied().zip(self.remaining.iter().copied())
    }

    /// False proves that the pods do not fit.
    pub fn may_fit(&mut self, search: &GangSearch) -> Result<bool, Exhausted> {
        let demand: Units = self.pods().map(|(size, count)| size * Units::from(count)).sum();
        let Some(slack) = self.limits.iter().sum::<Units>().checked_sub(demand) else { return Ok(false) };
        search.spend((self.sizes.len() * self.limits.len()) as u64)?;
        if self.has_too_many_large_pods() || self.waste_by_remainders() > slack {
            return Ok(false);
        }
        if self.sizes.len() > MAX_SIZES || self.limits.len() > MAX_BINS {
            return Ok(true);
        }
        self.open(search, 0, slack)
    }

    fn has_too_many_large_pods(&self) -> bool {
        let mut at_least = 0;
        self.pods().any(|(size, count)| {
            at_least += Units::from(count);
            at_least > self.limits.iter().map(|limit| limit / size).sum()
        })
    }

    /// Pods whose sizes are multiples of a number leave a bin's remainder empty, and each other pod helps only one bin.
    fn waste_by_remainders(&self) -> Units {
        let unit = self.sizes.iter().copied().fold(0, gcd).max(1);
        let waste = |modulus: Units| {
            let others: u32 =
                self.pods().filter(|(size, _)| size % modulus != 0).map(|(_, count)| count).sum();
            let mut remainders: Vec<_> = self.limits.iter().map(|limit| limit % modulus).collect();
            remainders.sort_unstable();
            remainders.into_iter().rev().skip(others as usize).sum()
        };
        (2..=MAX_MODULUS).map(|factor| waste(factor * unit)).max().unwrap_or(0)
    }

    /// `slack` is how much the bins from this one on may leave empty.
    fn open(&mut self, search: &GangSearch, bin: usize, slack: Units) -> Result<bool, Exhausted> {
        if self.remaining.iter().all(|count| *count == 0) {
            return Ok(true);
        }
        match self.limits.get(bin) {
            Some(&limit) if self.failures.insert((bin, self.remaining.clone())) => {
                self.fill(search, bin, 0, limit, slack)
            }
            _ => Ok(false),
        }
    }

    fn fill(
        &mut self,
        search: &GangSearch,
        bin: usize,
        item: usize,
        left: Units,
        slack: Units,
    ) -> Result<bool, Exhausted> {
        search.spend(3)?;
        let Some(&size) = self.sizes.get(item) else {
            let is_maximal = self.pods().all(|(size, count)| count == 0 || size > left);
            return Ok(is_maximal && left <= slack && self.open(search, bin + 1, slack - left)?);
        };
        let before = self.remaining[item];
        for count in (0..=Units::from(before).min(left / size)).rev() {
            self.remaining[item] = before - count as u32;
            if self.fill(search, bin, item + 1, left - count * size, slack)? {
                return Ok(true);
            }
        }
        self.remaining[item] = before;
        Ok(false)
    }
}
