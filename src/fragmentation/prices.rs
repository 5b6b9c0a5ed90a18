//! What a node will probably waste, by what is scarce in the whole cluster.

use std::{borrow::Cow, collections::BTreeMap};

use super::{
    Layout, Mix, Stock,
    layout::{DriverStock, FREE_CARD_COST, ROOM_VALUE},
    open_cards::OpenCards,
    shapes::Shape,
};
use crate::model::{Name, sums};

/// Of the cards that a node has no CPU or memory for, this part counts as lost. Some pods ask for hardly any.
const STARVED: f64 = 0.9;
/// This part of the leftovers is taken to need no CPU or memory. The rest may yet be filled.
const SURE_LEFTOVERS: f64 = 0.5;
/// The most that room for one pod is worth, as a part of its size, and again once pods of its shape will outnumber their room.
const MAX_ROOM_VALUE: f64 = 0.2;
/// Weighs the square root of a node's free cards, which fills full nodes first. Where no pod has asked for
/// such cards yet, the first on an idle node costs as much again.
const SPREAD_COST: f64 = 0.2;

/// The free CPU and memory of a node. None where the node does not say what it has.
pub type Room = [Option<u64>; 2];

/// In cards. Less is better.
#[derive(Clone, Copy, Debug, Default, PartialEq, derive_more::Sub)]
pub struct Waste {
    /// What partly used cards will leave empty.
    pub leftovers: f64,
    /// Cards that will lack CPU or memory.
    pub starved: f64,
    /// Less the worth of the room for pods that are hard to place, be they seen yet or not.
    pub room: f64,
    /// Favours the nodes and cards that have the least free.
    pub spread: f64,
}

impl Waste {
    pub fn total(self) -> f64 {
        self.leftovers + self.starved + self.room + self.spread
    }
}

#[derive(Clone, Debug, Default)]
struct DriverPrice {
    /// One for the driver whose cards are most in demand, and less for the others.
    weight: f64,
    /// The CPU and memory that placed pods ask for with each card.
    per_card: [f64; 2],
    open: OpenCards,
}

impl DriverPrice {
    /// How many cards the free CPU and memory are enough for.
    fn covered(&self, room: &Room) -> f64 {
        let asked = room.iter().zip(self.per_card).filter(|(_, per_card)| *per_card > 0.0);
        asked.filter_map(|(free, per_card)| Some((*free)? as f64 / per_card)).fold(f64::INFINITY, f64::min)
    }

    /// The free cards beyond those that are covered.
    ///
    /// A pod that asks for the usual amounts changes this alike on every node. Anything that curved upwards
    /// with the load would be cheapest on the emptiest node, and so deal alike pods out in turn.
    fn starved(&self, stock: &DriverStock, room: &Room) -> f64 {
        (stock.free - SURE_LEFTOVERS * stock.leftover - self.covered(room)).max(0.0)
    }
}

struct ShapePrice {
    per_slot: f64,
    requests: [f64; 2],
    /// Its pods take one device of each kind.
    is_small: bool,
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
    pub fn new<'a>(mix: &'a Mix, nodes: impl Iterator<Item = (Layout<'a>, Cow<'a, Stock>, Room)>) -> Self {
        let mut card_types = BTreeMap::new();
        let mut stocks = Vec::new();
        for (layout, stock, room) in nodes {
            layout.cards.iter().for_each(|card| {
                card_types.entry(card.card_type.id).or_insert_with(|| (card.card_type.clone(), 0.0)).1 += 1.0
            });
            stocks.push((stock, room));
        }
        let size = |ask: usize| {
            if let Some(resource) = mix.shapes.resource_of(ask) {
                return Some((resource.clone(), 1.0));
            }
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
        let cluster_slots = cluster_slots(mix, &stocks);
        prices.shapes = prices.shape_prices(mix, &sizes, &stocks, &cluster_slots);
        for (driver, price) in &mut prices.drivers {
            let fitting = mix.shapes.tracked().iter().zip(&cluster_slots).filter(|(_, slots)| **slots > 0.0);
            let largest_pod = fitting.map(|(shape, _)| cards_of(driver, shape, &sizes)).fold(0.0, f64::max);
            let nodes = stocks.iter().flat_map(|(stock, room)| {
                let own = stock.drivers.iter().filter(|stock| stock.driver == *driver);
                own.map(|stock| (stock, price.covered(room).min(stock.free - stock.leftover)))
            });
            price.open = OpenCards::new(nodes, largest_pod);
        }
        prices
    }

    fn weight(&self, driver: &Name) -> f64 {
        self.drivers.get(driver).map_or(0.0, |price| price.weight)
    }

    fn shape_prices(
        &self,
        mix: &Mix,
        sizes: &Sizes,
        stocks: &[(Cow<Stock>, Room)],
        cluster_slots: &[f64],
    ) -> Vec<ShapePrice> {
        let size = |shape: &Shape| -> f64 {
            cards(shape, sizes).map(|(driver, cards)| self.weight(driver) * cards).sum()
        };
        let demand: f64 = mix.shapes.all.iter().map(|shape| shape.tally.pods * size(shape)).sum();
        let drivers = || stocks.iter().flat_map(|(stock, _)| &stock.drivers);
        let total: f64 = drivers().map(|stock| self.weight(&stock.driver) * stock.total).sum();
        let usable: f64 =
            drivers().map(|stock| self.weight(&stock.driver) * (stock.free - stock.leftover)).sum();
        let price = |(shape, slots): (&Shape, &f64)| {
            let requests = shape.mean_requests();
            let slots = slots.max(1.0);
            let size = size(shape);
            let is_small = shape.parts.iter().all(|part| part.count == 1);
            if size <= 0.0 {
                return ShapePrice { per_slot: 0.0, requests, is_small };
            }
            let share = shape.tally.pods * size / demand;
            let expected = 1.0 + share * usable / size;
            let by_share = (ROOM_VALUE * share * total / slots).min(MAX_ROOM_VALUE * size);
            ShapePrice {
                per_slot: by_share + MAX_ROOM_VALUE * size * (expected / slots).min(1.0).powi(3),
                requests,
                is_small,
            }
        };
        mix.shapes.tracked().iter().zip(cluster_slots).map(price).collect()
    }

    /// `allocatable` is the CPU and memory that the node has in all.
    pub fn waste(&self, stock: &Stock, room: Room, allocatable: [u64; 2]) -> Waste {
        let mut waste = Waste { spread: FREE_CARD_COST * stock.taken_from, ..Waste::default() };
        for stock in &stock.drivers {
            let spread = SPREAD_COST * stock.free.sqrt();
            let Some(price) = self.drivers.get(&stock.driver).filter(|price| price.weight > 0.0) else {
                waste.spread += spread + if stock.is_idle() { 0.0 } else { SPREAD_COST };
                continue;
            };
            // Pods without cards pay for their part of an idle node too.
            if stock.is_idle() {
                waste.room -=
                    price.weight * price.open.opening_cost(stock.total) * free_share(&room, allocatable);
            }
            waste.spread += price.weight * spread;
            waste.leftovers += price.weight * stock.leftover;
            waste.starved += price.weight * STARVED * price.starved(stock, &room);
        }
        for (price, by_devices) in self.shapes.iter().zip(&stock.slots).filter(|(_, slots)| **slots > 0) {
            let slots = slots(*by_devices, price.requests, &room);
            // The room that a small pod lacks only for CPU or memory is that of starved cards.
            let counted = if price.is_small { f64::from(*by_devices) } else { slots };
            waste.room -= price.per_slot * counted;
            waste.starved += price.per_slot * (counted - slots);
        }
        waste
    }

    /// What counts of the waste that a pod adds by leaving the node with this stock.
    ///
    /// While many cards of the kinds that it takes are open, it hardly matters which of them are starved, and
    /// filling the most loaded node keeps the most room for pods unlike those so far.
    pub fn discounted(&self, added: Waste, after: &Stock) -> Waste {
        let taken = after.drivers.iter().filter(|stock| stock.is_taken_from);
        let prices = taken.filter_map(|stock| self.drivers.get(&stock.driver));
        let trust = prices.map(|price| price.open.trust).fold(1.0, f64::min);
        Waste { starved: trust * added.starved, spread: trust * added.spread, ..added }
    }
}

/// The mean over CPU and memory.
fn free_share(room: &Room, allocatable: [u64; 2]) -> f64 {
    let share = |(free, total): (&Option<u64>, u64)| {
        free.filter(|_| total > 0).map_or(1.0, |free| free as f64 / total as f64)
    };
    room.iter().zip(allocatable).map(share).sum::<f64>() / 2.0
}

/// By tracked shape, how many more such pods all nodes take.
fn cluster_slots(mix: &Mix, stocks: &[(Cow<Stock>, Room)]) -> Vec<f64> {
    let sum = |(position, shape): (usize, &Shape)| {
        let requests = shape.mean_requests();
        stocks.iter().map(|(stock, room)| slots(stock.slots[position], requests, room)).sum()
    };
    mix.shapes.tracked().iter().enumerate().map(sum).collect()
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

/// How much of this driver's cards one pod of the shape takes.
fn cards_of(driver: &Name, shape: &Shape, sizes: &Sizes) -> f64 {
    cards(shape, sizes).filter(|(of, _)| *of == driver).map(|(_, cards)| cards).sum()
}

fn driver_prices(mix: &Mix, sizes: &Sizes, stocks: &[(Cow<Stock>, Room)]) -> BTreeMap<Name, DriverPrice> {
    let totals = sums(stocks.iter().flat_map(|(stock, _)| &stock.drivers).map(|it| (&it.driver, it.total)));
    let price = |(driver, total): (&Name, f64)| {
        let taken = |shape: &Shape| cards_of(driver, shape, sizes);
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
                open: OpenCards::default(),
            },
        )
    };
    let mut prices: BTreeMap<_, _> = totals.into_iter().map(price).collect();
    let highest = prices.values().map(|price| price.weight).fold(f64::MIN_POSITIVE, f64::max);
    prices.values_mut().for_each(|price| price.weight /= highest);
    prices
}
