//! What one card is worth to the mix, in each state that it can be in.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use super::{
    leftovers::{Amounts, Leftovers, fits, fraction, less},
    shapes::{Matches, Shapes, WeightedAsk},
};
use crate::{
    ledger::{SetBalance, Use, consumed},
    model::{CounterSet, Device, Name, Quantity, named, share},
};

/// Past so many of one ask, more room on one card makes no difference.
const MAX_SLOTS: u16 = 256;

/// In thousandths, which is the finest that drivers count in.
pub(super) fn amount(quantity: Quantity) -> u64 {
    u64::try_from(quantity.nanos().max(0) / 1_000_000).unwrap_or(u64::MAX)
}

/// The capacities or counters of a card that it has any of. An ordinary device has none, and is used up whole.
#[derive(Debug, Default, Hash)]
pub(super) struct Scale {
    names: Vec<Name>,
    total: Amounts,
    /// That of a partitioned card.
    is_counter_set: bool,
}

impl Scale {
    pub fn of_device(device: &Device) -> Self {
        match device.shareable {
            true => Self::new(device.capacity.iter().map(|(name, capacity)| (name, capacity.value)), false),
            false => Self { total: vec![1], ..Self::default() },
        }
    }

    pub fn of_counters(set: &CounterSet) -> Self {
        Self::new(set.counters.iter().map(|(name, value)| (name, *value)), true)
    }

    fn new<'a>(values: impl Iterator<Item = (&'a Name, Quantity)>, is_counter_set: bool) -> Self {
        let (names, total) =
            values.map(|(name, value)| (name.clone(), amount(value))).filter(|(_, total)| *total > 0).unzip();
        Self { names, total, is_counter_set }
    }

    /// Such a device can be shared without end.
    pub fn is_empty(&self) -> bool {
        self.total.is_empty()
    }

    fn amounts(&self, of: impl Fn(&Name) -> Option<Quantity>) -> Amounts {
        self.names.iter().map(|name| of(name).map_or(0, amount)).collect()
    }

    /// What a request for these capacities takes through one of the card's devices, if it can have that one.
    pub fn draw(&self, driver: &str, device: &Device, requested: &[(Name, Quantity)]) -> Option<Amounts> {
        let shares = share(driver, device, requested).ok()?;
        Some(match device.consumes.first() {
            Some(drawn) if self.is_counter_set => self.amounts(|name| named(&drawn.counters, name).copied()),
            _ if device.shareable => {
                self.amounts(|name| Some(shares[device.capacity.iter().position(|(own, _)| own == name)?]))
            }
            _ => self.total.clone(),
        })
    }

    pub fn left_by(&self, uses: &[Use]) -> Amounts {
        match uses.iter().any(|used| used.share.is_none() || self.names.is_empty()) {
            true => vec![0; self.total.len()],
            false if uses.is_empty() => self.total.clone(),
            false => less(&self.total, &self.amounts(|name| Some(consumed(uses, name)))),
        }
    }

    pub fn left_in(&self, set: &SetBalance) -> Amounts {
        self.amounts(|name| {
            set.counters.get(name).filter(|_| set.unlisted.is_none()).map(|counter| counter.left())
        })
    }
}

/// Cards that the mix cannot tell apart.
pub(super) struct CardType {
    /// Equal for equal types, in whichever process.
    pub id: u64,
    pub driver: Name,
    pub scale: Scale,
    /// By ask, what each device that could serve it takes.
    draws: Vec<Vec<Amounts>>,
    counted: Vec<usize>,
    values: Mutex<Values>,
}

struct Values {
    leftovers: Leftovers,
    known: HashMap<Amounts, Arc<CardValue>>,
}

pub(super) struct CardValue {
    pub amounts: Amounts,
    /// As fractions of the card.
    pub free: f64,
    pub leftover: f64,
    /// For each counted ask: on how many different devices it can be served, and how often in all.
    pub slots: Vec<[u16; 2]>,
}

impl CardType {
    pub fn new(
        id: u64,
        driver: &Name,
        scale: Scale,
        devices: &[(&Device, Matches)],
        shapes: &Shapes,
    ) -> Self {
        let draws_of = |ask: &WeightedAsk| -> Vec<_> {
            let matching = devices.iter().filter(|(_, matches)| matches >> ask.matcher & 1 == 1);
            matching
                .filter_map(|(device, _)| scale.draw(driver, device, &ask.capacity))
                .filter(|draw| fits(draw, &scale.total))
                .collect()
        };
        let draws: Vec<_> = shapes.asks.iter().map(draws_of).collect();
        let takes_something = |draws: &Vec<Amounts>| {
            !draws.is_empty() && draws.iter().all(|draw| draw.iter().any(|amount| *amount > 0))
        };
        let choices: Vec<_> = shapes
            .asks
            .iter()
            .zip(&draws)
            .filter(|(_, draws)| takes_something(draws))
            .map(|(ask, draws)| (ask.devices, draws.clone()))
            .collect();
        let leftovers = Leftovers::new(&scale.total, &choices, scale.is_counter_set);
        Self {
            id,
            driver: driver.clone(),
            scale,
            draws,
            counted: shapes.counted.clone(),
            values: Mutex::new(Values { leftovers, known: HashMap::new() }),
        }
    }

    pub fn is_partitioned(&self) -> bool {
        self.scale.is_counter_set
    }

    pub fn is_wanted(&self) -> bool {
        self.draws.iter().any(|draws| !draws.is_empty())
    }

    /// The least fraction of the card that serves the ask, if any does.
    pub fn size_of(&self, ask: usize) -> Option<f64> {
        self.draws[ask].iter().map(|draw| fraction(draw, &self.scale.total)).reduce(f64::min)
    }

    pub fn value(&self, amounts: Amounts) -> Arc<CardValue> {
        let mut values = self.values.lock();
        if let Some(known) = values.known.get(&amounts) {
            return known.clone();
        }
        let free = fraction(&amounts, &self.scale.total);
        let value = Arc::new(CardValue {
            free,
            leftover: if amounts == self.scale.total { 0.0 } else { values.leftovers.of(&amounts).min(free) },
            slots: self.counted.iter().map(|ask| self.slots(*ask, &amounts)).collect(),
            amounts: amounts.clone(),
        });
        values.known.insert(amounts, value.clone());
        value
    }

    fn slots(&self, ask: usize, free: &[u64]) -> [u16; 2] {
        if let ([draw], false) = (&self.draws[ask][..], self.is_partitioned()) {
            let times = free
                .iter()
                .zip(draw)
                .filter_map(|(free, draw)| free.checked_div(*draw))
                .fold(MAX_SLOTS.into(), u64::min) as u16;
            return [times.min(1), times];
        }
        let mut left = free.to_vec();
        let mut taken = 0;
        for draw in self.draws[ask].iter().take(MAX_SLOTS.into()) {
            if fits(draw, &left) {
                left = less(&left, draw);
                taken += 1;
            }
        }
        [taken; 2]
    }
}
