//! Upper bounds on what a run of blocks can take.

use super::{
    block::{Block, Form},
    kind::{Choice, Kinds},
};
use crate::allocator::{problem::Units, search::residual::Residual};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reach {
    /// The most weight, in each measure.
    pub weight: Vec<Units>,
    /// The most picks of each kind.
    pub each: Vec<usize>,
    /// The most picks of each kind and all larger ones together.
    larger: Vec<usize>,
}

impl Reach {
    pub fn nothing(kinds: &Kinds) -> Self {
        let none = vec![0; kinds.kinds.len()];
        Self { weight: vec![0; kinds.measures.len()], each: none.clone(), larger: none }
    }

    pub fn of(block: &Block, kinds: &Kinds, residual: &Residual) -> Self {
        let mut reach = Self::nothing(kinds);
        block.most().into_iter().for_each(|(kind, most)| reach.each[kind] = most);
        let by_cost = if let Form::Divisible(device) = &block.form { device.by_cost() } else { Vec::new() };
        let mut so_far = 0;
        for (last, larger) in reach.larger.iter_mut().enumerate() {
            so_far = match &block.form {
                _ if reach.each[last] == 0 || so_far == block.room => so_far,
                Form::Plain => block.room.min(so_far + reach.each[last]),
                Form::Divisible(device) => {
                    device.most(&block.choices, &by_cost, |choice| choice.kind <= last)
                }
                Form::Table(table) => table.most(|counts| counts[..=last].iter().sum()).unwrap_or(0),
            };
            *larger = so_far;
        }
        let left = residual.state.supplies(block.choices.iter().map(|choice| choice.offer));
        for (measure, weight) in reach.weight.iter_mut().enumerate() {
            *weight = match &block.form {
                Form::Table(table) => table.most(|counts| weigh(kinds, counts, measure)).unwrap_or(0),
                _ => heaviest(block, kinds, measure).min(left[kinds.measures[measure]]),
            };
        }
        reach
    }

    pub fn plus(&self, other: &Self) -> Self {
        fn add<T: Copy + std::ops::Add<Output = T>>(a: &[T], b: &[T]) -> Vec<T> {
            a.iter().zip(b).map(|(a, b)| *a + *b).collect()
        }
        let weight = add(&self.weight, &other.weight);
        let each = add(&self.each, &other.each);
        Self { weight, each, larger: add(&self.larger, &other.larger) }
    }

    /// False only if these counts are too much.
    pub fn may_take(&self, kinds: &Kinds, counts: &[usize]) -> bool {
        let mut larger = 0;
        let in_number = counts.iter().enumerate().all(|(kind, &count)| {
            larger += count;
            count <= self.each[kind] && larger <= self.larger[kind]
        });
        in_number
            && self.weight.iter().enumerate().all(|(measure, most)| weigh(kinds, counts, measure) <= *most)
    }
}

pub fn weigh(kinds: &Kinds, counts: &[usize], measure: usize) -> Units {
    kinds.kinds.iter().zip(counts).map(|(kind, &count)| kind.weights[measure] * count as Units).sum()
}

/// The weight of the heaviest picks that the block has room for.
fn heaviest(block: &Block, kinds: &Kinds, measure: usize) -> Units {
    let picks = |choice: &Choice| std::iter::repeat_n(kinds.kinds[choice.kind].weights[measure], choice.most);
    let mut weights: Vec<_> = block.choices.iter().flat_map(picks).collect();
    weights.sort_unstable_by(|a, b| b.cmp(a));
    weights.iter().take(block.room).sum()
}
