//! Blocks: sets of offers that compete only with each other, such as the partitions of one GPU.

use super::{
    kind::Kinds,
    layouts::{Layouts, Table},
};
use crate::allocator::{
    budget::{Budget, Exhausted},
    problem::{Charge, Offer, OfferId, ResourceId, Units},
    search::residual::Residual,
};

pub struct Block {
    /// In order of kind, and one for each kind unless the form is a table.
    pub seats: Vec<Seat>,
    /// The most picks that the block can take.
    pub room: usize,
    pub form: Form,
}

/// An offer that a kind may take, and how often at most.
#[derive(Clone, Copy)]
pub struct Seat {
    pub kind: usize,
    pub offer: OfferId,
    pub most: usize,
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
    /// For each seat, what it costs of each resource.
    costs: Vec<Units>,
}

impl Divisible {
    pub fn cost(&self, seat: usize) -> &[Units] {
        &self.costs[seat * self.left.len()..][..self.left.len()]
    }

    /// A bound on the picks that fit, given the seats in order of cost for each resource.
    pub fn most(&self, seats: &[Seat], by_cost: &[Vec<usize>], counts: impl Fn(&Seat) -> bool) -> usize {
        let fit = |(resource, order): (usize, &Vec<usize>)| {
            let mut left = self.left[resource];
            let picks = order.iter().filter(|&&at| counts(&seats[at]));
            let costs = picks.flat_map(|&at| std::iter::repeat_n(self.cost(at)[resource], seats[at].most));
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
            let mut seats: Vec<_> = (0..self.costs.len() / self.left.len()).rev().collect();
            seats.sort_by_key(|&seat| self.cost(seat)[resource]);
            seats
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
        let mut seats = Vec::new();
        for (id, kind) in kinds.kinds.iter().enumerate() {
            let own = offers.iter().filter(|&&offer| kind.offers[offer]);
            seats.extend(own.map(|&offer| Seat { kind: id, offer, most: kind.copies(&all[offer]) }));
        }
        if takes_only_one(residual, offers) {
            seats.dedup_by_key(|seat| seat.kind);
            seats.iter_mut().for_each(|seat| seat.most = 1);
            return Ok(Some(Self { seats, room: 1, form: Form::Plain }));
        }
        if offers.iter().all(|&offer| all[offer].device == all[offers[0]].device) {
            budget.spend(6 * seats.len())?;
            return Ok(Some(Self::of_one_device(residual, seats)));
        }
        let table = layouts.tabulate(residual, kinds, &seats, budget)?;
        Ok(table.map(|table| {
            let room = table.patterns.iter().map(|pattern| pattern.counts.iter().sum()).max().unwrap_or(0);
            Self { seats, room, form: Form::Table(table) }
        }))
    }

    /// The device's counters and groups play no part: nothing else in the block draws on them.
    fn of_one_device(residual: &Residual, mut seats: Vec<Seat>) -> Self {
        let (offers, stock) = (&residual.state.problem.offers, &residual.state.stock);
        let charged = seats.iter().flat_map(|seat| &offers[seat.offer].charges).map(|charge| charge.resource);
        let mut resources: Vec<_> = charged.filter(|&resource| residual.scarce[resource]).collect();
        resources.sort_unstable();
        resources.dedup();
        let costs =
            seats.iter().flat_map(|seat| resources.iter().map(|&r| cost(&offers[seat.offer], r))).collect();
        let device =
            Divisible { left: resources.iter().map(|&resource| stock.left(resource)).collect(), costs };
        for (at, seat) in seats.iter_mut().enumerate() {
            let fits = |times: &usize| {
                device.cost(at).iter().zip(&device.left).all(|(c, left)| c * *times as Units <= *left)
            };
            seat.most = (1..=seat.most).take_while(fits).count();
        }
        if resources.is_empty() {
            return Self { room: seats.iter().map(|seat| seat.most).sum(), seats, form: Form::Plain };
        }
        let room = device.most(&seats, &device.by_cost(), |_| true);
        let is_even = (1..seats.len()).all(|at| device.cost(at) == device.cost(0));
        Self { seats, room, form: if is_even || room == 1 { Form::Plain } else { Form::Divisible(device) } }
    }

    /// The most picks of each kind that the block can take.
    pub fn most(&self) -> Vec<(usize, usize)> {
        let of_kind = |same: &[Seat]| match &self.form {
            Form::Table(table) => (same[0].kind, table.most(|counts| counts[same[0].kind]).unwrap_or(0)),
            _ => (same[0].kind, same[0].most),
        };
        self.seats.chunk_by(|a, b| a.kind == b.kind).map(of_kind).collect()
    }
}

fn cost(offer: &Offer, resource: ResourceId) -> Units {
    offer.charges.iter().find(|charge| charge.resource == resource).map_or(0, |charge| charge.amount)
}

/// Whether every offer takes more than half of one and the same resource.
fn takes_only_one(residual: &Residual, offers: &[OfferId]) -> bool {
    let (all, stock) = (&residual.state.problem.offers, &residual.state.stock);
    let is_bottleneck = |&Charge { resource, .. }: &Charge| {
        offers.iter().all(|&offer| 2 * cost(&all[offer], resource) > stock.left(resource))
    };
    all[offers[0]].charges.iter().any(is_bottleneck)
}
