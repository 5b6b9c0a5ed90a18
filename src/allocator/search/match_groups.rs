//! Matches as a packing problem: the needs under one match are a *group*, which goes to one value
//! as a whole, and each value has room for only so many.

use std::{cmp::Reverse, collections::BTreeMap};

use fixedbitset::FixedBitSet;

use super::{
    flow::{Edge, route},
    residual::Residual,
};
use crate::allocator::{
    budget::{Budget, Exhausted},
    problem::{MatchId, NeedId, OfferId, Units, ValueId},
    state::{Decision, State},
};

pub struct MatchGroups {
    matches: Vec<MatchId>,
    /// The groups, largest first.
    by_size: Vec<usize>,
    bins: Vec<Bin>,
}

struct Bin {
    value: ValueId,
    /// The groups that may settle on the value.
    groups: FixedBitSet,
    axes: Vec<Axis>,
}

/// What some of a value's offers have left in one dimension, and what each group would take at least.
#[derive(Clone)]
struct Axis {
    supply: Units,
    demands: Vec<Units>,
}

/// What one need would take if its group settled on some value.
struct Share {
    group: usize,
    count: usize,
    offers: Vec<OfferId>,
}

impl MatchGroups {
    /// `None` unless some match is unsettled and there are two groups.
    pub fn new(residual: &Residual, budget: &mut Budget) -> Result<Option<Self>, Exhausted> {
        let groups = if residual.matches.is_empty() { Vec::new() } else { disjoint(residual) };
        if groups.len() < 2 {
            return Ok(None);
        }
        budget.spend(2 * residual.state.weight())?;
        let mut bins: Vec<Bin> = Vec::new();
        for (value, shares) in shares_by_value(residual.state, &groups) {
            let mut bin = Bin { value, groups: FixedBitSet::with_capacity(groups.len()), axes: Vec::new() };
            bin.groups.extend(shares.iter().map(|share| share.group));
            bin.axes = axes(residual.state, &shares, groups.len(), budget)?;
            bins.push(bin);
        }
        let size = |&group: &usize| {
            let axes = bins.iter().filter(|bin| bin.groups[group]).flat_map(|bin| &bin.axes);
            let (sum, count) = axes.fold((0.0, 0.0), |(sum, count), axis| {
                (sum + axis.demands[group] as f64 / axis.supply as f64, count + 1.0)
            });
            Reverse(f64::to_bits(sum / f64::max(count, 1.0)))
        };
        let mut by_size: Vec<_> = (0..groups.len()).collect();
        by_size.sort_by_cached_key(size);
        Ok(Some(Self { matches: groups.iter().map(|(of, _)| *of).collect(), by_size, bins }))
    }

    /// Where a match stands in the order of size.
    pub fn position(&self, of: MatchId) -> usize {
        self.by_size.iter().take_while(|&&group| self.matches[group] != of).count()
    }

    /// False only if some of the groups cannot have a value.
    pub fn have_room(&self, budget: &mut Budget) -> Result<bool, Exhausted> {
        let count = self.by_size.len();
        budget.spend(self.bins.iter().map(|bin| (1 + bin.axes.len()) * count * (4 + count) / 8).sum())?;
        let most: Vec<_> = self.bins.iter().map(|bin| bin.most(&self.by_size)).collect();
        if (0..count).any(|last| most.iter().map(|most| most[last]).sum::<usize>() <= last) {
            return Ok(false);
        }
        let mut edges = Vec::new();
        for (sink, bin) in self.bins.iter().enumerate() {
            edges.extend(bin.groups.ones().map(|source| Edge::single(source, sink)));
        }
        let room = most.iter().map(|most| most[count - 1]).collect();
        Ok(route(&vec![1; count], room, &edges, count, budget)?.is_some())
    }

    /// A value for each group that has a fair chance: the first with room, for those with no choice
    /// and then from the largest down.
    pub fn guess(&self) -> Option<Vec<Decision>> {
        let mut axes: Vec<_> = self.bins.iter().map(|bin| bin.axes.clone()).collect();
        let mut order = self.by_size.clone();
        order.sort_by_cached_key(|&group| self.bins.iter().filter(|bin| bin.groups[group]).count() > 1);
        let settle = |group: usize| {
            let has_room = |axes: &[Axis]| axes.iter().all(|axis| axis.demands[group] <= axis.supply);
            let (bin, axes) =
                self.bins.iter().zip(&mut axes).find(|(bin, axes)| bin.groups[group] && has_room(axes))?;
            axes.iter_mut().for_each(|axis| axis.supply -= axis.demands[group]);
            Some(Decision::Value(self.matches[group], bin.value))
        };
        order.into_iter().map(settle).collect()
    }
}

impl Bin {
    /// For each group in `order`, a bound on how many of it and those before it fit.
    fn most(&self, order: &[usize]) -> Vec<usize> {
        let mut demands: Vec<Vec<Units>> = vec![Vec::new(); self.axes.len()];
        let mut most: usize = 0;
        let next = |&group: &usize| {
            if self.groups[group] {
                for (sorted, axis) in demands.iter_mut().zip(&self.axes) {
                    sorted.insert(
                        sorted.partition_point(|other| *other < axis.demands[group]),
                        axis.demands[group],
                    );
                }
                let takes_more = |(sorted, axis): (&Vec<Units>, &Axis)| {
                    sorted[..=most].iter().sum::<Units>() <= axis.supply
                };
                most += usize::from(demands.iter().zip(&self.axes).all(takes_more));
            }
            most
        };
        order.iter().map(next).collect()
    }
}

/// Each match, unsettled ones first, with those of its decided needs that no earlier match has.
fn disjoint(residual: &Residual) -> Vec<(MatchId, Vec<NeedId>)> {
    let state = residual.state;
    let settled = (0..state.problem.matches.len()).filter(|&of| state.is_settled(of));
    let mut left: Vec<_> =
        residual.needs.iter().filter_map(|&need| Some((need, state.decided(need)?.0))).collect();
    let group = |of: MatchId| {
        let own = left.extract_if(.., |(_, ask)| state.problem.matches[of].cover(*ask).is_some());
        (of, own.map(|(need, _)| need).collect::<Vec<_>>())
    };
    let matches = residual.matches.iter().map(|(of, _)| *of).chain(settled);
    matches.map(group).filter(|(_, needs)| !needs.is_empty()).collect()
}

fn shares_by_value(state: &State, groups: &[(MatchId, Vec<NeedId>)]) -> BTreeMap<ValueId, Vec<Share>> {
    let mut shares = BTreeMap::<_, Vec<_>>::new();
    for (group, (of, needs)) in groups.iter().enumerate() {
        for (ask, open) in needs.iter().filter_map(|&need| state.decided(need)) {
            let cover = state.problem.matches[*of].cover(ask);
            let mut pairs: Vec<_> = cover.into_iter().flat_map(|cover| state.live(*of, cover)).collect();
            pairs.sort_by_key(|(_, value)| *value);
            for same in pairs.chunk_by(|a, b| a.1 == b.1) {
                let offers = same.iter().map(|(offer, _)| *offer).collect();
                shares.entry(same[0].1).or_default().push(Share { group, count: open.count, offers });
            }
        }
    }
    shares
}

/// The axes on which one value could run short: one for each dimension and each set of offers
/// that some need is confined to, and for all of its offers together.
fn axes(state: &State, shares: &[Share], groups: usize, budget: &mut Budget) -> Result<Vec<Axis>, Exhausted> {
    let problem = state.problem;
    let mut sets: Vec<_> = shares.iter().map(|share| &share.offers).collect();
    sets.sort_unstable();
    sets.dedup();
    let mut all: Vec<_> = sets.iter().copied().flatten().copied().collect();
    all.sort_unstable();
    all.dedup();
    let least: Vec<_> = sets.iter().map(|set| problem.least_costs(set.iter().copied())).collect();
    let set_of: Vec<_> =
        shares.iter().map(|share| sets.partition_point(|set| **set < share.offers)).collect();
    let mut axes = Vec::new();
    for set in sets.iter().copied().chain((!sets.contains(&&all)).then_some(&all)) {
        budget.spend(20 + 4 * set.len() + shares.len() * problem.resources.dimensions.len() / 4)?;
        let is_within = |other: &&Vec<OfferId>| other.iter().all(|offer| set.binary_search(offer).is_ok());
        let within: Vec<_> = sets.iter().map(is_within).collect();
        let supplies = state.supplies(set.iter().copied());
        for (dimension, supply) in supplies.into_iter().enumerate().filter(|(_, supply)| *supply > 0) {
            let confined = shares.iter().zip(&set_of).filter(|(_, own)| within[**own]);
            let demand =
                |(share, own): (&Share, &usize)| (share.group, least[*own][dimension] * share.count as Units);
            if confined.clone().map(demand).map(|(_, demand)| demand).sum::<Units>() > supply {
                let mut demands = vec![0; groups];
                confined.map(demand).for_each(|(group, demand)| demands[group] += demand);
                axes.push(Axis { supply, demands });
            }
        }
    }
    Ok(axes)
}
