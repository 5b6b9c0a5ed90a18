//! A pool's shared counters, as resources.

use std::{collections::BTreeMap, ops::Range};

use super::resources::{Charge, Dimension, Membership, ResourceId, Resources, units};
use crate::{
    allocator::Filter,
    ledger::{Balance, CompatibilityGroup, PoolView, groups},
    model::{Consumption, Device, DeviceId, Name, Quantity},
};

/// What a device that is not in use takes from its pool's counter sets.
#[derive(Clone, Debug, Default)]
pub struct Draw {
    pub charges: Vec<Charge>,
    pub memberships: Vec<Membership>,
}

pub struct Counters<'a> {
    view: &'a PoolView,
    sets: BTreeMap<&'a Name, Set<'a>>,
    overdrawn: Option<(&'a Name, &'a Name)>,
}

struct Set<'a> {
    counters: BTreeMap<&'a Name, ResourceId>,
    /// Empty unless some device declares a group.
    groups: BTreeMap<CompatibilityGroup<'a>, ResourceId>,
    group_ids: Range<ResourceId>,
    unlisted: Option<&'a Name>,
}

impl<'a> Counters<'a> {
    pub fn new(view: &'a PoolView, resources: &mut Resources<'a>) -> Self {
        let balance = Balance::of(&view.pool, &view.usage);
        let mut declared = declared_groups(view);
        let mut counters = Self { view, sets: BTreeMap::new(), overdrawn: None };
        for (&name, set) in &balance.sets {
            let mut ids = BTreeMap::new();
            for (&counter, state) in &set.counters {
                ids.insert(counter, resources.add(Dimension::Counter(counter), units(state.left())));
                if state.left() < Quantity::ZERO {
                    counters.overdrawn.get_or_insert((name, counter));
                }
            }
            let first_group = resources.len();
            let is_common = |group| set.common_groups.as_ref().is_none_or(|common| common.contains(&group));
            let add = |group| (group, resources.add(Dimension::Group, is_common(group).into()));
            let groups = declared.remove(name).unwrap_or_default().into_iter().map(add).collect();
            counters.sets.insert(
                name,
                Set {
                    counters: ids,
                    groups,
                    group_ids: first_group..resources.len(),
                    unlisted: set.unlisted,
                },
            );
        }
        counters
    }

    /// What the device would draw, or why it cannot.
    pub fn draw(&self, device: &'a Device, resources: &Resources) -> Result<Draw, Box<Filter>> {
        if let Some(name) =
            device.consumes.iter().find_map(|drawn| self.sets.get(&drawn.counter_set)?.unlisted)
        {
            let unlisted = DeviceId { pool: self.view.pool.id.clone(), name: name.clone() };
            return Err(Filter::CountersUnknown { unlisted }.into());
        }
        let mut draw = Draw::default();
        if !self.view.usage.of(&device.name).is_empty() {
            return Ok(draw);
        }
        if let Some((set, counter)) = self.overdrawn {
            return Err(Filter::CounterUsedUp { set: set.clone(), counter: counter.clone() }.into());
        }
        for consumption in &device.consumes {
            if let Some(set) = self.sets.get(&consumption.counter_set) {
                set.add_charges(consumption, &mut draw, resources)?;
                set.add_membership(consumption, &mut draw, resources)?;
            }
        }
        Ok(draw)
    }
}

impl<'a> Set<'a> {
    fn add_charges(
        &self,
        from: &Consumption,
        to: &mut Draw,
        resources: &Resources,
    ) -> Result<(), Box<Filter>> {
        for (counter, amount) in from.counters.iter().filter(|(_, amount)| units(*amount) > 0) {
            let Some(&resource) = self.counters.get(counter) else { continue };
            let earlier = to.charges.iter().position(|charge| charge.resource == resource);
            let amount = units(*amount) + earlier.map_or(0, |at| to.charges.remove(at).amount);
            if amount > resources.remaining.left(resource) {
                let set = from.counter_set.clone();
                let counter = counter.clone();
                return Err(Filter::CounterUsedUp { set, counter }.into());
            }
            to.charges.push(Charge { resource, amount });
        }
        Ok(())
    }

    fn add_membership(
        &self,
        from: &'a Consumption,
        to: &mut Draw,
        resources: &Resources,
    ) -> Result<(), Box<Filter>> {
        if self.groups.is_empty() {
            return Ok(());
        }
        let id = |group| self.groups.get(&group).copied();
        let own: Vec<_> = groups(&from.compatibility_groups).into_iter().filter_map(id).collect();
        if own.iter().all(|&group| resources.remaining.left(group) == 0) {
            return Err(Filter::Incompatible { set: from.counter_set.clone() }.into());
        }
        to.memberships.push(Membership { all: self.group_ids.clone(), own });
        Ok(())
    }
}

/// The groups of each counter set on which some device declares one, with the group of the rest.
fn declared_groups(view: &PoolView) -> BTreeMap<&Name, Vec<CompatibilityGroup<'_>>> {
    let mut declared = BTreeMap::new();
    for consumption in view.pool.devices().flat_map(|(_, device)| &device.consumes) {
        for group in &consumption.compatibility_groups {
            declared.entry(&consumption.counter_set).or_insert_with(|| vec![None]).push(Some(group));
        }
    }
    for groups in declared.values_mut() {
        groups.sort_unstable();
        groups.dedup();
    }
    declared
}
