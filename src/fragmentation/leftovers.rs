//! How much of a partly used card will stay empty.
//!
//! The leftover of a state is the expected least, over some asks drawn from the mix, of the leftover after that
//! ask, or of all that is free where it does not fit. Several are drawn because a card is filled by whichever of
//! the coming pods suits it best.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use num_integer::gcd;

/// How many asks a card gets to choose from, at least and at most. With many more, it waits for rare ones that never come.
const MIN_DRAWS: usize = 4;
const MAX_DRAWS: usize = 40;
const MAX_STATES: usize = 4096;
/// The commonest distinct asks are enough.
const MAX_CHOICES: usize = 64;

/// An amount for each capacity or counter of a card.
pub(super) type Amounts = Vec<u64>;

/// One ask: how often it comes, and what each way to serve it takes.
pub(super) type Choice = (f64, Vec<Amounts>);

pub(super) fn fits(draw: &[u64], free: &[u64]) -> bool {
    draw.iter().zip(free).all(|(draw, free)| draw <= free)
}

pub(super) fn less(free: &[u64], draw: &[u64]) -> Amounts {
    free.iter().zip(draw).map(|(free, draw)| free.saturating_sub(*draw)).collect()
}

/// The mean over the capacities or counters, of which each total is positive.
pub(super) fn fraction(amounts: &[u64], total: &[u64]) -> f64 {
    amounts.iter().zip(total).map(|(amount, total)| *amount as f64 / *total as f64).sum::<f64>()
        / total.len().max(1) as f64
}

/// Works on a grid that is exact where the amounts allow, and coarse enough to be searched whole otherwise.
pub(super) struct Leftovers {
    steps: Amounts,
    /// Whether every ask is a multiple of the step, so that less than one is of no use.
    exact: Vec<bool>,
    total: Amounts,
    /// With chances that add up to one.
    choices: Arc<[Choice]>,
    known: HashMap<Amounts, f64>,
}

impl Leftovers {
    /// Partitions come in few sizes, so their states are few without a coarse grid.
    pub fn new(total: &[u64], choices: &[Choice], is_partitioned: bool) -> Self {
        let finest = match total.len() {
            _ if is_partitioned => u64::MAX,
            1 => 1000,
            2 => 48,
            3 => 12,
            _ => 6,
        };
        let step = |(i, total): (usize, &u64)| {
            let exact = choices.iter().flat_map(|(_, draws)| draws).map(|draw| draw[i]).fold(*total, gcd);
            if total / exact <= finest { (exact, true) } else { ((total / finest).max(1), false) }
        };
        let (steps, exact) = total.iter().enumerate().map(step).unzip();
        let mut leftovers =
            Self { steps, exact, total: Vec::new(), choices: Arc::new([]), known: HashMap::new() };
        leftovers.total = leftovers.on_grid(total);
        let mut merged = BTreeMap::<_, f64>::new();
        for (weight, draws) in choices {
            let draws: BTreeSet<_> = draws.iter().map(|draw| leftovers.draw_on_grid(draw, total)).collect();
            *merged.entry(Vec::from_iter(draws)).or_default() += weight;
        }
        let mut choices: Vec<_> = merged.into_iter().map(|(draws, weight)| (weight, draws)).collect();
        choices.sort_by(|a, b| b.0.total_cmp(&a.0));
        choices.truncate(MAX_CHOICES);
        let sum: f64 = choices.iter().map(|(weight, _)| weight).sum();
        leftovers.choices = choices.into_iter().map(|(weight, draws)| (weight / sum, draws)).collect();
        leftovers
    }

    fn on_grid(&self, amounts: &[u64]) -> Amounts {
        amounts.iter().zip(&self.steps).map(|(amount, step)| amount / step).collect()
    }

    /// Even the smallest takes a step, or the recursion would not end.
    fn draw_on_grid(&self, draw: &[u64], total: &[u64]) -> Amounts {
        let mut amounts = self.on_grid(draw);
        if amounts.iter().all(|amount| *amount == 0) {
            let share = |i: &usize| draw[*i] as f64 / total[*i] as f64;
            (0..draw.len())
                .max_by(|a, b| share(a).total_cmp(&share(b)))
                .into_iter()
                .for_each(|i| amounts[i] = 1);
        }
        amounts
    }

    /// As a fraction of the card. Nothing is held against a card that no pod has asked for.
    pub fn of(&mut self, free: &[u64]) -> f64 {
        if self.choices.is_empty() {
            return 0.0;
        }
        let below_a_step =
            |i: usize| (free[i] % self.steps[i]) as f64 / (self.steps[i] * self.total[i]) as f64;
        let unusable: f64 = (0..free.len()).filter(|i| self.exact[*i]).map(below_a_step).sum();
        unusable / free.len().max(1) as f64 + self.of_state(self.on_grid(free), 0)
    }

    fn of_state(&mut self, state: Amounts, depth: usize) -> f64 {
        if let Some(known) = self.known.get(&state) {
            return *known;
        }
        // A card that takes so many more asks is filled finely enough.
        if self.known.len() >= MAX_STATES || depth > 256 {
            return 0.0;
        }
        let unused = fraction(&state, &self.total);
        let mut outcomes = Vec::new();
        for (chance, draws) in self.choices.clone().iter() {
            let after = draws
                .iter()
                .filter(|draw| fits(draw, &state))
                .map(|draw| self.of_state(less(&state, draw), depth + 1));
            outcomes.push((after.fold(unused, f64::min), *chance));
        }
        let leftover = expected_least(outcomes, draw_count(self.choices.len()));
        self.known.insert(state, leftover);
        leftover
    }
}

/// Where asks come in few sizes, many cards wait for the same one, so each card has less of a choice.
fn draw_count(sizes: usize) -> i32 {
    (sizes * sizes / 8).clamp(MIN_DRAWS, MAX_DRAWS) as i32
}

/// Of so many independent draws, each of which gives an outcome with its chance.
fn expected_least(mut outcomes: Vec<(f64, f64)>, draws: i32) -> f64 {
    outcomes.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut worse = 1.0f64;
    let mut expected = 0.0;
    for (outcome, chance) in outcomes {
        let at_least = worse.powi(draws);
        worse = (worse - chance).max(0.0);
        expected += outcome * (at_least - worse.powi(draws));
    }
    expected
}

#[cfg(test)]
mod tests {
    use super::Leftovers;

    #[test]
    fn what_the_asks_can_fill_is_not_left_over() {
        let mut leftovers = Leftovers::new(&[1000], &[(1.0, vec![vec![300]]), (1.0, vec![vec![500]])], false);
        for (free, expected) in
            [(0, 0.0), (200, 0.2), (300, 0.0), (400, 0.1), (450, 0.15), (700, 0.1), (800, 0.0)]
        {
            // A little more is expected, since the ask that fits best may not be drawn.
            assert!((expected - 1e-6..expected + 0.025).contains(&leftovers.of(&[free])), "{free}");
        }
    }

    #[test]
    fn one_capacity_that_is_used_up_strands_the_other() {
        let mut leftovers = Leftovers::new(&[100, 80], &[(1.0, vec![vec![25, 20]])], false);
        assert_eq!([leftovers.of(&[50, 40]), leftovers.of(&[0, 80])], [0.0, 0.5]);
    }
}
