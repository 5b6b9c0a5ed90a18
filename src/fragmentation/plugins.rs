//! The devices of device plugins. Each resource counts as a driver whose cards are taken whole.
//!
//! Like CPU and memory, they are only a number that pods' requests lower. So they are laid over a node's stock, and no
//! search for devices depends on them.

use std::{borrow::Cow, collections::BTreeMap};

use super::{Breakdown, Mix, Room, Stock, layout::DriverStock, shapes::Shape};
use crate::model::{Name, PluginDevices};

impl Mix {
    /// The tracked shapes that ask for the resource, each with its position and how many of its pods the devices take.
    fn shapes_asking<'a>(
        &'a self,
        devices: PluginDevices<'a>,
    ) -> impl Iterator<Item = (usize, &'a Shape, u16)> {
        self.shapes.tracked().iter().enumerate().filter_map(move |(position, shape)| {
            let part = shape.parts.first()?;
            let slots = (devices.free / u64::from(part.count)).try_into().unwrap_or(u16::MAX);
            (self.shapes.resource_of(part.ask) == Some(devices.resource)).then_some((position, shape, slots))
        })
    }

    /// Adds one node's devices to the breakdown of their resource.
    pub fn break_down(&self, devices: PluginDevices, room: Room, by_driver: &mut BTreeMap<Name, Breakdown>) {
        let fitting = self.shapes_asking(devices).filter(|(.., slots)| *slots > 0);
        let takers: Vec<_> = fitting.map(|(_, shape, _)| shape).collect();
        let is_wanted = self.shapes_asking(devices).next().is_some();
        let sum = by_driver.entry(devices.resource.clone()).or_default();
        sum.add(devices.total as f64, devices.free as f64, is_wanted.then_some(&takers), room);
    }
}

impl Stock {
    /// The stock of a node that also has these devices.
    pub fn with_plugins<'a>(
        &self,
        mix: &Mix,
        plugins: impl Iterator<Item = PluginDevices<'a>>,
    ) -> Cow<'_, Self> {
        let mut stock = Cow::Borrowed(self);
        for devices in plugins {
            let Self { drivers, slots, .. } = stock.to_mut();
            drivers.push(DriverStock {
                driver: devices.resource.clone(),
                total: devices.total as f64,
                free: devices.free as f64,
                leftover: 0.0,
                is_taken_from: devices.is_taken_from,
            });
            // The stock of a node that claimant does not serve is empty.
            if slots.is_empty() {
                *slots = vec![0; mix.shapes.tracked].into();
            }
            mix.shapes_asking(devices).for_each(|(position, _, count)| slots[position] = count);
        }
        stock
    }
}
