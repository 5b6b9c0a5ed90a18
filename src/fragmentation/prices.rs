//! What a node will probably waste, by what is scarce in the whole cluster.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Layout, Mix, Stock,
    layout::{FREE_CARD_COST, ROOM_VALUE},
    shapes::Shape,
};
use crate::model::Name;

/// Of the cards that a node has no CPU for at all, this part counts as lost. Some pods ask for hardly any.
const STARVED: f64 = 0.6;
/// How fast that loss falls as the CPU for each card nears what pods ask for.
const STARVED_DECAY: f64 = 5.0;
/// The most that room for one pod is worth, as a part of its size, and again once pods of its shape will outnumber their room.
const MAX_ROOM_VALUE: f64 = 0.2;
/// Weighs the square root of a node's free cards, which fills full nodes first. Where no pod has asked for
/// such cards yet, the first on an idle node costs as much again.
const SPREAD_COST: f64 = 0.012;

/// The free CPU and memory of a node. None where the node does not say what it has.
pub type Room = [Option<u64>; 2];

/// In cards. Less is better.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Waste {
    /// What partly used cards will leave empty.
    pub leftovers: f64,
    /// Cards that will lack CPU or memory.
    pub starved: f64,
    /// Less the worth of the room for pods that are hard to place.
    pub room: f64,
    /// Tells apart what the others leave equal, in favour of used nodes and cards.
    pub spread: f64,
}

impl Waste {
    pub fn total(self) -> f64 {
        self.leftovers + self.starved + self.room + self.spread
    }
}

impl std::ops::Sub for Waste {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            leftovers: self.leftovers - other.leftovers,
            starved: self.starved - other.starved,
            room: self.room - other.room,
            spread: self.spread - other.spread,
        }
    }
}

#[derive(Clone, Debug, Default)]
struct DriverPrice {
    /// One for the driver whose cards are most in demand, and less for the others.
    weight: f64,
    /// The CPU and memory that placed pods ask for with each card.
    per_card: [f64; 2],
}

struct ShapePrice {
    per_slot: f64,
    requests: [f64; 2],
}

#[derive(Default)]
pub struct Prices {
    drivers: BTreeMap<Name, DriverPrice>,
    shapes: Vec<ShapePrice>,
}

/// By ask, the driver whose cards mostly serve it, and its mean size there.
type Sizes = Vec<Option<(Name, f64)>>;

impl Prices {
    /// From every node's layout, its stock and its room.
    pub fn new<'a>(mix: &'a Mix, nodes: impl Iterator<Item = (Layout<'a>, Arc<Stock>, Room)>) -> Self {
        let mut card_types = BTreeMap::new();
        let mut stocks = Vec::new();
        for (layout, stock, room) in nodes {
            layout.cards.iter().for_each(|card| {
                card_types.entry(card.card_type.id).or_insert_with(|| (card.card_type.clone(), 0.0)).1 += 1.0
            });
            stocks.push((stock, room));
        }
        let size = |ask: usize| {
            let mut by_driver = BTreeMap::<_, (f64, f64)>::new();
            for (card_type, count) in card_types.values() {
                let Some(size) = card_type.size_of(ask) else { continue };
                let sum = by_driver.entry(&card_type.driver).or_default();
                *sum = (sum.0 + count, sum.1 + count * size);
            }
            by_driver
                .into_iter()
                .max_by(|a, b| a.1.0.total_cmp(&b.1.0))
                .map(|(driver, (count, sum))| (driver.clone(), sum / count))
        };
        let sizes: Sizes = (0..mix.shapes.asks.len()).map(size).collect();
        let mut prices = Self { drivers: driver_prices(mix, &sizes, &stocks), shapes: Vec::new() };
        prices.shapes = prices.shape_prices(mix, &sizes, &stocks);
        prices
    }

    fn weight(&self, driver: &Name) -> f64 {
        self.drivers.get(driver).map_or(0.0, |price| price.weight)
    }

    fn shape_prices(&self, mix: &Mix, sizes: &Sizes, stocks: &[(Arc<Stock>, Room)]) -> Vec<ShapePrice> {
        let size = |shape: &Shape| -> f64 {
            cards(shape, sizes).map(|(driver, cards)| self.weight(driver) * cards).sum()
        };
        let demand: f64 = mix.shapes.all.iter().map(|shape| shape.tally.pods * size(shape)).sum();
        let drivers = || stocks.iter().flat_map(|(stock, _)| &stock.drivers);
        let total: f64 = drivers().map(|stock| self.weight(&stock.driver) * stock.total).sum();
        let usable: f64 =
            drivers().map(|stock| self.weight(&stock.driver) * (stock.free - stock.leftover)).sum();
        let price = |(position, shape): (usize, &Shape)| {
            let requests = shape.tally.requested.map(|sum| sum / shape.tally.pods);
            let slots = stocks
                .iter()
                .map(|(stock, room)| slots(stock.slots[position], requests, room))
                .sum::<f64>()
                .max(1.0);
            let size = size(shape);
            if size <= 0.0 {
                return ShapePrice { per_slot: 0.0, requests };
            }
            let share = shape.tally.pods * size / demand;
            let expected = 1.0 + share * usable / size;
            let by_share = (ROOM_VALUE * share * total / slots).min(MAX_ROOM_VALUE * size);
            ShapePrice {
                per_slot: by_share + MAX_ROOM_VALUE * size * (expected / slots).min(1.0).powi(3),
                requests,
            }
        };
        mix.shapes.tracked().iter().enumerate().map(price).collect()
    }

    pub fn waste(&self, stock: &Stock, room: Room) -> Waste {
        let mut waste = Waste { spread: FREE_CARD_COST * stock.taken_from, ..Waste::default() };
        for stock in &stock.drivers {
            waste.spread += SPREAD_COST * stock.free.sqrt();
            let Some(price) = self.drivers.get(&stock.driver).filter(|price| price.weight > 0.0) else {
                waste.spread += if stock.free < stock.total { SPREAD_COST } else { 0.0 };
                continue;
            };
            let usable = stock.free - stock.leftover;
            waste.leftovers += price.weight * stock.leftover;
            for (free, per_card) in
                room.iter().zip(price.per_card).filter(|(_, per_card)| *per_card > 0.0 && usable > 1e-6)
            {
                let Some(free) = free else { continue };
                waste.starved += price.weight
                    * STARVED
                    * usable
                    * (-STARVED_DECAY * *free as f64 / per_card / usable).exp();
            }
        }
        for (price, by_devices) in self.shapes.iter().zip(&stock.slots).filter(|(_, slots)| **slots > 0) {
            waste.room -= price.per_slot * slots(*by_devices, price.requests, &room);
        }
        waste
    }
}

/// How many pods a node takes, by its devices and by its room.
fn slots(by_devices: u16, requests: [f64; 2], room: &Room) -> f64 {
    let mut slots = f64::from(by_devices);
    for (free, request) in room.iter().zip(requests) {
        if let Some(free) = free.map(|free| free as f64).filter(|free| slots * request > *free) {
            slots = f64::from((free / request + 1e-9) as u16);
        }
    }
    slots
}

/// How much of each driver's cards one pod of the shape takes.
fn cards<'a>(shape: &'a Shape, sizes: &'a Sizes) -> impl Iterator<Item = (&'a Name, f64)> {
    shape.parts.iter().filter_map(|part| {
        sizes[part.ask].as_ref().map(|(driver, size)| (driver, size * f64::from(part.count)))
    })
}

fn driver_prices(mix: &Mix, sizes: &Sizes, stocks: &[(Arc<Stock>, Room)]) -> BTreeMap<Name, DriverPrice> {
    let mut totals = BTreeMap::<_, f64>::new();
    stocks
        .iter()
        .flat_map(|(stock, _)| &stock.drivers)
        .for_each(|stock| *totals.entry(&stock.driver).or_default() += stock.total);
    let price = |(driver, total): (&Name, f64)| {
        let taken = |shape: &Shape| -> f64 {
            cards(shape, sizes).filter(|(of, _)| *of == driver).map(|(_, cards)| cards).sum()
        };
        let users = || mix.shapes.all.iter().filter(|shape| taken(shape) > 0.0);
        let placed: f64 = users().map(|shape| shape.tally.placed * taken(shape)).sum();
        let per_card = [0, 1].map(|i| {
            if placed > 0.0 {
                users().map(|shape| shape.tally.requested_by_placed[i]).sum::<f64>() / placed
            } else {
                0.0
            }
        });
        (
            driver.clone(),
            DriverPrice {
                weight: users().map(|shape| shape.tally.pods * taken(shape)).sum::<f64>() / total,
                per_card,
            },
        )
    };
    let mut prices: BTreeMap<_, _> = totals.into_iter().map(price).collect();
    let highest = prices.values().map(|price| price.weight).fold(f64::MIN_POSITIVE, f64::max);
    prices.values_mut().for_each(|price| price.weight /= highest);
    prices
}
