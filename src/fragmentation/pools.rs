//! Sorts the devices of a pool into cards. That depends on its slices alone, so it is done once for each mix.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::{
    card::{CardType, Scale},
    shapes::{MAX_ATTRIBUTES, Matches, Shapes},
};
use crate::{
    ledger::Pool,
    model::{Device, Name, Slice, hashing::digest},
};

pub(super) struct PoolCard {
    pub card_type: Arc<CardType>,
    /// The slice and position of its first device.
    pub device: (u16, u16),
    /// A digest of its value of each attribute that constraints compare, or zero if it has none.
    pub groups: [u32; MAX_ATTRIBUTES],
}

#[derive(Default)]
pub(super) struct PoolCards {
    pub cards: Box<[PoolCard]>,
    /// What the pool has that cannot run out on one node: devices that span nodes, or are shared without end.
    pub unlimited: Matches,
}

impl PoolCard {
    pub fn listing<'a>(&self, pool: &'a Pool) -> (&'a Slice, &'a Device) {
        let slice = &pool.slices[usize::from(self.device.0)];
        (slice, &slice.devices[usize::from(self.device.1)])
    }
}

/// The name of the card that a device is, or is part of, and whether that is a counter set's.
pub(super) fn card_name(device: &Device) -> (&Name, bool) {
    device.consumes.first().map_or((&device.name, false), |drawn| (&drawn.counter_set, true))
}

impl PoolCards {
    pub fn new(pool: &Pool, shapes: &Shapes, card_types: &mut HashMap<u64, Arc<CardType>>) -> Self {
        let mut by_card = BTreeMap::<_, ((u16, u16), Vec<_>)>::new();
        for (at, slice) in (0..=u16::MAX).zip(&pool.slices) {
            for (index, device) in (0..=u16::MAX).zip(&slice.devices) {
                let matches = shapes.matches(slice, index.into());
                by_card
                    .entry(card_name(device))
                    .or_insert(((at, index), Vec::new()))
                    .1
                    .push((device, matches));
            }
        }
        let driver = &pool.id.driver;
        let mut cards = Vec::new();
        let mut unlimited = 0;
        for ((name, is_counter_set), (device, devices)) in by_card {
            let first = devices[0].0;
            let scale = match is_counter_set {
                true => pool
                    .counter_sets()
                    .find(|set| set.name == *name)
                    .map(Scale::of_counters)
                    .unwrap_or_default(),
                false => Scale::of_device(first),
            };
            if scale.is_empty() || pool.spans_nodes() {
                unlimited |= devices.iter().fold(0, |all, (_, matches)| all | matches);
                continue;
            }
            let looks: Vec<_> = devices
                .iter()
                .map(|(device, matches)| {
                    (matches, &device.capacity, device.consumes.first().map(|drawn| &drawn.counters))
                })
                .collect();
            let id = digest((driver, &scale, looks));
            let card_type = card_types
                .entry(id)
                .or_insert_with(|| Arc::new(CardType::new(id, driver, scale, &devices, shapes)))
                .clone();
            let group = |attribute: &Name| {
                Some(digest(first.attribute(driver, attribute)?.values().first()?) as u32 | 1)
            };
            cards.push(PoolCard {
                card_type,
                device,
                groups: std::array::from_fn(|i| shapes.attributes.get(i).and_then(group).unwrap_or(0)),
            });
        }
        cards.sort_by_key(|card| card.device);
        Self { cards: cards.into(), unlimited }
    }
}
