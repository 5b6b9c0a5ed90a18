//! Lists the ways to fill a shareable device that are worth trying.
//!
//! A filling is passed over if a further pick would fit, or a larger pick in place of one of its
//! own: whatever the later blocks could do after it, they could also do after the fuller one.

use super::{
    block::{Block, Divisible, Form},
    kind::Kinds,
};
use crate::allocator::{
    budget::{Budget, Exhausted},
    problem::Units,
};

/// Which kinds could go wherever another can.
pub struct Substitutes {
    kinds: usize,
    /// Whether a pick of the column's kind fits in every place of a pick of the row's.
    fits: Vec<bool>,
}

impl Substitutes {
    pub fn new(kinds: &Kinds, blocks: &[&Block]) -> Self {
        let count = kinds.kinds.len();
        let mut fits: Vec<_> =
            (0..count).flat_map(|_| kinds.kinds.iter().map(|kind| kind.is_stackable())).collect();
        for block in blocks {
            let mut choice_of = vec![None; count];
            block.choices.iter().enumerate().for_each(|(at, choice)| choice_of[choice.kind] = Some(at));
            for (large, choice) in block.choices.iter().enumerate() {
                for (fits, small) in
                    fits[choice.kind * count..][..count].iter_mut().zip(&choice_of).skip(choice.kind + 1)
                {
                    *fits &= small.is_some_and(|small| match &block.form {
                        Form::Plain => true,
                        Form::Divisible(device) => is_within(device.cost(small), device.cost(large)),
                        Form::Table(_) => false,
                    });
                }
            }
        }
        Self { kinds: count, fits }
    }
}

fn is_within(cost: &[Units], left: &[Units]) -> bool {
    cost.iter().zip(left).all(|(cost, left)| cost <= left)
}

/// A choice of which the filling may, and must, take some.
struct Item<'a> {
    kind: usize,
    cost: &'a [Units],
    weights: &'a [Units],
    least: usize,
    most: usize,
}

/// The fillings, those with the most of the largest kinds first.
pub struct Fillings<'a> {
    items: Vec<Item<'a>>,
    substitutes: &'a Substitutes,
    resources: usize,
    /// For each item and measure, the weight of that item and all later ones.
    later_weight: Vec<Units>,
    /// One level for the empty filling, and one for each pick of the present one.
    levels: Vec<Level>,
    /// For each level, what is left of each resource, and then the weight still owed in each measure.
    balances: Vec<Units>,
    width: usize,
}

struct Level {
    /// The item of the pick that began this level, and how many of it there are by now.
    item: usize,
    times: usize,
    /// The next item to try adding.
    next: usize,
}

impl<'a> Fillings<'a> {
    /// Each filling takes at most `counts` and at least `least` of each kind, and weighs at least `owed`.
    pub fn new(
        (block, device): (&Block, &'a Divisible),
        (kinds, substitutes): (&'a Kinds, &'a Substitutes),
        counts: &[usize],
        least: &[usize],
        owed: &[Units],
    ) -> Self {
        let choices = block.choices.iter().enumerate().filter(|(_, choice)| counts[choice.kind] > 0);
        let items: Vec<_> = choices
            .map(|(at, choice)| Item {
                kind: choice.kind,
                cost: device.cost(at),
                weights: &kinds.kinds[choice.kind].weights,
                least: least[choice.kind],
                most: choice.most.min(counts[choice.kind]),
            })
            .collect();
        let mut later_weight = vec![0; (items.len() + 1) * owed.len()];
        for (at, item) in items.iter().enumerate().rev() {
            for (cell, weight) in (at * owed.len()..).zip(item.weights) {
                later_weight[cell] = later_weight[cell + owed.len()] + weight * item.most as Units;
            }
        }
        let balances = [&device.left[..], owed].concat();
        let levels = vec![Level { item: 0, times: 0, next: 0 }];
        let resources = device.left.len();
        let width = balances.len();
        Self { items, substitutes, resources, later_weight, levels, balances, width }
    }

    /// The kind of each pick of the next filling.
    pub fn next(&mut self, budget: &mut Budget) -> Result<Option<Vec<usize>>, Exhausted> {
        while !self.levels.is_empty() {
            budget.spend(2)?;
            let (addition, may_stop) = self.advance(budget)?;
            if let Some(item) = addition {
                self.add(item);
                continue;
            }
            let is_paid = self.balance().1.iter().all(|owed| *owed <= 0);
            let is_worth_trying = may_stop && is_paid && !self.is_improvable(budget)?;
            let filling =
                is_worth_trying.then(|| self.levels[1..].iter().map(|l| self.items[l.item].kind).collect());
            self.levels.pop();
            self.balances.truncate(self.levels.len() * self.width);
            if filling.is_some() {
                return Ok(filling);
            }
        }
        Ok(None)
    }

    fn balance(&self) -> (&[Units], &[Units]) {
        self.balances[self.balances.len() - self.width..].split_at(self.resources)
    }

    /// The next item that the present filling can take, or else whether it may end without one.
    fn advance(&self, budget: &mut Budget) -> Result<(Option<usize>, bool), Exhausted> {
        let Some(level) = self.levels.last() else { return Ok((None, false)) };
        let (left, owed) = self.balance();
        let times = |at: usize| if at == level.item { level.times } else { 0 };
        let lacks = |at: usize| times(at) < self.items[at].least;
        if level.next > level.item && lacks(level.next - 1) {
            return Ok((None, false));
        }
        budget.spend((self.items.len() - level.next) / 4)?;
        for (at, item) in self.items.iter().enumerate().skip(level.next) {
            if times(at) < item.most && is_within(item.cost, left) {
                let can_pay = is_within(owed, &self.later_weight[at * owed.len()..]);
                return Ok((can_pay.then_some(at), false));
            }
            if lacks(at) {
                return Ok((None, false));
            }
        }
        // If an addition was tried at this level, the filling is not full.
        Ok((None, level.next == level.item))
    }

    fn add(&mut self, at: usize) {
        let Some(level) = self.levels.last_mut() else { return };
        let times = if at == level.item { level.times + 1 } else { 1 };
        level.next = at + 1;
        self.levels.push(Level { item: at, times, next: at });
        let item = &self.items[at];
        for amount in item.cost.iter().chain(item.weights) {
            self.balances.push(self.balances[self.balances.len() - self.width] - amount);
        }
    }

    fn is_improvable(&self, budget: &mut Budget) -> Result<bool, Exhausted> {
        let picks = &self.levels[1..];
        let (left, _) = self.balance();
        budget.spend(self.items.len() * picks.len() / 3)?;
        let replaces = |large: &Item, small: &Item| {
            large.kind < small.kind
                && (0..left.len()).all(|r| large.cost[r] - small.cost[r] <= left[r])
                && self.substitutes.fits[large.kind * self.substitutes.kinds + small.kind]
        };
        Ok(self.items.iter().enumerate().any(|(at, item)| {
            (is_within(item.cost, left) || picks.iter().any(|pick| replaces(item, &self.items[pick.item])))
                && picks.iter().filter(|pick| pick.item == at).count() < item.most
        }))
    }
}
