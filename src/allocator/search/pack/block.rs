//! Blocks: sets of offers that compete only with each other, such as the partitions of one GPU.

use super::{
    kind::{Choice, Kinds},
    layouts::{Layouts, Table},
};
use crate::allocator::{
    budget::{Budget, Exhausted},
    problem::{Charge, Offer, OfferId, ResourceId, Units},
    search::residual::Residual,
};

pub struct Block {
    /// In order of kind, and one for each kind unless the form is a table.
    pub choices: Vec<Choice>,
    /// The most picks that the block can take.
    pub room: usize,
    pub form: Form,
}

/// Which numbers of picks of each kind a block can take together.
pub enum Form {
    /// Any, up to its room: an exclusive device, or one that is shared in equal amounts.
    Plain,
    /// Those whose costs add up to no more than is left: a device that is shared in any amounts.
    Divisible(Divisible),
    /// Those on a list: devices that overlap.
    Table(Table),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Divisible {
    pub left: Vec<Units>,
    /// For each choice, what it costs of each resource.
    costs: Vec<Units>,
}

impl Divisible {
    pub fn cost(&self, choice: usize) -> &[Units] {
        &self.costs[choice * self.left.len()..][..self.left.len()]
    }

    /// A bound on the picks that fit, given the choices in order of cost for each resource.
    pub fn most(
        &self,
        choices: &[Choice],
        by_cost: &[Vec<usize>],
        counts: impl Fn(&Choice) -> bool,
    ) -> usize {
        let fit = |(resource, order): (usize, &Vec<usize>)| {
            let mut left = self.left[resource];
            let picks = order.iter().filter(|&&at| counts(&choices[at]));
            let costs = picks.flat_map(|&at| std::iter::repeat_n(self.cost(at)[resource], choices[at].most));
            costs
                .take_while(|cost| {
                    left -= cost;
                    left >= 0
                })
                .count()
        };
        by_cost.iter().enumerate().map(fit).min().unwrap_or(0)
    }

    pub fn by_cost(&self) -> Vec<Vec<usize>> {
        let order = |resource: usize| {
            let mut choices: Vec<_> = (0..self.costs.len() / self.left.len()).rev().collect();
            choices.sort_by_key(|&choice| self.cost(choice)[resource]);
            choices
        };
        (0..self.left.len()).map(order).collect()
    }
}

impl Block {
    /// `None` if the offers can be combined in too many ways to list.
    pub fn new(
        residual: &Residual,
        kinds: &Kinds,
        offers: &[OfferId],
        layouts: &mut Layouts,
        budget: &mut Budget,
    ) -> Result<Option<Self>, Exhausted> {
        budget.spend(10 + kinds.kinds.len() * (1 + offers.len() / 4))?;
        let all = &residual.state.problem.offers;
        let mut choices = Vec::new();
        for (id, kind) in kinds.kinds.iter().enumerate() {
            let own = offers.iter().filter(|&&offer| kind.offers[offer]);
            choices.extend(own.map(|&offer| Choice { kind: id, offer, most: kind.copies(&all[offer]) }));
        }
        if takes_only_one(residual, offers) {
            choices.dedup_by_key(|choice| choice.kind);
            choices.iter_mut().for_each(|choice| choice.most = 1);
            return Ok(Some(Self { choices, room: 1, form: Form::Plain }));
        }
        if offers.iter().all(|&offer| all[offer].device == all[offers[0]].device) {
            budget.spend(6 * choices.len())?;
            return Ok(Some(Self::of_one_device(residual, choices)));
        }
        let table = layouts.tabulate(residual, kinds, &choices, budget)?;
        Ok(table.map(|table| {
            let room = table.patterns.iter().map(|pattern| pattern.counts.iter().sum()).max().unwrap_or(0);
            Self { choices, room, form: Form::Table(table) }
        }))
    }

    /// The device's counters and groups play no part: nothing else in the block draws on them.
    fn of_one_device(residual: &Residual, mut choices: Vec<Choice>) -> Self {
        let offers = &residual.state.problem.offers;
        let remaining = &residual.state.remaining;
        let charged =
            choices.iter().flat_map(|choice| &offers[choice.offer].charges).map(|charge| charge.resource);
        let mut resources: Vec<_> = charged.filter(|&resource| residual.scarce[resource]).collect();
        resources.sort_unstable();
        resources.dedup();
        let costs = choices
            .iter()
            .flat_map(|choice| resources.iter().map(|&r| cost(&offers[choice.offer], r)))
            .collect();
        let device =
            Divisible { left: resources.iter().map(|&resource| remaining.left(resource)).collect(), costs };
        for (at, choice) in choices.iter_mut().enumerate() {
            let fits = |times: &usize| {
                device.cost(at).iter().zip(&device.left).all(|(c, left)| c * *times as Units <= *left)
            };
            choice.most = (1..=choice.most).take_while(fits).count();
        }
        if resources.is_empty() {
            return Self { room: choices.iter().map(|choice| choice.most).sum(), choices, form: Form::Plain };
        }
        let room = device.most(&choices, &device.by_cost(), |_| true);
        let is_even = (1..choices.len()).all(|at| device.cost(at) == device.cost(0));
        Self { choices, room, form: if is_even || room == 1 { Form::Plain } else { Form::Divisible(device) } }
    }

    /// The most picks of each kind that the block can take.
    pub fn most(&self) -> Vec<(usize, usize)> {
        let of_kind = |same: &[Choice]| match &self.form {
            Form::Table(table) => (same[0].kind, table.most(|counts| counts[same[0].kind]).unwrap_or(0)),
            _ => (same[0].kind, same[0].most),
        };
        self.choices.chunk_by(|a, b| a.kind == b.kind).map(of_kind).collect()
    }
}

fn cost(offer: &Offer, resource: ResourceId) -> Units {
    offer.charges.iter().find(|charge| charge.resource == resource).map_or(0, |charge| charge.amount)
}

/// Whether every offer takes more than half of one and the same resource.
fn takes_only_one(residual: &Residual, offers: &[OfferId]) -> bool {
    let all = &residual.state.problem.offers;
    let remaining = &residual.state.remaining;
    let is_bottleneck = |&Charge { resource, .. }: &Charge| {
        offers.iter().all(|&offer| 2 * cost(&all[offer], resource) > remaining.left(resource))
    };
    all[offers[0]].charges.iter().any(is_bottleneck)
}
