//! The cards of one node, as the mix sees them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    Mix,
    card::{CardType, CardValue},
    leftovers::less,
    pools::card_name,
    shapes::{MAX_ATTRIBUTES, Matches, Shape, ShapePart},
};
use crate::{
    ledger::{Balance, NodeView, PoolView},
    model::{Device, Name, PoolId, Quantity, hashing::digest},
    selector::{Selectors, Tainter},
};

/// What is held against taking from a card, for each card's worth that is free on it. The fullest goes first.
pub(super) const FREE_CARD_COST: f64 = 0.02;
/// What room for one more pod of a shape is worth, for each of its cards, were every pod of that shape.
pub(super) const ROOM_VALUE: f64 = 0.01;

/// A position in a [`Layout`].
pub type CardId = usize;

#[derive(Clone)]
pub(super) struct Card<'a> {
    pool: &'a PoolId,
    name: (&'a Name, bool),
    pub card_type: Arc<CardType>,
    pub value: Arc<CardValue>,
    groups: [u32; MAX_ATTRIBUTES],
    is_taken_from: bool,
}

#[derive(Clone)]
pub struct Layout<'a> {
    pub(super) mix: &'a Mix,
    pub(super) cards: Vec<Card<'a>>,
    unlimited: Matches,
    /// Summed over what has been taken: how much its card had free, and how large it was if it was a partition.
    taken_from: f64,
    partitions_taken: f64,
}

/// What a node has left, which is all that its price depends on.
#[derive(Clone, Debug, Default)]
pub struct Stock {
    pub(super) drivers: Vec<DriverStock>,
    /// By tracked shape, how many more such pods the devices could take.
    pub(super) slots: Box<[u16]>,
    pub(super) taken_from: f64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct DriverStock {
    pub driver: Name,
    pub total: f64,
    pub free: f64,
    pub leftover: f64,
    /// The pod in question leaves less of it free.
    pub is_taken_from: bool,
}

impl DriverStock {
    pub fn is_idle(&self) -> bool {
        self.free >= self.total
    }
}

impl<'a> Layout<'a> {
    pub fn new(mix: &'a Mix, view: &'a NodeView, selectors: &Selectors) -> Self {
        let tainter = Tainter::new(&view.taint_rules, &view.classes, selectors);
        let mut layout =
            Self { mix, cards: Vec::new(), unlimited: 0, taken_from: 0.0, partitions_taken: 0.0 };
        for PoolView { pool, usage, .. } in view.pools.iter().filter(|view| view.pool.is_sound()) {
            let cards = mix.cards_of(pool);
            layout.unlimited |= cards.unlimited;
            let mut balance = None;
            for card in &cards.cards {
                let (slice, device) = card.listing(pool);
                let name = card_name(device);
                let scale = &card.card_type.scale;
                let amounts = match name {
                    (set, true) => balance
                        .get_or_insert_with(|| Balance::of(pool, usage))
                        .sets
                        .get(set)
                        .map(|set| scale.left_in(set)),
                    _ if tainter.taints(slice, device).any(|taint| taint.blocks(&[])) => None,
                    _ => Some(scale.left_by(usage.of(&device.name))),
                };
                let card_type = card.card_type.clone();
                layout.cards.extend(amounts.map(|amounts| Card {
                    pool: &pool.id,
                    name,
                    value: card_type.value(amounts),
                    card_type,
                    groups: card.groups,
                    is_taken_from: false,
                }));
            }
        }
        layout
    }

    /// Finds the card of any device.
    pub fn index(&self) -> impl Fn(&PoolId, &Device) -> Option<CardId> + use<'a> {
        let positions: BTreeMap<_, _> =
            self.cards.iter().enumerate().map(|(id, card)| ((card.name, card.pool), id)).collect();
        move |pool, device| positions.get(&(card_name(device), pool)).copied()
    }

    /// Takes what a request for these capacities gets of one of the card's devices.
    pub fn take(&mut self, card: CardId, device: &Device, requested: &[(Name, Quantity)]) {
        let Card { card_type, value, is_taken_from, .. } = &mut self.cards[card];
        let Some(draw) = card_type.scale.draw(&card_type.driver, device, requested) else { return };
        let before = value.free;
        *value = card_type.value(less(&value.amounts, &draw));
        *is_taken_from |= value.free < before;
        self.taken_from += before;
        self.partitions_taken += if card_type.is_partitioned() { before - value.free } else { 0.0 };
    }

    /// Equal for cards between which there is nothing to choose, unless they are partitioned.
    pub fn likeness(&self, card: CardId) -> Option<u64> {
        Some(&self.cards[card]).filter(|card| !card.card_type.is_partitioned()).map(Card::digest)
    }

    /// Which of the cards are used up makes no difference, so their order is left out.
    pub fn digest(&self) -> u64 {
        let (full, open): (Vec<_>, Vec<_>) = self.cards.iter().partition(|card| card.value.free == 0.0);
        let full = full.into_iter().map(Card::digest).fold(self.unlimited.into(), u64::wrapping_add);
        open.into_iter().fold(full, |sum, card| digest((sum, card.digest())))
    }

    /// How much work [`Self::cost`] is.
    pub fn size(&self) -> usize {
        1 + self.cards.len() * (1 + self.mix.shapes.counted.len() / 16) + self.mix.shapes.tracked
    }

    /// Compares choices of devices on this node: less is better. It knows nothing of other nodes, nor of CPU and
    /// memory, so that a pinned pod chooses as any other does.
    pub fn cost(&self) -> f64 {
        let shapes = self.mix.shapes.tracked();
        let pods: f64 = self.mix.shapes.all.iter().map(|shape| shape.tally.pods).sum();
        let room: f64 = shapes
            .iter()
            .zip(self.slots())
            .map(|(shape, slots)| shape.tally.pods / pods * shape.devices() * f64::from(slots))
            .sum();
        let leftover: f64 = self.cards.iter().map(|card| card.value.leftover).sum();
        leftover + self.partitions_taken + FREE_CARD_COST * self.taken_from - ROOM_VALUE * room
    }

    pub fn stock(&self) -> Stock {
        let of_driver = |cards: &[Card]| DriverStock {
            driver: cards[0].pool.driver.clone(),
            total: cards.len() as f64,
            free: cards.iter().map(|card| card.value.free).sum(),
            leftover: cards.iter().map(|card| card.value.leftover).sum(),
            is_taken_from: cards.iter().any(|card| card.is_taken_from),
        };
        let mut drivers =
            Vec::from_iter(self.cards.chunk_by(|a, b| a.pool.driver == b.pool.driver).map(of_driver));
        drivers.shrink_to_fit();
        Stock { drivers, slots: self.slots().collect(), taken_from: self.taken_from }
    }

    fn sums<'c>(&self, cards: impl Iterator<Item = &'c Card<'a>>) -> Vec<[u16; 2]>
    where
        'a: 'c,
    {
        let mut sums = vec![[0u16; 2]; self.mix.shapes.counted.len()];
        for card in cards {
            for (sum, slots) in sums.iter_mut().zip(&card.value.slots) {
                *sum = [sum[0].saturating_add(slots[0]), sum[1].saturating_add(slots[1])];
            }
        }
        sums
    }

    /// For each tracked shape. Its parts are counted as if they did not compete for devices.
    pub(super) fn slots(&self) -> impl Iterator<Item = u16> {
        let whole = self.sums(self.cards.iter());
        let by_group = |attribute: usize| -> Vec<_> {
            let groups: BTreeSet<_> =
                self.cards.iter().map(|card| card.groups[attribute]).filter(|group| *group != 0).collect();
            groups
                .into_iter()
                .map(|group| self.sums(self.cards.iter().filter(|card| card.groups[attribute] == group)))
                .collect()
        };
        let groups: Vec<_> = (0..self.mix.shapes.attributes.len()).map(by_group).collect();
        self.mix.shapes.tracked().iter().map(move |shape| {
            let loose = self.times(shape, &whole, |_| true);
            let Some(attribute) = shape.parts.iter().find_map(|part| part.alike_in) else {
                return loose.unwrap_or(0);
            };
            let within = |sums: &Vec<_>| {
                self.times(shape, sums, |part| part.alike_in == Some(attribute)).unwrap_or(u16::MAX)
            };
            groups[attribute].iter().map(within).fold(0, u16::saturating_add).min(loose.unwrap_or(0))
        })
    }

    /// None if nothing on the node limits those parts.
    fn times(&self, shape: &Shape, sums: &[[u16; 2]], counts: impl Fn(&ShapePart) -> bool) -> Option<u16> {
        let is_limited =
            |part: &&ShapePart| self.unlimited >> self.mix.shapes.asks[part.ask].matcher & 1 == 0;
        let times = |part: &ShapePart| {
            if part.count == 1 { sums[part.counted][1] } else { sums[part.counted][0] / part.count as u16 }
        };
        shape.parts.iter().filter(|part| counts(part)).filter(is_limited).map(times).min()
    }
}

impl Card<'_> {
    fn digest(&self) -> u64 {
        digest((self.card_type.id, &self.value.amounts, self.groups))
    }
}
